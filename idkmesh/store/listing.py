"""Paged lists of delegations, read from the derived columns without loading snapshots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, and_, false, func, or_, select

from idkmesh.domain.codes import Tier
from idkmesh.domain.evidence import ProofLevel
from idkmesh.domain.model import Model
from idkmesh.domain.states import State
from idkmesh.store.ledger import Ledger
from idkmesh.store.schema import delegations
from idkmesh.store.scope import IS_LISTED, IS_WAITING, Scope, in_scope
from idkmesh.store.search import matching

_c = delegations.c


class Summary(Model):
    """One delegation, as a row of a list."""

    id: str
    state: State
    reason: str | None
    why: str | None
    proof: ProofLevel | None
    title: str
    repository: str
    tier: Tier | None
    connection: str | None
    cost_usd: float
    created_at: datetime
    since: datetime


class Page(Model):
    """One page of a list of delegations. `next_cursor` is null on the last page."""

    items: tuple[Summary, ...]
    next_cursor: int | None


@dataclass(frozen=True)
class Waiting:
    """The delegations that wait for a person: how many are this user's or others', and a page of the user's."""

    mine: int
    others: int
    items: tuple[Summary, ...]


_SUMMARIES = select(*(_c[name] for name in Summary.model_fields), _c.number)


def _summary(row: Sequence[object]) -> Summary:
    return Summary.model_validate(dict(zip(Summary.model_fields, row, strict=False)))


def page(
    ledger: Ledger,
    limit: int,
    *,
    scope: Scope = None,
    cursor: int | None = None,
    states: Sequence[State] = (),
    repository: str | None = None,
    search: str | None = None,
) -> Page:
    """A page of delegations, newest first.

    Delegations that are created meanwhile do not shift later pages.
    """
    query = (
        _SUMMARIES.where(IS_LISTED, *in_scope(delegations, scope)).order_by(_c.number.desc()).limit(limit + 1)
    )
    # A caller limited to some repositories must not see row numbers, which would reveal how much work the other
    # repositories have. That caller's cursor is instead the row's position among the rows that it may see.
    visible = select(_c.number).where(*in_scope(delegations, scope)).correlate(None)
    if cursor is not None and scope is not None:
        query = query.where(_c.number.in_(visible.order_by(_c.number).limit(cursor - 1)))
    elif cursor is not None:
        query = query.where(_c.number < cursor)
    if states:
        query = query.where(_c.state.in_(states))
    query = query.where(*matching(repository, search))
    with ledger.database.reading() as connection:
        rows = connection.execute(query).all()
        last = rows[limit - 1].number if len(rows) > limit else None
        if last is not None and scope is not None:
            up_to_last = visible.where(_c.number <= last).subquery()
            last = connection.scalar(select(func.count()).select_from(up_to_last))
    return Page(items=tuple(map(_summary, rows[:limit])), next_cursor=last)


def waiting(
    ledger: Ledger,
    is_mine: Callable[[str | None, str], bool],
    limit: int,
    offset: int = 0,
    scope: Scope = None,
    repository: str | None = None,
) -> Waiting:
    """The delegations that wait for a person, longest wait first.

    `is_mine` says whether this user can act, given the reason for a wait and the policy's `[roles]` as JSON.
    """
    visible = (IS_WAITING, *in_scope(delegations, scope), *matching(repository, None))
    kinds = select(_c.reason, _c.roles, func.count()).where(*visible).group_by(_c.reason, _c.roles)
    with ledger.database.reading() as connection:
        counts = {(reason, roles): count for reason, roles, count in connection.execute(kinds)}
        mine = [kind for kind in counts if is_mine(*kind)]
        wanted: ColumnElement[bool] = or_(
            false(), *(and_(_c.reason == reason, _c.roles == roles) for reason, roles in mine)
        )
        query = _SUMMARIES.where(*visible, wanted).order_by(_c.since).limit(limit).offset(offset)
        items = tuple(map(_summary, connection.execute(query))) if limit else ()
    count = sum(counts[kind] for kind in mine)
    return Waiting(mine=count, others=sum(counts.values()) - count, items=items)


def counts(
    ledger: Ledger, scope: Scope = None, *, repository: str | None = None, search: str | None = None
) -> dict[State, int]:
    """How many of the matching delegations are in each state."""
    wanted = (IS_LISTED, *in_scope(delegations, scope), *matching(repository, search))
    with ledger.database.reading() as connection:
        found = connection.execute(select(_c.state, func.count()).where(*wanted).group_by(_c.state))
        return {State(state): count for state, count in found}
