import subprocess
import sys

import pytest

# The standard library is loaded first, since parts of it would look for Windows' own modules.
AS_ON_WINDOWS = """
import contextlib, runpy, signal, socket, sys
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
runpy.run_module("idkmesh", run_name="__main__")
"""


@pytest.mark.parametrize("arguments", [[], ["--help"], ["run", "Fix the value"]])
def test_on_windows_every_command_says_to_use_wsl(arguments):
    done = subprocess.run([sys.executable, "-c", AS_ON_WINDOWS, *arguments], capture_output=True, text=True)
    assert done.returncode == 2
    assert "Use WSL 2" in done.stderr and "Traceback" not in done.stderr
