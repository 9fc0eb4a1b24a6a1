from pathlib import Path

import pytest

from idkmesh.connectors.conformance import CHANGE, QUESTION, AgentConformance, Work
from idkmesh.connectors.registry import Registry
from tests.support.jules import Session
from tests.support.repos import git

SCRIPTS = {
    Work.CHANGE: lambda session: session.finish(CHANGE),
    Work.NO_CHANGE: Session.finish,
    Work.FAIL: Session.fail,
    Work.HANG: Session.work,
    Work.ASK: lambda session: session.ask(QUESTION, then=Session.finish),
}


class Harness:
    """The conformance harness for the fake Jules."""

    def __init__(self, home, jules):
        self.home, self.jules = home, jules

    def agent(self, work):
        self.jules.script = SCRIPTS[work]
        registry = Registry.load(self.home)
        return registry.drivers["jules"].agent(registry.host, registry.drivers)

    def starts(self):
        return len(self.jules.sessions)

    def is_running(self):
        return any(session.is_running for session in self.jules.sessions)

    def kill(self):
        for session in self.jules.sessions:
            session.script, session.state = None, "CRASHED"


class TestJules(AgentConformance):
    implementation = "jules"

    @pytest.fixture
    def harness(self, host, dispatch, hub, jules):
        folder = Path(dispatch.source.repository)
        git(folder, "remote", "add", "origin", hub.create("Octo/app", folder).clone_url)
        host.home.config_file.write_text(hub.connection() + jules.connection(poll=0.02))
        jules.archive_ends = True  # The suite waits for proof of a cancellation.
        return Harness(host.home, jules)
