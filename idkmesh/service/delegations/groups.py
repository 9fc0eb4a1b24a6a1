"""Several delegations from one command: a batch under one budget, or a race for one task."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass

from idkmesh.connectors.registry import Registry
from idkmesh.domain.codes import Action, Rejection
from idkmesh.domain.connection import Budget
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import UsageError
from idkmesh.domain.model import canonical, digest_of
from idkmesh.domain.request import Race, Request
from idkmesh.domain.states import State
from idkmesh.policy.admission import without_unasked_paid
from idkmesh.service.delegations import decisions
from idkmesh.service.delegations.preview import Previewer
from idkmesh.service.delegations.submit import key_for, submit_all
from idkmesh.service.delegations.tasks import PinnedSource
from idkmesh.service.delegations.watch import is_idle, restart_if_crashed
from idkmesh.service.installation import Installation
from idkmesh.store import batches
from idkmesh.store.ledger import Ledger
from idkmesh.store.summaries import summaries

MAX_BATCH_TASKS = 10_000
MAX_UNREVIEWED = 100
_POLL_SECONDS = 0.2
_TEMPORARY_REJECTIONS = {Rejection.CAPACITY_UNAVAILABLE, Rejection.HUMAN_GATE_PENDING}


@dataclass(frozen=True)
class BatchLimits:
    """A batch's budget and cap on unreviewed candidates. None keeps the stored value, or else the default."""

    budget_usd: float | None = None
    max_unreviewed: int | None = None


def name_for(kind: str, content: object) -> str:
    return f"{kind}-{digest_of(canonical(content))[-12:]}"


async def submit_batch(
    installation: Installation,
    requests: Sequence[Request],
    pinned: PinnedSource,
    limits: BatchLimits,
    *,
    again: bool = False,
    batch: str | None = None,
) -> list[Delegation]:
    """Store one delegation for each request, and return the delegations in the same order.

    A task that was in an earlier batch is not run again, even on a newer base. Running a batch again does not
    reset what it has spent.
    """
    if not 0 < len(requests) <= MAX_BATCH_TASKS:
        raise UsageError(
            f"A batch has 1 to {MAX_BATCH_TASKS:,} tasks, and this has {len(requests):,}. Fix the file."
        )
    if not math.isfinite(limits.budget_usd or 0):
        raise UsageError("--budget must be a number of dollars, such as 20.")
    tasks = [request.work.model_copy(update={"source": None}).fingerprint() for request in requests]
    scope = batch or (key_for(requests[0], None, True) if again else f"batch:{pinned.source.project}")
    keyed = {f"{scope}:{task}": request for task, request in zip(tasks, requests, strict=True)}
    known = {key: found for key in keyed if (found := installation.ledger.by_key(key))}
    batch = batch or _existing_batch(known.values(), len(keyed)) or name_for("batch", sorted(keyed))
    defaults = installation.registry.config.ceilings.spend_usd_max, MAX_UNREVIEWED
    with installation.ledger.database.writing() as connection:
        budget_usd, max_unreviewed = batches.limits_of(connection, batch) or defaults
        budget_usd = budget_usd if limits.budget_usd is None else limits.budget_usd
        batches.set_limits(connection, batch, budget_usd, limits.max_unreviewed or max_unreviewed)
    new = {
        key: request.model_copy(update={"batch": batch}) for key, request in keyed.items() if key not in known
    }
    stored = known | {
        key: d for key, (d, _) in zip(new, await submit_all(installation, new, pinned), strict=True)
    }
    if known:
        installation.ledger.count_duplicates(list(known))
        stored |= await _retry_out_of_budget(installation, batch, known)
    return [stored[f"{scope}:{task}"] for task in tasks]


def _existing_batch(known: Iterable[Delegation], size: int) -> str | None:
    """The batch that an edited task file continues: the one that already has at least half of the file's tasks."""
    return next(
        (
            batch
            for batch, count in Counter(d.request.batch for d in known).most_common(1)
            if 2 * count >= size
        ),
        None,
    )


def budget_of(ledger: Ledger, members: Sequence[Delegation]) -> tuple[str, Budget]:
    """The name and budget of the batch that the newest member belongs to."""
    batch = max(members, key=lambda d: d.created_at).request.batch
    assert batch
    with ledger.database.reading() as connection:
        return batch, batches.budget(connection, batch)


async def _retry_out_of_budget(
    installation: Installation, batch: str, known: dict[str, Delegation]
) -> dict[str, Delegation]:
    """Retry the tasks that the batch's budget blocked, if it now has money left. Tasks that never ran go first."""
    with installation.ledger.database.reading() as connection:
        budget = batches.budget(connection, batch)
    await installation.ensure_workers()
    # Read the ledger again: a task may have run out of money between the first read and the change of budget.
    blocked = (
        summaries(installation.ledger.database, [State.BLOCKED], group=batch)
        if budget.spent < budget.cap
        else []
    )
    names, retried = {row["id"] for row in blocked}, {}
    for key in sorted((key for key in known if known[key].id in names), key=lambda k: bool(known[k].runs)):
        if (d := installation.ledger.get(known[key].id)).reason == Rejection.PROJECT_SPEND_EXCEEDED:
            signal = decisions.sign(installation, d, decisions.DecisionRequest(Action.RETRY))
            retried[key] = await decisions.send(installation, d, signal)
    return retried


async def submit_race(
    installation: Installation,
    request: Request,
    pinned: PinnedSource,
    size: int,
    *,
    key: str | None,
    again: bool,
) -> list[Delegation]:
    race = Race(id=name_for("race", [key_for(request, key, again), size]), size=size)
    keys = [f"{race.id}:{lane}" for lane in range(min(size, len(installation.registry.profiles)))]
    # If this race was already started, reuse its connections, even if others would be chosen now.
    entered = [d.request.connection for d in map(installation.ledger.by_key, keys) if d]
    best = await _one_connection_per_family(installation.ledger, installation.registry, request)
    names = list(dict.fromkeys((*entered, *best)))
    if len(names) < size:
        raise UsageError(
            f"A race of {size} needs as many connections of different families, and {len(names)} may take this "
            "task. Lower --race, or see why with --dry-run."
        )
    lanes = {
        key: request.model_copy(update={"connection": name, "race": race})
        for key, name in zip(keys, names, strict=False)
    }
    return [d for d, _ in await submit_all(installation, lanes, pinned)]


async def _one_connection_per_family(ledger: Ledger, registry: Registry, request: Request) -> list[str]:
    """The best connection of each model family that may take the task, now or after a wait."""
    preview = await Previewer.for_request(ledger, registry, request).preview(request.work)
    later = (
        r.connection
        for r in preview.admission.rejected
        if r.temporary or set(r.reasons) <= _TEMPORARY_REJECTIONS
    )
    profiles = {profile.name: profile for profile in preview.connections}
    by_family: dict[str, str] = {}
    for profile in without_unasked_paid([profiles[name] for name in (*preview.admission.eligible, *later)]):
        by_family.setdefault(profile.families.model, profile.name)
    return list(by_family.values())


def racers_of(ledger: Ledger, d: Delegation) -> list[Delegation]:
    return [ledger.get(row["id"]) for row in reversed(summaries(ledger.database, group=d.request.group))]


def best_racer(racers: Sequence[Delegation]) -> Delegation:
    """The race's winner or, if there is none, the racer that is most useful for a person to continue with."""
    return max(
        racers, key=lambda d: (d.approval is not None, d.won_race, d.is_open, d.candidate_run is not None)
    )


def _is_held(d: Delegation) -> bool:
    return d.state is State.QUEUED and bool(d.admission and d.admission.hold)


async def watch_until_idle(
    installation: Installation, members: Sequence[Delegation]
) -> AsyncIterator[Delegation]:
    """Yield each delegation when it ends or needs a person.

    Stops early if the remaining ones cannot start because the batch has too many unreviewed candidates.
    """
    ledger, groups = installation.ledger, {d.request.group for d in members}
    active: dict[str, Delegation | None] = dict.fromkeys((d.id for d in members), None)
    heads: dict[str, str] = {}
    while active:
        before, heads = heads, ledger.heads(groups)
        for name in [name for name in active if heads[name] != before.get(name)]:
            active[name] = d = ledger.get(name)
            if is_idle(d):
                del active[name]
                yield d
        all_held = all(d and _is_held(d) for d in active.values())
        if not active or (all_held and _is_paused(installation.ledger, ledger.get(next(iter(active))))):
            return
        await restart_if_crashed(installation)
        await asyncio.sleep(_POLL_SECONDS)


def _is_paused(ledger: Ledger, d: Delegation) -> bool:
    """Whether the delegation's batch has reached its cap on unreviewed candidates."""
    if not d.request.batch:
        return False
    with ledger.database.reading() as connection:
        load = batches.load(connection, d.request.batch, d.id)
    return load.unreviewed >= load.max_unreviewed
