"""`idkmesh init`."""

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
        str | None, typer.Option("--from", metavar="URL", help="The git URL that they install idkmesh from.")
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
    done = asyncio.run(initialise(Path.cwd(), Home.from_environment(), progress=sys.stderr.isatty()))
    return print_json(_document(done)) if json else _show(done)


def _next_step(done: "Onboarding") -> tuple[str, str]:
    if done.sandbox_remedy:
        return "idkmesh doctor", "after fixing the sandbox"
    if not done.policy.checks:
        return "idkmesh check", f"after adding a check to {done.project_file.path.name}"
    return "idkmesh check", "try setup and the checks in the sandbox"


def _document(done: "Onboarding") -> dict[str, object]:
    files = {"project_file": done.project_file, "operator_file": done.operator_file}
    return {
        **{name: {"path": str(file.path), "created": file.created} for name, file in files.items()},
        "found": done.found,
        **done.policy.model_dump(mode="json", include={"setup", "setup_inputs", "build", "checks"}),
        "connections": done.connections,
        "sandbox": {"works": done.sandbox is not None, "name": done.sandbox, "remedy": done.sandbox_remedy},
        "notes": done.notes,
        "next": _next_step(done)[0],
    }


def _show(done: "Onboarding") -> None:
    from idkmesh.cli.present import print_next

    policy = done.policy
    project = [("found", "; ".join(done.found)), ("setup", policy.setup), ("build", policy.build)]
    project += [("check", check.run) for check in policy.checks.values()]
    agents = ", ".join(done.connections) or "none yet; add one there before `idkmesh run`"
    for file, rows in ((done.project_file, project), (done.operator_file, [("using", agents)])):
        say(f"Wrote {file.path}" if file.created else f"Kept {file.path} as it is", "bold")
        for label, value in rows:
            if value:
                say(f"  {label:<7}{value}")
    for note in done.notes:
        notice(note)
    if done.sandbox_remedy:
        notice(done.sandbox_remedy)
    elif done.sandbox == "none":
        notice('Agents and checks will run with no isolation, since config.toml has `sandbox = "none"`.')
    else:
        say(f"The sandbox ({done.sandbox}) passed a test launch.")
    print_next([_next_step(done)])
