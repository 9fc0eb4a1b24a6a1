import asyncio
import os
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from idkmesh.execution.sandbox import Launch, paths_needed_by_program, working_sandbox


@dataclass
class Box:
    """Runs launches the way the supervisor does: from a pickled copy."""

    folder: Path
    kind: str = "auto"

    def __post_init__(self):
        self.checkout, self.home, self.log = (self.folder / name for name in ("checkout", "home", "log"))
        self.checkout.mkdir(parents=True)
        self.home.mkdir()
        self.sleep = f"sleep 1000.{os.getpid()}{id(self)}"
        """A unique command line, by which the test finds its own processes."""

    def launch(self, command, **options):
        command = ["sh", "-c", command] if isinstance(command, str) else command
        usual = {"checkout": self.checkout, "home": self.home, "log": self.log, "timeout_seconds": 120}
        return Launch(command=command, **usual | options)

    async def run(self, command, **options):
        self.log.unlink(missing_ok=True)
        sent = pickle.dumps((await working_sandbox(self.kind), self.launch(command, **options)))
        sandbox, launch = pickle.loads(sent)
        self.exit = await sandbox.run(launch)
        return self.exit

    async def output(self, command, **options):
        ended = await self.run(command, **options)
        assert ended.code == 0, self.log.read_text()
        return self.log.read_text().strip()

    async def python(self, code, *arguments, **options):
        command = [sys.executable, "-S", "-c", code, *map(str, arguments)]
        return await self.output(command, read=paths_needed_by_program(sys.executable), **options)

    def sleepers(self):
        return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == self.sleep.split()]

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.01)


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path / "run")


@pytest.fixture(params=["auto", "none"])
def either(request, tmp_path):
    return Box(tmp_path / "run", request.param)


@pytest.fixture
async def user_home(tmp_path, monkeypatch):
    """An empty home, a plain PATH, and none of this machine's proxy or index variables."""
    await working_sandbox()  # Find bubblewrap before HOME changes, since it may be in the real cache.
    home = tmp_path / "user"
    home.mkdir()
    for name in [name for name in os.environ if not name.startswith(("PYTEST", "PYTHON"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    return home
