"""What follows a failing acceptance test: the one repair run, striking a test, and `--test-changes`."""

import pytest

from idkmesh.domain import observation as o
from idkmesh.domain.acceptance import (
    AcceptanceFailure,
    AcceptanceFile,
    AcceptanceResult,
    AcceptanceTests,
    UncountedTest,
)
from idkmesh.domain.codes import Action, FailureCode, Verdict
from idkmesh.domain.delegation import WriterOutcome, WriterPlan
from idkmesh.domain.events import AcceptanceWritten, WriterUpdated
from idkmesh.domain.evidence import Names, Proof
from idkmesh.domain.hosted import Merge, Publication, PullRequest
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.signed import Submission
from idkmesh.policy.lifecycle import results, steps
from idkmesh.presentation.choices import choices
from idkmesh.presentation.evidence import evidence_of
from idkmesh.presentation.forge_report import commit_status, evidence_report
from tests.support.lifecycle import DIGEST, NOW, DelegationDriver, bundle, profile

TEST = "tests/test_hidden.py::test_sums"
DISPUTED = {
    "feedback": "One failing case",
    "acceptance": [
        AcceptanceResult(
            author="model",
            required=2,
            failed=1,
            failures=[
                AcceptanceFailure(
                    test=TEST, case=f"{TEST}[2-3]", source="every hidden row", shown_source="one row"
                )
            ],
            shown=[f"{TEST}[2-3]"],
        )
    ],
}


@pytest.fixture
def process():
    """A delegation whose first candidate fails a model's test. One failed attempt would escalate it."""
    tests = AcceptanceTests(
        author="model",
        files=[AcceptanceFile(path="tests/test_hidden.py", digest=DIGEST)],
        connection="tester",
        summary="I tried 7 and 8",
    )
    made = DelegationDriver(
        profile("small", tiers=["T1"]),
        profile("large", tiers=["T2", "T3"]),
        policy={"limits": {"max_attempts_per_tier": 1}},
        acceptance=tests,
    )
    made.attempt(Verdict.INCONCLUSIVE, **DISPUTED)
    return made


def test_a_models_test_buys_one_repair_run_and_then_a_person_decides(process):
    d = process.d
    assert (d.state, d.plan.start_from, d.runs[0].failure) == ("queued", d.runs[0].candidate, None)
    assert "One failing case" in d.plan.context[0] and d.shown_cases == (f"{TEST}[2-3]",)
    process.attempt(Verdict.INCONCLUSIVE, **DISPUTED)
    assert (d.state, d.reason, process.path) == ("blocked", "inconclusive", [("small", "T1")] * 2)
    process.decide(Action.REVISE, text="Try again")
    process.attempt(Verdict.INCONCLUSIVE, **DISPUTED)
    assert (d.reason, len(d.runs)) == ("inconclusive", 3)


def test_tests_that_a_message_may_have_outdated_go_to_the_person_and_buy_no_repair_run(process):
    task = DelegationDriver(acceptance=process.d.request.acceptance)
    task.start()
    task.journal.add(
        WriterUpdated(writer=WriterPlan(connections=["tester"], allowance_usd=0, delegation="w"))
    )
    task.journal.add(AcceptanceWritten(outcome=WriterOutcome(why_none="untestable")))
    task.decide(Action.TELL, text="Return 5 instead")
    task.report(o.Running(started_at=NOW, progress_at=NOW, delivered=[{"number": 1, "at": NOW}]))
    task.report(o.Completed(evidence="exit code 0"))
    task.discover()
    task.judge(Verdict.INCONCLUSIVE, **DISPUTED)
    assert (task.d.reason, len(task.d.runs)) == ("inconclusive", 1)
    assert "before your later words" in task.d.detail and "strike" in choices(task.d)


def test_a_revision_can_outdate_tests_too(process):
    task = DelegationDriver(acceptance=process.d.request.acceptance)
    task.attempt(Verdict.PASSED)
    task.journal.add(
        WriterUpdated(writer=WriterPlan(connections=["tester"], allowance_usd=0, delegation="w"))
    )
    task.journal.add(AcceptanceWritten(outcome=WriterOutcome(why_none="untestable")))
    task.decide(Action.REVISE, text="Return 5 instead")
    task.attempt(Verdict.INCONCLUSIVE, **DISPUTED)
    assert (task.d.reason, len(task.d.runs)) == ("inconclusive", 2)


@pytest.mark.parametrize(
    "news",
    [o.Unknown(detail="No reply"), o.Paused(question="Which?", occasion="1", since=NOW)],
    ids=lambda news: news.kind,
)
def test_a_forge_gets_neither_the_tests_nor_the_writers_words_while_an_agent_may_be_at_work(process, news):
    process.start()
    process.report(news)
    report = evidence_report(process.d)
    assert "every hidden row" not in report and "I tried 7 and 8" not in report


def test_a_person_sees_the_whole_test_and_a_forge_only_what_the_agent_was_told(process):
    process.attempt(Verdict.INCONCLUSIVE, **DISPUTED)
    private, report = evidence_of(process.d).model_dump_json(), evidence_report(process.d)
    assert "every hidden row" in private and "I tried 7 and 8" in private
    assert "every hidden row" not in report and "I tried 7 and 8" not in report
    assert TEST in report and "one row" in report


def test_a_forge_gets_no_names_of_the_cases_that_are_still_hidden(process):
    left_out = [UncountedTest(test=f"{TEST}[404-4]", why="it is flaky")]
    result = AcceptanceResult(
        author="model", required=1, independent=1, uncounted=left_out, uncounted_total=1
    )
    process.attempt(
        Verdict.PASSED, proof=Proof(independent=Names.of([f"{TEST}[701-10]"])), acceptance=[result]
    )
    private, report = evidence_of(process.d).model_dump_json(), evidence_report(process.d)
    assert "701-10" in private and "404-4" in private
    assert TEST not in report and "1 case, not named here" in report and "1 case left out" in report


@pytest.mark.parametrize("code", [FailureCode.AGENT_FAILED, FailureCode.CANDIDATE_MISSING])
def test_a_repair_run_that_fails_is_never_escalated(process, code):
    process.fail(FailureCode.WORKER_LOST)
    process.fail(code)
    assert (process.d.reason, process.d.candidate_run.id) == ("inconclusive", "task-r1")
    assert {connection for connection, _ in process.path} == {"small"} and "strike" in choices(process.d)


def test_a_repair_that_breaks_the_checks_gives_way_to_the_earlier_candidate(process):
    process.attempt(Verdict.FAILED)
    d = process.d
    assert d.runs[-1].dispatch.is_submission and d.runs[-1].dispatch.start_from == bundle("task-r1")
    process.discover()
    process.judge(Verdict.INCONCLUSIVE, **DISPUTED)
    assert (d.reason, len(d.runs), len(d.shown)) == ("inconclusive", 3, 1)


def test_after_a_repair_that_worked_failures_escalate_as_usual(process):
    process.attempt(Verdict.PASSED)
    process.decide(Action.REVISE, text="Rename it")
    process.attempt(Verdict.FAILED)
    assert (process.d.state, process.d.plan.tier) == ("queued", "T2")


@pytest.mark.parametrize("name", [TEST, "test_sums", "test_sums[2-3]", "tests/test_hidden.py"])
def test_striking_a_test_judges_the_same_candidate_again(process, name):
    process.attempt(Verdict.INCONCLUSIVE, **DISPUTED)
    d = process.d
    process.decide(Action.STRIKE, text="test_sum")
    assert d.state == "blocked" and TEST in process.journal.events[-1].why
    process.decide(Action.STRIKE, text=name)
    results.request_verification(process.journal, Ceilings(), [])
    assert (steps.check_job(d).acceptance.struck, len(d.runs)) == ((name,), 2)


@pytest.mark.parametrize("only_edits", [True, False])
def test_test_changes_need_no_override_if_they_are_the_only_doubt(only_edits):
    process = DelegationDriver()
    process.attempt(Verdict.INCONCLUSIVE, doubts_only_test_edits=only_edits)
    d = process.d
    assert (next(iter(choices(d))) == "test_changes") is only_edits is ("override" not in choices(d))
    process.decide(Action.APPROVE)
    assert d.state == "blocked"
    process.decide(Action.APPROVE, test_changes=True)
    assert (d.state == "approved") is only_edits
    assert commit_status(d.runs[0], d.approval).state == ("success" if only_edits else "failure")
    head = d.runs[0].candidate.commit
    pull = PullRequest(repository="o/r", number=1, head_sha=head, url="", branch="b", head_repository=None)
    d.publication = Publication(pull_request=pull, candidate=head, verdict=Verdict.INCONCLUSIVE)
    d.merge = Merge.model_construct(by="someone", branch=d.source.branch, head=head, commit=head)
    assert d.merged_as_verified is only_edits


@pytest.mark.parametrize("path, is_shown", [("tests/test_hidden.py", True), ("calc.py", False)])
def test_a_test_that_a_person_submits_is_shown_to_the_agent_that_revises(process, path, is_shown):
    process.attempt(Verdict.PASSED)
    process.decide(Action.SUBMIT, submission=Submission(base="0" * 40, work=bundle("own")))
    process.discover(path=path)
    process.judge(Verdict.PASSED)
    process.present()
    assert "tests/test_hidden.py" not in process.d.shown_cases
    process.decide(Action.REVISE, text="Once more")
    process.start()
    assert ("tests/test_hidden.py" in process.d.shown_cases) is is_shown
