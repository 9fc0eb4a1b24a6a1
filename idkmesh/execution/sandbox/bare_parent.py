"""The bare backend's parent process. Run as a script, with nothing but the standard library.

Standard error is a socket to idkmesh. The command and its environment arrive on it, and when it
closes (a cancellation, a limit, or idkmesh's death) all descendants of this process are killed.
"""

# This script avoids pathlib, which is slow to import.
# ruff: noqa: PTH123, PTH208

import marshal
import os
import signal
import sys
import threading
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def main() -> int:
    # Make this process adopt orphaned descendants, even those that started a new session, so that it can kill them.
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    control = os.fdopen(os.dup(2), "rb")
    os.dup2(1, 2)
    command, env = marshal.load(control)
    child = os.posix_spawn(
        command[0],
        command,
        env,
        setpgroup=0,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )

    def kill_when_closed() -> None:
        os.read(control.fileno(), 1)
        _kill(child)

    threading.Thread(target=kill_when_closed, daemon=True).start()
    while (ended := os.wait())[0] != child:
        pass
    _kill(-child)
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for orphan in _children():
                    _kill(orphan)
                os.wait()
    code = os.waitstatus_to_exitcode(ended[1])
    return 128 - code if code < 0 else code


def _kill(pid: int) -> None:
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _children() -> list[int]:
    children = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(pid))
    return children


if __name__ == "__main__":
    os._exit(main())
