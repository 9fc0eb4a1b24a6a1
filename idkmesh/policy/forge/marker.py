"""The state that idkmesh hides in the first line of its status comment.

With this state, a process that has no ledger of its own can tell which requests were already answered.
"""

import re
from collections.abc import Sequence

from pydantic import ConfigDict, ValidationError

from idkmesh.domain.forge_items import Comment
from idkmesh.domain.model import Model

_MARKER = re.compile(r"<!-- idkmesh (\{.*\}) -->")


class Marker(Model):
    """What the status comment records about the issue, as JSON in an HTML comment."""

    model_config = ConfigDict(extra="ignore")

    delegation: str = ""
    claimed: bool = False
    """True until that delegation ends."""
    label: int = 0
    comment: int = 0
    """`label` and `comment` are the ids of the last handled label event and comment that asked to start work."""
    refusal: str = ""
    offer: str = ""
    """A digest of what a person is asked to decide on. See `triggers.offer_of`."""
    offered_at: str = ""
    """When `offer` was first shown. Stored as empty if that time equals the comment's own `updated_at`."""

    def answering(self, key: str) -> "Marker":
        """A copy that records the label event or comment named by `key` as handled. An empty key changes nothing."""
        found = re.fullmatch(r"[^:]+:(label|comment):(\d+)", key)
        return (
            self.model_copy(update={found[1]: max(getattr(self, found[1]), int(found[2]))}) if found else self
        )

    def line(self) -> str:
        text = self.model_dump_json(exclude_defaults=True)
        # Escape whatever could end the HTML comment, or look like a mention or a reference.
        escaped = re.sub(r"[<>@#/`]|-(?=-)", lambda found: f"\\u{ord(found[0]):04x}", text)
        return f"<!-- idkmesh {escaped} -->"


def status_among(comments: Sequence[Comment], *our_logins: str) -> tuple[Comment | None, Marker]:
    """Find idkmesh's status comment and parse its hidden first line.

    Anyone can paste such a line, so only comments by `our_logins` count.
    """
    for comment in comments:
        if comment.user.lower() in map(str.lower, our_logins) and (found := _MARKER.match(comment.body)):
            try:
                marker = Marker.model_validate_json(found[1])
            except ValidationError:
                marker = Marker()
            shown = marker.offer and (marker.offered_at or comment.updated_at)
            return comment, marker.model_copy(update={"offered_at": shown})
    return None, Marker()


def is_status(comment: Comment) -> bool:
    return _MARKER.match(comment.body) is not None
