"""What a person can decide now, in the words that the terminal, the pages and status comments all use."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from idkmesh.domain.codes import Action, BlockReason, FailureCode, Rejection, Verdict
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused
from idkmesh.domain.merging import MergePreview
from idkmesh.domain.run import Run
from idkmesh.domain.signed import Decision
from idkmesh.domain.states import NEEDS_A_PERSON
from idkmesh.domain.text import one_line
from idkmesh.policy.commit_message import proposed_message
from idkmesh.policy.decision_table import BRANCH, BUDGET, DECISIONS, MESSAGE, RUN, Choice, transition_of
from idkmesh.policy.lifecycle.decision_guards import is_pushed, strikable
from idkmesh.policy.lifecycle.earlier_runs import is_still_verified, last_verified
from idkmesh.policy.plans.reading import as_checklist
from idkmesh.presentation import plans

CHOICES: Mapping[str, Choice] = {
    choice.name: choice for spec in DECISIONS.values() for choice in spec.choices
}

# The name of a choice. At run time it is a `Literal`, so that pydantic refuses any other in a form.
if TYPE_CHECKING:
    Choosable = str
else:
    Choosable = Literal[tuple(CHOICES)]


@dataclass(frozen=True)
class Need:
    """Why a delegation waits, what a person must do, and which choice they will most likely make."""

    words: str
    wanted: str
    choice: Choosable


_FINISH, _BY_HAND, _FIX = (
    "Revise, finish by hand or reject",
    "Do it without an agent",
    "Fix the cause and retry",
)
_SPLIT = "Have it split into steps"
_SAY_MORE = "Tell the agent more, or close it"
_NEEDS: Mapping[str | None, Need] = {
    None: Need("Verified, ready for review", "Approve, revise or reject", "approve"),
    Verdict.INCONCLUSIVE: Need("Needs your judgement", "Judge what the checks could not", "revise"),
    Rejection.HUMAN_GATE_PENDING: Need("Waits at a gate", "Open a gate", "open_gate"),
    BlockReason.QUESTION_PENDING: Need("The agent has a question", "Answer a question", "answer"),
    BlockReason.CANNOT_REPRODUCE: Need("The agent cannot reproduce it", _SAY_MORE, "revise"),
    BlockReason.ALREADY_FIXED: Need("The agent says that it is already fixed", _SAY_MORE, "reject"),
    BlockReason.TOO_BROAD: Need("The agent finds it too broad", _SPLIT, "plan"),
    BlockReason.NO_CHANGE: Need("The agent changed nothing, and says why", _SAY_MORE, "revise"),
    FailureCode.STOPPED: Need("Its run was stopped", "Go on, or close it", "retry"),
    BlockReason.PLAN_PENDING: Need("Its plan waits for approval", "Approve or change a plan", "approve_plan"),
    BlockReason.STEP_BLOCKED: Need("Its steps cannot go on", "Decide on a step", "retry"),
    BlockReason.OUTCOME_UNKNOWN: Need("Outcome unknown", "Reconcile", "reconcile"),
    Rejection.HUMAN_REQUIRED: Need("Only a person can do this", _BY_HAND, "reject"),
    BlockReason.DETERMINISTIC: Need("A script maintains this", _BY_HAND, "reject"),
    BlockReason.ATTEMPTS_EXHAUSTED: Need("The last attempt failed", _FINISH, "revise"),
    BlockReason.RUNS_EXHAUSTED: Need("Its runs are used up", _FINISH, "revise"),
    FailureCode.VERIFICATION_FAILED: Need("It fails its checks", _FINISH, "revise"),
    FailureCode.TIMEOUT: Need("It ran out of time", _SPLIT, "plan"),
    FailureCode.WINDOW_EXHAUSTED: Need("It ran out of context", _SPLIT, "plan"),
    BlockReason.REVISION_CANCELLED: Need(
        "Its revision was cancelled", "Approve, revise or reject", "approve"
    ),
    BlockReason.PREDECESSOR_CLOSED: Need("What it builds on is closed", "Close it", "reject"),
    BlockReason.BASE_OUTDATED: Need("Its base is too old to push", "Move it to the current base", "move"),
    BlockReason.HEAD_UNREADABLE: Need("Its pull request cannot be read", "Close it", "reject"),
}
WANTED_ORDER = (*dict.fromkeys(need.wanted for need in _NEEDS.values()), _FIX)


def need_of(reason: str | None) -> Need:
    """What a person must do for a delegation that waits for `reason`. `reason` is None for a verified delegation."""
    return _NEEDS.get(reason) or Need(str(reason).replace("_", " ").capitalize(), _FIX, "retry")


def possible_actions(d: Delegation) -> list[Action]:
    """The decisions that a person with every role could make now, assuming that any required text is given."""
    possible, text = [], next(iter(strikable(d)), "?")
    for action in DECISIONS:
        trial = Decision(
            delegation=d.id, action=action, subject=d.subject, evidence=d.evidence, text=text, override=True
        )
        with suppress(Refused):
            transition_of(d, trial)
            possible.append(action)
    return possible


def choices(d: Delegation, merge: MergePreview | None = None) -> dict[Choosable, Choice]:
    """The choices of a person who has every role, with the most likely one first.

    `merge` adds those that depend on the user's branches.
    """
    merge = merge or MergePreview()
    possible = possible_actions(d)
    can_decide, earlier = Action.REJECT in possible, _earlier_verified(d)
    can_take_earlier = earlier and is_still_verified(d, earlier) and not d.closed_gates(earlier.reroute)
    applies = {
        "approve_run": can_decide and can_take_earlier,
        "go_back": can_decide and earlier and not can_take_earlier,
        "remake": d.is_on_local_branch and (merge.deleted_branch or merge.is_unsigned),
        "move": Action.REFRESH in possible
        and (
            merge.needs_refresh
            or (d.source.hosted and d.reason in (BlockReason.BRANCH_NOT_MADE, BlockReason.BASE_OUTDATED))
        ),
    }
    likeliest = need_of(d.reason).choice if d.state in NEEDS_A_PERSON or d.keeps_candidate else None
    if d.waits_for_steps:
        likeliest = next(
            (name for name in ("open_gate", "answer") if CHOICES[name].action in possible), likeliest
        )
    is_verified = bool(d.candidate_run and d.candidate_run.is_verified)
    edits_tests = bool(d.candidate_run and d.candidate_run.doubts_only_test_edits)
    needless = {
        "approve": not is_verified or d.is_in_review,
        "test_changes": not edits_tests or d.is_in_review,
        "override": is_verified or edits_tests or d.is_in_review,
        "strike": is_verified,
        "plan": not plans.is_offered(d),
        "edit_plan": not d.plan_progress,
        "tell": d.state in NEEDS_A_PERSON and d.reason != FailureCode.STOPPED,
        "stop": not d.live_run or d.state in NEEDS_A_PERSON or d.live_run.overdue is not None,
        "cancel": Action.REJECT in possible,
        "retry": likeliest == "reject" or (d.keeps_candidate and Action.APPROVE in possible),
        "refresh": d.can_be_resumed
        or d.is_on_local_branch
        or d.reason in (BlockReason.PREDECESSOR_CLOSED, BlockReason.HEAD_UNREADABLE),
        "revise": not d.runs or likeliest == "answer",
    }
    if merge.base_dropped:
        needless |= dict.fromkeys(("approve", "test_changes", "override"), True)
    names = [
        name
        for name, choice in CHOICES.items()
        if applies.get(name, choice.action in possible and not needless.get(name))
    ]
    first = Action.APPROVE if "test_changes" in names else likeliest and CHOICES[likeliest].action
    names.sort(key=lambda name: (CHOICES[name].action is not first, CHOICES[name].is_drastic))
    names.sort(key=lambda name: (name != "move" or not merge.needs_refresh, name != "remake"))
    return {name: _prefilled(d, _worded(d, name, merge)) for name in names}


def _earlier_verified(d: Delegation) -> Run | None:
    """The verified run to offer in place of the present one, unless that is the same change on a newer base."""
    if not (present := d.candidate_run) or d.approval or not (run := last_verified(d, before=present)):
        return None
    return None if present.is_verified and present.source.base != run.source.base else run


def _prefilled(d: Delegation, choice: Choice) -> Choice:
    """Fill in the run that the choice goes back to, and the commit message and branch that an approval would use."""
    run, values = d.candidate_run, dict[str, str | None]()
    if RUN in choice.inputs and (run := _earlier_verified(d)):
        values[RUN.name] = number = str(d.runs.index(run) + 1)
        choice = choice._replace(
            command=f"{choice.command.split()[0]} {RUN.flag} {number}",
            label=choice.label.replace("the earlier run", f"run {number}"),
        )
    if BUDGET in choice.inputs and not (d.plan_progress and choice.name in ("retry", "approve_plan")):
        values[BUDGET.name] = None
    if choice.action is Action.EDIT_PLAN and d.plan_progress and d.plan_progress.plan:
        values["text"] = as_checklist(d.plan_progress.plan)
    if choice.action is Action.APPROVE and d.request.step:
        values |= dict.fromkeys((MESSAGE.name, BRANCH.name))
    elif choice.action is Action.APPROVE and run:
        values[MESSAGE.name] = None if is_pushed(d, run) else proposed_message(d, run)
        values[BRANCH.name] = None if d.publication or is_pushed(d, run) else d.branch or d.wanted_branch
    return choice._replace(values=values)


def _worded(d: Delegation, name: Choosable, merge: MergePreview) -> Choice:
    choice = CHOICES[name]
    if choice.action is Action.REVISE and d.reason == BlockReason.PLAN_PENDING:
        return choice._replace(label="Ask for another plan", does="ask for another plan")
    if choice.action is Action.APPROVE and d.request.step:
        return choice._replace(does=f"take it into the whole, {d.request.step.whole}; no branch is made")
    if name == "remake" and not merge.deleted_branch:
        return choice._replace(label="Sign the commit", does="sign its commit, if the signing key is yours")
    if d.can_be_resumed and name in ("retry", "cancel"):
        undoes = choice.action is Action.RETRY
        return choice._replace(does="undo the cancellation" if undoes else "make the cancellation final")
    if d.reason == FailureCode.STOPPED and name in ("retry", "tell"):
        return choice._replace(
            does="go on from where it stopped" + (", with your words" if name == "tell" else "")
        )
    if choice.action is Action.STRIKE:
        return choice._replace(
            asks=f"Which test, case or file? For example, {one_line(strikable(d)[0], 200)}"
        )
    if choice.action is not Action.APPROVE or not d.source.hosted:
        return choice
    where = "accept it for the pull request" if d.publication else "push it and open a pull request"
    rest = "your reason goes on record" if name == "override" else "nothing is merged"
    return choice._replace(does=f"{where}, where the repository's CI runs it; {rest}")
