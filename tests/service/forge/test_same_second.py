"""Labels, comments and reviews that arrive within one second, or between two polls."""

import time
from contextlib import contextmanager

from idkmesh.domain import forge_events
from idkmesh.service.forge.intake import intake_once
from idkmesh.service.forge.relay import send_forge_event
from idkmesh.service.forge.sync import RepoSync
from tests.support.issues import LABEL, NAME
from tests.support.mesh import FIX, TASK


@contextmanager
def at_the_time(hub, when):
    """Everything that people do in this block happens in the second `when`."""
    with hub.lock:
        hub.tick = lambda by: when
        yield
        del hub.tick


def test_an_approval_from_the_second_of_the_status_is_refused_and_can_be_repeated(scenario):
    scenario.offers(issue := scenario.labelled())
    with at_the_time(scenario.hub, issue.comments[0].updated_at):
        issue.comment("/idkmesh approve")
    assert scenario.says(issue, "in the same second as this status").approval is None
    issue.comment("/idkmesh approve")
    scenario.says(issue, "idkmesh: approved")

    (pull,) = scenario.repo.pulls
    head = scenario.repo.push(pull.head_ref, {"by-hand.txt": "mine\n"})
    scenario.offers(issue, runs=2)
    with at_the_time(scenario.hub, scenario.repo.statuses[head][-1]["created_at"]):
        pull.review("APPROVED")
    assert scenario.says(issue, "may be older than this commit's verdict").approval is None
    pull.review("APPROVED")
    scenario.says(issue, "idkmesh: approved")


async def test_a_label_that_is_removed_and_applied_again_within_a_second_is_noticed(unwatched):
    scenario = unwatched
    scenario.configure(repositories=[], preview=False)
    # With the fake's clock an hour ahead, only users' actions advance it.
    scenario.hub._clock = int(time.time()) + 3600
    issue = scenario.repo.open_issue(TASK)
    issue.label(LABEL, by="stranger")
    for _ in range(3):  # The later passes see the labels and the comment that the first one writes.
        await intake_once(RepoSync.of(scenario.mesh.installation, "github", NAME))
    assert "github:stranger" in scenario.status(issue)
    labels = list(issue.labels)
    with at_the_time(scenario.hub, issue.updated_at):
        issue.unlabel(LABEL)
        issue.label(LABEL, by="another")
        issue.labels[:] = labels
    await intake_once(RepoSync.of(scenario.mesh.installation, "github", NAME))
    assert "github:another" in scenario.status(issue)


def test_a_cancellation_in_the_labels_own_second_is_obeyed(unwatched):
    scenario = unwatched
    scenario.configure("await_cue never")
    with scenario.hub.lock:
        scenario.hub._clock = int(time.time()) + 3600
        issue = scenario.labelled()
        scenario.hub._clock -= 1
        assert issue.comment("/idkmesh cancel").created_at == issue.events[0]["created_at"]
    assert scenario.says(issue, "idkmesh: cancelled").state == "cancelled"


def test_the_second_of_two_commands_is_refused_where_people_see_it_and_two_reviews_make_one_revision(
    scenario,
):
    scenario.configure(
        f'{FIX}; for word in First Second Third Fourth; do case "$TASK" in *$word*) touch $word;; esac; done'
    )
    scenario.passes(2)  # A poll that is under way still has the old settings.
    scenario.offers(issue := scenario.labelled())
    with scenario.hub.lock:
        issue.comment("/idkmesh revise First")
        issue.comment("/idkmesh revise Second")
    assert scenario.offers(issue, runs=2).notes == ("A revision is wanted: First",)
    assert "**Ignored**" in scenario.status(issue)
    pull = scenario.approve(issue, runs=2)
    assert "**Ignored**" not in scenario.status(issue)
    with scenario.hub.lock:
        pull.review("CHANGES_REQUESTED", "Third", lines=(("value.txt", 1, "Here"),))
        pull.review("CHANGES_REQUESTED", "Fourth")
    assert scenario.offers(issue, runs=3).notes[-1].endswith(": Third\n\nvalue.txt, line 1: Here\n\nFourth")


async def test_a_refused_run_command_stays_refused_even_if_the_refusal_could_not_be_posted(unwatched):
    scenario = unwatched
    scenario.configure(repositories=[], preview=False)
    scenario.hub.fail(r"POST .*/comments", times=10**6)
    issue = scenario.repo.open_issue(TASK)
    for _ in range(2):
        issue.comment("/idkmesh run")
    await intake_once(RepoSync.of(scenario.mesh.installation, "github", NAME))
    (d,) = scenario.delegations(issue)
    scenario.cli("reject", scenario.mesh.wait_until_idle(d.id).id)
    await intake_once(RepoSync.of(scenario.mesh.installation, "github", NAME))
    assert [each.state for each in scenario.delegations(issue)] == ["rejected"]


async def test_a_ci_failure_that_arrives_during_a_run_can_be_sent_again(unwatched):
    scenario = unwatched
    scenario.configure(f"await_cue go; {FIX}")
    issue = scenario.labelled()
    (d,) = scenario.wait(lambda: scenario.delegations(issue))
    sync, key = RepoSync.of(scenario.mesh.installation, "github", NAME), "github:ci:head"
    d = await send_forge_event(
        sync, scenario.mesh.working(d.id), forge_events.CiFailed(head="0" * 40, report="red"), key
    )
    assert (d.ignored, key in d.nonces) == (1, False)
    scenario.mesh.cue()
    scenario.offers(issue)
    assert "**Ignored**" not in scenario.status(issue)
