from hypothesis import given
from hypothesis import strategies as st

from idkmesh.domain.codes import Verdict
from idkmesh.domain.evidence import Ground, clipped
from idkmesh.policy.verdicts.feedback import FEEDBACK_BYTES, failure_excerpt, feedback
from idkmesh.policy.verdicts.findings import TABLE, Findings


def found(**names):
    findings = Findings()
    for ground, each in names.items():
        findings.note(Ground(ground), *each)
    return findings


def test_every_ground_has_a_row_and_every_verdict_a_ground():
    assert set(TABLE) == set(Ground)
    assert {row.verdict for row in TABLE.values()} == set(Verdict)


def test_the_first_row_that_fits_decides():
    assert found().deciding.verdict == "passed"
    assert found(tests_edited=["t"], flaky=["t"]).deciding.verdict == "inconclusive"
    assert found(flaky=["t"], tests_vanished=["t"]).deciding.verdict == "missing_evidence"
    assert found(tests_vanished=["t"], failing=["t"]).deciding.verdict == "failed"
    assert not found(secret_added=["f"], no_checks=[]).deciding.retryable
    assert found(failing=["t"], unavailable=["git"]).deciding.verdict == "verifier_unavailable"


def test_the_signature_follows_what_failed_and_nothing_else():
    alike = found(failing=["f::t[0.3]"]).signature()
    assert alike == found(failing=["f::t[0.9]"], tests_edited=["f"]).signature()
    assert alike != found(failing=["f::u"]).signature()


def test_the_useful_part_of_a_long_output_has_the_error_and_the_end():
    output = "\n".join(
        ["\x1b[31mok\x1b[0m"] * 900 + ["Error: no comma", "  at line 3"] + ["fine"] * 900 + ["1 bad"]
    )
    part = failure_excerpt(output, 600)
    assert "Error: no comma\n  at line 3" in part and part.endswith("1 bad") and "\x1b" not in part


anything = st.text(st.characters(), max_size=40).flatmap(lambda text: st.sampled_from([text, text * 400]))


@given(st.dictionaries(anything, anything, max_size=12))
def test_feedback_is_bounded_and_valid(outputs):
    assert len(feedback(found(failing=outputs).concerns(), outputs).encode()) <= FEEDBACK_BYTES


@given(anything, st.integers(10, 300))
def test_clipped_text_fits_and_is_valid(text, limit):
    assert len(clipped(text + "\udc80\0", limit).encode()) <= limit


def test_a_summary_is_a_sentence_about_what_decided():
    def summary(**names):
        return found(**names).summary(None, ["lint"])

    assert summary(failing=["lint"]) == "The check `lint` fails."
    assert summary(failing=["a.py::b", "a.py::c", "d.py"]) == "The test a.py::b and 2 others fail."
    assert summary(flaky=["a.py"]) == "The test file a.py is flaky: it failed, then passed when run again."
    assert summary(setup_failed=["build"]) == "The `build` command fails with this change."
    assert summary(protected_path=["a", "b"]) == "The change touches protected paths: a (and 1 more)."
