"""Remembers the last complete run of each slow check of a repository, on whatever commit.

The history plans runs: which tests go first, what goes side by side, and how to split a suite. A record may come from a
candidate that was never approved, so a candidate is judged by the base's results, and not by the history.
"""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from idkmesh.domain.checks import ShardTrial
from idkmesh.domain.jobs import CheckJob
from idkmesh.domain.model import Model, canonical, digest_of
from idkmesh.execution.host import Host
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.util.disk import in_thread, write_atomically

_SLOW_SECONDS = {"auto": 3, "always": 0, "off": math.inf}
_FAILURES_KEPT = 50


class CheckRecord(Model):
    """What earlier runs showed about one check."""

    result: CheckResult
    checkout_seconds: float
    """The shortest time in which a checkout for this check was ready."""
    failed_lately: tuple[str, ...] = ()
    """The tests that candidates failed, the latest first."""
    no_shards: str = ""
    """Why shards do not give the result of a whole run. `idkmesh check` tries them again."""
    trial: ShardTrial | None = None


@dataclass
class RunHistory:
    """The records of one repository's checks. They lie with the bases' results, so `gc` removes unused ones."""

    places: dict[str, Path]
    slow_seconds: float
    records: dict[str, CheckRecord] = field(default_factory=dict)

    @classmethod
    def load(cls, host: Host, job: CheckJob) -> "RunHistory":
        def key(*parts: object) -> str:
            return digest_of(canonical(parts))[-40:]

        folder = host.home.folder("baselines") / f"history-{key(job.source.project)}"
        places = {name: folder / f"{key(check.run)}.json" for name, check in job.policy.checks.items()}
        history = cls(places, _SLOW_SECONDS[host.speedups])
        for name, place in places.items() if host.speedups != "off" and folder.exists() else ():
            with suppress(FileNotFoundError, ValidationError):
                history.records[name] = CheckRecord.model_validate_json(place.read_bytes())
                os.utime(place)
        return history

    def of(self, name: str) -> CheckRecord | None:
        return self.records.get(name)

    def has_a_slower_check(self, name: str) -> bool:
        seconds = {each: record.result.seconds for each, record in self.records.items()}
        return max(seconds, key=seconds.__getitem__, default=name) != name

    async def note_run(self, name: str, result: CheckResult, checkout_seconds: float) -> None:
        # A quick check is recorded only beside a slow one, so that a project with quick checks pays nothing.
        if not (self.records or result.seconds >= self.slow_seconds):
            return
        brief = result.model_copy(update={"output": "", "libraries": frozenset()})
        old = self.of(name) or CheckRecord(result=brief, checkout_seconds=checkout_seconds)
        await self._store(
            name, old, result=brief, checkout_seconds=min(old.checkout_seconds, checkout_seconds)
        )

    async def note_failures(self, name: str, failing: set[str]) -> None:
        if old := self.of(name):
            latest = dict.fromkeys((*sorted(failing - {name}), *old.failed_lately))
            await self._store(name, old, failed_lately=tuple(latest)[:_FAILURES_KEPT])

    async def note_no_shards(self, name: str, why: str) -> None:
        if old := self.of(name):
            await self._store(name, old, no_shards=why)

    async def note_trial(self, name: str, trial: ShardTrial) -> None:
        if old := self.of(name):
            await self._store(name, old, no_shards=trial.problem, trial=trial)

    async def _store(self, name: str, old: CheckRecord, **changes: object) -> None:
        record = self.records[name] = old.model_copy(update=changes)

        def write() -> None:
            self.places[name].parent.mkdir(exist_ok=True)
            write_atomically(self.places[name], record.model_dump_json().encode())

        await in_thread(write)
