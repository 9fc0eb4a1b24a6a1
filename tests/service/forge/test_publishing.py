"""Publishing when the ledger, the push or GitHub's reply goes wrong."""

import threading
from contextlib import contextmanager

import pytest
from sqlalchemy import text

from tests.support.mesh import FIX

# A full or locked database fails with the same kind of error as this overflow does.
FAIL_THE_INTENT = """CREATE TRIGGER failing BEFORE INSERT ON events WHEN NEW.type = 'pull_request.publishing'
BEGIN SELECT abs(-9223372036854775808 + length(NEW.type) * 0); END"""


def execute(scenario, statement):
    with scenario.mesh.installation.ledger.database.writing() as connection:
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


def test_an_unavailable_ledger_delays_publishing_and_does_not_block_it(scenario):
    d = scenario.offers(issue := scenario.labelled())
    execute(scenario, FAIL_THE_INTENT)
    try:
        issue.comment("/idkmesh approve")
        scenario.wait(lambda: scenario.mesh.get(d.id).approval)
        scenario.passes(5)
        assert (scenario.mesh.get(d.id).state, list(scenario.repo.branches())) == ("approved", ["main"])
    finally:
        execute(scenario, "DROP TRIGGER failing")
    assert (
        scenario.says(issue, "idkmesh: approved").publication.pull_request.number
        == scenario.repo.pulls[0].number
    )


async def test_a_slow_push_runs_in_an_activity_with_a_heartbeat_timeout(scenario):
    d = scenario.offers(issue := scenario.labelled())
    with held_push(scenario.hub) as arrived:
        issue.comment("/idkmesh approve")
        assert arrived.wait(60)
        (pending,) = (
            await (await scenario.mesh.workflow(d.id)).describe()
        ).raw_description.pending_activities
        assert pending.activity_options.heartbeat_timeout.seconds
        assert pending.activity_type.name == "publish_to_forge"
    scenario.says(issue, "idkmesh: approved")
    assert len(scenario.repo.pulls) == 1


@pytest.mark.long
def test_a_hanging_push_can_be_cancelled(scenario):
    d = scenario.offers(issue := scenario.labelled())
    with held_push(scenario.hub) as arrived:
        issue.comment("/idkmesh approve")
        assert arrived.wait(60)
        scenario.cli("cancel", d.id)
        scenario.says(issue, "idkmesh: cancelled")
    scenario.passes()
    assert scenario.repo.pulls == []


@pytest.mark.long
def test_a_malformed_reply_blocks_with_a_plain_reason_and_retry_finds_the_pull_request(scenario, monkeypatch):
    page = scenario.hub._page

    def without_url(call, reply):
        if str(call).endswith("/pulls") and call.method == "POST":
            del reply["html_url"]
        return page(call, reply)

    monkeypatch.setattr(scenario.hub, "_page", without_url)
    scenario.offers(issue := scenario.labelled())
    issue.comment("/idkmesh approve")
    scenario.says(issue, "idkmesh: blocked", "lacks the field `html_url`")
    issue.comment("/idkmesh retry")
    scenario.says(issue, "idkmesh: approved")
    assert len(scenario.repo.pulls) == 1


@pytest.mark.long
@pytest.mark.parametrize("next_run", ["touch third", "echo 'Which one?' > $IDKMESH_QUESTION"])
def test_an_interrupted_push_that_arrives_is_not_taken_for_a_persons(scenario, next_run):
    script = f'case "$TASK" in *Third*) await_cue go; {next_run};; *Second*) touch second;; *) {FIX};; esac'
    scenario.configure(script, publish="draft")
    scenario.passes(2)  # A poll that is under way still has the old settings.
    d = scenario.offers(scenario.labelled())
    (pull,) = scenario.repo.pulls
    first = pull.head_sha
    with held_push(scenario.hub) as arrived:
        pull.comment(f"/idkmesh revise --subject {d.subject[:19]} Second")
        assert arrived.wait(90)
        scenario.cli("revise", d.id, "Third", "--subject", scenario.mesh.get(d.id).subject)
        scenario.mesh.working(d.id, runs=3)
    scenario.wait(lambda: pull.head_sha != first)
    scenario.mesh.cue()
    scenario.mesh.wait_until_idle(d.id)
    scenario.passes()
    d = scenario.mesh.wait_until_idle(d.id)
    assert [run.connection for run in d.runs] == ["small"] * 3
    if "third" in next_run:
        assert (d.state, scenario.repo.read("third", pull.head_sha)) == ("awaiting_human_decision", "")
    else:
        assert d.reason == "question_pending"
