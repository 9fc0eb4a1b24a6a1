"""The `idkmesh` command's entry: by way of the service's standby where there is one."""

import os
import sys

from idkmesh.execution.standby.client import MAX_DESCRIPTORS, Fork, inherited_descriptors
from idkmesh.store.home_place import home_place

# These are typed often, and need no controlling terminal.
_HANDED_OVER = "run wait list show diff logs events route status approve revise reject answer cancel retry"
_CUT_OFF = "This command was killed. Delegations go on; see `idkmesh list`."
_ON_WINDOWS = (
    "idkmesh does not run on Windows itself. Use WSL 2: run `wsl --install`, "
    "then install and run idkmesh inside that Linux system."
)


def _may_ask_for_a_secret(home: str) -> bool:
    """A `cmd:` reference may need our terminal or our session's keyring, and a fork has neither."""
    try:
        with open(f"{home}/config.toml", "rb") as config:  # noqa: PTH123
            return any(b"cmd:" in line for line in config if not line.lstrip().startswith(b"#"))
    except OSError:
        return False


def _hand_over() -> None:
    """Exits, unless the command is left to this process."""
    try:
        descriptors, folder = inherited_descriptors(), os.open(".", os.O_PATH)
    except OSError:
        return
    is_usual = descriptors.keys() >= {0, 1, 2} and len(descriptors) <= MAX_DESCRIPTORS
    if is_usual and not _may_ask_for_a_secret(home := home_place()) and (fork := Fork.of(home)):
        fork.start("idkmesh.cli.main:main", sys.argv, descriptors, folder)
        if fork.has_begun():
            if (code := fork.stand_for()) is None:
                print(_CUT_OFF, file=sys.stderr)
            os._exit(1 if code is None else code)
        fork.close()
    os.close(folder)


def main() -> None:
    if sys.platform in ("win32", "cygwin", "msys"):  # Before the imports that need fcntl.
        print(_ON_WINDOWS, file=sys.stderr)
        sys.exit(2)
    try:
        if sys.platform == "linux" and sys.argv[1:2] and sys.argv[1] in _HANDED_OVER.split():
            _hand_over()
        from idkmesh.cli import main as commands

        commands.main()
    except KeyboardInterrupt:  # While modules load, no command is there yet to catch it.
        sys.exit(130)


if __name__ == "__main__":
    main()
