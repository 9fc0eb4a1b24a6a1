"""`idkmesh init`."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idkmesh.cli.options import Json
from idkmesh.cli.terminal import notice, print_json, say

if TYPE_CHECKING:
    from idkmesh.service.onboarding import Onboarding


def init(
    github: Annotated[
        bool, typer.Option("--github", help="Also write workflows for GitHub Actions.")
    ] = False,
    origin: Annotated[
        str | None,
        typer.Option("--from", metavar="URL", help="The git URL that the workflows install idkmesh from."),
    ] = None,
    json: Json = False,
) -> None:
    """Detect setup, checks and installed agents, and write commented config. Never overwrites."""
    import asyncio

    from idkmesh.service.onboarding import initialise
    from idkmesh.store.home import Home

    if github or origin is not None:
        from idkmesh.cli.job import init_github

        return init_github(origin, github=github, json=json)
    result = asyncio.run(initialise(Path.cwd(), Home.from_environment(), progress=sys.stderr.isatty()))
    return print_json(_document(result)) if json else _show(result)


def _next_step(result: "Onboarding") -> tuple[str, str]:
    if result.sandbox_remedy:
        return "idkmesh doctor", "after fixing the sandbox"
    if not result.policy.checks:
        return "idkmesh check", f"after adding a check to {result.project_file.path.name}"
    return "idkmesh check", "try setup and the checks in the sandbox"


def _mcp_registration() -> tuple[str, str]:
    """An agent, and the command that adds `idkmesh mcp` to it. It is Claude Code, unless only Codex is installed."""
    server = ["idkmesh"] if shutil.which("idkmesh") else [sys.executable, "-m", "idkmesh"]
    only_codex = shutil.which("codex") and not shutil.which("claude")
    add, agent = ("codex mcp add", "Codex") if only_codex else ("claude mcp add --scope user", "Claude Code")
    return agent, f"{add} idkmesh -- {shlex.join(server)} mcp"


def _document(result: "Onboarding") -> dict[str, object]:
    files = {"project_file": result.project_file, "operator_file": result.operator_file}
    return {
        **{name: {"path": str(file.path), "created": file.created} for name, file in files.items()},
        "found": result.found,
        **result.policy.model_dump(mode="json", include={"setup", "setup_inputs", "build", "checks"}),
        "connections": result.connections,
        "sandbox": {
            "works": result.sandbox is not None,
            "name": result.sandbox,
            "remedy": result.sandbox_remedy,
        },
        "notes": result.notes,
        "forge": result.forge and vars(result.forge),
        "mcp": _mcp_registration()[1],
        "next": _next_step(result)[0],
    }


def _show(result: "Onboarding") -> None:
    from idkmesh.cli.present import print_next

    policy = result.policy
    project = [("found", "; ".join(result.found)), ("setup", policy.setup), ("build", policy.build)]
    project += [("lint" if check.lint else "check", check.run) for check in policy.checks.values()]
    if result.project_file.created and not any(check.lint for check in policy.checks.values()):
        project.append(("lint", "no lint, format or type check was recognised"))
    agents = ", ".join(result.connections) or "none yet; add one there before `idkmesh run`"
    for file, rows in ((result.project_file, project), (result.operator_file, [("using", agents)])):
        say(f"Wrote {file.path}" if file.created else f"Kept {file.path} as it is", "bold")
        for label, value in rows:
            if value:
                say(f"  {label:<7}{value}")
    for note in result.notes:
        notice(note)
    if result.sandbox_remedy:
        notice(result.sandbox_remedy)
    elif result.sandbox == "none":
        notice('Agents and checks will run with no isolation, since config.toml has `sandbox = "none"`.')
    else:
        say(f"The sandbox ({result.sandbox}) passed a test launch.")
    agent, command = _mcp_registration()
    say(f"To let {agent} delegate to idkmesh: {command}")
    if result.forge:
        say(f"\n{result.forge.text()}")
    print_next([_next_step(result)])
