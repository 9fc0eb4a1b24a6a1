"""Reading edits and reviews from notes, and making text safe to post as a note or description.

GitLab's REST API has no edit times and no review objects. It records each edit and each verdict as a system note,
which no user can write, edit or delete.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from idkmesh.connectors.gitlab.replies import Note, Version, whole_seconds
from idkmesh.domain.forge_items import LineComment, PullReview
from idkmesh.policy.forge.commands import verb_of
from idkmesh.policy.forge.text import without_quick_actions

# An edit that also ticks a checkbox is recorded only as the tick. Some versions wrap a title's note in HTML.
_EDIT = re.compile(
    r"(?:<\w+[^>]*>\s*)*(?:changed (?:the )?(?:description|title)|marked the (?:checklist|task))"
)
_VERDICTS: Mapping[str, Literal["approved", "changes_requested", "dismissed"]] = {
    "approved this merge request": "approved",
    "unapproved this merge request": "dismissed",
    "requested changes": "changes_requested",
}


def postable(text: str) -> str:
    """The text as GitLab will store it, with no line that GitLab would run as a quick action.

    GitLab drops carriage returns before it looks for such lines, so they are dropped here first.
    """
    return without_quick_actions(text.replace("\r", "").strip())


def last_edit(notes: Sequence[Note]) -> str:
    """When the title or description was last edited, or an empty string if neither was."""
    edits = (whole_seconds(note.created_at) for note in notes if note.system and _EDIT.match(note.body))
    return max(edits, default="")


def verdicts_among(notes: Sequence[Note]) -> list[Note]:
    return [note for note in notes if note.system and note.body in _VERDICTS]


def _words_by_review(notes: Sequence[Note]) -> dict[int, list[Note]]:
    """Each review's comments, by the id of its verdict's note.

    A comment belongs to its author's next verdict. If no verdict follows, it belongs to the author's last one.
    """
    verdicts = verdicts_among(notes)
    words: dict[int, list[Note]] = {verdict.id: [] for verdict in verdicts}
    for note in notes:
        own = [verdict.id for verdict in verdicts if verdict.author.id == note.author.id]
        if own and note.is_public_comment and not note.resolved and verb_of(note.body) is None:
            words[next((each for each in own if each > note.id), own[-1])].append(note)
    return words


def reviews_in(notes: Sequence[Note], versions: Sequence[Version]) -> list[PullReview]:
    """The reviews, oldest first. A request for changes is about the head that the merge request had at that time.

    An approval gets no commit. GitLab keeps an approval through later pushes and never says what the approver saw.
    """
    words, reviews = _words_by_review(notes), []
    for note in verdicts_among(notes):
        verdict = _VERDICTS[note.body]
        earlier = (each for each in versions if each.created_at <= note.created_at)
        seen = max(earlier, key=lambda each: each.created_at, default=None)
        review = PullReview(
            id=note.id,
            user=note.author.username,
            verdict=verdict,
            body="\n\n".join(each.body for each in words[note.id] if not each.position),
            commit=seen.head_commit_sha if seen and verdict == "changes_requested" else None,
            submitted_at=whole_seconds(note.created_at),
        )
        reviews.append(review)
    return reviews


def line_comments_in(notes: Sequence[Note]) -> list[LineComment]:
    found = []
    for review, words in _words_by_review(notes).items():
        for note in words:
            if place := note.position:
                first, line = place.line_range and place.line_range.start, place.new_line or place.old_line
                start = (first.new_line or first.old_line) if first else None
                comment = LineComment(
                    review_id=review,
                    path=place.new_path or place.old_path,
                    line=line,
                    start_line=start if start != line else None,
                    body=note.body,
                )
                found.append(comment)
    return found
