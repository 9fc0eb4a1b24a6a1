"""Starts a launch's services inside its sandbox, and holds the command back until they are ready."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution import awake
from idkmesh.execution.output import Redactor
from idkmesh.execution.proxy.streams import CHUNK_BYTES
from idkmesh.execution.sandbox.launch import Launch, Service

_FOLDER = ".idkmesh-services"
_OUTPUT_BYTES = 2000

# The script reports on service N with one line on the `status` pipe: "N ready", "N taken" or "N EXIT_CODE".
# Services start in a subshell that exits, so the command inherits no child processes. Exit code 0 is not
# reported, because a service may fork into the background.
_SCRIPT = """
top=$1 count=$2 shares_ports=$3; shift 3
(
    export IDKMESH_CHECKOUT="$PWD"
    n=0
    while [ $n -lt $count ]; do
        cd "$top/$n/work" && exec </dev/null >../output 2>&1 || exit
        if [ -n "$shares_ports" ] && sh ../ready >/dev/null 2>&1; then echo $n taken >"$top/status"; exit 1; fi
        (sh ../run || echo $n $? >"$top/status") &
        (
            previous=
            until now=$(sh ../ready 2>&1); do
                [ "$now" = "$previous" ] || printf 'ready: %s\\n' "$now"
                previous=$now
                sleep 0.05
            done
            echo $n ready >"$top/status"
        ) &
        n=$((n + 1))
    done
)
read -r _ <"$top/go" && exec "$@"
"""
_TAKEN = "its `ready` succeeds before it is started, so another process answers in its place"


class Services:
    """Starts a launch's services and waits for them.

    The named pipes to the services are opened before the sandbox starts, so if a command replaces a pipe with a file,
    idkmesh never reads that file.
    """

    def __init__(self, launch: Launch, temporary: Path, checkout: str, stack: AsyncExitStack) -> None:
        """`checkout` is the checkout's path inside the sandbox."""
        self._services, self._stack = launch.services, stack
        self._outputs = [bytearray() for _ in launch.services]
        self._drains: list[Callable[[], None]] = []
        self._status = asyncio.StreamReader()
        self._waiting = dict(enumerate(launch.services))
        top, entries = temporary / _FOLDER, [entry.name for entry in os.scandir(launch.checkout)]
        for number, service in enumerate(launch.services):
            folder = top / str(number)
            # Run each service in a folder of symlinks to the checkout's entries. Relative paths then find the
            # project's files, while new top-level files stay out of the checkout.
            (folder / "work").mkdir(parents=True)
            for name in entries:
                (folder / "work" / name).symlink_to(f"{checkout}/{name}")
            (folder / "run").write_text(service.run, encoding="utf-8")
            (folder / "ready").write_text(service.ready, encoding="utf-8")
            self._listen(folder / "output", partial(self._record_output, number, Redactor(launch.redact)))
        self._listen(top / "status", lambda data: self._status.feed_data(data) if self._waiting else None)
        self._go = self._pipe(top / "go")

    def before(self, command: Sequence[str], temporary: str, *, shares_ports: bool) -> list[str]:
        """Wrap `command` in a script that starts the services first.

        Pass `shares_ports` if the host's own servers are reachable on the sandbox's loopback.
        """
        settings = (f"{temporary}/{_FOLDER}", str(len(self._services)), "yes" if shares_ports else "")
        return ["/bin/sh", "-c", _SCRIPT, "sandbox", *settings, *command]

    async def until_ready(self) -> None:
        deadlines = [asyncio.create_task(self._fail_if_late(*each)) for each in self._waiting.items()]
        ready = asyncio.create_task(self._read_until_all_are_ready())
        try:
            while not ready.done():
                pending = [task for task in (ready, *deadlines) if not task.done()]
                for task in (await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED))[0]:
                    task.result()
        finally:
            for task in (ready, *deadlines):
                task.cancel()
        os.write(self._go, b"\n")

    async def _fail_if_late(self, number: int, service: Service) -> None:
        await awake.sleep(service.timeout_seconds)
        if number in self._waiting:
            raise self.failure(f"its `ready` did not succeed within {service.timeout_seconds:g} s", number)

    async def _read_until_all_are_ready(self) -> None:
        while self._waiting:
            try:
                which, word = (await self._status.readline()).decode().split()
                number = range(len(self._services))[int(which)]
            except (ValueError, IndexError):
                continue
            if word != "ready":
                raise self.failure(_TAKEN if word == "taken" else f"it exited with code {word}", number)
            self._waiting.pop(number, None)

    def failure(self, cause: str, number: int | None = None) -> IdkmeshError:
        number = min(self._waiting, default=0) if number is None else number
        service: Service = self._services[number]
        for drain in self._drains:
            drain()
        output = self._outputs[number].decode(errors="replace").strip()
        return IdkmeshError(
            f"The service `{service.name}` did not start: {cause}. Fix [services.{service.name}] in "
            f"idkmesh.toml, and try it with `idkmesh check`.\n\n{output}".strip(),
            FailureCode.SANDBOX_FAILURE,
        )

    def _record_output(self, number: int, redactor: Redactor, data: bytes) -> None:
        output = self._outputs[number]
        output += redactor.feed(data)
        del output[:-_OUTPUT_BYTES]

    def _pipe(self, path: Path) -> int:
        os.mkfifo(path, 0o600)
        descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._stack.callback(os.close, descriptor)
        return descriptor

    def _listen(self, path: Path, receive: Callable[[bytes], None]) -> None:
        descriptor, loop = self._pipe(path), asyncio.get_running_loop()

        def drain() -> None:
            with suppress(BlockingIOError):
                receive(os.read(descriptor, CHUNK_BYTES))

        loop.add_reader(descriptor, drain)
        self._stack.callback(loop.remove_reader, descriptor)
        self._drains.append(drain)
