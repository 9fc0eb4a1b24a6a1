"""A short-lived cache of check results on base commits, so that a batch's tasks need not each ask a verifier."""

import time

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import Baseline

FRESH_FOR_SECONDS = 10


class RecentBases:
    """Passing results of recent checks on base commits.

    These results only let a run start. Verdicts use the results that the verifier stores itself.
    """

    def __init__(self) -> None:
        self._found: dict[object, tuple[float, Baseline]] = {}

    def remember(self, d: Delegation, config: object, baseline: Baseline) -> None:
        now = time.monotonic()
        fresh = {key: entry for key, entry in self._found.items() if entry[0] > now}
        if not (baseline.cannot_run or baseline.failing or baseline.provisional):
            fresh[_key(d, config)] = now + FRESH_FOR_SECONDS, baseline
        self._found = fresh

    def of(self, d: Delegation, config: object) -> Baseline | None:
        until, baseline = self._found.get(_key(d, config), (0, None))
        if not baseline or until < time.monotonic():
            return None
        checks = tuple(check.model_copy(update={"cached": True}) for check in baseline.checks)
        return baseline.model_copy(update={"checks": checks})


def _key(d: Delegation, config: object) -> object:
    return d.source.repository, d.source.base, d.policy.fingerprint(), config
