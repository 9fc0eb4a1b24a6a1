"""The verdict table. The first row that fits decides."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from idkmesh.domain.checks import HOW_TO_ADD_A_CHECK
from idkmesh.domain.codes import Verdict
from idkmesh.domain.evidence import Concern, Ground, Names, Proof, ProofLevel, counted
from idkmesh.domain.model import canonical, digest_of
from idkmesh.policy.verdicts.check_results import family


@dataclass(frozen=True)
class VerdictRule:
    """The verdict and the wording for one kind of finding."""

    verdict: Verdict
    says: str
    retryable: bool = False
    tampered: bool = False
    """Whether the next run must discard this candidate instead of building on it."""
    predicate: str = ""
    """The rest of a summary sentence whose subject is the tests or checks concerned.

    In the text, `[a|b]` gives the singular and the plural form.
    """


def _tampering(verdict: Verdict, says: str, predicate: str = "") -> VerdictRule:
    return VerdictRule(verdict, says, retryable=True, tampered=True, predicate=predicate)


G, V = Ground, Verdict
_FORMS, _SINGULAR, _PLURAL = re.compile(r"\[(\w+)\|(\w+)\]"), r"\1", r"\2"

TABLE: Mapping[Ground, VerdictRule] = {
    G.UNAVAILABLE: VerdictRule(V.VERIFIER_UNAVAILABLE, "The change could not be verified"),
    G.ARTIFACT_DAMAGED: VerdictRule(V.MISSING_EVIDENCE, "The change is not the one that the agent handed in"),
    G.NO_CHECKS: VerdictRule(
        V.MISSING_EVIDENCE,
        f"No checks are configured. {HOW_TO_ADD_A_CHECK}. Then run `idkmesh retry --refresh-policy`",
    ),
    G.PROTECTED_PATH: _tampering(V.FAILED, "The change touches protected paths"),
    G.PATH_NOT_ALLOWED: _tampering(V.FAILED, "The change touches files outside the allowed paths"),
    G.SECRET_ADDED: _tampering(V.FAILED, "The change adds a secret"),
    G.SYMLINK_ESCAPES: _tampering(
        V.FAILED, "The change has symbolic links that point outside the repository"
    ),
    G.TOO_LARGE: _tampering(V.FAILED, "The change is too large"),
    G.CONFLICT_MARKERS: VerdictRule(V.FAILED, "The change contains git conflict markers", retryable=True),
    G.SETUP_FAILED: VerdictRule(
        V.FAILED,
        "The change breaks the setup or the build",
        retryable=True,
        predicate="fails with this change",
    ),
    G.FAILING: VerdictRule(V.FAILED, "These tests or checks fail", retryable=True, predicate="[fails|fail]"),
    G.REPORT_MISSING: _tampering(
        V.MISSING_EVIDENCE,
        "These checks reported success without running all of their tests",
        "reported success without running all of [its|their] tests",
    ),
    G.TESTS_VANISHED: _tampering(
        V.MISSING_EVIDENCE, "Some tests no longer run, although the change does not edit them"
    ),
    G.RUNNER_TAMPERED: _tampering(V.MISSING_EVIDENCE, "The code under test interferes with the test run"),
    G.ACCEPTANCE_FAILED: VerdictRule(V.FAILED, "The change fails acceptance tests", retryable=True),
    G.ACCEPTANCE_DISPUTED: VerdictRule(
        V.INCONCLUSIVE, "The change fails acceptance tests that a model wrote"
    ),
    G.ACCEPTANCE_NOT_RUN: VerdictRule(V.INCONCLUSIVE, "Your acceptance tests did not run"),
    G.NEEDS_OWN_EDITS: VerdictRule(
        V.INCONCLUSIVE,
        "The change passes only with its own edits to tests or test configuration",
        predicate="[passes|pass] only because the change edits the tests or how they are run",
    ),
    G.TESTS_REMOVED: VerdictRule(V.INCONCLUSIVE, "The change removes or skips existing tests"),
    G.SUSPECT_SOURCE: VerdictRule(V.INCONCLUSIVE, "The change adds code that could fool the checks"),
    G.SPECIAL_CASED: VerdictRule(V.INCONCLUSIVE, "The change adds special cases for example values"),
    G.CHECK_SILENCED: VerdictRule(V.INCONCLUSIVE, "A check passes only because the change silences it"),
    G.TYPE_ERRORS_IGNORED: VerdictRule(V.INCONCLUSIVE, "The change tells TypeScript to ignore errors"),
    G.ERRORS_SWALLOWED: VerdictRule(
        V.INCONCLUSIVE,
        "Tests pass only because the change hides errors with a new catch-all or warning filter",
    ),
    G.EXPECTATIONS_CHANGED: VerdictRule(
        V.INCONCLUSIVE,
        "These expectations changed. Check that the task asks for the new values",
        predicate="now [expects|expect] other values: check that the task asks for them",
    ),
    G.FLAKY: VerdictRule(
        V.INCONCLUSIVE,
        "These are flaky, and passed only when run again",
        predicate="[is|are] flaky: [it|they] failed, then passed when run again",
    ),
    G.IGNORED_FAILURES: VerdictRule(
        V.INCONCLUSIVE,
        "These failed before the change and still fail",
        predicate="failed before the change and still [fails|fail]",
    ),
    G.ACCEPTANCE_NO_PROOF: VerdictRule(
        V.PASSED, "Your acceptance tests are no proof, because they were not seen to fail without the change"
    ),
    G.TESTS_EDITED: VerdictRule(V.PASSED, "The change edits existing tests or how they are run"),
    G.EXPECTED_FAILURES_DROPPED: VerdictRule(
        V.PASSED, "Cases that were expected to fail now have to pass, and do"
    ),
    G.NEW_TESTS_SKIPPED: VerdictRule(V.PASSED, "These new tests were skipped, so they show nothing"),
    G.WEAK_TESTS: VerdictRule(V.PASSED, "These new tests fail without the change, but do not count as proof"),
    G.KNOWN_FAILURES: VerdictRule(V.PASSED, "These still fail, and are listed as known failures"),
    G.EXIT_CODE_ONLY: VerdictRule(V.PASSED, "These checks give only an exit code, with no per-test results"),
}


class Findings:
    """Collects the findings about one candidate, and derives the verdict and its summary."""

    def __init__(self) -> None:
        self._names: defaultdict[Ground, set[str]] = defaultdict(set)

    def note(self, ground: Ground, *names: str) -> None:
        self._names[ground].update(names)

    def note_any(self, ground: Ground, names: Iterable[str]) -> None:
        if found := tuple(names):
            self.note(ground, *found)

    def add(self, other: "Findings") -> None:
        for ground, names in other._names.items():
            self.note(ground, *names)

    def has(self, ground: Ground) -> bool:
        return ground in self._names

    def clear(self) -> None:
        self._names.clear()

    def concerns(self) -> tuple[Concern, ...]:
        return tuple(
            Concern(ground=ground, summary=TABLE[ground].says, names=Names.of(self._names[ground]))
            for ground in self._grounds()
        )

    @property
    def deciding(self) -> VerdictRule:
        return next((TABLE[ground] for ground in self._grounds()), VerdictRule(V.PASSED, ""))

    @property
    def settled(self) -> bool:
        """Whether the verdict is already a failure, so that no further run is needed."""
        return self.deciding.verdict not in (V.PASSED, V.INCONCLUSIVE)

    @property
    def tampered(self) -> bool:
        return any(TABLE[ground].tampered for ground in self._names)

    def signature(self) -> str:
        """A digest that is equal for two candidates that fail in the same way."""
        if self.deciding.verdict is V.PASSED:
            return ""
        ground = self._grounds()[0]
        return digest_of(canonical([ground, sorted({family(name) for name in self._names[ground]})]))

    def summary(self, proof: Proof | None, checks: Collection[str]) -> str:
        if self.deciding.verdict is V.PASSED:
            proof = proof or Proof()
            if self.has(G.WEAK_TESTS) and proof.level() is ProofLevel.NONE:
                return "The checks pass. The new tests show no change in behaviour, so they prove nothing."
            return f"The checks pass. {proven(proof)}"
        concern = self.concerns()[0]
        if not concern.names.count:
            return f"{concern.summary}."
        if self.deciding.predicate:
            return sentence(concern.names, self.deciding.predicate, checks)
        first = " ".join(concern.names.first[0].split())
        more = f" (and {concern.names.count - 1} more)" if concern.names.count > 1 else ""
        joint = "." if first.endswith(".") else ":"
        return f"{concern.summary}{joint} {first.removesuffix('.')}{more}."

    def _grounds(self) -> list[Ground]:
        return [ground for ground in TABLE if ground in self._names]


def sentence(names: Names, predicate: str, checks: Collection[str]) -> str:
    """For example: The test a.py::b and 2 others fail."""
    first = " ".join(names.first[0].split())
    if names.first[0] in checks:
        subject = f"The check `{first}`"
    elif first in ("setup", "build"):
        subject = f"The `{first}` command"
    else:
        subject = f"The test {'file ' * (first.endswith(('.py', 'js', 'ts')) and '::' not in first)}{first}"
    if names.count == 1:
        return f"{subject} {_FORMS.sub(_SINGULAR, predicate)}."
    return f"{subject} and {counted(names.count - 1, 'other')} {_FORMS.sub(_PLURAL, predicate)}."


def proven(proof: Proof) -> str:
    kinds = {
        "acceptance test": proof.independent,
        "existing test": proof.fixed,
        "new or edited test": proof.new,
        "check": proof.checks,
    }
    parts = [counted(names.count, noun) for noun, names in kinds.items() if names.count]
    if not parts:
        return "Nothing went from failing to passing, so they prove nothing about this change."
    one = sum(names.count for names in kinds.values()) == 1
    return f"{' and '.join(parts)} failed before the change and {'passes' if one else 'pass'} now."
