"""The commands that a person can run next.

Each names the candidate with `--subject`, so it cannot act on a newer one.
"""

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.merging import MergePreview
from idkmesh.domain.states import ENDED_STATES, NEEDS_A_PERSON, State
from idkmesh.policy.decision_table import DECISIONS
from idkmesh.presentation.choices import choices


def next_commands(d: Delegation, merge: MergePreview | None = None) -> list[tuple[str, str]]:
    """Pairs of a command and what it does, the likeliest first."""
    commands = _for_state(d)
    if not merge or d.state not in NEEDS_A_PERSON or not (merge.base_dropped or merge.is_clean is False):
        return commands
    if merge.base_dropped:
        commands = [
            each for each in commands if not each[0].startswith("idkmesh approve") or "--gate" in each[0]
        ]
    return [(f"idkmesh refresh {d.id}", "move it to the current base"), *commands]


def _for_state(d: Delegation) -> list[tuple[str, str]]:
    if d.is_in_review and d.publication:
        return [(f"git web--browse {d.publication.pull_request.url}", "review and merge it"), *_decisions(d)]
    if d.state is State.APPROVED and d.branch:
        if d.source.is_uncommitted and not d.moved_base:
            return [(f"git cherry-pick {d.branch}", "take the change, once you have committed your own")]
        return [(f"git merge {d.branch}", "take the change")]
    if d.can_be_resumed:
        return _decisions(d)
    if d.state is State.ANSWERED:
        return [
            ('idkmesh run "TASK"', "have a change made"),
            (f"idkmesh logs {d.id}", "see what the agent did"),
        ]
    if d.state in ENDED_STATES:
        return [('idkmesh run "TASK"', "start other work; with --again, this task once more")]
    if d.state not in NEEDS_A_PERSON:
        return [(f"idkmesh wait {d.id}", "follow it"), *_decisions(d)]
    diff = [(f"idkmesh diff {d.id}", "read the change")] if d.candidate_run else []
    return [*diff, *_decisions(d), *_by_hand(d)]


def _decisions(d: Delegation) -> list[tuple[str, str]]:
    commands = []
    for choice in choices(d).values():
        verb, _, rest = choice.command.partition(" ")
        names_subject = d.candidate_run and DECISIONS[choice.action].needs_current_view
        seen = f" --subject {d.subject[:19]}" if names_subject else ""
        commands.append((f"idkmesh {verb} {d.id}{seen} {rest}".strip(), choice.does))
    return commands


def _by_hand(d: Delegation) -> list[tuple[str, str]]:
    if d.live_run or not any(run.candidate or run.checkpoint for run in d.runs):
        return []
    checkout = f"idkmesh checkout {d.id} DIR"
    passed = [number for number, run in enumerate(d.runs, 1) if run.is_verified]
    if passed and d.candidate_run and not d.candidate_run.is_verified:
        return [(f"{checkout} --run {passed[-1]}", "go back to the verified one, and `submit` it")]
    return [(checkout, "try it, or finish it by hand")]
