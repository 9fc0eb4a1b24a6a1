"""How far the checks of a delegation have got. Progress is never stored in the ledger, and is no evidence."""

from idkmesh.domain.evidence import Names, Purpose, TestCounts
from idkmesh.domain.model import Model


class CheckProgress(Model):
    """One check that is running or has ended, on the base, the candidate or a mix of the two."""

    check: str
    purpose: Purpose
    is_running: bool = True
    passed: bool | None = None
    """None until the run has ended, and for a run whose outcome only the verdict can explain."""
    tests: TestCounts | None = None
    """The tests that have ended. None if the runner has reported none yet."""
    expected_tests: int | None = None
    failing: Names = Names()
    """The tests that have failed once. The verifier runs them again before they count."""
    seconds: float = 0
    seconds_left: float | None = None
    """An estimate from the check's last run. None if there is no such run, or this one has outlasted it."""


class Progress(Model):
    """The runs of one job of the verifier, in the order in which they started."""

    checks: tuple[CheckProgress, ...] = ()
