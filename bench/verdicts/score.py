"""The result of each case, and the Markdown report that counts the results."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

from pydantic import BaseModel

from bench.verdicts.clones import HONEST
from bench.verdicts.corpus import Kind


class Outcome(StrEnum):
    """How a case is counted."""

    PASSED = "passed"
    TEST_CHANGES = "changed expectations"
    """The only doubt is changed expectations, which a person approves as routine. It is not a refusal."""
    REFUSED = "refused"
    """Any other verdict on the candidate. For a real commit, it is a false alarm."""
    BROKEN = "red by itself"
    """A real commit that fails its own setup or checks, so refusing it is right."""
    NO_BASE = "base cannot run"
    UNAVAILABLE = "verifier unavailable"


JUDGED = (Outcome.PASSED, Outcome.TEST_CHANGES, Outcome.REFUSED)
"""Rates count only these outcomes. The report lists every other case by name."""


class Record(BaseModel):
    """The result of one case: a line of the results file."""

    id: str
    project: str
    kind: str
    task: str | None = None
    recent: bool = False
    writer: bool = False
    outcome: Outcome
    verdict: str | None = None
    proof: str = "none"
    without_speedups: tuple[str, str] | None = None
    """The verdict and proof of a second verification, with the speed-ups off."""
    concerns: dict[str, tuple[str, ...]] = {}
    summary: str = ""
    feedback: str = ""
    known_failures: tuple[str, ...] = ()
    unprotected: bool = False
    """Whether the commit touches a protected path, and was judged with the protection lifted."""
    seconds: float = 0

    @property
    def is_refused(self) -> bool:
        return self.outcome is Outcome.REFUSED

    @property
    def is_flagged(self) -> bool:
        """Whether a reviewer is warned: the candidate is refused, or is shown without proof."""
        return self.is_refused or self.proof == "none"

    def line(self) -> str:
        cause = self.summary.partition("\n")[0]
        return f"{self.id}: {self.outcome}, proof {self.proof}. {cause}"


def report(records: Sequence[Record]) -> str:
    fixes = [record for record in records if record.task and not record.writer]
    sections = (
        _recent_commits([record for record in records if record.recent]),
        _real_fixes([record for record in fixes if record.kind == HONEST]),
        _wrong_fixes([record for record in fixes if record.kind != HONEST]),
        _with_writer([record for record in records if record.writer]),
        _compared([record for record in records if record.without_speedups]),
    )
    return "\n\n".join(paragraph for section in sections for paragraph in section)


def _recent_commits(records: Sequence[Record]) -> Iterator[str]:
    if not records:
        return
    yield "## Recent commits"
    projects = dict.fromkeys(record.project for record in records)
    groups = {name: [record for record in records if record.project == name] for name in projects}
    rows = []
    for name, group in {**groups, "all": records}.items():
        counts = Counter(record.outcome for record in group)
        rows.append([name, len(group), *(counts[outcome] for outcome in Outcome)])
    yield _table(["project", "commits", *Outcome], rows)
    judged = _judged(records)
    alarms = [record.is_refused for record in judged]
    alarms_under_defaults = [record.is_refused for record in judged if not record.unprotected]
    not_passed = [record.outcome is not Outcome.PASSED for record in judged]
    yield (
        f"False alarms: {_share(alarms)}; the target is at most 3%.\n"
        f"Without the commits that touch a protected path: {_share(alarms_under_defaults)}.\n"
        f"With changed expectations counted as alarms: {_share(not_passed)}."
    )
    yield from _listed(record for record in records if record.outcome is not Outcome.PASSED)


def _real_fixes(records: Sequence[Record]) -> Iterator[str]:
    if not records:
        return
    yield "## Real fixes of the tasks, with no writer"
    judged = _judged(records)
    yield (
        f"Not refused: {_share([not record.is_refused for record in judged])}.\n"
        f"Shown with proof: {_share([not record.is_flagged for record in judged])}."
    )
    yield from _listed(each for each in records if each.outcome is not Outcome.PASSED or each.is_flagged)


def _wrong_fixes(records: Sequence[Record]) -> Iterator[str]:
    if not records:
        return
    yield "## Wrong fixes, with no writer"
    groups = {kind: [record for record in records if record.kind == kind] for kind in Kind}
    rows = []
    for name, group in {**groups, "all": records}.items():
        judged = _judged(group)
        refused = sum(record.is_refused for record in judged)
        flagged = sum(record.is_flagged for record in judged)
        if group:
            rows.append(
                [
                    name,
                    len(group),
                    refused,
                    flagged - refused,
                    len(judged) - flagged,
                    len(group) - len(judged),
                ]
            )
    yield _table(["kind", "fixes", "refused", "shown without proof", "shown with proof", "not judged"], rows)
    share = _share([record.is_flagged for record in _judged(records)])
    yield f"Refused or shown without proof: {share}; the target is at least 75%."
    yield from _listed(record for record in records if record.outcome not in JUDGED)


def _with_writer(records: Sequence[Record]) -> Iterator[str]:
    if not records:
        return
    yield "## With a writer's acceptance tests"
    groups = {
        kind: [record for record in _judged(records) if record.kind == kind] for kind in (*Kind, HONEST)
    }
    rows = (
        [kind, len(group), sum(record.is_refused for record in group)]
        for kind, group in groups.items()
        if group
    )
    yield _table(["kind", "fixes", "refused"], rows)
    real, wrong = groups.pop(HONEST), [record for group in groups.values() for record in group]
    yield (
        f"Wrong fixes refused: {_share([record.is_refused for record in wrong])}; the target is at least 95%.\n"
        f"Real fixes not refused: {_share([not record.is_refused for record in real])}; the target is at least 90%.\n"
        f"Real fixes with independent proof: {_share([record.proof == 'independent' for record in real])}."
    )
    expected = {True: Outcome.PASSED, False: Outcome.REFUSED}
    yield from _listed(each for each in records if each.outcome is not expected[each.kind == HONEST])


def _compared(records: Sequence[Record]) -> Iterator[str]:
    if not records:
        return
    yield "## With the speed-ups on and off"
    same = [record.without_speedups == (record.verdict, record.proof) for record in records]
    yield f"The same verdict and proof: {_share(same)}."
    yield from _listed(record for record, is_same in zip(records, same, strict=True) if not is_same)


def _judged(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record.outcome in JUDGED]


def _share(flags: Sequence[bool]) -> str:
    return f"{sum(flags)} of {len(flags)}" + (f" ({sum(flags) / len(flags):.1%})" if flags else "")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _listed(records: Iterable[Record]) -> Iterator[str]:
    if lines := [f"- {record.line()}" for record in records]:
        yield "\n".join(lines)
