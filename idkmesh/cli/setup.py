"""Set-up checks: `check`, `doctor` and `connections`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idkmesh.cli.options import Base, IncludeDirty, Json
from idkmesh.cli.terminal import console, escape_controls, notice, print_json, say

if TYPE_CHECKING:
    from idkmesh.domain.evidence import Baseline

connections = typer.Typer(help="The agents and models in config.toml.", no_args_is_help=True)

_STYLES = {"ok": "green", "note": "yellow", "fault": "bold red"}


def check(
    base: Base = None,
    include_dirty: IncludeDirty = False,
    record_failures: Annotated[
        bool, typer.Option("--record-failures", help="Add what fails to `known_failures` in idkmesh.toml.")
    ] = False,
    json: Json = False,
) -> None:
    """Run setup and the checks on the base, in the sandbox, with no agent."""
    import asyncio

    from idkmesh.cli.evidence import render_baseline
    from idkmesh.cli.present import print_next
    from idkmesh.domain.checks import BreakTrial, ShardTrial
    from idkmesh.domain.evidence import counted
    from idkmesh.presentation.break_trials import describe_trial
    from idkmesh.presentation.shard_trials import advice
    from idkmesh.service.admin import base_check
    from idkmesh.service.admin.toolchains import toolchain_faults
    from idkmesh.service.delegations import tasks
    from idkmesh.service.installation import Installation

    async def run_checks() -> tuple["Baseline", BreakTrial | None, list[ShardTrial]]:
        installation = Installation()
        pinned = await tasks.pin_source(
            installation, tasks.SourceSpec(folder=Path.cwd(), base=base, include_dirty=include_dirty)
        )
        for message in await pinned.about_uncommitted_changes():
            notice(message)
        with console(stderr=True).status("Running setup and the checks"):
            baseline = await base_check.check(installation.registry, pinned)
        if record_failures and baseline.failing:
            from idkmesh.service.admin import known_failures

            pinned, count = await known_failures.record(installation.registry, pinned)
            notice(f"Added {counted(count, 'failure')} to `known_failures` in idkmesh.toml.")
            baseline = await base_check.check(installation.registry, pinned)
        if not json:
            console().print(render_baseline(baseline))
        host, is_red = installation.registry.host, not _passed(baseline)
        for message in await toolchain_faults(host, pinned.repository, pinned.policy, with_pins=is_red):
            notice(message)
        if baseline.cannot_run:
            return baseline, None, []
        broken = None
        if not is_red:
            with console(stderr=True).status("Breaking a source file, to see the checks fail"):
                broken = await base_check.try_breaking(installation.registry, pinned)
        with console(stderr=True).status("Trying the slow checks as shards"):
            return baseline, broken, await base_check.try_shards(installation.registry, pinned)

    baseline, broken, trials = asyncio.run(run_checks())
    passed = _passed(baseline)
    if json:
        print_json(
            {
                "passed": passed,
                **baseline.model_dump(mode="json"),
                "broken_on_purpose": broken and broken.model_dump(),
                "shards": [trial.model_dump(exclude={"tree"}) for trial in trials],
            }
        )
    else:
        if broken:
            say(f"\n{describe_trial(broken)}", "" if broken.outcome == "failed" else "bold yellow")
        for trial in trials:
            say("\n".join(["", *advice(trial)]))
        offer = [("idkmesh check --record-failures", "or list them as known failures, which may stay red")]
        again = [("idkmesh check", "after fixing that"), *(offer if baseline.failing else ())]
        print_next([('idkmesh run "TASK"', "delegate")] if passed else again)
    raise typer.Exit(0 if passed else 1)


def _passed(baseline: "Baseline") -> bool:
    counts = any(not check.skipped for check in baseline.checks)
    return counts and not baseline.cannot_run and not baseline.failing


def doctor(json: Json = False) -> None:
    """Check the whole set-up, and say how to fix each fault."""
    import asyncio

    from idkmesh.service.admin.doctor import Diagnosis, diagnoses
    from idkmesh.service.installation import Installation

    async def examine() -> list[Diagnosis]:
        return [diagnosis async for diagnosis in diagnoses(Installation(), Path.cwd())]

    found = asyncio.run(examine())
    ok = all(diagnosis.status != "fault" for diagnosis in found)
    if json:
        print_json({"ok": ok, "checks": [diagnosis.model_dump() for diagnosis in found]})
    else:
        for diagnosis in found:
            _print_line(diagnosis.status, diagnosis.name, diagnosis.detail)
        say(
            '\nReady. Next: idkmesh run "TASK"'
            if ok
            else "\nFix the faults, then run `idkmesh doctor` again.",
            "bold",
        )
    raise typer.Exit(0 if ok else 1)


@connections.command()
def validate(json: Json = False) -> None:
    """Check config.toml, without reading any secret or contacting any provider."""
    from idkmesh.service.installation import Installation

    installation = Installation()
    names, file = list(installation.registry.drivers), installation.home.config_file
    if json:
        return print_json({"ok": True, "file": str(file), "connections": names})
    if not file.exists():
        return say(f"There is no {file} yet. `idkmesh init` writes one.")
    return say(f"{file} is valid. Connections: {', '.join(names) or 'none'}.")


@connections.command("list")
def list_all(json: Json = False) -> None:
    """List connections, with what they may do and how busy they are."""
    import asyncio

    from rich.table import Table

    from idkmesh.service.admin import health
    from idkmesh.service.installation import Installation

    found = asyncio.run(health.pinged(Installation(), folder=Path()))
    if json:
        return print_json(found)
    if not found:
        return say("No connection is configured. `idkmesh init` finds installed agents.")
    table = Table(
        "name", "driver", "kind", "tiers", "risk", "billing", "slots", "state", box=None, pad_edge=False
    )
    for c in found:
        load, is_agent = c["load"], c["kind"] == "agent"
        slots = f"{load['held']} of {c['max_concurrency']}" + (
            f", {load['ahead']} queued" if load["ahead"] else ""
        )
        abilities = (" ".join(c["tiers"]), c["max_risk"]) if is_agent else ("", "")
        table.add_row(
            c["name"], c["driver"], c["kind"], *abilities, c["billing"], slots if is_agent else "", c["state"]
        )
    console().print(table)
    for c in found:
        for fault in c["faults"]:
            _print_line("fault", c["name"], fault["detail"])
    return None


@connections.command()
def probe(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME", show_default=False)] = None,
    json: Json = False,
) -> None:
    """Try each connection's secret, program, sandbox and provider. Nothing is billed."""
    import asyncio

    from idkmesh.service.admin import health
    from idkmesh.service.installation import Installation

    found = asyncio.run(health.probe(Installation(), names or [], folder=Path()))
    if json:
        print_json(found)
    elif not found:
        say("No connection is configured. `idkmesh init` finds installed agents.")
    else:
        for result in found:
            faults = "\n".join(f"{fault['code']}: {fault['detail']}" for fault in result["faults"])
            _print_line(
                "ok" if result["ok"] else "fault", result["name"], faults or result["detail"] or "ready"
            )
    raise typer.Exit(0 if all(result["ok"] for result in found) else 1)


@connections.command()
def disable(name: str, json: Json = False) -> None:
    """Give a connection no new work. Its current runs continue, and config.toml is not changed."""
    _switch(name, json, on=False)


@connections.command()
def enable(name: str, json: Json = False) -> None:
    """Undo `disable`."""
    _switch(name, json, on=True)


def _switch(name: str, json: bool, *, on: bool) -> None:
    from idkmesh.service.admin.connections import switch
    from idkmesh.service.auth.access import OWNER
    from idkmesh.service.installation import Installation

    switch(Installation(), OWNER, name, on=on)
    if json:
        return print_json({"name": name, "enabled": on})
    if on:
        return say(f"{name} is enabled. Use `idkmesh retry ID` for a task that was blocked without it.")
    return say(f"{name} is disabled. Its current runs continue.")


def _print_line(status: str, name: str, detail: str) -> None:
    from rich.text import Text

    message = escape_controls(detail).replace("\n", "\n" + " " * 7)
    console().print(
        Text.assemble((f"{status:<7}", _STYLES[status]), (f"{name}: ", "bold"), message), soft_wrap=True
    )
