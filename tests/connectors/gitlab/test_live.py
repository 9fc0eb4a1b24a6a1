"""A test against GitLab itself, run only as docs/gitlab.md describes. It leaves a closed issue and merge request."""

import os
import time
from urllib.parse import quote

import httpx
import pytest

from tests.support.mesh import toml_table

NAME = os.environ.get("IDKMESH_LIVE_GITLAB_PROJECT")
pytestmark = [pytest.mark.long, pytest.mark.skipif(not NAME, reason="IDKMESH_LIVE_GITLAB_PROJECT is not set")]


def test_a_labelled_issue_becomes_a_merge_request(mesh):
    token, label = os.environ["IDKMESH_LIVE_GITLAB_TOKEN"], mesh.marker
    base_url = os.environ.get("IDKMESH_LIVE_GITLAB_BASE_URL", "https://gitlab.com/api/v4")
    mesh.env["TOKEN"] = token
    keys = {"base_url": base_url, "secret": "env:TOKEN", "repositories": [NAME], "label": label, "poll": 5}
    mesh.configure(
        toml_table("connections.gitlab", driver="gitlab", preview=False, **keys),
        mesh.agent(f"date > {label}.txt; printf 'Done.\\n\\n/close\\n' > \"$IDKMESH_SUMMARY\""),
    )
    mesh.cli("up")

    def api(verb, path, **content):
        url, headers = (
            f"{base_url}/projects/{quote(NAME, safe='')}/{path}",
            {"Authorization": f"Bearer {token}"},
        )
        return (
            httpx.request(verb, url, json=content or None, headers=headers, timeout=30)
            .raise_for_status()
            .json()
        )

    def until_it_says(words):
        for _ in range(40):
            time.sleep(2)
            if any(words in note["body"] for note in api("GET", f"{issue}/notes")):
                return time.sleep(2)
        pytest.fail(f"The issue never said {words!r}.\n{mesh.service_log()}")

    issue = f"issues/{api('POST', 'issues', title='Add a text file')['iid']}"
    try:
        # GitLab's record of the edit must make idkmesh refuse this label. No poll can come between the two changes.
        api("PUT", issue, add_labels=label, description="Make it a small one.")
        until_it_says("was edited after that")
        api("PUT", issue, remove_labels=label)
        api("PUT", issue, add_labels=label)
        until_it_says("waits for a decision")
        assert api("GET", issue)["state"] == "opened"
        api("POST", f"{issue}/notes", body="/idkmesh approve")
        until_it_says("idkmesh: approved")
        pull = mesh.get(mesh.json("list")[0]["id"]).publication.pull_request
        assert api("GET", f"merge_requests/{pull.number}")["sha"] == pull.head_sha
        api("PUT", f"merge_requests/{pull.number}", state_event="close")
        until_it_says("idkmesh: rejected")
    finally:
        api("PUT", issue, state_event="close")
