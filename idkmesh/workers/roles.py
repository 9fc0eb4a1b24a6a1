"""The three kinds of worker, each on its own task queue."""

import fcntl
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from inspect import getmembers, iscoroutinefunction
from typing import Any

from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from idkmesh.activities.admit import AdmitActivities
from idkmesh.activities.await_human import DecisionActivities
from idkmesh.activities.await_worker import LeaseActivities, ObserveActivities
from idkmesh.activities.baseline_cache import RecentBases
from idkmesh.activities.control import WorkflowNotifier
from idkmesh.activities.discover import DiscoverActivities
from idkmesh.activities.dispatch import DispatchActivities, StartActivities
from idkmesh.activities.publish import PublishActivities
from idkmesh.activities.route import RouteActivities
from idkmesh.activities.verify import ReviewActivities, VerdictActivities, VerifyActivities
from idkmesh.activities.worker import HEARTBEAT_SECONDS
from idkmesh.connectors.registry import LiveRegistry
from idkmesh.domain import task_queues
from idkmesh.domain.task_queues import WorkerRole
from idkmesh.store.home import Home
from idkmesh.store.keys import Keys
from idkmesh.store.ledger import Ledger
from idkmesh.workers.temporal import Temporal
from idkmesh.workers.tracing import interceptors
from idkmesh.workflows.delegation import DelegationWorkflow

_CONTROL_ACTIVITIES = (
    RouteActivities,
    AdmitActivities,
    DispatchActivities,
    LeaseActivities,
    VerdictActivities,
    DecisionActivities,
)
_ACTIVITIES_BY_ROLE = {
    WorkerRole.CONNECTOR: (StartActivities, ObserveActivities, DiscoverActivities, ReviewActivities),
    WorkerRole.VERIFIER: (VerifyActivities,),
}
# The most activities that a connector worker runs at once. Admission already limits the number of runs, so this only
# needs to be large enough never to be the limit.
_CONNECTOR_SLOTS = 1000
# A label in workflow histories. Without one, the SDK makes one by hashing every loaded module, which slows the start.
_BUILD_ID = "idkmesh"


def _activities(steps: Iterable[object]) -> list[Callable[..., Any]]:
    return [
        getattr(step, name)
        for step in steps
        for name, method in getmembers(type(step), iscoroutinefunction)
        if hasattr(method, "__temporal_activity_definition")
    ]


@contextmanager
def registered_worker(home: Home) -> Iterator[bool]:
    """Count this process as a live worker of the home. Yields whether no other worker was alive.

    Only if no other worker was alive can the caller be sure that the activities which Temporal shows as running on
    this home are dead.
    """
    with (home.folder("service") / "workers.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_alone = True
        except BlockingIOError:
            is_alone = False
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield is_alone


def control_workers(
    temporal: Temporal, registry: LiveRegistry, ledger: Ledger, notifier: WorkflowNotifier
) -> list[Worker]:
    shared = ledger, registry, Keys(registry.home), notifier, RecentBases()
    control = Worker(
        temporal.client,
        task_queue=temporal.queue(WorkerRole.CONTROL),
        workflows=[DelegationWorkflow],
        activities=_activities(step(*shared) for step in _CONTROL_ACTIVITIES),
        # Run without Temporal's workflow sandbox. That sandbox only detects mistakes in workflow code, and the replay
        # tests already run under it.
        workflow_runner=UnsandboxedWorkflowRunner(),
        interceptors=interceptors(),
        build_id=_BUILD_ID,
        # Let any exception fail the workflow, which is then restarted from the ledger. Otherwise Temporal would retry
        # for ever on a forged or unreadable activity result.
        workflow_failure_exception_types=[Exception],
        # Control activities write to the ledger, so another user's workflow must not be able to schedule them.
        no_remote_activities=True,
        # Take only a few workflow tasks at a time. A task's timeout starts when the worker takes it, so hundreds that
        # replay at once would all time out.
        max_concurrent_workflow_tasks=16,
        # A cached workflow takes about 150 kB. An evicted workflow is replayed at its next signal.
        max_cached_workflows=500,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
    )
    publisher = Worker(
        temporal.client,
        task_queue=temporal.queue(task_queues.PUBLISH),
        activities=_activities([PublishActivities(*shared)]),
        interceptors=interceptors(),
        build_id=_BUILD_ID,
        max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
    )
    return [control, publisher]


def job_workers(temporal: Temporal, registry: LiveRegistry, roles: Collection[WorkerRole]) -> list[Worker]:
    keys, config = Keys(registry.home), registry.last_valid().config
    served: dict[str, WorkerRole] = {role: role for role in roles if role in _ACTIVITIES_BY_ROLE}
    if config.is_multi_host and WorkerRole.CONNECTOR in roles:
        own = (task_queues.of_connection(c.name) for c in registry.last_valid().profiles if c.enabled)
        served |= dict.fromkeys((task_queues.of_host(keys.host), *own), WorkerRole.CONNECTOR)
    return [
        Worker(
            temporal.client,
            task_queue=temporal.queue(queue),
            activities=_activities(step(registry, keys) for step in _ACTIVITIES_BY_ROLE[role]),
            max_concurrent_activities=config.service.verifier_slots
            if role is WorkerRole.VERIFIER
            else _CONNECTOR_SLOTS,
            interceptors=interceptors(),
            build_id=_BUILD_ID,
            max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
        )
        for queue, role in served.items()
    ]
