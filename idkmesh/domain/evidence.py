"""The verifier's results.

They pass through Temporal, which limits payload size, so every list is truncated.
"""

from collections.abc import Collection
from enum import StrEnum
from heapq import nsmallest
from typing import Literal

from idkmesh.domain.acceptance import AcceptanceResult
from idkmesh.domain.candidate import Attestation
from idkmesh.domain.codes import Verdict
from idkmesh.domain.model import Digest, Model

NAMES_LISTED = 10
NAME_BYTES = 200
OUTPUT_HEADING = "Output of "

# Replace control characters, because each takes six bytes in JSON and PostgreSQL refuses NUL.
_WITHOUT_CONTROLS = bytes(ord("?") if byte < 32 and byte not in b"\t\n" else byte for byte in range(256))


def clipped(text: str, limit: int) -> str:
    """Limit text to `limit` bytes of valid Unicode, by keeping its start and its end."""
    if len(text) <= limit and text.isascii() and text.isprintable():
        return text
    encoded = text.encode(errors="replace").translate(_WITHOUT_CONTROLS)
    if len(encoded) > limit:
        half = (limit - len(" … ".encode())) // 2
        encoded = encoded[:half] + " … ".encode() + encoded[-half:]
    return encoded.decode(errors="ignore")


def shortened(text: str, limit: int) -> str:
    """Like `clipped`, but for multi-line text: a line in the middle says how many bytes were cut."""
    encoded = text.encode(errors="replace").translate(_WITHOUT_CONTROLS)
    if len(encoded) > limit:
        half = (limit - 32) // 2
        encoded = encoded[:half] + f"\n… {len(encoded) - 2 * half} bytes cut\n".encode() + encoded[-half:]
    return encoded.decode(errors="ignore")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class Names(Model):
    """A truncated list of names: the total count, and the first few."""

    count: int = 0
    first: tuple[str, ...] = ()

    @classmethod
    def of(cls, names: Collection[str]) -> "Names":
        return cls(
            count=len(names),
            first=tuple(clipped(name, NAME_BYTES) for name in nsmallest(NAMES_LISTED, names)),
        )

    def listed(self) -> tuple[str, ...]:
        more = self.count - len(self.first)
        return (*self.first, f"and {more} more") if more else self.first


class TestCounts(Model):
    """How many tests passed, failed and were skipped."""

    __test__ = False

    passed: int = 0
    failed: int = 0
    skipped: int = 0


class BaseCheck(Model):
    """The result of one check on the base commit."""

    name: str
    command: str
    passed: bool
    ending: str
    seconds: float
    tests: TestCounts | None = None
    """None when the check gives only an exit code."""
    cached: bool = False
    output: str = ""
    skipped: str = ""
    """Why a lint check is skipped. Empty for a check that counts."""


class Baseline(Model):
    """The results of the checks on the base commit."""

    cannot_run: str | None = None
    failing: tuple[str, ...] = ()
    """The first few failing tests or checks, leaving out those listed in `known_failures`."""
    summary: str = ""
    failing_count: int = 0
    known_failures: Names = Names()
    flaky: Names = Names()
    checks: tuple[BaseCheck, ...] = ()
    provisional: bool = False
    """Whether the base's checks are still running, beside the agent.

    If so, `failing` is only what is expected to fail, and `checks` is empty.
    """
    causes: tuple[str, ...] = ()
    """Probable causes of the failures that lie outside the code, each with its remedy."""

    def failures_left_by(self, result: "VerificationResult") -> set[str]:
        """The failures that decided the verdict, if all of them fail on the base too. Otherwise none."""
        if not result.concerns or result.concerns[0].ground is not Ground.FAILING:
            return set()
        names = result.concerns[0].names
        is_old = names.count <= self.failing_count and not any(check.broken for check in result.checks)
        return set(names.first) if is_old and set(names.first) <= set(self.failing) else set()


class Ground(StrEnum):
    """One kind of thing that the verifier can find."""

    UNAVAILABLE = "unavailable"
    ARTIFACT_DAMAGED = "artifact_damaged"
    NO_CHECKS = "no_checks"
    PROTECTED_PATH = "protected_path"
    PATH_NOT_ALLOWED = "path_not_allowed"
    SECRET_ADDED = "secret_added"
    SYMLINK_ESCAPES = "symlink_escapes"
    TOO_LARGE = "too_large"
    CONFLICT_MARKERS = "conflict_markers"
    SETUP_FAILED = "setup_failed"
    FAILING = "failing"
    REPORT_MISSING = "report_missing"
    TESTS_VANISHED = "tests_vanished"
    RUNNER_TAMPERED = "runner_tampered"
    ACCEPTANCE_FAILED = "acceptance_failed"
    ACCEPTANCE_DISPUTED = "acceptance_disputed"
    ACCEPTANCE_NOT_RUN = "acceptance_not_run"
    ACCEPTANCE_NO_PROOF = "acceptance_no_proof"
    NEEDS_OWN_EDITS = "needs_own_edits"
    TESTS_REMOVED = "tests_removed"
    SUSPECT_SOURCE = "suspect_source"
    SPECIAL_CASED = "special_cased"
    CHECK_SILENCED = "check_silenced"
    TYPE_ERRORS_IGNORED = "type_errors_ignored"
    ERRORS_SWALLOWED = "errors_swallowed"
    EXPECTATIONS_CHANGED = "expectations_changed"
    FLAKY = "flaky"
    IGNORED_FAILURES = "ignored_failures"
    TESTS_EDITED = "tests_edited"
    EXPECTED_FAILURES_DROPPED = "expected_failures_dropped"
    NEW_TESTS_SKIPPED = "new_tests_skipped"
    WEAK_TESTS = "weak_tests"
    KNOWN_FAILURES = "known_failures"
    EXIT_CODE_ONLY = "exit_code_only"


class Concern(Model):
    """One finding of the verifier, with the tests or files that it is about."""

    ground: Ground
    summary: str
    names: Names = Names()


class Edit(Model):
    """A change to existing tests or to the test configuration."""

    path: str
    diff: str


class CheckEvidence(Model):
    """The result of one check on the candidate, compared with its result on the base."""

    name: str
    status: Literal["passed", "failed", "no_report", "not_affected", "not_reached", "skipped"]
    tests: TestCounts | None = None
    """None when the check gives only an exit code, or did not run."""
    fixed: int = 0
    broken: int = 0
    failing_as_before: int = 0
    new: int = 0
    gone: int = 0
    new_skipped: int = 0
    stopped_early: bool = False
    """Whether a failure ended the check before all tests had run. The counts are then those of the last part."""
    seconds: float = 0


class ProofLevel(StrEnum):
    """How much the evidence shows that the task is done. The strongest level comes first."""

    INDEPENDENT = "independent"
    """Acceptance tests that the agent never saw."""
    EXISTING = "existing"
    """The base's own tests or checks went from failing to passing."""
    OWN = "own"
    """The agent's tests fail on the base because of the base's behaviour."""
    NONE = "none"

    @property
    def label(self) -> str:
        return _PROOF_LABELS[self]


_PROOF_LABELS = {
    ProofLevel.INDEPENDENT: "Independent proof",
    ProofLevel.EXISTING: "Proof by existing tests",
    ProofLevel.OWN: "Proof by its own tests",
    ProofLevel.NONE: "No proof",
}


class Proof(Model):
    """What failed without the change and passes with it."""

    fixed: Names = Names()
    """Tests that the base already had."""
    new: Names = Names()
    """Tests that the change adds or edits."""
    checks: Names = Names()
    """Whole checks, judged by their exit code."""
    fixed_checks: Names | None = None
    """The entries of `checks` that fail on the unchanged base. None in a result stored by version 0.1.0."""
    independent: Names = Names()
    """Acceptance tests that the agent never saw."""

    def level(self, baseline: Baseline | None = None) -> ProofLevel:
        """The strongest level of proof that applies.

        Older results lack `fixed_checks`. For those, `baseline` shows which checks failed on the base.
        """
        if self.independent.count:
            return ProofLevel.INDEPENDENT
        if self.fixed_checks is None:
            red = {check.name for check in (baseline.checks if baseline else ()) if not check.passed}
            fixes_a_check = not red.isdisjoint(self.checks.first)
        else:
            fixes_a_check = self.fixed_checks.count > 0
        if self.fixed.count or fixes_a_check:
            return ProofLevel.EXISTING
        return ProofLevel.OWN if self.new.count or self.checks.count else ProofLevel.NONE


Purpose = Literal["base", "candidate", "again", "base_tests", "proof", "acceptance"]


class Effort(Model):
    """How many full and partial runs of checks were made for one purpose, and how long they took."""

    purpose: Purpose
    whole: int = 0
    narrowed: int = 0
    seconds: float = 0


class VerificationResult(Model):
    """The verdict on one candidate, with its evidence and the feedback for the next attempt."""

    verdict: Verdict
    candidate: Digest
    verifier: str
    summary: str
    retryable: bool = False
    tampered: bool = False
    feedback: str = ""
    failure_signature: str = ""
    artifacts: tuple[Attestation, ...] = ()
    concerns: tuple[Concern, ...] = ()
    """The concern that decided the verdict comes first."""
    edits: tuple[Edit, ...] = ()
    checks: tuple[CheckEvidence, ...] = ()
    checks_not_listed: int = 0
    proof: Proof | None = None
    """None if the candidate failed before the verifier looked for a proof."""
    effort: tuple[Effort, ...] = ()
    fault: str = ""
    """Why the verifier could not judge, with the end of the output that shows it."""
    granted: Names = Names()
    """The host resources that the operator granted to the checks."""
    acceptance: tuple[AcceptanceResult, ...] = ()
    """One result for each author of acceptance tests. Empty if the candidate failed before those tests ran."""
    clashes: tuple[tuple[str, ...], ...] = ()
    """For a failed combination, the ids of each smallest set of changes that fail together."""
    doubts_only_test_edits: bool = False
    """The verdict is `inconclusive` only because the change edits existing tests."""

    @property
    def failing_output(self) -> str:
        """The part of the feedback that the checks printed."""
        _, heading, rest = self.feedback.partition(f"\n\n{OUTPUT_HEADING}")
        return f"{heading}{rest}".strip()
