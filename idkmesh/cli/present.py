"""Printing a delegation in the terminal, and the exit code for each state."""

from collections.abc import Sequence
from textwrap import indent

from rich.text import Text

from idkmesh.cli.evidence import render_evidence
from idkmesh.cli.plan_graph import render_plan
from idkmesh.cli.terminal import STATE_STYLES, console, one_line, print_json, say
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.merging import MergePreview
from idkmesh.domain.progress import CheckProgress
from idkmesh.domain.run import Run
from idkmesh.domain.states import State
from idkmesh.policy.commit_message import proposed_message
from idkmesh.presentation.evidence import evidence_of
from idkmesh.presentation.messages import delivery_of
from idkmesh.presentation.next_commands import next_commands
from idkmesh.presentation.plans import plan_of
from idkmesh.presentation.progress import progress_line
from idkmesh.presentation.runs import number_of, superseded
from idkmesh.service.delegations.views import as_json

EXIT_CODES = {State.FAILED: 1, State.REJECTED: 1, State.CANCELLED: 1, State.BLOCKED: 3}
TIMED_OUT = 4


def present(
    d: Delegation,
    *,
    json: bool,
    merge: MergePreview | None = None,
    progress: Sequence[CheckProgress] = (),
    brief: bool = False,
    hints: bool = True,
) -> None:
    if json:
        return print_json(as_json(d, merge, progress))
    state = f"{d.state} ({d.reason})" if d.reason else d.state
    console().print(
        Text.assemble((d.id, "bold"), "  ", (state, STATE_STYLES.get(d.state, "cyan"))), soft_wrap=True
    )
    if not brief:
        say(one_line(d.request.work.title))
        say(f"In {d.source.repository}" + (f", for {d.source.branch}" if d.source.branch else ""), "dim")
    if d.detail and not (
        d.candidate_run and d.candidate_run.verification and d.detail == d.candidate_run.verification.summary
    ):
        say(f"\n{d.detail}", "yellow")
    if d.answer and not brief:
        say(f"\n{d.answer}")
    if (plan := plan_of(d)) and (not brief or not plan.is_approved):
        console().print()
        console().print(render_plan(plan))
    if d.route and not brief and not d.runs and not plan:
        say("\n" + "\n".join(f"  {one_line(line, 400)}" for line in d.route.explanation), "dim")
    if d.runs and not brief and (d.candidate_run or not plan):
        console().print()
        console().print(render_evidence(evidence_of(d)))
    if d.candidate_run and not brief and not d.has_ended and not superseded(d, d.candidate_run):
        print_commit(d, d.candidate_run)
    if merge and merge.deleted_branch:
        say(f"\nThe branch {merge.deleted_branch} was deleted. The approved change is kept.", "yellow")
    if merge and merge.is_unsigned:
        say("\nIts commit is not signed, although your git configuration signs commits.", "yellow")
    if progress:
        say("\nSo far", "bold")
        say("\n".join(f"  {progress_line(each)}" for each in progress))
    for message in d.messages if not brief else d.undelivered:
        say(f"\nMessage {message.number} from {message.by}, {delivery_of(d, message)}:")
        say(f"  {one_line(message.text, 400)}", "dim")
    if d.publication:
        say(f"\nPull request: {d.publication.pull_request.url}")
    if d.merge and not d.merged_as_verified:
        say(f"What was merged ({d.merge.head[:12]}) is not what was verified.", "yellow")
    if merge and merge.extra:
        say(f"\n{merge.extra.summary}:", "yellow")
        say("\n".join(f"  {one_line(line, 2000)}" for line in merge.extra.lines()), "yellow")
    if merge and merge.base_dropped and merge.base_dropped not in (d.detail or ""):
        say(f"\nThe change cannot be approved as it is. {merge.base_dropped}", "yellow")
    if merge and merge.is_clean is False:
        say(
            f"\nThe change no longer merges cleanly: {d.source.branch or 'your branch'} has conflicting changes.",
            "yellow",
        )
    if d.state is State.QUEUED and d.admission and d.admission.hold:
        say(f"\nWaiting: {d.admission.hold}.", "yellow")
    return print_next(next_commands(d, merge)) if hints else None


def print_commit(d: Delegation, run: Run, message: str | None = None, branch: str | None = None) -> None:
    """Print the message and branch that approving the run's candidate uses, or has used."""
    say(f"\nCommit message, for the branch {branch or d.branch or d.wanted_branch}", "bold")
    say(indent(message or proposed_message(d, run), "  "))


def print_approval(d: Delegation) -> None:
    if d.branch and d.candidate_run and (work := d.approved_work):
        approved = f"Run {number_of(d, d.candidate_run)} is approved, and nothing is merged."
        say(approved if d.source.hosted else f"{approved} {d.branch} is at {work.commit[:12]}.")
        print_commit(d, d.candidate_run)
        say("")


def print_next(commands: list[tuple[str, str]]) -> None:
    say("\nNext", "bold")
    for command, does in commands:
        # Print each command on one unwrapped line, with its explanation as a shell comment, so that it can be
        # pasted.
        console().print(Text.assemble("  ", (command, "cyan"), (f"  # {does}", "dim")), soft_wrap=True)
