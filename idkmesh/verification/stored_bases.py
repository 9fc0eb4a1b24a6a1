"""The stored results of the checks, for each tree, setup and check."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from idkmesh.domain.jobs import CheckJob
from idkmesh.domain.model import Model, canonical, digest_of
from idkmesh.execution.host import Host
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.util.disk import write_atomically

# Increase this number when a change to the probes or to `CheckResult` alters what a stored result means.
_FORMAT = 6
# Checks that take less than this in all are simply waited for. Running them beside other work would need a second
# checkout, which costs more time than it saves.
SLOW_SECONDS = 1


class _Pointer(Model):
    commit: str
    tree: str


@dataclass(frozen=True)
class LastKnownBase:
    """The base on which the same setup and checks last ran, with their results."""

    commit: str
    by_check: Mapping[str, CheckResult]


@dataclass(frozen=True)
class StoredBases:
    """Reads and writes the results of one project's setup and checks on this host. The I/O is blocking."""

    root: Path
    project: str
    setup_key: list[object]
    check_keys: Mapping[str, str]

    @classmethod
    async def of(cls, host: Host, job: CheckJob) -> "StoredBases":
        sandbox = await host.sandbox()
        # A default timeout is an integer in the command line, and a float in a job that came through Temporal.
        checks = {
            name: _key(
                [check.run, check.junit, float(check.timeout), sandbox.fingerprint([check.run])]
                + ["lint"] * check.lint
            )
            for name, check in job.policy.checks.items()
        }
        setup = host.recipe(job.source, job.policy).check_key(sandbox)
        return cls(host.home.folder("baselines"), job.source.project, setup, checks)

    def folder(self, tree: str) -> Path:
        return self.root / _key([_FORMAT, self.project, tree, *self.setup_key])

    def places(self, tree: str) -> dict[str, Path]:
        folder = self.folder(tree)
        return {name: folder / f"{key}.json" for name, key in self.check_keys.items()}

    def load(self, tree: str) -> dict[str, CheckResult]:
        results = {}
        for name, place in self.places(tree).items():
            try:
                results[name] = CheckResult.model_validate_json(place.read_bytes())
                os.utime(place)  # `gc` removes results by their modification time.
            except (FileNotFoundError, ValidationError):
                continue
        return results

    def store(self, tree: str, name: str, result: CheckResult) -> None:
        dated = result.model_copy(update={"finished_at": time.time()})
        write_atomically(self.places(tree)[name], dated.model_dump_json().encode())

    @property
    def _pointer_file(self) -> Path:
        return self.folder("last known") / _key(sorted(self.check_keys.values()))

    def set_last_known(self, commit: str, tree: str, results: Mapping[str, CheckResult]) -> None:
        """Record that the checks ran on this base. Only slow checks are recorded."""
        if is_slow(results):
            write_atomically(
                self._pointer_file, _Pointer(commit=commit, tree=tree).model_dump_json().encode()
            )
        else:
            self.forget_last_known()

    def forget_last_known(self) -> None:
        self._pointer_file.unlink(missing_ok=True)

    def last_known(self) -> LastKnownBase | None:
        try:
            pointer = _Pointer.model_validate_json(self._pointer_file.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        results = self.load(pointer.tree)
        return LastKnownBase(pointer.commit, results) if results.keys() == self.check_keys.keys() else None


def is_slow(results: Mapping[str, CheckResult]) -> bool:
    return sum(result.seconds for result in results.values()) >= SLOW_SECONDS


def _key(parts: object) -> str:
    return digest_of(canonical(parts)).removeprefix("sha256:")[:40]
