"""A test against GitHub itself, run only as docs/github.md describes. It leaves a closed issue and pull request."""

import os
import time

import pytest

from tests.support.mesh import toml_table

NAME = os.environ.get("IDKMESH_LIVE_REPOSITORY")
pytestmark = [pytest.mark.long, pytest.mark.skipif(not NAME, reason="IDKMESH_LIVE_REPOSITORY is not set")]


def test_a_labelled_issue_becomes_a_pull_request(mesh):
    from github import Auth, Github

    token = os.environ["IDKMESH_LIVE_TOKEN"]
    base_url = os.environ.get("IDKMESH_LIVE_BASE_URL", "https://api.github.com")
    repo, label = Github(base_url=base_url, auth=Auth.Token(token), retry=None).get_repo(NAME), mesh.marker
    mesh.env["TOKEN"] = token
    keys = {"base_url": base_url, "secret": "env:TOKEN", "repositories": [NAME], "label": label, "poll": 5}
    mesh.configure(
        toml_table("connections.github", driver="github", preview=False, **keys),
        mesh.agent(f"date > {label}.txt"),
    )
    mesh.cli("up")

    def until_it_says(words):
        for _ in range(40):
            time.sleep(2)
            if any(words in comment.body for comment in issue.get_comments()):
                return
        pytest.fail(f"The issue never said {words!r}.\n{mesh.service_log()}")

    issue = repo.create_issue("Add a small text file")
    try:
        time.sleep(2)
        issue.add_to_labels(label)
        until_it_says("waits for a decision")
        time.sleep(2)
        issue.create_comment("/idkmesh approve")
        until_it_says("idkmesh: approved")
        d = mesh.get(mesh.json("list")[0]["id"])
        pull = repo.get_pull(d.publication.pull_request.number)
        assert pull.head.sha == d.candidate_run.candidate.commit
        pull.edit(state="closed")
        until_it_says("idkmesh: rejected")
    finally:
        issue.edit(state="closed")
