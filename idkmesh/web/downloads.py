"""Downloads of whole diffs and logs. They are served as plain text, so a browser never runs their content."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from fastapi import Response
from fastapi.responses import FileResponse, PlainTextResponse, StreamingResponse

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused
from idkmesh.service.delegations import comparisons, views
from idkmesh.service.installation import Installation
from idkmesh.store.home import Home

if TYPE_CHECKING:
    from idkmesh.store.artifacts import Artifacts

_TEXT = "text/plain; charset=utf-8"
_CHUNK_BYTES = 256 * 1024


def diff(artifacts: "Artifacts", d: Delegation, number: int | None) -> Response:
    try:
        run, file = views.diff_file(artifacts, d, number)
    except Refused as error:
        raise Refused(str(error), FailureCode.NOT_FOUND) from None
    return FileResponse(file, media_type=_TEXT, filename=f"{run.id}.diff", content_disposition_type="inline")


async def comparison(installation: Installation, d: Delegation, since: int, number: int | None) -> Response:
    try:
        found = await comparisons.compare(installation, d, since, number)
    except Refused as error:
        raise Refused(str(error), FailureCode.NOT_FOUND) from None
    name = f"{found.run.id}-since-{since}.diff"
    return FileResponse(found.patch, media_type=_TEXT, filename=name, content_disposition_type="inline")


def log(artifacts: "Artifacts", home: Home, d: Delegation, number: int | None) -> Response:
    if not d.runs:
        raise Refused(f"{d.id} has no run yet, and so no log.", FailureCode.NOT_FOUND)
    try:
        file = views.log_file(artifacts, home, views.numbered_run(d, number or len(d.runs))).open("rb")
    except FileNotFoundError:
        return PlainTextResponse("")
    # The log may still be growing, so it is streamed without a Content-Length.
    return StreamingResponse(_chunks(file), media_type=_TEXT)


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
