"""`run` and `wait`."""

import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idkmesh.cli.options import Base, Id, IncludeDirty, Issue, Json, Task, TaskFile, task_from
from idkmesh.cli.run_output import follow_and_present, print_notices
from idkmesh.cli.terminal import notice
from idkmesh.domain.errors import UsageError

if TYPE_CHECKING:
    from idkmesh.domain.work import WorkUnit


def _seconds(text: str) -> float:
    from idkmesh.domain.model import seconds_in

    with suppress(ValueError):
        if 0 <= (seconds := seconds_in(text)) < math.inf:
            return seconds
    raise typer.BadParameter("give seconds, or a time such as 90s or 5m")


Timeout = Annotated[
    float | None, typer.Option(parser=_seconds, metavar="SECONDS", help="Stop following, with exit code 4.")
]
Detach = Annotated[
    bool, typer.Option("--detach", help="Return as soon as the task is accepted, without following it.")
]


def run(
    text: Task = None,
    file: TaskFile = None,
    issue: Issue = None,
    label: Annotated[
        str | None, typer.Option(help="Run every open issue with this label, as a batch.")
    ] = None,
    batch: Annotated[
        Path | None,
        typer.Option(help="Run a file of tasks: one JSON object on each line, with title and body."),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="DOLLARS", help="The budget of a whole batch or plan. Default: `spend_usd_max`."
        ),
    ] = None,
    max_unreviewed: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=10**6,
            metavar="N",
            help="Pause a batch while N candidates wait for you. Default: 100.",
        ),
    ] = None,
    race: Annotated[
        int,
        typer.Option(
            min=1, metavar="N", help="Let N model families try at once; the first verified change wins."
        ),
    ] = 1,
    after: Annotated[
        str | None, typer.Option(metavar="ID", help="Build on that delegation, once it is approved.")
    ] = None,
    accept: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="A new test file that must pass, hidden from the agent. Repeatable."
        ),
    ] = None,
    attach: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Give the agent a file, such as a screenshot or a log. Repeatable."
        ),
    ] = None,
    ask: Annotated[
        bool, typer.Option("--ask", help="TEXT is a question. One run answers it, and nothing is changed.")
    ] = False,
    plan: Annotated[
        bool,
        typer.Option("--plan", help="Have an agent split the task into steps first, for you to approve."),
    ] = False,
    plan_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start your own plan: JSON, or a Markdown checklist.")
    ] = None,
    detach: Detach = False,
    connection: Annotated[str | None, typer.Option(metavar="NAME", help="Use only this connection.")] = None,
    key: Annotated[str | None, typer.Option(help="An idempotency key of your own.")] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Start a new delegation even if this task was run before.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would happen, and start nothing.")
    ] = False,
    base: Base = None,
    include_dirty: IncludeDirty = False,
    ignore_failing: Annotated[
        bool, typer.Option("--ignore-failing", help="Do not require what already fails on the base to pass.")
    ] = False,
    timeout: Timeout = None,
    json: Json = False,
) -> None:
    """Delegate a task, and follow it until a person is needed. Ctrl-C only detaches."""
    import asyncio

    from idkmesh.service.delegations import attachments, named_files, submit, tasks
    from idkmesh.service.installation import Installation
    from idkmesh.util.aio import gather_or_cancel

    _refuse_together(
        "--batch", batch, {"TEXT": text, "--file": file, "--key": key, "--race": race > 1, "--after": after}
    )
    _refuse_together("--race", race > 1, {"--connection": connection})
    many: dict[str, object] = {"--batch": batch, "--label": label is not None}
    _refuse_together("--accept", accept, many)
    _refuse_together("--attach", attach, many)
    _refuse_together("--ask", ask, many | {"--race": race > 1, "--accept": accept})
    _refuse_together("--after", after, {"--base": base, "--include-dirty": include_dirty})
    _refuse_together("--plan", plan, {"--plan-file": plan_file})
    _refuse_together(
        "--plan" if plan else "--plan-file", plan or plan_file, many | {"--race": race > 1, "--ask": ask}
    )
    if budget is not None and not (batch or plan or plan_file) and label is None:
        raise UsageError(
            "--budget is for a batch or a plan. One task's budget is `spend_usd_max` under [policy] in idkmesh.toml."
        )
    installation, attached = Installation(), attachments.read_files(attach or [])

    in_steps, plan_task = None, None
    if plan or plan_file:
        from idkmesh.service.delegations.plan_files import plan_request

        in_steps, plan_task = plan_request(plan_file, budget)

    def as_given(work: "WorkUnit") -> "WorkUnit":
        return attachments.attach(installation.artifacts, work, attached).model_copy(
            update={"is_question": ask}
        )

    if issue is not None or label is not None:
        from idkmesh.cli import issues

        local = {
            "TEXT": text,
            "--file": file,
            "--batch": batch,
            "--base": base,
            "--include-dirty": include_dirty,
        }
        _refuse_together("--label", label is not None, {"--issue": issue is not None, "--key": key})
        _refuse_together(
            "--label" if issue is None else "--issue", True, local | {"--race": race > 1, "--after": after}
        )
        options = issues.RunOptions(connection, again, dry_run, detach, timeout, json)
        if issue is not None:
            raise typer.Exit(
                asyncio.run(issues.run_issue(issue, key, accept or [], as_given, in_steps, options))
            )
        raise typer.Exit(asyncio.run(issues.run_label(label or "", budget, max_unreviewed, options)))
    if batch:
        from idkmesh.service.delegations.task_files import read_batch
    own_task = plan_task if text is None and file is None else None
    works = read_batch(batch) if batch else [as_given(own_task or task_from(text, file))]

    async def delegate() -> int:
        spec = tasks.SourceSpec(
            folder=Path.cwd(),
            base=base,
            include_dirty=include_dirty and not dry_run,
            after=after,
            accept_files=tuple(accept or ()),
        )
        pinned, lenient = await tasks.pin_source(installation, spec), ignore_failing or bool(batch)
        requests = [
            tasks.request_for(
                installation, work, pinned, connection=connection, ignore_failing=lenient, plan=in_steps
            )
            for work in works
        ]
        for warning in [] if batch else await named_files.warnings(works[0], pinned, spec.folder):
            notice(warning)
        notices = print_notices(installation, pinned)
        if dry_run or batch or race > 1:
            await notices
        if dry_run:
            from idkmesh.cli.routes import print_dry_run

            return await print_dry_run(installation, requests, json=json, many=bool(batch), budget=budget)
        if batch or race > 1:
            from idkmesh.cli.groups import follow_batch
            from idkmesh.service.delegations import groups
        if batch:
            members = await groups.submit_batch(
                installation, requests, pinned, groups.BatchLimits(budget, max_unreviewed), again=again
            )
            return await follow_batch(installation, members, json=json, detach=detach, timeout=timeout)
        if race > 1:
            d, *_ = await groups.submit_race(installation, requests[0], pinned, race, key=key, again=again)
        else:
            submitting = submit.submit(installation, requests[0], pinned, key=key, again=again)
            (d, is_new), _ = await gather_or_cancel(submitting, notices)
            if not is_new:
                notice(
                    f"This task was already delegated as {d.id}, so nothing new starts. --again makes a new one."
                )
        return await follow_and_present(installation, d, json=json, detach=detach, timeout=timeout)

    raise typer.Exit(asyncio.run(delegate()))


def _refuse_together(option: str, given: object, others: dict[str, object]) -> None:
    if given and (clash := next((name for name, value in others.items() if value), None)):
        raise UsageError(f"{option} cannot go with {clash}. Drop one of them.")


def wait(delegation: Id, timeout: Timeout = None, json: Json = False) -> None:
    """Follow a delegation until a person is needed or it ends."""
    import asyncio

    from idkmesh.service.delegations.branches import create_pending_branch
    from idkmesh.service.installation import Installation

    installation = Installation()
    d = installation.find(delegation)

    async def resume() -> int:
        if d.is_open:
            await installation.ensure_workers()
        return await follow_and_present(
            installation, await create_pending_branch(installation, d), json=json, timeout=timeout
        )

    raise typer.Exit(asyncio.run(resume()))
