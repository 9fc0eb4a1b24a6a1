"""Lays a plan out as boxes and lines, for the page's drawing of it."""

from collections.abc import Sequence
from typing import NamedTuple

from idkmesh.presentation.plans import StepView

BOX_WIDTH, BOX_HEIGHT = 204, 52
_ACROSS, _DOWN, _MARGIN = BOX_WIDTH + 24, BOX_HEIGHT + 30, 14


class Box(NamedTuple):
    """A step, and the top left corner of its box."""

    step: StepView
    x: int
    y: int


class Drawing(NamedTuple):
    """The boxes of a plan's steps, the SVG paths between them, and the size of the picture."""

    boxes: list[Box]
    paths: list[str]
    width: int
    height: int
    box_width: int = BOX_WIDTH
    box_height: int = BOX_HEIGHT


def drawing_of(steps: Sequence[StepView]) -> Drawing:
    """Put each step one row below the last step that it builds on, so that steps in one row can run at once."""
    depth: dict[str, int] = {}
    for step in steps:
        depth[step.key] = max((depth[key] + 1 for key in step.after), default=0)
    boxes: dict[str, Box] = {}
    for row in range(max(depth.values()) + 1):
        # Order a row by the place of each step's parents, and keep a step below them if there is room.
        below = {
            s.key: min((boxes[key].x for key in s.after), default=0) for s in steps if depth[s.key] == row
        }
        x = _MARGIN - _ACROSS
        for step in sorted((s for s in steps if s.key in below), key=lambda s: below[s.key]):
            x = max(x + _ACROSS, below[step.key])
            boxes[step.key] = Box(step, x, 2 + row * _DOWN)
    paths = [_path(boxes[key], boxes[step.key]) for step in steps for key in step.after]
    width, height = max(box.x for box in boxes.values()), max(box.y for box in boxes.values())
    return Drawing([boxes[step.key] for step in steps], paths, width + BOX_WIDTH + 2, height + BOX_HEIGHT + 2)


def _path(start: Box, end: Box) -> str:
    """A line from one box to another. A line that passes rows runs in the gap to the left of the first box."""
    x, y, bend = start.x + BOX_WIDTH // 2, start.y + BOX_HEIGHT, _DOWN - BOX_HEIGHT
    path = f"M{x} {y}"
    if end.y - y > bend:
        path += _curve(x, y, x := start.x - 12, y + bend) + f"V{(y := end.y - bend)}"
    return path + _curve(x, y, end.x + BOX_WIDTH // 2, end.y)


def _curve(x: int, y: int, to_x: int, to_y: int) -> str:
    middle = (y + to_y) // 2
    return f"C{x} {middle} {to_x} {middle} {to_x} {to_y}"
