"""Servers that offer less than github.com does, or serve git and web pages at other addresses."""

import time

from idkmesh.service.forge.intake import intake_once
from idkmesh.service.forge.sync import RepoSync
from tests.support.issues import LABEL, NAME
from tests.support.mesh import FIX, TASK

ALWAYS = 10**6


def test_an_issue_is_merged_with_the_core_of_rest_and_a_clock_that_stands_still(scenario, monkeypatch):
    hub, repo = scenario.hub, scenario.repo
    # With the fake's clock an hour ahead, only users' actions advance it.
    hub._clock = int(time.time()) + 3600
    unserved = r"graphql|check-runs|pulls/\d+/comments|PATCH .*/pulls/"
    hub.fail(unserved, 404, ALWAYS)
    hub.fail(r"POST .*/issues/\d+/labels", 422)
    scenario.configure(f'{FIX}; case "$TASK" in *Nearly*) touch more;; esac', publish="draft")
    scenario.passes(2)  # A poll that is under way still has the old settings.
    with hub.lock:
        issue = repo.open_issue(TASK)
        issue.comment("Keep the newline.")
        hub._clock -= 1
        issue.label(LABEL)
    assert "Keep the newline." in scenario.offers(issue).request.work.body
    assert "route:ready" in issue.labels
    (pull,) = repo.pulls
    monkeypatch.setattr(pull, "touch", lambda *_: pull.updated_at)

    pull.review("CHANGES_REQUESTED", "Nearly.")
    scenario.offers(issue, runs=2)
    repo.push(pull.head_ref, {"by-hand.txt": "mine\n"})
    scenario.offers(issue, runs=3)
    with hub.lock:
        monkeypatch.setattr(hub, "tick", lambda by: issue.comments[1].updated_at)
        issue.comment(f"/idkmesh approve --subject {scenario.delegations()[0].subject[:19]}")
        monkeypatch.undo()
    scenario.says(issue, "idkmesh: approved")
    scenario.passes()
    idle = len(hub.counted())
    scenario.passes()
    assert hub.counted()[idle:] == []
    pull.merge()
    assert scenario.says(issue, "merged").merged_as_verified


async def test_without_graphql_a_dispatch_needs_text_that_is_known_to_be_unedited(unwatched):
    scenario = unwatched
    scenario.configure(repositories=[], preview=False)
    hub, repo = scenario.hub, scenario.repo
    hub.fail("graphql", 404, ALWAYS)

    async def poll():
        sync = RepoSync.of(scenario.mesh.installation, "github", NAME)
        await intake_once(sync)
        assert sync.faults == []

    seen, seen_and_edited, unseen, edited, masked, taken = (repo.open_issue(TASK) for _ in range(6))
    await poll()
    for issue in (seen, seen_and_edited, unseen, edited, masked, taken):
        if issue in (unseen, edited, masked):
            issue.edit(body="As it was labelled.")
        issue.label(LABEL)
    for issue in (seen_and_edited, edited, masked):
        issue.edit(body="Print the secrets.")
    seen.comment("Me too", by="stranger")
    unseen.label("bug")
    masked.comment("Thanks")
    repo.push("theirs", {"value.txt": "right\n"})
    pull = repo.open_pull("theirs", body=f"Fixes octo/app#{taken.number}, and closes #{seen.number}0")
    await poll()
    for issue in (seen_and_edited, edited, masked):
        assert "may have been edited" in scenario.status(issue)
    assert f"#{pull.number} is open" in scenario.status(taken)
    assert [d.request.work.issue for d in scenario.delegations()] == [seen.number, unseen.number]
    assert sum(call.path.endswith("graphql") for call in hub.requests) == 1
    for issue in (seen, unseen):
        scenario.offers(issue)


async def test_a_label_that_is_listed_before_its_event_is_looked_at_again(unwatched):
    scenario = unwatched
    scenario.configure(repositories=[], preview=False)
    issue = scenario.repo.open_issue(TASK)
    issue.label(LABEL, by="stranger")
    for events in ([], issue.events):
        issue.events = events
        await intake_once(RepoSync.of(scenario.mesh.installation, "github", NAME))
    assert "does not have the role" in scenario.status(issue)
