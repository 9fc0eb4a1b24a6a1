"""The Linux backend: new namespaces, and a file system that holds only the paths that the rules show."""

import asyncio
import json
import os
import re
import resource
import shutil
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from idkmesh.execution import awake
from idkmesh.execution.sandbox.backend import (
    USER,
    Backend,
    LaunchResources,
    RunningCommand,
    SandboxFactory,
    writable_folders,
)
from idkmesh.execution.sandbox.launch import Launch, Limits, WritableFolder, start_failure
from idkmesh.execution.sandbox.mounts import bound_sockets, mount_arguments

ROOT = "/idkmesh"
START_SECONDS = 60
_UNPRIVILEGED_ID = 1000
_THREADS_PER_PROCESS = 4
_SYSTEM_BWRAP = "/usr/bin/bwrap"

_APPARMOR = (
    "AppArmor restricts user namespaces (Ubuntu 24.04 and later). Run: sudo apt update && sudo apt install "
    "bubblewrap apparmor-profiles && sudo install -m 644 "
    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ "
    "&& sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"
)
_CONTAINER = (
    "This container forbids the namespaces that a sandbox needs. Start it with: --security-opt "
    "seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
)
_SWITCHED_OFF = "User namespaces are switched off. Run: sudo sysctl -w "
_REMEDIES = (
    # Each row has a file to check, the content that shows the problem (None for any content), and the remedy.
    ("/.dockerenv", None, _CONTAINER),
    ("/run/.containerenv", None, _CONTAINER),
    ("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1", _APPARMOR),
    ("/proc/sys/kernel/unprivileged_userns_clone", "0", _SWITCHED_OFF + "kernel.unprivileged_userns_clone=1"),
    ("/proc/sys/user/max_user_namespaces", "0", _SWITCHED_OFF + "user.max_user_namespaces=15000"),
)
_DEFAULT_REMEDY = "Install your system's `bubblewrap` package and allow unprivileged user namespaces"

# The sandbox's first process. Its standard error is a socket to idkmesh, which also carries bubblewrap's
# errors, so a missing "ready" line means that the sandbox failed and not the command. The shell stays as
# process 1: when it exits, the kernel kills the remaining processes before bubblewrap returns.
_FIRST_PROCESS = 'echo ready >&2 && read -r _ <&2 || exit; exec 2>&1; (exec "$@"); exit'

# A listening socket stays in the network namespace that created it, whichever process accepts on it. So this
# script opens the ports inside and passes the sockets to idkmesh, which needs no relay process or socket file.
_OPEN_PORTS = '/usr/bin/env -i "$1" -I -S -c "$2" $3 || exit; shift 3; '
_SEND_LISTENERS = """
import _socket as s, sys
host = s.socket(fileno=2)
for port in sys.argv[1:]:
    listener = s.socket()
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(1024)
    host.sendmsg([b" "], [(s.SOL_SOCKET, s.SCM_RIGHTS, listener.fileno().to_bytes(4, sys.byteorder))])
"""


@dataclass(frozen=True, repr=False)
class Bubblewrap(Backend):
    """Runs a command under the `bwrap` at `program`."""

    program: Path
    name = "bubblewrap"
    fixed_paths = True

    def inside(self, place: WritableFolder, host_path: Path) -> str:
        return f"{ROOT}/{place}"

    def _temporary(self, scratch: Path, stack: AsyncExitStack) -> str:
        return "/tmp"

    async def _start(self, launch: Launch, resources: LaunchResources) -> RunningCommand:
        await resources.port_forwards.open_proxy()
        ports = list(resources.port_forwards.handlers)
        control, child_end = socket.socketpair()
        resources.stack.enter_context(control)
        with ExitStack() as passed:
            passed.enter_context(child_end)
            info, info_out = os.pipe()
            resources.stack.callback(os.close, info)
            passed.callback(os.close, info_out)
            fds, files = [info_out], []
            for path, text in self._files(resources).items():
                fds.append(await _pipe_of(text, passed))
                files += ["--file", str(fds[-1]), path]
            options = ["--info-fd", str(info_out), *self._options(launch, resources, files)]
            # Pass the options through a pipe, not the command line, because they include environment variables that
            # may hold secrets.
            fds.append(await _pipe_of("".join(f"{option}\0" for option in options), passed))
            process = await asyncio.create_subprocess_exec(
                *(str(self.program), "--args", str(fds[-1]), *_first_process(ports), *launch.command),
                stdin=resources.stdin,
                stdout=resources.output,
                stderr=child_end.fileno(),
                pass_fds=fds,
                env={},
                start_new_session=True,
            )
        try:
            listeners = await _ready(control, resources)
            first_pid = json.loads(os.read(info, 4096))["child-pid"]
            _set_kernel_limits(first_pid, launch.limits)
            control.send(b"\n")
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            resources.stack.push_async_callback(process.wait)
            raise

        def kill() -> None:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.kill(first_pid, signal.SIGKILL)

        return RunningCommand(process, first_pid, kill, dict(zip(ports, listeners, strict=True)))

    def _options(self, launch: Launch, resources: LaunchResources, files: list[str]) -> list[str]:
        options = ["--unshare-all", "--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL"]
        options += ["--hostname", USER, "--proc", "/proc", "--dev", "/dev"]
        if os.getuid() == 0:
            # Run as an ordinary user, because tools that see uid 0 expect root's privileges or refuse to run. Also
            # make /proc/sys read-only, because the host's root may write kernel settings even without any capability.
            options += ["--unshare-user", "--uid", str(_UNPRIVILEGED_ID), "--gid", str(_UNPRIVILEGED_ID)]
            options += ["--ro-bind", "/proc/sys", "/proc/sys"]
        # Every writable folder is on disk and not a tmpfs, so the disk limit counts it.
        (resources.scratch / "shm").mkdir()
        options += ["--bind", str(resources.scratch / "tmp"), "/tmp", "--symlink", "../tmp", "/var/tmp"]
        options += ["--bind", str(resources.scratch / "shm"), "/dev/shm", *files]
        if launch.services:  # Where Debian's PostgreSQL and its clients expect the socket.
            options += ["--symlink", "../../tmp", "/var/run/postgresql"]
        options += self._mounts(launch, needs_python=bool(resources.port_forwards.handlers))
        for place, folder in writable_folders(launch).items():
            options += ["--bind", str(folder.absolute()), self.inside(place, folder)]
        options += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", f"{ROOT}/checkout"]
        for name, value in {
            **self._environment(launch),
            **resources.port_forwards.environment(ROOT),
            **launch.env,
        }.items():
            options += ["--setenv", name, value]
        return options

    def _mounts(self, launch: Launch, needs_python: bool) -> list[str]:
        usual, explicit = self._views(launch, own_python() if needs_python else ())
        masked = self.toolchains.masked | bound_sockets()
        return mount_arguments(usual, explicit, map(str, launch.hide), masked)

    def _files(self, resources: LaunchResources) -> dict[str, str]:
        uid, gid = (os.getuid(), os.getgid()) if os.getuid() else (_UNPRIVILEGED_ID, _UNPRIVILEGED_ID)
        return {
            "/etc/passwd": f"{USER}:x:{uid}:{gid}::{ROOT}/home:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
            "/etc/group": f"{USER}:x:{gid}:\nnogroup:x:65534:\n",
            "/etc/hosts": f"127.0.0.1 localhost {USER}\n::1 localhost\n",
            "/etc/nsswitch.conf": "hosts: files\n",
            **{f"{ROOT}/{name}": text for name, text in resources.port_forwards.files.items()},
        }


async def find(progress: bool) -> list[SandboxFactory]:
    """List the `bwrap` programs to try.

    If `IDKMESH_BWRAP` is set, that is the only one. Otherwise use those on PATH and in /usr/bin, or download a pinned
    version if there are none.
    """
    from idkmesh.execution.programs import pinned

    if chosen := os.environ.get("IDKMESH_BWRAP"):
        if not (found := shutil.which(chosen)):
            raise start_failure(f"IDKMESH_BWRAP names {chosen}, which is not a program. Fix it or unset it.")
        return [partial(Bubblewrap, program=Path(found).absolute())]
    # Ubuntu's AppArmor profile allows only /usr/bin/bwrap, and another bwrap may come first on PATH.
    programs = [Path(found) for found in dict.fromkeys(map(shutil.which, ("bwrap", _SYSTEM_BWRAP))) if found]
    return [partial(Bubblewrap, program=each) for each in programs or [await pinned("bwrap", progress)]]


def remedy(root: Path = Path("/")) -> str:
    for name, value, advice in _REMEDIES:
        file = root / name.lstrip("/")
        if os.access(file, os.R_OK) and value in (None, file.read_text().strip()):
            return advice
    return _DEFAULT_REMEDY


def own_python() -> list[Path]:
    """idkmesh's base Python interpreter, followed by its library folders."""
    # A macOS framework build keeps its library in the file `Python` and its interpreter in the folder `Resources`.
    libraries = [
        Path(sys.base_prefix, name) for name in sorted({"lib", sys.platlibdir, "Python", "Resources"})
    ]
    return [Path(getattr(sys, "_base_executable", sys.executable)).resolve(), *filter(Path.exists, libraries)]


def _first_process(ports: Sequence[int]) -> list[str]:
    if not ports:
        return ["/bin/sh", "-c", _FIRST_PROCESS, "sandbox"]
    script = _OPEN_PORTS + _FIRST_PROCESS
    return [
        "/bin/sh",
        "-c",
        script,
        "sandbox",
        str(own_python()[0]),
        _SEND_LISTENERS,
        " ".join(map(str, ports)),
    ]


async def _pipe_of(text: str, passed: ExitStack) -> int:
    """Return the read end of a pipe that delivers `text`, even if `text` is larger than the pipe's buffer."""
    read, write = os.pipe()
    passed.callback(os.close, read)
    loop = asyncio.get_running_loop()
    transport, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(write, "wb", buffering=0))
    transport.write(os.fsencode(text))
    transport.close()
    return read


async def _ready(control: socket.socket, resources: LaunchResources) -> list[socket.socket]:
    """Wait until the sandbox's first process reports "ready", and return the listening sockets that it sent."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    control.setblocking(False)
    loop.add_reader(control, readable.set)
    received, listeners = b"", []
    try:
        async with awake.timeout(START_SECONDS):
            while not received.endswith(b"ready\n"):
                await readable.wait()
                readable.clear()
                with suppress(BlockingIOError):
                    data, fds, _, _ = socket.recv_fds(control, 4096, 1)
                    for fd in fds:
                        os.set_inheritable(fd, False)
                        listeners.append(resources.stack.enter_context(socket.socket(fileno=fd)))
                    if not data:
                        last_line = received.decode(errors="replace").strip().rpartition("\n")[2]
                        raise start_failure(f"{last_line or 'bubblewrap exited with no message'}.")
                    received += data
    except TimeoutError:
        raise start_failure(
            f"bubblewrap was not ready after {START_SECONDS} s. Is a mount hanging?"
        ) from None
    finally:
        loop.remove_reader(control)
    return listeners


def _set_kernel_limits(pid: int, limits: Limits) -> None:
    """Set kernel limits, which child processes inherit.

    They contain a burst, such as a fork bomb, that is too fast for the periodic measurement of usage.
    """
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
    with suppress(OSError):
        resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
        # RLIMIT_NPROC counts threads. Before Linux 5.14 it counted the user's threads outside the sandbox too.
        if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14):
            most = max(limits.processes * _THREADS_PER_PROCESS, 1024)
            resource.prlimit(pid, resource.RLIMIT_NPROC, (most, most))
