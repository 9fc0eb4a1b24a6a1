"""The commands that a person can run next.

Each names the candidate with `--subject`, so it cannot act on a newer one.
"""

from shlex import quote

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.merging import MergePreview
from idkmesh.domain.states import ENDED_STATES, NEEDS_A_PERSON, State
from idkmesh.policy.decision_table import DECISIONS, RUN, Choice
from idkmesh.presentation import plans
from idkmesh.presentation.choices import choices


def next_commands(d: Delegation, merge: MergePreview | None = None) -> list[tuple[str, str]]:
    """Pairs of a command and what it does, the likeliest first."""
    offered = choices(d, merge)
    urgent = [
        name for name in offered if name == "remake" or (name == "move" and merge and merge.needs_refresh)
    ]
    first = [_command(d, offered.pop(name)) for name in urgent]
    decisions = [_command(d, choice) for choice in offered.values()]
    return [*first, *(decisions if merge and merge.deleted_branch else _for_state(d, decisions))]


def _for_state(d: Delegation, decisions: list[tuple[str, str]]) -> list[tuple[str, str]]:
    if d.is_in_review and d.publication:
        return [(f"git web--browse {d.publication.pull_request.url}", "review and merge it"), *decisions]
    if d.state is State.APPROVED and d.branch:
        if d.source.is_uncommitted and not d.moved_base:
            return [
                (f"git cherry-pick {quote(d.branch)}", "take the change, once you have committed your own"),
                *decisions,
            ]
        return [(f"git merge {quote(d.branch)}", "take the change"), *decisions]
    if d.can_be_resumed:
        return decisions
    if d.state is State.ANSWERED:
        return [
            ('idkmesh run "TASK"', "have a change made"),
            (f"idkmesh logs {d.id}", "see what the agent did"),
        ]
    if d.handed_to:
        return [(f"idkmesh show {d.handed_to}", "see the change that this one is part of")]
    if d.state in ENDED_STATES:
        return [('idkmesh run "TASK"', "start other work; with --again, this task once more")]
    if d.state not in NEEDS_A_PERSON:
        early = (
            [(f"idkmesh diff {d.id}", "read the change meanwhile")]
            if d.state is State.VERIFICATION_PENDING
            else []
        )
        return [(f"idkmesh wait {d.id}", "follow it"), *early, *decisions]
    diff = [(f"idkmesh diff {d.id}", "read the change")] if d.candidate_run else []
    return [*_about_parts(d), *diff, *decisions, *_by_hand(d)]


def _command(d: Delegation, choice: Choice) -> tuple[str, str]:
    verb, _, rest = choice.command.partition(" ")
    # Without a text, `edit-plan` opens an editor, which a comment cannot do.
    rest = "" if choice.name == "edit_plan" and not d.source.hosted else rest
    # These need no `--subject`: `--run` names a candidate, and `move` and `remake` act on the present one.
    is_named = RUN in choice.inputs or choice.name in ("move", "remake")
    names_subject = d.candidate_run and DECISIONS[choice.action].needs_current_view and not is_named
    seen = f" --subject {d.subject[:19]}" if names_subject else ""
    return f"idkmesh {verb} {d.id}{seen} {rest}".strip(), choice.does


def _about_parts(d: Delegation) -> list[tuple[str, str]]:
    if len(rest := plans.without_clashes(d)) > 1:
        return [(f"idkmesh combine {' '.join(rest)}", "combine the changes that do not clash")]
    records = d.plan_progress.current.values() if d.plan_progress and d.waits_for_steps else ()
    return [
        (f"idkmesh show {each.delegation}", f"decide on step {each.key}") for each in records if each.reason
    ]


def _by_hand(d: Delegation) -> list[tuple[str, str]]:
    if d.live_run or d.request.work.is_question or not any(run.candidate or run.checkpoint for run in d.runs):
        return []
    return [(f"idkmesh checkout {d.id} DIR", "try it, or finish it by hand")]
