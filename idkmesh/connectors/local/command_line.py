"""A command that the operator wrote in config.toml: its checks, and the host paths that it needs in the sandbox."""

import re
import shutil
from os.path import isfile
from pathlib import Path
from typing import Annotated

from pydantic import Field

from idkmesh.connectors.protocol import RESTART_FOR_PATH
from idkmesh.domain.codes import Rejection
from idkmesh.domain.connection import Fault

CommandLine = Annotated[tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...], Field(min_length=1)]

_INTERPRETER = re.compile(r"(ba|da|z)?sh|python[\d.]*|node|ruby|perl")


def refuse_shell_line(command: CommandLine) -> None:
    if len(command) == 1 and re.search(r" --?\w[^/]*$", command[0]):
        raise ValueError('`command` is not a shell line. Give each word by itself: ["agent", "--flag"].')


def with_home(command: CommandLine) -> tuple[str, ...]:
    return tuple(str(Path.home() / word[2:]) if word.startswith("~/") else word for word in command)


def missing_program(command: CommandLine) -> list[Fault]:
    program = with_home(command)[0]
    in_the_checkout = "/" in program and not Path(program).is_absolute()
    if in_the_checkout or shutil.which(program):
        return []
    detail = (
        f"{program} is not a program that can be run; fix `command`"
        if "/" in program
        else f"`{program}` is not a program on the service's PATH; install it, or give its whole path. "
        + RESTART_FOR_PATH
    )
    return [Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail=detail)]


def paths_to_run(command: CommandLine) -> tuple[Path, ...]:
    """The program's own files, and its script if the program is an interpreter.

    Any other file among the arguments stays hidden unless `read` names it.
    """
    from idkmesh.execution.sandbox import paths_needed_by_program

    executable, *arguments = with_home(command)
    script = arguments[:1] if _INTERPRETER.fullmatch(Path(executable).name) else []
    script_paths = [Path(word) for word in script if word.startswith("/") and isfile(word)]  # noqa: PTH113
    return (*paths_needed_by_program(executable), *script_paths)
