"""Reading, checking and storing the files that a person attaches to a task."""

import re
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import ValidationError

from idkmesh.domain.attachments import (
    MAX_ATTACHMENTS,
    MAX_IMAGE_BYTES,
    MAX_TOTAL_BYTES,
    Attachment,
    media_type_of,
)
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.model import digest_of
from idkmesh.domain.text import one_line
from idkmesh.domain.work import WorkUnit
from idkmesh.store.artifacts import Artifacts

NamedContent = tuple[str, bytes]

_MIB = 1024**2
_NAME_BYTES = 255
_UPLOAD = re.compile(rb"idkmesh upload [0-9a-f]{32}\n")


def _refusal(name: object, why: str) -> UsageError:
    return UsageError(f"{one_line(str(name), 200) or 'A file with no name'} cannot be attached: {why}.")


def read_files(files: Sequence[Path]) -> list[NamedContent]:
    """The names and contents of the files of `--attach`. A pipe such as `<(make)` is read too."""
    _check_count(len(files))
    contents = []
    for file in files:
        try:
            with file.open("rb") as opened:
                contents.append((file.name, opened.read(MAX_TOTAL_BYTES + 1)))
        except IsADirectoryError:
            raise _refusal(file, "it is a folder. Give --attach once for each file") from None
        except FileNotFoundError:
            raise _refusal(file, f"there is no such file. The path starts from {Path.cwd()}") from None
        except OSError as error:
            raise _refusal(file, f"it cannot be read ({error.strerror})") from None
    return contents


def _check_count(count: int) -> None:
    if count > MAX_ATTACHMENTS:
        raise UsageError(f"A task takes at most {MAX_ATTACHMENTS} attachments, not {count}. Leave some out.")


def _described(
    files: Iterable[NamedContent], present: Sequence[Attachment] = (), room: int = MAX_TOTAL_BYTES
) -> dict[Attachment, bytes]:
    """Check the files against the limits, given the attachments that are `present` and the bytes of `room` left.

    A file that is given twice, or is already present, counts once.
    """
    found: dict[Attachment, bytes] = {}
    for name, content in files:
        try:
            if len(name.encode()) > _NAME_BYTES:
                raise _refusal(name, f"its name is longer than {_NAME_BYTES} bytes. Rename it")
            attachment = Attachment(name=name, digest=digest_of(content), media_type=media_type_of(content))
        except (ValidationError, UnicodeError):
            raise _refusal(name, "that is not a plain file name in UTF-8. Rename it") from None
        if attachment.is_image and len(content) > MAX_IMAGE_BYTES:
            raise _refusal(
                name, f"an image may have {MAX_IMAGE_BYTES // _MIB} MiB. Crop it, or scale it down"
            )
        taken = {
            (each.name, each.digest) for each in (*present, *found) if each.name.casefold() == name.casefold()
        }
        if (name, attachment.digest) in taken:
            continue
        if taken:
            raise _refusal(name, "another attachment has that name. Rename one of them")
        found[attachment] = content
        if sum(map(len, found.values())) > room:
            raise _refusal(
                name, f"a task's attachments may have {MAX_TOTAL_BYTES // _MIB} MiB in all. Send less"
            )
    return found


def attach(artifacts: Artifacts, work: WorkUnit, files: Sequence[NamedContent]) -> WorkUnit:
    """Store the files, and return the task with them."""
    _check_count(len(work.attachments) + len(files))
    room = MAX_TOTAL_BYTES - sum(artifacts.size(each.digest) for each in work.attachments)
    added = _described(files, work.attachments, room)
    for content in added.values():
        artifacts.put(content)
    return work.model_copy(update={"attachments": (*work.attachments, *added)})


def keep_upload(artifacts: Artifacts, file: NamedContent) -> str:
    """Keep a file for a form that is not sent yet, and return its receipt.

    The file is stored behind a random header, so that a receipt can be neither guessed nor made up for another
    artifact. `idkmesh gc` removes it.
    """
    [content] = _described([file]).values()
    return artifacts.put(f"idkmesh upload {secrets.token_hex(16)}\n".encode() + content)


def uploaded(artifacts: Artifacts, name: str, receipt: str) -> NamedContent:
    try:
        stored = artifacts.read(receipt)
    except (IdkmeshError, ValueError):
        stored = b""
    if not (header := _UPLOAD.match(stored)):
        raise _refusal(name, "its upload has expired. Remove it, and attach it again")
    return name, stored[header.end() :]
