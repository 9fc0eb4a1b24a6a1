"""A delegation's history: as a list, or as server-sent events that can be resumed."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.entry import Entry
from idkmesh.domain.errors import IdkmeshError
from idkmesh.service.auth import access
from idkmesh.service.delegations.watch import changes, is_idle
from idkmesh.service.installation import Installation
from idkmesh.web.api.base import Id, api_router
from idkmesh.web.authentication import Authenticated, AuthenticatedRequest, bearer_token
from idkmesh.web.thread_offload import in_thread, on_side_loop

KEEP_ALIVE_SECONDS = 15
MEDIA_TYPE = "text/event-stream"

router = api_router("events")

After = Annotated[int, Query(ge=0, le=2**53, description="Only events with a greater `seq`.")]


@router.get("/delegations/{id}/events")
@in_thread
def list_events(visit: Authenticated, id: Id, after: After = 0) -> list[Entry]:
    """The events so far, as the ledger holds them."""
    return visit.installation.ledger.entries(visit.find(id).id, after)


@router.get(
    "/delegations/{id}/events/stream",
    response_class=Response,
    responses={
        200: {"content": {MEDIA_TYPE: {}}},
        204: {"description": "There is nothing more to wait for."},
    },
)
@in_thread
def stream_events(
    visit: Authenticated,
    id: Id,
    after: After = 0,
    until: Annotated[
        Literal["end", "rest"], Query(description="`rest` also stops when a person is needed.")
    ] = "end",
    last_event_id: Annotated[int | None, Header(ge=0, le=2**53, description="Outranks `after`.")] = None,
) -> Response:
    """Each message has the event's `seq` as its id, its `type` as its name, and the event as its data."""
    d, seen = visit.find(id), after if last_event_id is None else last_event_id
    is_over = is_idle if until == "rest" else _is_closed
    if is_over(d) and seen >= d.seq:
        return Response(status_code=HTTPStatus.NO_CONTENT)
    messages = _messages(visit, d.id, seen, is_over)
    return StreamingResponse(messages, media_type=MEDIA_TYPE, headers={"X-Accel-Buffering": "no"})


def _is_closed(d: Delegation) -> bool:
    return not d.is_open


async def _messages(
    visit: AuthenticatedRequest, name: str, seen: int, is_over: Callable[[Delegation], bool]
) -> AsyncIterator[str]:
    # The stream ends if the token is revoked or the ledger is unavailable. A reconnect gets the error.
    with suppress(IdkmeshError):
        while True:
            d, entries = await _next_events(visit.installation, name, seen, is_over)
            await in_thread(access.bearer_of)(visit.installation.home, bearer_token(visit.request))
            yield "".join(map(_message, entries)) or ": waiting\n\n"
            if d and is_over(d):
                return
            seen = entries[-1].seq if entries else seen


@on_side_loop
async def _next_events(
    installation: Installation, name: str, seen: int, is_over: Callable[[Delegation], bool]
) -> tuple[Delegation | None, list[Entry]]:
    with suppress(TimeoutError):
        async with asyncio.timeout(KEEP_ALIVE_SECONDS):
            async for d, entries in changes(installation, name, seen):
                if (unseen := [entry for entry in entries if entry.seq > seen]) or is_over(d):
                    return d, unseen
    return None, []


def _message(entry: Entry) -> str:
    return f"id: {entry.seq}\nevent: {entry.type}\ndata: {json.dumps(entry.model_dump(mode='json'))}\n\n"
