"""The drawings of a plan."""

from idkmesh.presentation.plans import StepView, graph_rows
from idkmesh.web.tower.plan_graph import drawing_of


def steps(**after):
    return [StepView(key=key, title=key, after=tuple(keys)) for key, keys in after.items()]


def test_the_terminals_graph_joins_each_step_to_those_before_it():
    assert graph_rows(steps(a="", b="a", c="a", d="", e="bcd", f="")) == [
        "●    ",
        "├─●  ",
        "● │  ",
        "│ │ ●",
        "●─┴─╯",
        "●    ",
    ]


def test_the_pages_graph_puts_a_step_below_those_before_it_and_on_no_other():
    drawing = drawing_of(steps(a="", b="a", c="a", d="ab", e=""))
    rows = sorted({box.y for box in drawing.boxes})
    assert [rows.index(box.y) for box in drawing.boxes] == [0, 1, 1, 2, 0]
    assert len({(box.x, box.y) for box in drawing.boxes}) == 5 and len(drawing.paths) == 4
