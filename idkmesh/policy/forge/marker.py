"""The hidden first line of our status comment. With it, a process with an empty home picks up the thread."""

import re
from collections.abc import Sequence

from pydantic import ValidationError

from idkmesh.domain.forge_items import Comment, Reply

_MARKER = re.compile(r"<!-- idkmesh (\{.*\}) -->")


class Marker(Reply):
    delegation: str = ""
    claimed: bool = False
    """That delegation has not ended."""
    label: int = 0
    comment: int = 0
    """With `label`, the newest dispatching acts that were answered."""
    refusal: str = ""
    offer: str = ""
    """Names what a person is asked to decide on."""
    offered_at: str = ""
    """When it was first shown; empty if that is when the comment was last written."""

    def answering(self, act: str) -> "Marker":
        """`act` is an act's key, or empty."""
        found = re.fullmatch(r"github:(label|comment):(\d+)", act)
        return (
            self.model_copy(update={found[1]: max(getattr(self, found[1]), int(found[2]))}) if found else self
        )

    def line(self) -> str:
        text = self.model_dump_json(exclude_defaults=True)
        # Nothing in it may end the HTML comment, or look like a mention or a reference.
        escaped = re.sub(r"[<>@#/`]|-(?=-)", lambda found: f"\\u{ord(found[0]):04x}", text)
        return f"<!-- idkmesh {escaped} -->"


def status_among(comments: Sequence[Comment], our_login: str) -> tuple[Comment | None, Marker]:
    """Anyone can paste a marker, so the author has to be us."""
    for comment in comments:
        if comment.user.lower() == our_login.lower() and (found := _MARKER.match(comment.body)):
            try:
                marker = Marker.model_validate_json(found[1])
            except ValidationError:
                marker = Marker()
            shown = marker.offer and (marker.offered_at or comment.updated_at)
            return comment, marker.model_copy(update={"offered_at": shown})
    return None, Marker()


def is_status(comment: Comment) -> bool:
    return _MARKER.match(comment.body) is not None
