"""Makes a worker `kill -9` itself between a side effect and its record. The product itself has no such hooks."""

import os
import signal
from contextlib import suppress
from functools import wraps
from pathlib import Path

# Side effects. A file in the `armed` folder, such as `before-launch`, makes the next worker die at that point.
EFFECTS = {
    "prepare": "idkmesh.connectors.local.agent:prepare",
    "launch": "idkmesh.execution.supervisor:launch",
    "collect": "idkmesh.connectors.local.agent:LocalAgent.collect",
    "cancel": "idkmesh.connectors.local.agent:LocalAgent.cancel",
    "tell": "idkmesh.connectors.local.agent:LocalAgent.tell",
    "verify": "idkmesh.verification:verify",
    "branch": "idkmesh.execution.git:Mirror.create_branch",
}
# Event types. A worker can also die just after it stores one of these, before Temporal learns of the result.
RECORDS = (
    "route.decided",
    "admission.decided",
    "run.dispatched",
    "run.leased",
    "run.message_delivered",
    "agent.completed",
    "result.normalized",
    "verification.completed",
    "run.escalated",
    "acceptance.written",
    "run.cancel_requested",
    "human.decision_recorded",
    "branch.created",
    "plan.started",
    "parts.merged",
    "delegation.handed_over",
)
BOUNDARIES = (*(f"{side}-{effect}" for effect in EFFECTS for side in ("before", "after")), *RECORDS)


def install(armed: Path, broken: str) -> None:
    from pkgutil import resolve_name

    from idkmesh.activities.control import ControlActivities

    def die_if_armed(boundary):
        with suppress(FileNotFoundError):
            (armed / boundary).unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    def around(name, effect):
        @wraps(effect)
        async def wrapper(*arguments, **options):
            die_if_armed(f"before-{name}")
            result = await effect(*arguments, **options)
            die_if_armed(f"after-{name}")
            return result

        return wrapper

    for name, path in EFFECTS.items():
        owner, _, attribute = path.replace(":", ".").rpartition(".")
        setattr(resolve_name(owner), attribute, around(name, resolve_name(path)))

    store = ControlActivities.transact

    async def transact(self, edit):
        stored = []
        result = await store(self, lambda journal: (edit(journal), stored.extend(journal.events)))
        for event in stored:
            die_if_armed(event.type)
        return result

    ControlActivities.transact = transact
    _give_talkers_a_channel()
    if broken == "reconciliation":
        _disable_reconciliation()


def _give_talkers_a_channel():
    """Run a talker's task with a script that speaks Claude Code's protocol, on the same connection as the others."""
    from dataclasses import replace

    from idkmesh.connectors.command import CommandDriver
    from idkmesh.connectors.presets.channels import ClaudeCodeChannel

    plain = CommandDriver.program

    async def program(self, setting):
        made = await plain(self, setting)
        if setting.dispatch.duty != "change" or "talker" not in setting.dispatch.title:
            return made
        command = ("sh", "-c", os.environ["CHAOS_TALKER"], made.command[-1])
        return replace(made, command=command, channel=ClaudeCodeChannel(setting.instruction))

    CommandDriver.program = program


def _disable_reconciliation():
    """Turn the safeguard off: after a worker is lost, assume that its agent never started, and dispatch again."""
    from idkmesh.activities.await_worker import RunActivities
    from idkmesh.domain.observation import Absent, Found

    report = RunActivities.report

    def report_as_absent(self, job, news, remains=None):
        return report(self, job, Absent() if isinstance(news, Found) and job.token else news, remains)

    RunActivities.report = report_as_absent
