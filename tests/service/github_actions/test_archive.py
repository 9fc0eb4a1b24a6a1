"""Delegations that ended a while ago move to a ref that idle jobs do not fetch."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from idkmesh.service.github_actions import archive
from idkmesh.service.github_actions.ref import REF
from tests.support.ended import store_ended
from tests.support.issues import LABEL
from tests.support.lifecycle import DelegationDriver
from tests.support.repos import git


def record(name, days=30, state="rejected", **request):
    d = DelegationDriver(**request).journal.delegation
    since = datetime.now(UTC) - timedelta(days=days)
    return SimpleNamespace(delegation=d.model_copy(update={"id": name, "state": state, "since": since}))


def test_only_old_delegations_that_nothing_needs_are_archived_and_only_in_batches():
    old = [record(f"old-{number}") for number in range(20)]
    kept = [
        record("recent", days=0.5, batch="b"),
        record("in-its-batch", batch="b"),
        record("open", state="queued", after="predecessor"),
        record("predecessor"),
    ]
    assert archive.due([*kept, *old]) == old
    assert archive.due([*kept, *old[1:]]) == []


@pytest.mark.long
@pytest.mark.timeout(900)
def test_an_archived_issue_keeps_its_history_and_can_be_delegated_again(actions):
    def folders(ref):
        return len(git(actions.repo.bare, "ls-tree", "-d", ref).splitlines())

    issue = store_ended(actions, 25)
    assert actions.job()["moved"] == {}
    assert (folders(REF), folders(archive.ARCHIVE_REF)) == (0, 25)

    # Reading the issue would fetch the archive.
    before = len(actions.hub.requests)
    actions.job()
    assert not [call for call in actions.hub.requests[before:] if f"/issues/{issue.number}/" in str(call)]

    # The label is still on the issue, and its event must not start a second delegation.
    status = actions.status(issue)
    issue.comment("Any news?")
    assert actions.job()["moved"] == {} and actions.status(issue) == status and LABEL in issue.labels

    issue.comment("/idkmesh run")
    ((name, state),) = actions.job()["moved"].items()
    assert state == "awaiting_human_decision"
    issue.comment("/idkmesh cancel")
    assert actions.job()["moved"] == {name: "cancelled"} and name in actions.status(issue)

    home = {"IDKMESH_HOME": str(actions.mesh.folder / "all"), "IDKMESH_KEY": actions.secret}
    assert len(actions.json("ledger", "import", actions.repo.bare, env=home)["moved"]) == 26
    actions.cli("diff", "copy-23", env=home)
