"""`idkmesh demo`: one delegation from task to approval, on a temporary repository."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from idkmesh.cli.options import Json
from idkmesh.cli.terminal import notice, say

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation
    from idkmesh.service.onboarding.demo import DemoProject


def demo(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve without asking.")] = False,
    json: Json = False,
) -> None:
    """See the whole job on a throw-away repository, with scripted agents. It needs no key."""
    import asyncio

    asyncio.run(_run_demo(yes, json))


async def _run_demo(yes: bool, json: bool) -> None:
    from idkmesh.cli.follow import follow
    from idkmesh.cli.present import EXIT_CODES, present, print_next
    from idkmesh.domain.states import State
    from idkmesh.service.onboarding.demo import TASK, demo_project

    say(
        "The three agents in this demo are scripted, and call no model. All the rest is real.",
        "bold",
        stderr=json,
    )
    async with demo_project() as project:
        if project.bare:
            notice(
                "No sandbox works here (see `idkmesh doctor`). The agents are our own scripts, so they run without one."
            )
        say(f'\n$ idkmesh run "{TASK}"', "cyan", stderr=json)
        d = await follow(project.installation, await project.delegate())
        if d.state is not State.AWAITING_HUMAN_DECISION:
            present(d, json=json)
            raise typer.Exit(EXIT_CODES.get(d.state, 1))
        if not json:
            _show(project, d)
        d = await project.decide(d, approve=yes or _ask_to_approve())
    if json:
        return present(d, json=True)
    if d.branch:
        say(
            f"\nApproved. The branch {d.branch} held the change, and the checkout was never touched.", "green"
        )
    else:
        say("\nRejected, so no branch was made.")
    say("The demo has removed its repository and stopped its service.")
    return print_next([("idkmesh init", "in a repository of your own")])


def _show(project: "DemoProject", d: "Delegation") -> None:
    from idkmesh.cli.evidence import render_evidence
    from idkmesh.cli.read import print_diff_line
    from idkmesh.cli.terminal import console
    from idkmesh.presentation.evidence import evidence_of
    from idkmesh.service.delegations.logs import transcripts
    from idkmesh.service.delegations.views import diff_file

    say(f"\n$ idkmesh logs {d.id}", "cyan")
    for run, lines in transcripts(project.installation, d, None, follow=False):
        say(f"{run.connection}: {' '.join(lines)}")
    captions = {
        2: "This special case passed the project's tests. The acceptance tests, which it never saw, caught it.",
        3: "The repair run was told of the failing test, and fixed the general case.",
    }
    for number, caption in captions.items():
        say(f"\n$ idkmesh diff {d.id} --run {number}", "cyan")
        for line in diff_file(project.installation.artifacts, d, number)[1].read_text().splitlines():
            print_diff_line(line)
        say(caption, "bold")
    say(f"\n$ idkmesh show {d.id}", "cyan")
    console().print(render_evidence(evidence_of(d)))


def _ask_to_approve() -> bool:
    print("\nApprove this change? [Y/n] ", end="", file=sys.stderr, flush=True)
    reply = sys.stdin.readline()
    if not reply:
        notice("\nNobody is there to ask, so the demo approves, as with --yes.")
    return not reply.strip().lower().startswith("n")
