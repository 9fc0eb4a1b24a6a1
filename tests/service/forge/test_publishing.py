"""Publishing when the ledger, the push or GitHub's reply goes wrong."""

import threading
from contextlib import contextmanager

import pytest
from sqlalchemy import text

from tests.support.mesh import FIX

# A full or locked database fails with the same kind of error as this overflow does.
FAIL_THE_INTENT = """CREATE TRIGGER failing BEFORE INSERT ON events WHEN NEW.type = 'pull_request.publishing'
BEGIN SELECT abs(-9223372036854775808 + length(NEW.type) * 0); END"""


def execute(scene, statement):
    with scene.mesh.installation.ledger.database.writing() as connection:
        connection.execute(text(statement))


@contextmanager
def held_push(hub):
    """Makes pushes hang, while the fake goes on serving other calls. Yields an event for the first push."""
    arrived, released = threading.Event(), threading.Event()

    def hold(call):
        if call.path.endswith("git-receive-pack"):
            arrived.set()
            hub.lock.release()
            released.wait(90)
            hub.lock.acquire()

    hub._faults.append(hold)
    try:
        yield arrived
    finally:
        released.set()


def test_an_unavailable_ledger_delays_publishing_and_does_not_block_it(scene):
    d = scene.offers(issue := scene.labelled())
    execute(scene, FAIL_THE_INTENT)
    try:
        issue.comment("/idkmesh approve")
        scene.wait(lambda: scene.mesh.get(d.id).approval)
        scene.passes(5)
        assert (scene.mesh.get(d.id).state, list(scene.repo.branches())) == ("approved", ["main"])
    finally:
        execute(scene, "DROP TRIGGER failing")
    assert (
        scene.says(issue, "idkmesh: approved").publication.pull_request.number == scene.repo.pulls[0].number
    )


async def test_a_slow_push_runs_in_an_activity_with_a_heartbeat_timeout(scene):
    d = scene.offers(issue := scene.labelled())
    with held_push(scene.hub) as arrived:
        issue.comment("/idkmesh approve")
        assert arrived.wait(60)
        (pending,) = (await (await scene.mesh.workflow(d.id)).describe()).raw_description.pending_activities
        assert pending.activity_options.heartbeat_timeout.seconds
        assert pending.activity_type.name == "publish_to_forge"
    scene.says(issue, "idkmesh: approved")
    assert len(scene.repo.pulls) == 1


@pytest.mark.long
def test_a_hanging_push_can_be_cancelled(scene):
    d = scene.offers(issue := scene.labelled())
    with held_push(scene.hub) as arrived:
        issue.comment("/idkmesh approve")
        assert arrived.wait(60)
        scene.cli("cancel", d.id)
        scene.says(issue, "idkmesh: cancelled")
    scene.passes()
    assert scene.repo.pulls == []


@pytest.mark.long
def test_a_malformed_reply_blocks_with_a_plain_reason_and_retry_finds_the_pull_request(scene, monkeypatch):
    page = scene.hub._page

    def without_url(call, reply):
        if str(call).endswith("/pulls") and call.method == "POST":
            del reply["html_url"]
        return page(call, reply)

    monkeypatch.setattr(scene.hub, "_page", without_url)
    scene.offers(issue := scene.labelled())
    issue.comment("/idkmesh approve")
    scene.says(issue, "idkmesh: blocked", "lacks the field `html_url`")
    issue.comment("/idkmesh retry")
    scene.says(issue, "idkmesh: approved")
    assert len(scene.repo.pulls) == 1


@pytest.mark.long
@pytest.mark.parametrize("next_run", ["touch third", "echo 'Which one?' > $IDKMESH_QUESTION"])
def test_an_interrupted_push_that_arrives_is_not_taken_for_a_persons(scene, next_run):
    script = f'case "$TASK" in *Third*) await_cue go; {next_run};; *Second*) touch second;; *) {FIX};; esac'
    scene.configure(script, publish="draft")
    scene.passes(2)  # A poll that is under way still has the old settings.
    d = scene.offers(scene.labelled())
    (pull,) = scene.repo.pulls
    first = pull.head_sha
    with held_push(scene.hub) as arrived:
        pull.comment(f"/idkmesh revise --subject {d.subject[:19]} Second")
        assert arrived.wait(90)
        scene.cli("revise", d.id, "Third", "--subject", scene.mesh.get(d.id).subject)
        scene.mesh.working(d.id, runs=3)
    scene.wait(lambda: pull.head_sha != first)
    scene.mesh.cue()
    scene.mesh.at_rest(d.id)
    scene.passes()
    d = scene.mesh.at_rest(d.id)
    assert [run.connection for run in d.runs] == ["small"] * 3
    if "third" in next_run:
        assert (d.state, scene.repo.read("third", pull.head_sha)) == ("awaiting_human_decision", "")
    else:
        assert d.reason == "question_pending"
