import pytest

from idkmesh.domain.codes import BlockReason
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.work import work_from
from idkmesh.policy import endings, routing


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
