"""The timeline of a delegation's page: a bar for each run, and a line for each event."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.entry import Entry
from idkmesh.domain.events import CancelRequested, DecisionRecorded, Declined
from idkmesh.domain.run import Run
from idkmesh.presentation.event_text import event_text
from idkmesh.presentation.evidence import Attempt

if TYPE_CHECKING:
    from idkmesh.store.ledger import Ledger

NEWEST_EVENTS = 300
_MIN_WIDTH_PERCENT = 1.5


@dataclass(frozen=True)
class Bar:
    """One run, drawn as a bar on the timeline."""

    attempt: Attempt
    run: Run
    seconds: float
    left: float
    width: float


@dataclass(frozen=True)
class EventLine:
    """One event, in the same words as the command line prints."""

    at: datetime
    line: str
    style: str


@dataclass(frozen=True)
class LastDecision:
    """What a person last did with the delegation, here or on its forge."""

    at: datetime
    by: str
    action: str
    text: str = ""


def bars(d: Delegation, attempts: tuple[Attempt, ...]) -> list[Bar]:
    """A bar for each run. `left` and `width` are percentages of the time from first dispatch to last run's end."""
    times = [(run.dispatch.dispatched_at, run.ended_at or datetime.now(UTC)) for run in d.runs]
    whole = max((times[-1][1] - times[0][0]).total_seconds(), 0.001) if times else 0
    found = []
    for attempt, run, (start, end) in zip(attempts, d.runs, times, strict=True):
        seconds = (end - start).total_seconds()
        width = max(100 * seconds / whole, _MIN_WIDTH_PERCENT)
        left = min(100 * (start - times[0][0]).total_seconds() / whole, 100 - width)
        found.append(Bar(attempt, run, seconds, round(left, 2), round(width, 2)))
    return found


def newest_entries(ledger: "Ledger", d: Delegation) -> list[Entry]:
    entries = ledger.entries(d.id, after=max(d.seq - NEWEST_EVENTS, 0))
    return [entry for entry in entries if entry.seq <= d.seq]


def moments(d: Delegation, entries: list[Entry]) -> list[EventLine]:
    narrated = ((entry, *event_text(d, entry.event())) for entry in entries)
    return [EventLine(entry.at, line or entry.type, style) for entry, line, style in narrated]


def last_decision(entries: list[Entry]) -> LastDecision | None:
    for entry in (each for each in reversed(entries) if "by" in each.data):
        match entry.event():
            case DecisionRecorded(by=by, signal=signal):
                return LastDecision(entry.at, by, signal.message.action, signal.message.text)
            case CancelRequested(by=by):
                return LastDecision(entry.at, by, "cancel")
            case Declined(by=by):
                return LastDecision(entry.at, by, "close")
    return None
