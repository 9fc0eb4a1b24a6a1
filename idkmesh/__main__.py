"""The `idkmesh` entry point. Frequent commands run in the service's fork server, which has the imports loaded."""

import os
import sys

from idkmesh.forkserver.client import MAX_DESCRIPTORS, Fork, inherited_descriptors
from idkmesh.store.home_path import home_path

# Commands that the fork server runs. They are used often and need no controlling terminal.
_FORK_SERVER_COMMANDS = (
    "run wait list show diff logs events route status approve revise reject answer cancel retry reconcile"
    " strike add-tests plan combine tell stop"
)
_KILLED = "This command was killed. Delegations go on; see `idkmesh list`."
_ON_WINDOWS = (
    "idkmesh does not run on Windows itself. Use WSL 2: run `wsl --install`, "
    "then install and run idkmesh inside that Linux system."
)


def _config_mentions(home: str, text: bytes) -> bool:
    try:
        with open(f"{home}/config.toml", "rb") as config:  # noqa: PTH123
            return any(text in line for line in config if not line.lstrip().startswith(b"#"))
    except OSError:
        return False


def _will_probably_start_the_service(home: str) -> bool:
    return (
        sys.argv[1:2] in (["run"], ["up"])
        and {"-h", "--help", "--dry-run", "--foreground"}.isdisjoint(sys.argv)
        and not os.path.exists(f"{home}/service/presence.json")  # noqa: PTH110
        and not _config_mentions(home, b"[cluster]")
    )


def _run_in_fork_server() -> None:
    """Run the command in the fork server and exit. Returns if this process must run the command itself."""
    try:
        descriptors, folder = inherited_descriptors(), os.open(".", os.O_PATH)
    except OSError:
        return
    is_usual = descriptors.keys() >= {0, 1, 2} and len(descriptors) <= MAX_DESCRIPTORS
    # A `cmd:` secret may need this terminal or this login's keyring, and the fork server has neither.
    if is_usual and not _config_mentions(home := home_path(), b"cmd:") and (fork := Fork.of(home)):
        fork.start("idkmesh.cli.main:main", sys.argv, descriptors, folder)
        if fork.has_started():
            if (code := fork.wait_and_relay_signals()) is None:
                print(_KILLED, file=sys.stderr)
            os._exit(1 if code is None else code)
        fork.close()
    os.close(folder)


def main() -> None:
    if sys.platform in ("win32", "cygwin", "msys"):  # Before the imports that need fcntl.
        print(_ON_WINDOWS, file=sys.stderr)
        sys.exit(2)
    try:
        if sys.platform == "linux" and sys.argv[1:2] and sys.argv[1] in _FORK_SERVER_COMMANDS.split():
            _run_in_fork_server()
        if _will_probably_start_the_service(home_path()):
            from idkmesh.workers.embedded.launch import launch_ahead

            launch_ahead(home_path())
        from idkmesh.cli import main as commands

        commands.main()
    except KeyboardInterrupt:  # Ctrl-C during the imports, before any command can handle it.
        sys.exit(130)


if __name__ == "__main__":
    main()
