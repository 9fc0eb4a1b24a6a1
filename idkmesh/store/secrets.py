"""Secret references: `env:NAME`, `file:PATH` and `cmd:COMMAND`.

Each is resolved only when the secret is needed.
"""

import asyncio
import os
import shlex
import subprocess
from collections.abc import Callable, Mapping

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.util.files import expanded

_COMMAND_SECONDS = 30


class SecretUnavailable(IdkmeshError):
    """A secret reference cannot be resolved."""

    def __init__(self, message: str) -> None:
        super().__init__(message, FailureCode.AUTHENTICATION_ERROR)


def _from_environment(name: str) -> str:
    if name.startswith("$"):
        raise SecretUnavailable(f"env:{name} has a `$`. Write env:{name.strip('${}')}.")
    if name not in os.environ:
        raise SecretUnavailable(
            f"{name} is not set. Export it. If the service is running, it does not see what was exported "
            "after it started: restart it with `idkmesh down` and `idkmesh up`."
        )
    return os.environ[name]


def _from_file(path: str) -> str:
    try:
        return expanded(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SecretUnavailable(f"Cannot read {path}: {error.strerror}. Save the secret there.") from None
    except UnicodeDecodeError:
        raise SecretUnavailable(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _from_command(line: str) -> str:
    # Never quote the command's output in an error, because it may hold the secret.
    try:
        done = subprocess.run(
            shlex.split(line), stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMMAND_SECONDS
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise SecretUnavailable(f"`{line}` did not run ({error}). Run it by hand to see why.") from None
    if done.returncode:
        raise SecretUnavailable(f"`{line}` exited with {done.returncode}. Run it by hand to see why.")
    return done.stdout.decode(errors="replace")


_SOURCES: Mapping[str, Callable[[str], str]] = {
    "env": _from_environment,
    "file": _from_file,
    "cmd": _from_command,
}


def resolve_now(reference: str) -> str:
    scheme, _, location = reference.partition(":")
    if secret := _SOURCES[scheme](location.strip()).strip():
        return secret
    raise SecretUnavailable(f"{reference} is empty. Give it the secret.")


async def resolve(reference: str) -> str:
    return await asyncio.to_thread(resolve_now, reference)
