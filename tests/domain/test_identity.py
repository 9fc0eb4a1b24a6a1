from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.request import Request
from idkmesh.domain.work import work_from


def identity(text):
    return Request(work=work_from(text), policy=ProjectPolicy()).identity()


def test_a_task_that_an_editor_saved_again_is_the_same_task():
    assert identity("Fix the caf\u00e9\n\nIt is off.\nFix it") == identity(
        "\ufeffFix the cafe\u0301 \r\n\r\nIt is\u00a0off.  \r\nFix it\r\n"
    )


def test_a_visible_difference_makes_a_different_task():
    texts = ["Print\nx2", "Print\nx\u00b2", "Print\n  x2", "Print\nX2"]
    assert len(set(map(identity, texts))) == len(texts)
