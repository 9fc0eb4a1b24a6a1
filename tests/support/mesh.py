"""A real installation for end-to-end tests: the command line, Temporal, git and the sandbox."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from secrets import token_hex

import psutil
from platformdirs import user_cache_path

from idkmesh.domain.states import NEEDS_A_PERSON
from idkmesh.execution.run_folder import RunFolder
from idkmesh.service.delegations.watch import is_idle
from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from idkmesh.workers.embedded.service_info import Process
from tests.support.repos import make_repo

CHECK = (
    '[checks.value]\nrun = "grep -qx right value.txt || { echo value.txt holds $(cat value.txt); exit 1; }"\n'
)
FIX = "echo right > value.txt"
TASK = "Fix the value"
_NAP = "sleep 0.05"
# The only variables that tests inherit, so that none of the developer's agents, keys or logins reach them.
_KEPT = (
    "LANG",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "NO_PROXY",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)


def eventually(probe, seconds=90, what=None):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"never happened: {what() if what else probe}"
        time.sleep(0.03)
    return found


def toml_table(name, /, **keys):
    return "\n".join([f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items()), ""])


class Mesh:
    """An installation with its own home and repository.

    In `repo`, value.txt holds "wrong" and a check wants "right".
    """

    def __init__(self, folder: Path, home: Path | None = None, python=sys.executable):
        self.folder = folder
        self.python = python
        self.home = home or folder / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        # Agents can read this folder, so a test can create a file in it to let them continue.
        self.cues = folder / "cues"
        self.cues.mkdir(parents=True)
        (folder / "user").mkdir()
        self.marker = f"marker-{token_hex(6)}"
        self.env = {name: os.environ[name] for name in _KEPT if name in os.environ} | {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder / "user"),
            "IDKMESH_HOME": str(self.home),
            "XDG_CACHE_HOME": str(user_cache_path()),
        }
        self.installation = Installation(Home(self.home.resolve()))
        self.configure()

    @cached_property
    def repo(self) -> Path:
        files = {"value.txt": "wrong\n", "idkmesh.toml": CHECK, "id.txt": self.marker}
        return make_repo(self.folder / "repo", files)

    def policy(self, text):
        (self.repo / "idkmesh.toml").write_text(text)

    def configure(self, *tables):
        staged = self.home / "config.new"
        staged.write_text("\n".join(tables))
        staged.replace(self.home / "config.toml")

    def agent(self, script, name="small", **keys):
        """A `[connections]` table. The script finds its instruction in $TASK; `await_cue NAME` waits for `cue`."""
        prelude = f"TASK=$(cat); await_cue() {{ until [ -e {self.cues}/$1 ]; do {_NAP}; done; }}; "
        command = ["sh", "-c", prelude + script, self.marker]
        return toml_table(
            f"connections.{name}", driver="command", command=command, read=[str(self.cues)], **keys
        )

    def cue(self, name="go"):
        (self.cues / name).touch()

    def spawn(self, *arguments, cwd=None, env=None, **options):
        return subprocess.Popen(
            [self.python, "-m", "idkmesh", *map(str, arguments)],
            cwd=cwd or self.repo,
            env=self.env | (env or {}),
            text=True,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )

    def cli(self, *arguments, code=0, seconds=200, **options):
        """Runs `idkmesh ...`. `code` is the exit code to expect, or None for any."""
        process = self.spawn(*arguments, **options)
        stdout, stderr = process.communicate(timeout=seconds)
        assert "Traceback" not in stderr, stderr
        assert code is None or process.returncode == code, f"{stdout}\n{stderr}\n{self.service_log()}"
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def run(self, *arguments, task=TASK, **options):
        return self.json("run", task, *arguments, **options)

    def start(self, *arguments, task=TASK):
        return self.run("--detach", *arguments, task=task)["id"]

    def get(self, name):
        return self.installation.ledger.get(name)

    def entries(self, name):
        return self.installation.ledger.entries(name)

    def types(self, name):
        return [entry.type for entry in self.entries(name)]

    def until(self, name, holds, seconds=90):
        eventually(
            lambda: holds(self.get(name)), seconds, lambda: f"{self.types(name)}\n{self.service_log()}"
        )
        return self.get(name)

    def wait_until_idle(self, name):
        return self.until(name, is_idle)

    def working(self, name, runs=1):
        """Wait until the run is recorded as running and, for a scripted agent, until the script is in
        `await_cue`.
        """
        d = self.until(
            name, lambda d: len(d.runs) == runs and d.runs[-1].state in ("RUNNING", "CHECKPOINTED")
        )
        if d.runs[-1].dispatch.implementation == "command":
            eventually(self._awaits_a_cue)
        return d

    def _awaits_a_cue(self):
        with suppress(psutil.NoSuchProcess):
            children = (child for pid in self.agents() for child in psutil.Process(pid).children(True))
            return any(child.cmdline() == _NAP.split() for child in children)
        return False

    def run_folder(self, name) -> RunFolder:
        return RunFolder(self.installation.home.run_folder(self.get(name).runs[-1].dispatch.id))

    def agents(self):
        """The process ids of this test's scripted agents, as the operating system sees them."""
        found = {
            process.pid: process.info["ppid"]
            for process in psutil.process_iter(["cmdline", "ppid"])
            if (words := process.info["cmdline"]) and words[0] == "sh" and words[-1] == self.marker
        }
        return sorted(pid for pid, parent in found.items() if parent not in found)

    def kill(self, *parts):
        """`kill -9` of "worker", "temporal" or "service supervisor"."""
        status = self.json("status")
        pids = {
            "worker": status["workers"][0]["pid"],
            "temporal": status["temporal"]["pid"],
            "service supervisor": status["pid"],
        }
        victims = [Process.of(pids[part]) for part in parts]
        for victim in victims:
            os.kill(victim.pid, signal.SIGKILL)
        eventually(lambda: not any(victim.find() for victim in victims))

    async def workflow(self, name):
        return (await self.installation.temporal()).client.get_workflow_handle(name)

    def service_log(self):
        log = self.home / "service" / "service.log"
        return log.read_text()[-4000:] if log.exists() else ""

    def cancel_open_work(self):
        """Cancel every delegation that holds a slot or could start an agent, so that none affects the next
        test.
        """

        def is_harmless(name):
            d = self.get(name)
            if not d.reservation and (is_idle(d) or d.state in (*NEEDS_A_PERSON, "approved")):
                return True
            is_unaccounted = d.live_run and d.live_run.state == "UNKNOWN"
            order = ("reconcile", name, "--stopped") if is_unaccounted else ("cancel", name)
            self.cli(*order, code=None, cwd=self.folder)
            return False

        for name in self.installation.ledger.open_ids():
            eventually(partial(is_harmless, name), what=partial(self.types, name))

    def stop_agents(self):
        for folder in map(RunFolder, self.home.glob("runs/*")):
            if folder.is_alive():
                with suppress(ProcessLookupError):
                    os.kill(folder.pid_or_forbid_start(), signal.SIGKILL)

    def close(self):
        if (self.home / "service" / "presence.json").exists():
            self.cli("down", cwd=self.folder)
        self.stop_agents()
