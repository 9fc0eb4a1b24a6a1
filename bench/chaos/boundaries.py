"""Makes a worker `kill -9` itself between an effect and its record. The product has no such hooks."""

import os
import signal
from contextlib import suppress
from functools import wraps
from pathlib import Path

# Each of these is an effect. A worker can be armed to die just before it, or just after.
EFFECTS = {
    "launch": "idkmesh.execution.supervisor:launch",
    "collect": "idkmesh.connectors.local.agent:LocalAgent.collect",
    "cancel": "idkmesh.connectors.local.agent:LocalAgent.cancel",
    "verify": "idkmesh.verification:verify",
    "branch": "idkmesh.execution.git:Mirror.create_branch",
}
# And just after storing one of these, before Temporal hears of it.
RECORDS = (
    "route.decided",
    "admission.decided",
    "run.dispatched",
    "run.leased",
    "agent.completed",
    "result.normalized",
    "verification.completed",
    "run.escalated",
    "run.cancel_requested",
    "human.decision_recorded",
    "branch.created",
)
BOUNDARIES = (*(f"{side}-{effect}" for effect in EFFECTS for side in ("before", "after")), *RECORDS)


def install(armed: Path, broken: str) -> None:
    from pkgutil import resolve_name

    from idkmesh.activities.control import ControlActivities

    def cross(boundary):
        with suppress(FileNotFoundError):
            (armed / boundary).unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    def around(name, effect):
        @wraps(effect)
        async def crossing(*arguments, **options):
            cross(f"before-{name}")
            result = await effect(*arguments, **options)
            cross(f"after-{name}")
            return result

        return crossing

    for name, path in EFFECTS.items():
        owner, _, attribute = path.replace(":", ".").rpartition(".")
        setattr(resolve_name(owner), attribute, around(name, resolve_name(path)))

    store = ControlActivities.transact

    async def transact(self, edit):
        stored = []
        result = await store(self, lambda journal: (edit(journal), stored.extend(journal.events)))
        for event in stored:
            cross(event.type)
        return result

    ControlActivities.transact = transact
    if broken == "reconciliation":
        _send_again_blind()


def _send_again_blind():
    """The safeguard that is turned off: after a lost worker, assume that the agent never started."""
    from idkmesh.activities.await_worker import RunActivities
    from idkmesh.domain.observation import Absent, Found

    report = RunActivities.report

    def careless(self, job, news, remains=None):
        return report(self, job, Absent() if isinstance(news, Found) and job.token else news, remains)

    RunActivities.report = careless
