"""Following a batch or a race."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from idkmesh.cli.present import EXIT_CODES, TIMED_OUT, print_next
from idkmesh.cli.terminal import STATE_STYLES, notice, one_line, print_json, say
from idkmesh.domain.codes import Rejection
from idkmesh.domain.connection import Budget
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.states import State
from idkmesh.service.delegations import groups
from idkmesh.service.delegations.views import as_json
from idkmesh.service.delegations.watch import is_idle
from idkmesh.service.installation import Installation


def _state_label(d: Delegation) -> str:
    return f"{d.state} ({d.reason})" if d.reason else d.state


async def _wait_until_idle(
    installation: Installation, members: Sequence[Delegation], timeout: float | None
) -> bool:
    """Print each member as it becomes idle. Returns False if the time-out passes first."""
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                async for d in groups.watch_until_idle(installation, members):
                    what = d.request.connection if d.request.race else one_line(d.request.work.title, 60)
                    say(f"  {d.id}  {_state_label(d)}  {what}", STATE_STYLES.get(d.state, ""), stderr=True)
            return True
    except asyncio.CancelledError:
        notice("Detached; the work goes on. See it with `idkmesh list`.")
        raise
    return False


async def follow_race(installation: Installation, d: Delegation, timeout: float | None) -> Delegation:
    racers = groups.racers_of(installation.ledger, d)
    say(f"Racing {', '.join(str(each.request.connection) for each in racers)}", "bold", stderr=True)
    await _wait_until_idle(installation, racers, timeout)
    return groups.best_racer(groups.racers_of(installation.ledger, d))


async def follow_batch(
    installation: Installation,
    members: Sequence[Delegation],
    *,
    json: bool,
    detach: bool,
    timeout: float | None,
) -> int:
    """Follow a batch, print what became of every task, and return the exit code."""
    batch, budget = groups.budget_of(installation.ledger, members)
    say(f"{batch}: {len(members)} task(s), ${budget.cap:.2f} in all", "bold", stderr=True)
    if earlier := sum(bool(d.runs) for d in members):
        notice(
            f"{earlier} of them were delegated before, and are not done again. --again starts them all anew."
        )
    in_time = detach or await _wait_until_idle(installation, members, timeout)
    members = [installation.ledger.get(d.id) for d in members]
    if json:
        for d in members:
            print_json(as_json(d))
    else:
        _print_summary(
            list({d.id: d for d in members}.values()),
            groups.budget_of(installation.ledger, members)[1],
            detach=detach,
        )
    if detach:
        return 0
    paused = EXIT_CODES[State.BLOCKED]
    return (
        max(EXIT_CODES.get(d.state, 0) if is_idle(d) else paused for d in members) if in_time else TIMED_OUT
    )


def _print_summary(members: Sequence[Delegation], budget: Budget, *, detach: bool) -> None:
    say(f"\nSpent ${budget.spent:.2f} of ${budget.cap:.2f}", "bold")
    for label, count in Counter(map(_state_label, members)).most_common():
        say(f"  {count:>4}  {label}")
    if not detach and (
        holds := {d.admission.hold for d in members if d.state is State.QUEUED and d.admission}
    ):
        say(f"Queued: {'; '.join(filter(None, holds)) or 'waiting for a connection'}", "yellow")
    if any(d.reason == Rejection.PROJECT_SPEND_EXCEEDED for d in members):
        say(
            "To continue the tasks that ran out of budget, run the batch again with a higher --budget.",
            "yellow",
        )
    print_next(
        [
            ("idkmesh review", "decide on each candidate"),
            ("idkmesh list --needs-me", "see what waits for you"),
        ]
    )
