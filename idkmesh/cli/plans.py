"""`combine` and `edit-plan`."""

from pathlib import Path
from typing import Annotated

import typer

from idkmesh.cli.delegate import Detach, Timeout
from idkmesh.cli.options import Id, Json
from idkmesh.cli.run_output import follow_and_present
from idkmesh.cli.terminal import notice
from idkmesh.domain.codes import Action
from idkmesh.domain.errors import UsageError


def combine(
    names: Annotated[
        list[str],
        typer.Argument(metavar="ID ID...", help="Delegations, or a batch for its verified changes."),
    ],
    again: Annotated[
        bool, typer.Option("--again", help="Start anew even if these changes were combined before.")
    ] = False,
    detach: Detach = False,
    timeout: Timeout = None,
    json: Json = False,
) -> None:
    """Merge several delegations' changes into a new one, and verify them together."""
    import asyncio

    from idkmesh.service.delegations import combining
    from idkmesh.service.installation import Installation

    installation = Installation()

    async def run() -> int:
        members = combining.members_named(installation.ledger, names, installation.find)
        request = await combining.request_for(installation, members, Path.cwd())
        d, is_new = await combining.start(installation, request, again=again)
        if not is_new:
            notice(
                f"These changes were already combined as {d.id}, so nothing new starts. --again starts anew."
            )
        return await follow_and_present(installation, d, json=json, detach=detach, timeout=timeout)

    raise typer.Exit(asyncio.run(run()))


def edit_plan(
    delegation: Id,
    text: Annotated[
        str | None,
        typer.Argument(metavar="PLAN", help="The new plan. Default: open an editor.", show_default=False),
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", help="Read the plan from a file; - is standard input.")
    ] = None,
    json: Json = False,
) -> None:
    """Replace a plan that waits for you. Finished steps that you leave as they are keep their results."""
    from idkmesh.cli import decide
    from idkmesh.service.delegations.decisions import DecisionRequest
    from idkmesh.service.delegations.plan_files import read_plan_text

    if text is not None and file is not None:
        raise UsageError('Give the plan either as "PLAN" or with --file FILE.')
    evidence = None
    if file is not None:
        text = read_plan_text(file)
    elif text is None:
        text, evidence = _from_editor(delegation)
    decide._decide(delegation, DecisionRequest(Action.EDIT_PLAN, text=text, evidence=evidence), False, json)


def _from_editor(prefix: str) -> tuple[str, str]:
    """The plan as the user saved it, and the digest of the state in which the editor was opened."""
    import os
    import shlex
    import subprocess
    import sys

    from idkmesh.policy.plans.reading import as_checklist, read_plan
    from idkmesh.service.delegations.plan_files import read_plan_text
    from idkmesh.service.installation import Installation

    installation = Installation()
    d, editor = installation.find(prefix), os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor and not sys.stdin.isatty():
        raise UsageError("There is no terminal for an editor. Give the plan with --file FILE.")
    plan = d.plan_progress.plan if d.plan_progress else None
    draft = installation.home.folder("scratch") / f"plan-{d.id}.md"
    draft.write_text(as_checklist(plan) if plan else "- [ ] a: \n", encoding="utf-8")
    if subprocess.run(f"{editor or 'vi'} {shlex.quote(str(draft))}", shell=True, check=False).returncode:
        raise UsageError("The editor failed, so the plan is as it was. Set EDITOR, or use --file FILE.")
    try:
        read_plan(text := read_plan_text(draft))
    except UsageError as error:
        raise UsageError(f"{error} Your text is kept: fix it, and send it with --file {draft}") from None
    return text, d.evidence
