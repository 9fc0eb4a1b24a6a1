"""Runs the `git` program."""

import asyncio
import os
import signal
from collections.abc import Container, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.execution.git.names import printable
from idkmesh.util.aio import gather_or_cancel

# Git's output must be limited, since a few crafted trees can name billions of paths.
_OUTPUT_LIMIT = 1024**3


class GitFailed(IdkmeshError):
    """A git command exited with an unexpected code."""

    def __init__(self, command: str, detail: str) -> None:
        super().__init__(f"git {command} failed: {detail}", FailureCode.TOOL_FAILURE)
        self.detail = detail


@dataclass(frozen=True)
class Git:
    """Where and how git runs. Calling it runs one command and returns the output."""

    folder: Path
    env: Mapping[str, str]
    options: tuple[str, ...] = ()
    locks: tuple[int, ...] = ()
    """File descriptors of locks that git inherits, so that the locks stay held if git outlives this process."""

    def with_env(self, **env: str | Path) -> "Git":
        return replace(self, env={**self.env, **{name: str(value) for name, value in env.items()}})

    def with_config(self, *settings: str) -> "Git":
        return replace(self, options=(*self.options, *(part for each in settings for part in ("-c", each))))

    def in_work_tree(self, folder: Path, index: Path) -> "Git":
        return replace(self, folder=folder).with_env(GIT_WORK_TREE=folder, GIT_INDEX_FILE=index)

    async def __call__(
        self,
        *args: str | Path,
        stdin: bytes | Path | None = None,
        stdout: IO[bytes] | None = None,
        ok: Container[int] = (0,),
    ) -> bytes:
        return (await self.run(*args, stdin=stdin, stdout=stdout, ok=ok))[1]

    async def text(self, *args: str | Path, stdin: bytes | Path | None = None) -> str:
        return os.fsdecode(await self(*args, stdin=stdin)).removesuffix("\n")

    async def run(
        self,
        *args: str | Path,
        stdin: bytes | Path | None = None,
        stdout: IO[bytes] | None = None,
        ok: Container[int] = (0,),
    ) -> tuple[int, bytes]:
        process = await self._start(args, stdin, stdout)
        try:
            output, errors, _ = await gather_or_cancel(
                _read(process.stdout), _read(process.stderr), _write(process.stdin, stdin)
            )
            code = await process.wait()
        except BaseException:
            # Stop git with SIGTERM rather than SIGKILL, so that git can remove its lock files.
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)
            await _read(process.stdout)
            await process.wait()
            raise
        if code not in ok:
            detail = " ".join(printable(os.fsdecode(errors[:1000])).split())
            raise GitFailed(str(args[0]), detail or f"exit code {code}")
        return code, output

    async def _start(
        self, args: Iterable[str | Path], stdin: bytes | Path | None, stdout: IO[bytes] | None
    ) -> asyncio.subprocess.Process:
        with ExitStack() as stack:
            source: IO[bytes] | int = DEVNULL if stdin is None else PIPE
            if isinstance(stdin, Path):
                source = stack.enter_context(stdin.open("rb", buffering=0))
            if stdout:
                stdout.flush()
            try:
                return await asyncio.create_subprocess_exec(
                    *("git", "-C", self.folder, *self.options, *args),
                    stdin=source,
                    stdout=stdout or PIPE,
                    stderr=PIPE,
                    env=self.env,
                    pass_fds=self.locks,
                    start_new_session=True,
                )
            except FileNotFoundError:
                raise UsageError("git is not on PATH. Install git 2.34 or later.") from None


async def _read(stream: asyncio.StreamReader | None) -> bytes:
    data = bytearray()
    while stream and (chunk := await stream.read(1 << 20)):
        data += chunk
        if len(data) > _OUTPUT_LIMIT:
            raise GitFailed("output", "it is over the limit of 1 GiB. Make the change smaller.")
    return bytes(data)


async def _write(stream: asyncio.StreamWriter | None, data: bytes | Path | None) -> None:
    if stream and isinstance(data, bytes):
        with suppress(ConnectionError):  # git stopped reading; its exit code says why
            stream.write(data)
            await stream.drain()
        stream.close()


def environment(keep: tuple[str, ...] = ()) -> dict[str, str]:
    """This process's environment without the GIT_* variables, except those that start with a prefix in `keep`."""
    kept = (*keep, "GIT_EXEC_PATH")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(kept)}
    return inherited | {"LC_ALL": "C", "GIT_NO_REPLACE_OBJECTS": "1", "GIT_TERMINAL_PROMPT": "0"}


def lines(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))


def records(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\0" for item in items))


def split_records(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]
