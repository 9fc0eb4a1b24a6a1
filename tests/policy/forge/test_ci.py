"""Which CI failures buy a run, and what the agent is told."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idkmesh.domain.forge_items import Annotation, CiDetails, CiResult
from idkmesh.policy.forge import ci

ACTION_TRACE = "Error: no type\n    at run (/home/runner/work/_actions/a/b/v5/dist/index.js:10:3)"


def actions_log(*failing):
    lines = [
        "##[group]Run actions/checkout@v4",
        "##[endgroup]",
        "Fetching the repository",
        "##[group]Run pytest",
        "  DATABASE_URL: not for the agent",
        "##[endgroup]",
        *failing,
        "##[error]Process completed with exit code 1.",
        "Post job cleanup.",
        "Cleaning up orphan processes",
    ]
    return "".join(f"2027-01-02T10:00:00.1234567Z {line}\r\n" for line in lines)


@pytest.mark.parametrize(
    ("name", "on_base", "log", "why"),
    [
        ("Validate PR title", None, ACTION_TRACE, "about the pull request"),
        ("CI / Lint PR (pull_request)", None, "", "about the pull request"),
        ("license/cla", None, "", "about the pull request"),
        ("CLAssistant", None, "", "about the pull request"),
        ("DCO", None, "", "about the pull request"),
        ("require-labels", None, "", "about the pull request"),
        ("commitlint", "success", "", "about the pull request"),
        ("Vercel", "success", "", "a deployment"),
        ("netlify/docs/deploy-preview", None, "", "a deployment"),
        ("main", None, ACTION_TRACE, "no result on the base"),
        ("gate (ubuntu-latest)", "other", "", "no result on the base"),
        ("test", "success", "##[error]The runner has received a shutdown signal.", "CI service"),
        ("test", "success", "##[error]Input required and not supplied: token", "CI service"),
        ("test", "success", "Job failed (system failure): no image (docker.go:650:120s)", "CI service"),
        ("test", "success", "a.py:3: DeprecationWarning\nwrite: no space left on device", "CI service"),
        ("CI / PR title", None, 'File "scripts/title.py", line 9, in main', "about the pull request"),
        ("Lint PR", None, "at main (scripts/title.js:9:3)", "about the pull request"),
        ("deploy", "success", "dial tcp registry.example.com:443: i/o timeout", "a deployment"),
        ("test", "success", "API rate limit exceeded\n.\n.\nFAILED test_a.py::test_b\n1 failed", None),
        ("gate", "success", "", None),
        ("unit-tests (3.12)", None, "", None),
        ("CI / check (pull_request)", None, "", None),
        ("py312", None, actions_log("FAILED tests/test_a.py::test_b"), None),
        ("deploy-preview", None, "src/app.ts(3,9): error TS2322", None),
        ("test (titles)", "success", "tests/test_title.py:8: AssertionError", None),
    ],
)
def test_only_a_failure_that_code_can_fix_calls_for_a_run(name, on_base, log, why):
    base = [CiResult(name=name, state=on_base)] if on_base else []
    found = ci.why_code_cannot_fix(CiResult(name=name, state="failure"), CiDetails(log=log), base)
    assert why in found if why else found is None


def test_an_annotation_counts_by_what_it_is_about():
    def why(name, **annotation):
        details = CiDetails(annotations=(Annotation(**annotation),))
        return ci.why_code_cannot_fix(CiResult(name=name, state="failure"), details, [])

    assert why("reviewdog", path="src/a.py", line=3, message="Unused") is None
    assert "CI service" in why("test", message="The job was not started because your account is locked.")


def test_the_excerpt_is_the_failing_step_with_its_first_error_and_its_end():
    noise = [f"test_{number} passed" for number in range(5000)]
    excerpt = ci.log_excerpt(
        actions_log(*noise, "\x1b[31mE   assert 1 == 2\x1b[0m", *noise, "1 failed"), 2000
    )
    assert excerpt.startswith("Run pytest\n[…]\nE   assert 1 == 2\n")
    assert excerpt.endswith("1 failed\n##[error]Process completed with exit code 1.")
    short = ci.log_excerpt(actions_log("boom"), 2000)
    assert short == "Run pytest\nboom\n##[error]Process completed with exit code 1."


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(["````", "\n", "\x1b[2J", "\0", "##[error]", "##[group]Run ", "x" * 900]), max_size=60
    ),
    st.integers(1, ci.MAX_FAILURES),
)
def test_the_report_is_bounded_and_stays_inside_its_fence(pieces, count):
    text = "".join(pieces)
    details = CiDetails(annotations=(Annotation(path=text, message=text),) * 3, log=text)
    report = ci.report([(CiResult(name=text, state="failure", summary=text), details)] * count)
    assert len(report) < ci.MAX_REPORT_CHARACTERS + 500
    assert (report.count("````"), "\x1b" in report, "\0" in report) == (2, False, False)
