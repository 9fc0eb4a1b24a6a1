"""GitHub Actions jobs as processes on empty machines, against the fake GitHub."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from secrets import token_hex

from idkmesh.execution.run_folder import RunFolder
from idkmesh.service.github_actions.ref import REF
from idkmesh.service.github_actions.scaffold import CONFIG_FILE
from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from idkmesh.store.ledger_ref.key import LedgerKey, new_secret
from tests.support.issues import ForgeScenario
from tests.support.mesh import toml_table
from tests.support.repos import git


class Actions(ForgeScenario):
    """Starts `idkmesh job` processes as GitHub Actions would, each in an empty folder."""

    def __init__(self, mesh):
        super().__init__(mesh)
        self.secret, self.started = new_secret(), []
        self.hub.login = "github-actions[bot]"
        self.hub.tokens[self.hub.token] = self.hub.login

    def configure(self, *tables, window=60):
        key = toml_table("keys.ledger", public=LedgerKey(self.secret, "").public, roles=[])
        github = self.hub.connection(secret="env:GITHUB_TOKEN", poll=5)
        text = "\n".join((*tables, toml_table("service", recovery_window=window), key, github))
        self.repo.push("main", {CONFIG_FILE: text})

    def start(self, *arguments, issue=None, **variables):
        (machine := self.mesh.folder / f"m{len(self.started)}").mkdir()
        (machine / "event.json").write_text(json.dumps({"issue": {"number": issue.number}} if issue else {}))
        env = self.mesh.env | {
            "HOME": str(machine),
            "RUNNER_TEMP": str(machine),
            "GITHUB_REPOSITORY": self.repo.name,
            "GITHUB_API_URL": self.hub.base_url,
            "GITHUB_EVENT_PATH": str(machine / "event.json"),
            "GITHUB_TOKEN": self.hub.token,
            "IDKMESH_KEY": self.secret,
        }
        del env["IDKMESH_HOME"]
        process = subprocess.Popen(
            [sys.executable, "-m", "idkmesh", "job", "--json", *arguments],
            cwd=machine,
            env=env | variables,
            text=True,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        process.machine = machine
        self.started.append(process)
        return process

    def finish(self, process, code=0):
        stdout, stderr = process.communicate(timeout=400)
        assert (process.returncode, "Traceback" in stderr) == (code, False), f"{stdout}\n{stderr}"
        assert self.secret not in stdout + stderr and self.hub.token not in stdout + stderr
        assert not list(process.machine.glob("idkmesh-*"))
        assert stdout.startswith("{"), stdout
        print(stderr, end="")
        return json.loads(stdout)

    def job(self, *arguments, code=0, **options):
        return self.finish(self.start(*arguments, **options), code)

    def kill(self, process):
        """Kill the job and its agents, as if its machine had died."""
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        for folder in map(RunFolder, process.machine.glob("idkmesh-*/runs/*")):
            if folder.is_alive():
                with suppress(ProcessLookupError):
                    os.kill(folder.pid_or_forbid_start(), signal.SIGKILL)
        process.wait()

    def imported(self):
        """The ref's delegations, oldest first, in a new home whose ledger has been verified."""
        home = self.mesh.folder / f"imported-{token_hex(3)}"
        env = {"IDKMESH_HOME": str(home), "IDKMESH_KEY": self.secret}
        self.cli("ledger", "import", self.repo.bare, env=env)
        self.cli("ledger", "verify", env=env)
        self.copy = Installation(Home(home))
        return [self.copy.ledger.get(name) for name in self.copy.ledger.ids()]

    def pushes(self):
        return int(git(self.repo.bare, "rev-list", "--count", REF))

    def close(self):
        for process in self.started:
            self.kill(process)
