import pytest

from idkmesh.domain import observation as o
from idkmesh.domain.codes import Action, BlockReason, FailureCode, Verdict
from idkmesh.domain.jobs import Discovery
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.work import work_from
from idkmesh.policy import endings, routing
from idkmesh.policy.lifecycle import results
from idkmesh.presentation.evidence import evidence_of
from tests.support.lifecycle import DelegationDriver


@pytest.mark.parametrize(
    ("words", "reason", "is_declared"),
    [
        ("Cannot reproduce: it prints 3 here.", BlockReason.CANNOT_REPRODUCE, True),
        ("**ALREADY FIXED**\n\nSee the last commit.", BlockReason.ALREADY_FIXED, True),
        ("## Too broad: five features", BlockReason.TOO_BROAD, True),
        ("I couldn\u2019t reproduce this. It may be already fixed.", BlockReason.CANNOT_REPRODUCE, False),
        ("Already fixed in part, so I added the rest.", BlockReason.ALREADY_FIXED, False),
        ("The file that you name does not exist.", BlockReason.NO_CHANGE, False),
        ("I have not fixed it: the API key is missing.", BlockReason.NO_CHANGE, False),
        ("Done. All tests pass.", None, False),
        ("```commit\nRefuse a key that is too large\n```\n\nDone.", None, False),
        (None, None, False),
    ],
)
def test_closing_words_say_why_nothing_changed(words, reason, is_declared):
    assert endings.explained(words) == reason
    assert endings.declared(words) == (reason if is_declared else None)


def test_a_question_passes_the_built_in_gates_but_not_the_maintainers():
    task = work_from("Change how the login checks a password hash")
    question = task.model_copy(update={"is_question": True})
    own = ProjectPolicy.model_validate({"routing": {"rules": [{"phrases": ["login"], "gate": "ours"}]}})
    assert routing.route(task, ProjectPolicy(), Ceilings()).gates
    assert not routing.route(question, ProjectPolicy(), Ceilings()).gates
    assert routing.route(question, own, Ceilings()).gates == ("ours",)


@pytest.mark.parametrize("exits_with_an_error", [False, True])
def test_an_ending_during_a_revision_leaves_the_verified_candidate_to_approve(exits_with_an_error):
    task, words = DelegationDriver(), "Cannot reproduce: it prints 3 here."
    task.attempt(Verdict.PASSED)
    task.decide(Action.REVISE, text="It prints 2")
    task.start()
    if exits_with_an_error:
        task.report(o.Failed(code=FailureCode.AGENT_FAILED, detail="Exit code 1"), summary=words)
    else:
        task.report(o.Completed(evidence="exit code 0"))
        found = Discovery(delegation="task", run="task-r2", remains=o.Remains(summary=words))
        results.record_discovery(task.journal, found, task.connections)

    assert task.d.reason == "cannot_reproduce" and words in task.d.detail
    assert [each.outcome for each in evidence_of(task.d).attempts] == ["passed", "cannot_reproduce"]
    task.decide(Action.APPROVE)
    assert task.d.approval.run == "task-r1"
