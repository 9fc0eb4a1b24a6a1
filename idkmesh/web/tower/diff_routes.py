"""What a delegation's page fetches of its diff: further lines, unchanged lines, and the raw diff."""

from typing import Annotated

from fastapi import Path, Query, Response

from idkmesh.service.delegations.line_comments import lines_of
from idkmesh.web import downloads
from idkmesh.web.authentication import Authenticated
from idkmesh.web.thread_offload import in_thread, on_side_loop
from idkmesh.web.tower.base import page_router
from idkmesh.web.tower.diff_view import DiffView
from idkmesh.web.tower.diffs import Gap, rows_in_gap
from idkmesh.web.tower.rendering import page

router = page_router()

Index = Annotated[int, Path(ge=0)]
Number = Annotated[int, Path(ge=1)]
Since = Annotated[int, Query(ge=0)]
Line = Annotated[int, Query(ge=1)]


@router.get("/delegations/{name}/runs/{number}/diff/{file}/{piece}")
@on_side_loop
async def show_pieces(
    visit: Authenticated, name: str, number: Number, file: Index, piece: Index, since: Since = 0
) -> Response:
    d = visit.find(name)
    change = await DiffView.of(visit.installation, d, number, since)
    pieces = change.pieces_from(file, piece)
    return await in_thread(page)(visit, "piece.html", d=d, change=change, pieces=pieces, context=None)


@router.get("/delegations/{name}/runs/{number}/context/{file}")
@on_side_loop
async def show_context(
    visit: Authenticated,
    name: str,
    number: Number,
    file: Index,
    since: Since = 0,
    first: Line = 1,
    last: Annotated[int | None, Query(ge=1)] = None,
    shift: int = 0,
    start: Line = 1,
    count: Line = 1,
) -> Response:
    """Expand a run of unchanged lines that the diff hides (a `Gap`): show `count` of its lines, from `start` on."""
    d = visit.find(name)
    change = await DiffView.of(visit.installation, d, number, since)
    lines = await lines_of(visit.installation.registry, change.run, change.file(file).path)
    rows = rows_in_gap(lines, Gap(first, last, shift), start, count)
    return await in_thread(page)(visit, "piece.html", d=d, change=change, pieces=[], context=(file, rows))


@router.get("/delegations/{name}/runs/{number}/diff")
@on_side_loop
async def raw_diff(visit: Authenticated, name: str, number: Number, since: Since = 0) -> Response:
    d = visit.find(name)
    if since:
        return await downloads.comparison(visit.installation, d, since, number)
    return await in_thread(downloads.diff)(visit.installation.artifacts, d, number)
