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


def test_an_approval_from_the_second_of_the_status_is_refused_and_can_be_repeated(scene):
    scene.offers(issue := scene.labelled())
    with at_the_time(scene.hub, issue.comments[0].updated_at):
        issue.comment("/idkmesh approve")
    assert scene.says(issue, "in the same second as this status").approval is None
    issue.comment("/idkmesh approve")
    scene.says(issue, "idkmesh: approved")

    (pull,) = scene.repo.pulls
    head = scene.repo.push(pull.head_ref, {"by-hand.txt": "mine\n"})
    scene.offers(issue, runs=2)
    with at_the_time(scene.hub, scene.repo.statuses[head][-1]["created_at"]):
        pull.review("APPROVED")
    assert scene.says(issue, "may be older than this commit's verdict").approval is None
    pull.review("APPROVED")
    scene.says(issue, "idkmesh: approved")


async def test_a_label_that_is_removed_and_applied_again_within_a_second_is_noticed(unwatched):
    scene = unwatched
    scene.configure(repositories=[], preview=False)
    # With the fake's clock an hour ahead, only users' actions advance it.
    scene.hub._clock = int(time.time()) + 3600
    issue = scene.repo.open_issue(TASK)
    issue.label(LABEL, by="stranger")
    for _ in range(3):  # The later passes see the labels and the comment that the first one writes.
        await intake_once(RepoSync.of(scene.mesh.installation, "github", NAME))
    assert "github:stranger" in scene.status(issue)
    labels = list(issue.labels)
    with at_the_time(scene.hub, issue.updated_at):
        issue.unlabel(LABEL)
        issue.label(LABEL, by="another")
        issue.labels[:] = labels
    await intake_once(RepoSync.of(scene.mesh.installation, "github", NAME))
    assert "github:another" in scene.status(issue)


def test_a_cancellation_in_the_labels_own_second_is_obeyed(unwatched):
    scene = unwatched
    scene.configure("await_cue never")
    with scene.hub.lock:
        scene.hub._clock = int(time.time()) + 3600
        issue = scene.labelled()
        scene.hub._clock -= 1
        assert issue.comment("/idkmesh cancel").created_at == issue.events[0]["created_at"]
    assert scene.says(issue, "idkmesh: cancelled").state == "cancelled"


def test_the_second_of_two_commands_is_refused_where_people_see_it_and_two_reviews_make_one_revision(scene):
    scene.configure(
        f'{FIX}; for word in First Second Third Fourth; do case "$TASK" in *$word*) touch $word;; esac; done'
    )
    scene.passes(2)  # A poll that is under way still has the old settings.
    scene.offers(issue := scene.labelled())
    with scene.hub.lock:
        issue.comment("/idkmesh revise First")
        issue.comment("/idkmesh revise Second")
    assert scene.offers(issue, runs=2).notes == ("A revision is wanted: First",)
    assert "**Ignored**" in scene.status(issue)
    pull = scene.approve(issue, runs=2)
    assert "**Ignored**" not in scene.status(issue)
    with scene.hub.lock:
        pull.review("CHANGES_REQUESTED", "Third", lines=(("value.txt", 1, "Here"),))
        pull.review("CHANGES_REQUESTED", "Fourth")
    assert scene.offers(issue, runs=3).notes[-1].endswith(": Third\n\nvalue.txt, line 1: Here\n\nFourth")


async def test_a_refused_run_command_stays_refused_even_if_the_refusal_could_not_be_posted(unwatched):
    scene = unwatched
    scene.configure(repositories=[], preview=False)
    scene.hub.fail(r"POST .*/comments", times=10**6)
    issue = scene.repo.open_issue(TASK)
    for _ in range(2):
        issue.comment("/idkmesh run")
    await intake_once(RepoSync.of(scene.mesh.installation, "github", NAME))
    (d,) = scene.delegations(issue)
    scene.cli("reject", scene.mesh.at_rest(d.id).id)
    await intake_once(RepoSync.of(scene.mesh.installation, "github", NAME))
    assert [each.state for each in scene.delegations(issue)] == ["rejected"]


async def test_a_ci_failure_that_arrives_during_a_run_can_be_sent_again(unwatched):
    scene = unwatched
    scene.configure(f"await_cue go; {FIX}")
    issue = scene.labelled()
    (d,) = scene.wait(lambda: scene.delegations(issue))
    sync, key = RepoSync.of(scene.mesh.installation, "github", NAME), "github:ci:head"
    d = await send_forge_event(
        sync, scene.mesh.working(d.id), forge_events.CiFailed(head="0" * 40, report="red"), key
    )
    assert (d.ignored, key in d.nonces) == (1, False)
    scene.mesh.cue()
    scene.offers(issue)
    assert "**Ignored**" not in scene.status(issue)
