"""The text of an issue's status comment. It does not change while an agent works, which saves API calls."""

from collections.abc import Mapping, Sequence

from idkmesh.domain.codes import UNDOABLE_CANCELLATIONS, BlockReason, FailureCode, Rejection, Verdict
from idkmesh.domain.connection import Admission
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.events import Ignored
from idkmesh.domain.evidence import ProofLevel
from idkmesh.domain.route import RoutingDecision
from idkmesh.domain.run_outcome import proof_of
from idkmesh.domain.states import NEEDS_A_PERSON, State
from idkmesh.policy import endings
from idkmesh.policy.commit_message import proposed_message
from idkmesh.policy.forge import commands
from idkmesh.policy.forge.marker import Marker
from idkmesh.policy.forge.text import block, span
from idkmesh.presentation.forge_plan import checklist
from idkmesh.presentation.forge_report import MAX_CHARACTERS, QUOTABLE, bullets, evidence_report, folded
from idkmesh.presentation.next_commands import next_commands

_HEADLINES: Mapping[State, str] = {
    State.QUEUED: "waiting for an agent to be free",
    State.AWAITING_HUMAN_DECISION: "a verified change waits for a decision",
    State.APPROVED: "approved",
    State.FINISHED: "combined with other changes",
    State.INTEGRATED: "merged",
    State.ANSWERED: "answered",
    State.REJECTED: "rejected",
    State.CANCELLED: "cancelled",
    State.FAILED: "not started",
    State.BLOCKED: "blocked",
}
# Only these reasons' details are posted. Others can name the operator's files and secrets, or quote an
# agent's log.
_PUBLIC_REASONS = (
    *(
        BlockReason.QUESTION_PENDING,
        BlockReason.PLAN_PENDING,
        BlockReason.DETERMINISTIC,
        BlockReason.BRANCH_NOT_MADE,
        BlockReason.BASE_OUTDATED,
        BlockReason.FORGE_PERMISSION_MISSING,
        BlockReason.HEAD_UNREADABLE,
    ),
    *endings.REASONS,
    *(Rejection.HUMAN_GATE_PENDING, Rejection.HUMAN_REQUIRED, *UNDOABLE_CANCELLATIONS),
    *(Verdict.INCONCLUSIVE, Verdict.MISSING_EVIDENCE, FailureCode.VERIFICATION_FAILED),
)


def _route(route: RoutingDecision, admission: Admission, *, unfolded: bool = False) -> str:
    agents = (each for each in admission.rejected if Rejection.CONNECTOR_KIND_NOT_ALLOWED not in each.reasons)
    refused = {each.connection: each.reasons for each in agents}
    able = sorted({*admission.eligible, *(refused.keys() & admission.waiting_for)})
    lines = [f"{span(name)} may take it" for name in able]
    lines += [f"{span(name)}: {', '.join(why)}" for name, why in refused.items() if name not in able]
    gates = f", behind the gate {span(', '.join(route.gates))}" if route.gates else ""
    facts = f"{route.required_capability_tier or 'no model'}, {route.authority_mode}, {route.risk_class} risk"
    why = "\n".join(f"- {span(line, 250)}" for line in route.explanation[:60])
    content = f"{why}\n\n**Connections**{gates}\n\n{bullets(lines) or 'None is configured.'}"
    return folded(f"Route: {facts}", content, unfolded=unfolded)


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _refusal(marker: Marker) -> str:
    return marker.refusal and f"> **Nothing was started** {marker.refusal}"


def refusal_note(by: str, why: str) -> str:
    return f"for {span(by)}: {span(why, 600)}"


def preview_comment(marker: Marker, trigger: str, routed: tuple[RoutingDecision, Admission] | None) -> str:
    how = f"With write access, start it by applying the label {span(trigger)} anew, or with `/idkmesh run`."
    route = (
        _route(*routed) if routed else "The repository's `idkmesh.toml` is not valid, so there is no route."
    )
    return _joined("### idkmesh: preview", _refusal(marker), how, route)


def shows_diff(d: Delegation) -> bool:
    """Whether the status comment shows the diff.

    The diff is left out once people can read the candidate on the pull request.
    """
    run = d.candidate_run
    if d.state not in NEEDS_A_PERSON or not run or not run.candidate or not run.verification:
        return False
    is_published = d.publication and d.publication.candidate == run.candidate.commit
    return run.verification.verdict in QUOTABLE and not is_published


def _summary(d: Delegation) -> str:
    hosted, published = d.source.hosted, d.publication
    pull = hosted.terms.pull_name(published.pull_request.number) if hosted and published else ""
    if d.answer:
        return f"The agent's answer, unchecked:\n\n{block(d.answer, 30_000)}"
    if merge := d.merge:
        merged = f"{pull} was merged by {span(merge.by)} at {merge.head}."
        return merged if d.merged_as_verified else f"{merged} **What was merged is not what was verified.**"
    if d.state is State.APPROVED and d.approval:
        return f"{span(d.approval.by)} approved it. {pull} is for people to review and merge."
    if d.handed_to:
        return f"Its change is part of `{d.handed_to}`, which the operator has on a branch."
    if d.plan_progress and d.reason == BlockReason.STEP_BLOCKED:
        public = (each for each in d.plan_progress.current.values() if each.reason in _PUBLIC_REASONS)
        details = (f"Step {span(each.key)}:\n\n{block(each.detail or '', 600)}" for each in public)
        return _joined("Its steps cannot go on without a person.", *details)
    if d.reason:
        shown = d.detail and d.reason in _PUBLIC_REASONS and block(d.detail, 4000)
        return f"Reason: `{d.reason}`\n\n{shown or f'The operator sees more with `idkmesh show {d.id}`.'}"
    if d.state not in _HEADLINES and (name := d.admission and d.admission.selected):
        return f"{span(name)} has the task. {pull and f'{pull} keeps its commits.'}".strip()
    return pull and f"See {pull.lower()}."


def _missing_images(d: Delegation) -> str:
    listed = bullets(f"{span(each.url)}: {span(each.why)}" for each in d.request.work.missing_images)
    return listed and f"**The agent does not get these images**\n\n{listed}"


def _headline(d: Delegation) -> str:
    proof = proof_of(d, d.candidate_run) if d.state is State.AWAITING_HUMAN_DECISION else None
    if proof is ProofLevel.NONE:
        return "no proof: a change that passes the checks waits for a decision"
    return f"{proof.label.lower()}: {_HEADLINES[d.state]}" if proof else _HEADLINES.get(d.state, "at work")


def _commit_message(d: Delegation) -> str:
    if not d.candidate_run or not shows_diff(d):
        return ""
    message = block(proposed_message(d, d.candidate_run), 5000)
    how = 'To change it, add `--message "TEXT"` to the approval. `--branch NAME` names the branch.'
    return folded("Commit message", f"{message}\n\n{how}", unfolded=True)


def _next(d: Delegation) -> str:
    if d.has_ended:
        return "" if d.merge or d.handed_to else "To start again, comment `/idkmesh run`."
    offered = ((commands.as_comment(line, d.id), does) for line, does in next_commands(d))
    return "**Comment with one of these**\n\n" + bullets(
        f"`{line}`: {does}" for line, does in offered if line
    )


def status_comment(d: Delegation, marker: Marker, refused: Sequence[Ignored], diff: str) -> str:
    """The whole status comment.

    `refused` lists the commands that were refused since the last accepted one.
    """
    notes = (
        f"> **Ignored**: {span(f'{each.kind} {each.excerpt}')}: {span(each.why)}" for each in refused[-3:]
    )
    is_idle = d.state in _HEADLINES and d.state is not State.QUEUED
    top = _joined(
        f"### idkmesh: {_headline(d)}",
        _refusal(marker),
        *notes,
        _summary(d),
        _missing_images(d),
        evidence_report(d) if is_idle else "",
        checklist(d),
        _commit_message(d),
    )
    route = _route(d.route, d.admission or Admission()) if d.route else ""
    end = _joined(_next(d), route, f"<sub>`{d.id}` on `{d.source.base[:12]}`</sub>")
    space_left = MAX_CHARACTERS - len(marker.line()) - len(top) - len(end) - 300
    return _joined(top, diff and folded("Diff", block(diff, space_left, "diff"), unfolded=True), end)
