"""Comments on lines of a diff, and the words in which an agent gets them."""

import re
from typing import Literal

from pydantic import Field

from idkmesh.domain.model import Model

MAX_COMMENTS = 500
_QUOTED_LINES, _QUOTED_WIDTH = 20, 300


class ReviewComment(Model):
    """A comment on one line of a diff, or on a range of lines."""

    path: str = Field(min_length=1, max_length=4096)
    line: int = Field(ge=1, description="The line, or the last line of a range.")
    start_line: int | None = Field(default=None, ge=1, description="The first line of a range.")
    side: Literal["new", "old"] = Field(default="new", description="`old` for deleted lines.")
    run: int | None = Field(
        default=None, ge=1, description="Whose diff it was. Default: the present candidate's."
    )
    since: int | None = Field(default=None, ge=1, description="The earlier run, if the diff was between two.")
    body: str = Field(min_length=1)


def worded(path: str, first: int | None, last: int | None, body: str, code: list[str], note: str = "") -> str:
    """One comment as a paragraph of a revision: the place, the comment, and then the code that it is about."""
    lines = (
        f", lines {first}-{last}" if first and last and first != last else f", line {last}" if last else ""
    )
    words = f"{path}{lines}{f' ({note})' if note else ''}: {body.strip()}"
    if len(code) > _QUOTED_LINES:
        code = [*code[: _QUOTED_LINES // 2], "…", *code[-_QUOTED_LINES // 2 :]]
    quote = "\n".join(line if len(line) <= _QUOTED_WIDTH else f"{line[:_QUOTED_WIDTH]}…" for line in code)
    fence = "`" * max((3, *(len(ticks) + 1 for ticks in re.findall("`+", quote))))
    return f"{words}\n{fence}\n{quote}\n{fence}" if quote.strip() else words
