"""The `idkmesh` command. Each command imports what it needs only when it runs, to keep start-up fast."""

import gc
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_command

from idkmesh.cli.terminal import escape_controls, print_json
from idkmesh.domain.errors import IdkmeshError
from idkmesh.policy.decision_table import verbs

_FROM_THE_TABLE = "decide:command_for"
# The commands, under the headings of `--help`. A value is `module:name` of a function or Typer group in this
# package.
SECTIONS: dict[str, dict[str, str]] = {
    "Get started": {
        "demo": "demo:demo",
        "init": "init:init",
        "check": "setup:check",
        "doctor": "setup:doctor",
    },
    "Delegate work": {
        "run": "delegate:run",
        "wait": "delegate:wait",
        "combine": "plans:combine",
        "route": "routes:app",
        "mcp": "mcp:mcp",
    },
    "See what happened": {
        "list": "listing:list_all",
        "show": "read:show",
        "diff": "read:diff",
        "logs": "read:logs",
        "events": "read:events",
        "open": "open:open_tower",
        "report": "report:report",
    },
    "Decide": {
        "review": "review:review",
        **{verb: _FROM_THE_TABLE for verb in verbs() if verb != "refresh"},
        "edit-plan": "plans:edit_plan",
    },
    "Finish a change by hand": {
        "checkout": "manual_edits:checkout",
        "submit": "manual_edits:submit",
        "refresh": "manual_edits:refresh",
    },
    "Run the service": {
        "up": "serve:up",
        "down": "serve:down",
        "status": "serve:status",
        "drain": "serve:drain",
        "worker": "serve:worker",
        "job": "job:job",
    },
    "Administer": {
        "connections": "setup:connections",
        "tokens": "tokens:app",
        "keys": "keys:app",
        "labels": "labels:app",
        "ledger": "audit:ledger",
        "gc": "audit:gc",
    },
}
COMMANDS = {name: target for section in SECTIONS.values() for name, target in section.items()}


class _SectionedGroup(TyperGroup):
    """Lists commands under the headings of `SECTIONS`, each with its whole description."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in SECTIONS.items():
            described = ((name, self.commands[name].help or "") for name in names if name in self.commands)
            if rows := [(name.ljust(width), text.partition("\n\n")[0]) for name, text in described]:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"idkmesh {version('idkmesh')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Hand a task to a coding agent, and get back a change that you can trust.",
        cls=_SectionedGroup,
        callback=_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in names:
        command = resolve_name(f"{__package__}.{COMMANDS[name]}")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command(name) if COMMANDS[name] == _FROM_THE_TABLE else command)
    return app


@cache
def parser_for(name: str | None) -> Any:
    """The parser of a command line that starts with this command, or with anything else if `name` is None."""
    return get_command(build_app([name] if name else COMMANDS))


def _fail(message: str, code: str, exit_code: int) -> None:
    from idkmesh.store.disk_space import full_disk
    from idkmesh.store.home import Home

    # On a full disk, SQLite and git report vague errors such as "disk I/O error".
    if (reason := full_disk(Home.from_environment().root)) and "The disk that holds" not in message:
        message = f"{message}\n{reason}"
    with suppress(OSError):
        print(escape_controls(message), file=sys.stderr)
    if "--json" in sys.argv:
        with suppress(OSError):
            print_json({"error": {"code": code, "message": message}})
    sys.exit(exit_code)


def _run() -> None:
    try:
        parser_for(next((name for name in sys.argv[1:2] if name in COMMANDS), None))(prog_name="idkmesh")
    except SystemExit:
        sys.stdout.flush()  # Flush here, so that a failed write is reported as an error.
        raise


def _discard_unwritable_output() -> None:
    """Point a broken stream at /dev/null, or Python flushes it again at exit, fails and changes the exit code."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main() -> None:
    run_reporting_errors(_run)


def run_reporting_errors(command: Callable[[], None]) -> None:
    """Run a command. An expected error becomes a message and an exit code."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # The parent process closed this stream.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        getattr(sys, name).reconfigure(errors="replace")
    # Collect garbage rarely: a command spends most of its time on imports, which make many objects and no garbage.
    gc.set_threshold(200_000)
    # Otherwise pydantic reads the metadata of every installed package, to look for plugins that idkmesh does not use.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    try:
        command()
    except IdkmeshError as error:
        _fail(str(error), error.code, error.exit_code)
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        where = f" ({os.fsdecode(error.filename)})" if isinstance(error.filename, str | bytes) else ""
        _fail(
            f"{error.strerror or error}{where}. Fix that and try again; nothing was lost.", "tool_failure", 1
        )
    finally:
        _discard_unwritable_output()
        gc.freeze()
