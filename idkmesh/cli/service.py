"""The entry point of the background service. `workers/embedded/launch.py` starts it."""

import gc
import os
import socket
import sys
from importlib import import_module

from idkmesh.workers.embedded.launch import wait_for_release

# What both the supervisor and the worker need. The fork server's module comes first, because it notes the time from
# which a change to the code counts.
_SHARED_MODULES = (
    "forkserver.server",
    "workers.embedded.lifecycle",
    "connectors.registry",
    "connectors.command",
)


def _run_preloader(channel: socket.socket) -> None:
    from idkmesh.cli import fork_server, serve
    from idkmesh.cli.main import run_reporting_errors
    from idkmesh.workers.embedded.preloader import fork_worker

    for name in ("idkmesh.service.background.worker", "idkmesh.execution.supervisor"):
        import_module(name)
    _collect_only_new_objects()
    if (web_socket := fork_worker(channel)) is None:
        fork_server.serve_beside_first_task()
    else:
        run_reporting_errors(lambda: serve.worker(web_socket=web_socket))


def _collect_only_new_objects() -> None:
    gc.freeze()
    gc.enable()


def main() -> None:
    gc.disable()  # Imports make many objects and no garbage.
    launcher = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    for name in _SHARED_MODULES:
        import_module(f"idkmesh.{name}")
    from idkmesh.cli import serve
    from idkmesh.cli.main import run_reporting_errors
    from idkmesh.domain.operator import OperatorConfig
    from idkmesh.workers.embedded.preloader import Preloader

    OperatorConfig.model_rebuild()
    preloader = None
    if sys.platform == "linux":
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            launcher.close()
            ours.close()
            return _run_preloader(theirs)
        theirs.close()
        preloader = Preloader(pid, ours)
    _collect_only_new_objects()
    with launcher:
        wait_for_release(launcher)
    return run_reporting_errors(lambda: serve.supervise(preloader))


if __name__ == "__main__":
    main()
