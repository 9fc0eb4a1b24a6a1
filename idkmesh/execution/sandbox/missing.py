"""Explains a command that failed because the sandbox hides a program or package that the host has."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from idkmesh.execution.sandbox.site_packages import find_module
from idkmesh.execution.sandbox.toolchains import Toolchains

_NAME = r"([\w./+@-]{1,300})"
_PROGRAM_NOT_FOUND = re.compile(
    rf"(?:^|[\s'`‘]){_NAME}['`’]?: (?:(?:command )?not found|No such file or directory)"  # noqa: RUF001
    rf"|(?:command not found:|No such file or directory:|Failed to spawn:|Cannot run program) ['`\"]?{_NAME}"
    rf"|spawn(?:Sync)? {_NAME} ENOENT|exec: \"{_NAME}\": executable file not found",
    re.MULTILINE,
)
_MODULE_NOT_FOUND = re.compile(r"No module named '?(\w+)")
_MAX_NAMES = 20


def hidden_needs(output: str, toolchains: Toolchains) -> list[str]:
    """Find the hidden programs and Python modules that `output` reports as missing, and say how to grant each one."""
    return [
        f"`{name}` is on this machine, but hidden from the sandbox. To show it, add "
        f"{json.dumps(path, ensure_ascii=False)} to `read` under [grants] in config.toml."
        for name, path in dict(_hidden(output, toolchains)).items()
    ]


def _hidden(output: str, toolchains: Toolchains) -> Iterator[tuple[str, str]]:
    programs = dict.fromkeys("".join(groups) for groups in _PROGRAM_NOT_FOUND.findall(output))
    for name in list(programs)[-_MAX_NAMES:]:
        if (path := toolchains.find_program(name)) and not toolchains.shows(path):
            yield name, path
    for name in list(dict.fromkeys(_MODULE_NOT_FOUND.findall(output)))[-_MAX_NAMES:]:
        python = toolchains.find_program("python3")
        if python and not toolchains.shows(python) and find_module(name, str(Path(python).parent.parent)):
            yield name, python  # The user's shell has a virtualenv active.
            continue
        for module in find_module(name, toolchains.user_base):
            if not toolchains.shows(str(module)):
                yield name, str(module.parent)
