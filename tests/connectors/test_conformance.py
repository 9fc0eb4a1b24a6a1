"""Runs the conformance suite on the built-in drivers, and on a broken driver that every test must fail."""

import asyncio
import inspect
import os
import secrets
import signal
from contextlib import suppress

import psutil
import pytest

from idkmesh.connectors.acp.driver import AcpDriver
from idkmesh.connectors.command import CommandDriver
from idkmesh.connectors.conformance import QUESTION, AgentConformance, Work
from idkmesh.connectors.remote.driver import RemoteDriver
from idkmesh.domain.observation import Absent, Completed, Failed, Found, Remains
from idkmesh.execution.run_folder import RunFolder
from tests.support import acp_agent
from tests.support.remote import ExampleWorker, WorkerApiServer

SCRIPTS = {
    Work.CHANGE: r"echo new >edited.txt; mkdir new; printf '\0\377\r\n' >'new/a é.bin'; rm removed.txt",
    Work.NO_CHANGE: "true",
    Work.FAIL: "exit 3",
    Work.HANG: "exec sleep {marker}",
    Work.ASK: f'echo "{QUESTION}" >"$IDKMESH_QUESTION"',
}


class ShellHarness:
    """What the harnesses of shell-script agents share. A unique `sleep` argument identifies the running work."""

    def __init__(self, host):
        self.host, self.marker = host, f"600.{secrets.randbelow(10**12)}"

    def script(self, work):
        return SCRIPTS[work].format(marker=self.marker)

    def is_running(self):
        return any(p.info["cmdline"] == ["sleep", self.marker] for p in psutil.process_iter(["cmdline"]))


class CommandHarness(ShellHarness):
    """The harness for the `command` driver."""

    def __init__(self, host, dispatch):
        super().__init__(host)
        self.folder = RunFolder(host.home.run_folder(dispatch.id))

    def agent(self, work):
        command = ("sh", "-c", f"echo began; {self.script(work)}")
        return CommandDriver(driver="command", command=command).agent(self.host, {})

    def starts(self):
        return self.folder.log.read_text().count("began") if self.folder.log.exists() else 0

    def kill(self):
        if self.folder.is_alive():
            with suppress(ProcessLookupError):
                os.kill(int(self.folder.start_record.read_text()), signal.SIGKILL)


class AcpHarness(CommandHarness):
    """The harness for the `acp` driver. The agent prints "began" once, when it starts."""

    def agent(self, work):
        command = ("python3", acp_agent.__file__, self.script(work))
        return AcpDriver(driver="acp", command=command).agent(self.host, {})


class RemoteHarness(ShellHarness):
    """The harness for the `remote` driver, with the example worker as the external work."""

    def __init__(self, host, dispatch, folder):
        super().__init__(host)
        self.server, self.folder, self.workers = WorkerApiServer(host.home, dispatch), folder, []
        (folder / "starts").touch()

    def agent(self, work):
        script = f"echo began >>'{self.folder}/starts'; {self.script(work)}"
        # Two workers, so that work which is wrongly offered twice is also started twice.
        self.workers = self.workers or [
            ExampleWorker(self.server.url, self.server.token(name), script, self.folder) for name in "ab"
        ]
        return RemoteDriver(driver="remote").agent(self.host, {})

    def starts(self):
        return (self.folder / "starts").read_text().count("began")

    def kill(self):
        for worker in self.workers:
            worker.kill()


class TestCommand(AgentConformance):
    implementation = "command"

    @pytest.fixture
    def harness(self, host, dispatch):
        harness = CommandHarness(host, dispatch)
        yield harness
        asyncio.run(harness.folder.stop())


@pytest.mark.long
@pytest.mark.ci
class TestAcp(AgentConformance):
    implementation = "acp"

    @pytest.fixture
    def harness(self, host, dispatch):
        harness = AcpHarness(host, dispatch)
        yield harness
        asyncio.run(harness.folder.stop())


class TestRemote(AgentConformance):
    implementation = "remote"

    @pytest.fixture
    def harness(self, host, dispatch, tmp_path):
        harness = RemoteHarness(host, dispatch, tmp_path)
        yield harness
        harness.kill()
        harness.server.close()


class BrokenDriver:
    """A driver that breaks every rule, and is its own harness. It starts on every call and reports success at once."""

    begun = 0

    def agent(self, work):
        return self

    def starts(self):
        return self.begun

    def is_running(self):
        return True

    def kill(self):
        pass

    async def start(self, dispatch):
        self.begun += 1
        return Found(handle="work")

    async def find(self, dispatch):
        return Absent()

    async def observe(self, dispatch):
        return Completed(evidence="")

    async def cancel(self, dispatch):
        return True

    async def collect(self, dispatch):
        return Remains(refusal=Failed(code="agent_failed", detail=""))


@pytest.mark.parametrize("name", [name for name in vars(AgentConformance) if name.startswith("test_")])
def test_every_conformance_test_fails_a_broken_driver(name):
    check = getattr(AgentConformance(), name)
    arguments = dict.fromkeys(inspect.signature(check).parameters) | {"harness": BrokenDriver()}
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        check(**arguments)
