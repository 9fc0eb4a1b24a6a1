"""The commit message, the branch, and going back to a verified run, through a forge's comments."""

import pytest

from tests.support.mesh import FIX
from tests.support.repos import git

pytestmark = pytest.mark.long

AGENT = (
    f'case "$TASK" in *Hang*) await_cue go;; esac; {FIX}; '
    r"printf 'Store the right value\n\nFixes #99' > $IDKMESH_SUMMARY"
)


def test_comments_cancel_a_revision_refresh_and_choose_the_message_and_branch(scenario):
    def say(command):
        scenario.passes(8)  # A command from the same second as the status is refused.
        issue.comment(f"/idkmesh {command}")

    scenario.configure(AGENT)
    d = scenario.offers(issue := scenario.labelled(body="Fixes #98"))
    scenario.says(issue, "Commit message", "Store the right value\n\nRefs #99\n\nIdkmesh-Run")
    say("revise Hang")
    scenario.mesh.working(d.id, runs=2)
    say("cancel")
    scenario.says(issue, "revision_cancelled", "/idkmesh approve")

    scenario.repo.push("main", {"theirs.txt": "theirs\n"})
    say("refresh")
    d = scenario.offers(issue, runs=3)
    before = scenario.repo.branches()["main"]
    say("approve --run 3 --branch main")
    scenario.says(issue, "the branch main exists")
    say('approve --run 3 --branch fix/value --message "Correct the value\n\nWhy."')
    pull = scenario.says(issue, "idkmesh: approved").publication.pull_request
    assert scenario.repo.branches() == {"main": before, "fix/value": pull.head_sha}
    described = git(scenario.repo.bare, "log", "-1", "--format=%T %B", pull.head_sha)
    assert described.strip() == f"{d.candidate_run.candidate.tree} Correct the value\n\nWhy."
