"""The evidence on a candidate, in the order that a reviewer needs it.

The CLI, pages and forges all show this.
"""

from idkmesh.domain.candidate import DiffSummary
from idkmesh.domain.codes import Duty, Verdict
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import (
    CheckEvidence,
    Edit,
    Ground,
    Names,
    Proof,
    ProofLevel,
    VerificationResult,
    counted,
    shortened,
)
from idkmesh.domain.model import Model
from idkmesh.domain.review import Review
from idkmesh.domain.run import Run
from idkmesh.domain.run_outcome import proof_of
from idkmesh.domain.states import NEEDS_A_PERSON, RunState
from idkmesh.policy import endings
from idkmesh.policy.commit_message import without_message, writing_run
from idkmesh.presentation import acceptance, plans
from idkmesh.presentation.runs import number_of, superseded

WITHOUT_REVIEW = "without the independent review"
_OUTPUT_BYTES = 3000
_ONLY_NAME_FILES = (Ground.TESTS_EDITED, Ground.EXPECTED_FAILURES_DROPPED)
_ABOUT_EDITS = (Ground.NEEDS_OWN_EDITS, Ground.TESTS_REMOVED, Ground.EXPECTATIONS_CHANGED, *_ONLY_NAME_FILES)


class Item(Model):
    """A summary with its detail lines and diffs.

    Any of it may come from an agent, so show it only as plain text.
    """

    summary: str
    lines: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()


class CheckLine(Model):
    """One check's result, as a row of the evidence view."""

    name: str
    status: str
    detail: str


class Attempt(Model):
    """One run's outcome and cost, as a row of the evidence view."""

    run: str
    connection: str
    tier: str
    outcome: str
    detail: str
    cost_usd: float
    input_tokens: int = 0
    output_tokens: int = 0


class Evidence(Model):
    """What a reviewer needs in order to decide on a delegation's newest candidate."""

    verdict: Verdict | None
    """The newest candidate's verdict, or None until it has been verified."""
    run: int | None = None
    """The number of the run whose candidate this is about."""
    superseded: str | None = None
    """A sentence to show first, if another run is about to replace the candidate."""
    proof: ProofLevel = ProofLevel.NONE
    headline: str = ""
    """The proof and the verdict in a few words. Empty until there is a verdict."""
    summary: str
    proven: tuple[Item, ...] = ()
    attention: tuple[Item, ...] = ()
    review: Item | None = None
    """None when the route calls for no independent review."""
    passed_without_review: bool = False
    """The checks passed, but the independent review that the route calls for could not be made."""
    checks: tuple[CheckLine, ...] = ()
    output: str = ""
    """The output of the failing checks.

    The output can contain anything that the checks could read, so it is never sent to a forge.
    """
    diff: DiffSummary | None = None
    claim: str | None = None
    """The closing words of the agent that made the candidate. They are not checked."""
    attempts: tuple[Attempt, ...] = ()
    writer_runs: tuple[Attempt, ...] = ()
    """The runs that wrote acceptance tests. They have no run number."""
    cost_usd: float = 0

    @property
    def passed_without_proof(self) -> bool:
        return self.verdict is Verdict.PASSED and self.proof is ProofLevel.NONE


def evidence_of(delegation: Delegation, *, is_public: bool = False) -> Evidence:
    """`is_public` is for text that an agent may read, such as a forge's comments.

    Such text has no more of the acceptance tests than the feedback to the agent has, so they stay independent.
    """
    attempts = tuple(map(_attempt, delegation.runs))
    writer_runs = tuple(
        _attempt(run).model_copy(update={"cost_usd": delegation.cost_of(run)})
        for run in delegation.writer_runs
    )
    run = delegation.candidate_run
    diff = run.manifest.summary if run and run.manifest else None
    number, replaced = (number_of(delegation, run), superseded(delegation, run)) if run else (None, None)
    if not run or not run.verification:
        summary = "The candidate has not been verified yet." if run else "There is no candidate yet."
        if delegation.request.work.is_question:
            summary = "This is a question. Nothing is changed, and nothing checks the answer."
        return Evidence(
            verdict=None,
            run=number,
            superseded=replaced,
            summary=summary,
            diff=diff,
            claim=_claim(delegation, run) if run else None,
            attempts=attempts,
            writer_runs=writer_runs,
            cost_usd=delegation.cost_usd,
        )
    result, proof = run.verification, proof_of(delegation, run)
    is_unreviewed = run.is_verified and bool(run.review and run.review.missing)
    return Evidence(
        verdict=result.verdict,
        run=number,
        superseded=replaced,
        proof=proof or ProofLevel.NONE,
        headline=headline(result.verdict, proof) + f", {WITHOUT_REVIEW}" * is_unreviewed,
        summary=result.summary,
        proven=_proven(result.proof, is_public) if result.proof else (),
        attention=(
            *_unmet_requests(delegation, run),
            *(Item(summary=summary, lines=lines) for summary, lines in plans.notes(delegation, run)),
            *_attention(result),
            *_acceptance(delegation, result, is_public),
            *_left_out(run),
            *_granted(result),
            *_override(delegation, run),
        ),
        review=_review(run),
        passed_without_review=is_unreviewed,
        checks=(*map(_check_line, result.checks), *_checks_not_listed(result), *_acceptance_lines(result)),
        output=shortened(
            f"{acceptance.failing_output(result)}\n\n{result.failing_output}".strip(), _OUTPUT_BYTES
        ),
        diff=diff,
        claim=_claim(delegation, run),
        attempts=attempts,
        writer_runs=writer_runs,
        cost_usd=delegation.cost_usd,
    )


def headline(verdict: Verdict, proof: ProofLevel | None) -> str:
    """A few words on the verdict and the proof.

    For a pass, the proof comes first. Any other verdict comes first itself, because it matters more than the
    proof.
    """
    words = verdict.replace("_", " ")
    if proof is None:
        return words.capitalize()
    if verdict is Verdict.PASSED:
        return f"{proof.label}, {'but ' * (proof is ProofLevel.NONE)}checks {words}"
    return f"{words.capitalize()}, with {proof.label.lower()}"


def _proven(proof: Proof, is_public: bool) -> tuple[Item, ...]:
    kinds: dict[str, Names] = {
        "Acceptance tests that the agent never saw, which fail without the change": proof.independent,
        "Existing tests that failed before the change and pass now": proof.fixed,
        "New or edited tests that fail without the change and pass with it": proof.new,
        "Checks that fail without the change and pass with it, going by their exit code": proof.checks,
    }
    hidden = (f"{counted(proof.independent.count, 'case')}, not named here because agents can read this",)
    items = tuple(
        Item(summary=summary, lines=hidden if is_public and names is proof.independent else names.listed())
        for summary, names in kinds.items()
        if names.count
    )
    return items or (Item(summary="Nothing: no test or check went from failing to passing"),)


def _attention(result: VerificationResult) -> list[Item]:
    concerns = sorted(result.concerns, key=lambda concern: concern.ground not in _ABOUT_EDITS)
    shown = {edit.path for edit in result.edits}
    items = []
    for concern in concerns:
        edits = result.edits if concern is concerns[0] and concern.ground in _ABOUT_EDITS else ()
        lines = concern.names.listed()
        if concern.ground is Ground.UNAVAILABLE and result.fault:
            lines = tuple(filter(None, result.fault.splitlines()))
        if concern.ground is Ground.TESTS_EDITED or (edits and concern.ground in _ONLY_NAME_FILES):
            lines = tuple(line for line in lines if line not in shown)
        if lines or edits or concern.ground is not Ground.TESTS_EDITED:
            items.append(Item(summary=concern.summary, lines=lines, edits=edits))
    return items


def _claim(delegation: Delegation, run: Run) -> str | None:
    """The closing words of the agent that made the candidate. Its commit message is shown apart from them."""
    return without_message(writing_run(delegation, run).summary or "") or None


def _unmet_requests(delegation: Delegation, run: Run) -> list[Item]:
    """Warn that a revision gave no candidate, since the evidence is then still that of the change before it."""
    number = number_of(delegation, run)
    if delegation.noted_after < number or delegation.state not in NEEDS_A_PERSON or delegation.live_run:
        return []
    return [
        Item(summary=f"This is still the change of run {number}. What was asked for since then is not in it")
    ]


def _acceptance(delegation: Delegation, result: VerificationResult, is_public: bool) -> list[Item]:
    items = []
    if (
        (outcome := delegation.writer_outcome)
        and outcome.why_none
        and delegation.policy.policy.acceptance != "off"
    ):
        items.append(Item(summary="No acceptance tests were written", lines=(outcome.detail,)))
    # The tests are quoted only while a person has to decide. A run that is paused, or whose outcome is
    # unknown, blocks but is still live.
    is_idle = delegation.state in NEEDS_A_PERSON and not delegation.live_run
    if is_idle and (sources := acceptance.failing_sources(result, is_public=is_public)):
        items.append(
            Item(summary="The failing acceptance tests, under the names that `strike` takes", edits=sources)
        )
    if is_idle and any(each.failed and each.author == "model" for each in result.acceptance):
        words = acceptance.both_agents_words(delegation, is_public=is_public)
        items.append(Item(summary="What the two agents say, which nothing has checked", lines=words))
    uncounted = acceptance.uncounted(result, is_public=is_public)
    return items + [Item(summary=summary, lines=lines) for summary, lines in uncounted]


def _acceptance_lines(result: VerificationResult) -> list[CheckLine]:
    rows = acceptance.status_rows(result)
    return [CheckLine(name=name, status=status, detail=detail) for name, status, detail in rows]


def _left_out(run: Run) -> list[Item]:
    lines = run.manifest.left_out if run.manifest else ()
    return (
        [Item(summary="Left out of the change, and so neither verified nor merged", lines=lines)]
        if lines
        else []
    )


def _granted(result: VerificationResult) -> list[Item]:
    summary = "The operator granted this repository more than the sandbox gives, and the checks had it"
    return [Item(summary=summary, lines=result.granted.listed())] if result.granted.count else []


def _override(delegation: Delegation, run: Run) -> list[Item]:
    approval = delegation.approval
    if approval and approval.override and approval.run == run.id:
        return [Item(summary=f"{approval.by} approved this by override", lines=(approval.override,))]
    if approval and approval.test_changes and approval.run == run.id:
        return [Item(summary=f"{approval.by} approved the changes to existing tests")]
    return []


def _review(run: Run) -> Item | None:
    if run.review:
        return _review_item(run.review)
    route = run.reroute.requirements if run.reroute else run.dispatch.requirements
    if not route.independent_review:
        return None
    return Item(summary="Pending" if run.is_verified else "Missing: only a verified candidate is reviewed")


def _review_item(review: Review) -> Item:
    if review.missing:
        return Item(summary=f"Missing: {review.missing}")
    findings = sorted(review.findings, key=lambda finding: finding.severity != "blocking")
    return Item(
        summary=f"{review.reviewer} {'objects' if review.objects else 'has no objection'}",
        lines=tuple(": ".join(filter(None, (each.severity, each.path, each.summary))) for each in findings),
    )


def _checks_not_listed(result: VerificationResult) -> list[CheckLine]:
    name = counted(result.checks_not_listed, "more check")
    line = CheckLine(name=name, status="not listed", detail="failing checks are listed first")
    return [line] if result.checks_not_listed else []


def _check_line(check: CheckEvidence) -> CheckLine:
    status = check.status.replace("_", " ")
    if check.status == "not_affected":
        return CheckLine(name=check.name, status=status, detail="the change touches none of its paths")
    if check.status == "skipped":
        return CheckLine(name=check.name, status=status, detail="it fails or cannot run on the base commit")
    if check.status == "not_reached":
        return CheckLine(name=check.name, status=status, detail="the verdict was already clear")
    if check.tests is None:
        return CheckLine(name=check.name, status=status, detail=f"exit code only; {check.seconds:.1f} s")
    moves = {
        "fixed": check.fixed,
        "new": check.new,
        "broken": check.broken,
        "failing as before": check.failing_as_before,
        "gone": check.gone,
    }
    moved = ", ".join(f"{count} {word}" for word, count in moves.items() if count)
    counts = check.tests
    tests = f"{counts.passed} of {counted(counts.passed + counts.failed + counts.skipped, 'test')} passed"
    if check.stopped_early:
        tests = f"stopped early, since {counted(counts.failed, 'test')} failed"
    elif counts.skipped:
        tests += f", {counts.skipped} skipped" + f" ({check.new_skipped} of them new)" * bool(
            check.new_skipped
        )
    detail = "; ".join(filter(None, (tests, moved, f"{check.seconds:.1f} s")))
    return CheckLine(name=check.name, status=status, detail=detail)


def _attempt(run: Run) -> Attempt:
    if run.dispatch.is_question and run.summary and run.state is RunState.SUCCEEDED:
        outcome, detail = "answered", ""
    elif run.verification:
        outcome, detail = str(run.verification.verdict), run.verification.summary
    elif run.duty is Duty.PLAN and run.state is RunState.SUCCEEDED and not run.failure:
        outcome, detail = "planned", ""
    elif run.question and run.state is RunState.CANCELLED and not run.failure:
        # An answer moves the run that asked to CANCELLED, which would mislead a reader. Show it as "asked".
        outcome, detail = "asked", run.question
    elif (ending := endings.of_run(run)) and run.duty is not Duty.TESTS:
        outcome, detail = str(ending), "The agent's own claim"
    else:
        outcome, detail = str(run.failure or run.state.lower()), run.failure_detail or run.question or ""
    return Attempt(
        run=run.id,
        connection=run.connection,
        tier=run.tier,
        outcome=outcome,
        detail=detail,
        cost_usd=run.cost_usd,
        input_tokens=run.usage.input_tokens,
        output_tokens=run.usage.output_tokens,
    )
