from types import SimpleNamespace

import pytest

from idkmesh.domain.evidence import BaseCheck, Baseline, Names, Proof, VerificationResult
from idkmesh.presentation.forge_report import evidence_report
from tests.verification.test_evidence_view import DIGEST, delegation, run, view

ONE = Names.of(["tests"])


def baseline(*, passed):
    return Baseline(checks=(BaseCheck(name="tests", command="true", passed=passed, ending="", seconds=1),))


@pytest.mark.parametrize(
    ("proof", "level", "headline"),
    [
        (Proof(independent=ONE, fixed=ONE, new=ONE), "independent", "Independent proof"),
        (Proof(fixed=ONE, new=ONE), "existing", "Proof by existing tests"),
        (Proof(checks=ONE, fixed_checks=ONE), "existing", "Proof by existing tests"),
        (Proof(checks=ONE, fixed_checks=Names()), "own", "Proof by its own tests"),
        (Proof(new=ONE), "own", "Proof by its own tests"),
        (Proof(), "none", "No proof"),
    ],
)
def test_the_strongest_proof_leads_the_headline(proof, level, headline):
    result = VerificationResult(verdict="passed", candidate=DIGEST, verifier="v", summary="", proof=proof)
    judged = run(candidate=SimpleNamespace(), verification=result)
    assert proof.level() == level
    assert view(judged).startswith(headline.upper())
    report = evidence_report(delegation(judged))
    assert report.startswith(f"{':warning: ' * (level == 'none')}**{headline}. Verdict: passed.**")


def test_a_check_in_an_old_result_is_existing_proof_only_if_it_failed_on_the_base():
    stored = Proof.model_validate({"checks": {"count": 1, "first": ["tests"]}})
    assert stored.level(baseline(passed=False)) == "existing"
    assert stored.level(baseline(passed=True)) == "own"
