"""The inbox, and all delegations."""

from collections.abc import Mapping
from typing import Annotated, Literal

from fastapi import Query, Response

from idkmesh.domain.states import ENDED_STATES, NEEDS_A_PERSON, State
from idkmesh.service.delegations.inbox import inbox
from idkmesh.store import listing
from idkmesh.web.authentication import Authenticated
from idkmesh.web.thread_offload import in_thread
from idkmesh.web.tower.base import page_router
from idkmesh.web.tower.rendering import page

ROWS = 50
AT_WORK_ROWS = 8

View = Literal["all", "at_work", "waiting", "ready", "blocked", "accepted", "closed"]
_VIEWS: Mapping[View, tuple[State, ...]] = {
    "all": (),
    "at_work": tuple(s for s in State if s not in (*ENDED_STATES, *NEEDS_A_PERSON, State.APPROVED)),
    "waiting": tuple(NEEDS_A_PERSON),
    "ready": (State.AWAITING_HUMAN_DECISION,),
    "blocked": (State.BLOCKED,),
    "accepted": (State.APPROVED, State.INTEGRATED, State.FINISHED),
    "closed": (State.REJECTED, State.CANCELLED, State.FAILED, State.ANSWERED),
}

Repository = Annotated[str, Query(max_length=4096)]

router = page_router()


def _sizes(counts: Mapping[State, int]) -> dict[View, int]:
    return {view: sum(counts.get(state, 0) for state in states or State) for view, states in _VIEWS.items()}


@router.get("/")
@in_thread
def show_inbox(
    visit: Authenticated, start: Annotated[int, Query(ge=0, le=2**53)] = 0, repository: Repository = ""
) -> Response:
    ledger, scope = visit.installation.ledger, visit.caller.scope
    return page(
        visit,
        "inbox.html",
        waiting=inbox(visit.installation.ledger, visit.caller, ROWS, start, repository),
        repository=repository,
        start=start,
        rows=ROWS,
        at_work=listing.page(
            ledger, AT_WORK_ROWS, scope=scope, states=_VIEWS["at_work"], repository=repository
        ).items,
        sizes=_sizes(listing.counts(ledger, scope, repository=repository)),
        draining=ledger.is_draining(),
    )


@router.get("/delegations")
@in_thread
def show_all(
    visit: Authenticated,
    view: View = "all",
    search: Annotated[str, Query(max_length=200)] = "",
    repository: Repository = "",
    cursor: Annotated[int | None, Query(ge=1, le=2**53)] = None,
) -> Response:
    ledger, scope = visit.installation.ledger, visit.caller.scope
    return page(
        visit,
        "delegations.html",
        found=listing.page(
            ledger,
            ROWS,
            scope=scope,
            cursor=cursor,
            states=_VIEWS[view],
            repository=repository,
            search=search,
        ),
        view=view,
        search=search,
        repository=repository,
        cursor=cursor,
        sizes=_sizes(listing.counts(ledger, scope, repository=repository, search=search)),
    )
