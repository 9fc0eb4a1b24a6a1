"""The task and its source repository, as recorded when a delegation starts."""

import re
import unicodedata
from typing import Literal

from pydantic import Field

from idkmesh.domain.attachments import Attachment, MissingImage
from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.errors import UsageError
from idkmesh.domain.hosted import Hosted
from idkmesh.domain.model import Commit, Model

MAX_TASK_CHARACTERS = 262_144

_HEADING = re.compile(r"^#{1,6}[ \t]+(?=\S)")
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")


class Author(Model):
    """The git author of the commits that idkmesh makes for a user."""

    name: str
    email: str


class Source(Model):
    """The repository and the exact commit that work starts from."""

    repository: str = Field(description="The top of the work tree or, if it is `hosted`, its web address.")
    project: str = Field(description="An id that is the same for every work tree of one repository.")
    base: Commit
    branch: str | None = Field(
        default=None, description="The branch that the change is expected to be merged into."
    )
    author: Author | None = None
    is_uncommitted: bool = Field(
        default=False, description="The base holds changes that the person had not committed."
    )
    uncommitted: CandidateReference | None = Field(
        default=None,
        description="The uncommitted changes as a bundle, since the repository does not have them.",
    )
    hosted: Hosted | None = None
    folder: str | None = Field(default=None, description="The subfolder in which the task was given, if any.")


class WorkUnit(Model):
    """A task. Its text only describes the work, and cannot set options or grant permissions."""

    schema_version: Literal[1] = 1
    title: str
    body: str = ""
    labels: tuple[str, ...] = ()
    issue: int | None = None
    is_question: bool = Field(default=False, description="The agent answers in words, and changes nothing.")
    attachments: tuple[Attachment, ...] = ()
    missing_images: tuple[MissingImage, ...] = ()
    source: Source | None = Field(
        default=None, description="The repository and base commit. None in a preview."
    )

    @property
    def text(self) -> str:
        return f"{self.title}\n\n{self.body}".strip()

    def normalized(self) -> "WorkUnit":
        """A copy without invisible differences: Unicode composition, no-break spaces and trailing whitespace."""

        def plain(text: str) -> str:
            lines = unicodedata.normalize("NFC", text).replace("\u00a0", " ").split("\n")
            return "\n".join(map(str.rstrip, lines))

        return self.model_copy(update={"title": plain(self.title), "body": plain(self.body)})


def work_from(text: str, labels: tuple[str, ...] = ()) -> WorkUnit:
    """Parse a task's text. The first line, without any Markdown heading marks, is the title."""
    text = clean_text(text, "task", MAX_TASK_CHARACTERS)
    title, _, body = text.partition("\n")
    return WorkUnit(title=_HEADING.sub("", title).strip(), body=body.strip("\n"), labels=labels)


def clean_text(text: str, what: str, limit: int) -> str:
    """Validate a user's text, and normalise its line endings, byte order mark and surrounding whitespace."""
    if len(text) > limit:
        raise UsageError(f"The {what} has {len(text):,} characters, and the limit is {limit:,}. Shorten it.")
    if _NOT_TEXT.search(text):
        raise UsageError(f"The {what} holds bytes that are not UTF-8 text. Save or type it as UTF-8.")
    if text := re.sub(r"\r\n?", "\n", text).removeprefix("\ufeff").strip():
        return text
    raise UsageError(f"The {what} is empty. Say in a sentence what you want.")
