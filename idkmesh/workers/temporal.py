"""The Temporal client that every part uses to start and signal delegations' workflows."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from idkmesh.domain.cluster import Cluster
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.task_queues import WorkerRole
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.encryption import Cipher
from idkmesh.store.home import Home
from idkmesh.workers.cluster import CLUSTER_REMEDY, connect_to_cluster
from idkmesh.workers.codec import data_converter
from idkmesh.workers.embedded.service_info import read_service_info, service_log
from idkmesh.workflows.names import WORKFLOW, PublicText, SearchAttribute, Signal, queue_name

CONNECT_SECONDS = 90
# The timeout of a workflow task. If a worker dies during one, the delegation waits this long for the retry.
TASK_TIMEOUT = timedelta(seconds=7)


class TemporalUnreachable(IdkmeshError):
    """A call to the Temporal server failed."""

    def __init__(self, cause: object, remedy: str) -> None:
        first_line = str(cause).partition("\n")[0][:300]
        super().__init__(
            f"Temporal does not answer ({first_line}). {remedy}", FailureCode.PROVIDER_UNAVAILABLE
        )


@dataclass(frozen=True)
class Temporal:
    """A client of one deployment's workflows. The client encrypts what it sends."""

    client: Client
    deployment: str
    remedy: str

    @classmethod
    async def connect(cls, home: Home, cluster: Cluster | None, deployment: str) -> "Temporal":
        if cluster:
            remedy, plain = CLUSTER_REMEDY, await connect_to_cluster(cluster)
        else:
            remedy = f"See {service_log(home)}, then run `idkmesh down` and `idkmesh up`."
            plain = await _connect_to_embedded(home, remedy)
        converter = data_converter(Cipher(home, Artifacts.of(home, cluster)))
        client = Client(plain.service_client, namespace=plain.namespace, data_converter=converter)
        return cls(client, deployment, remedy)

    def queue(self, name: str) -> str:
        return queue_name(self.deployment, name)

    async def start(self, delegation: Delegation, signal: Signal | None = None, *arguments: object) -> None:
        """Start the delegation's workflow unless it runs, and send the signal if one is given."""
        details = f"Base `{delegation.source.base[:12]}`. Read the task with `idkmesh show {delegation.id}`."
        try:
            await self.client.start_workflow(
                WORKFLOW,
                id=delegation.id,
                task_queue=self.queue(WorkerRole.CONTROL),
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=TASK_TIMEOUT,
                static_details=PublicText(details),
                start_signal=signal,
                start_signal_args=arguments,
                request_eager_start=signal is None,
            )
        except RPCError as error:
            raise TemporalUnreachable(error, self.remedy) from error

    async def signal_best_effort(self, delegation_id: str, signal: Signal) -> None:
        """Send a signal and ignore failure, for signals whose loss only causes a delay. No workflow is started."""
        with suppress(RPCError):
            await self.client.get_workflow_handle(delegation_id).signal(signal)

    @property
    def _running(self) -> str:
        return f"TaskQueue = '{self.queue(WorkerRole.CONTROL)}' AND ExecutionStatus = 'Running'"

    async def count_running(self) -> int:
        return (await self.client.count_workflows(self._running)).count

    async def register_search_attributes(self) -> None:
        """Register any missing search attribute.

        A workflow that sets an unregistered one would be stuck at its first step.
        """
        for name in SearchAttribute:
            try:
                await self.client.count_workflows(f"{name} = 'any'")
            except RPCError as error:
                if error.status is not RPCStatusCode.INVALID_ARGUMENT:
                    raise TemporalUnreachable(error, self.remedy) from error
                await self._register(name)

    async def _register(self, name: str) -> None:
        keyword = {name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD}
        try:
            await self.client.operator_service.add_search_attributes(
                AddSearchAttributesRequest(namespace=self.client.namespace, search_attributes=keyword)
            )
        except RPCError as error:
            if error.status is not RPCStatusCode.ALREADY_EXISTS:
                names = ", ".join(SearchAttribute)
                raise UsageError(
                    f"Add these Keyword search attributes to the Temporal namespace: {names} ({error})."
                ) from None


async def _connect_to_embedded(home: Home, remedy: str) -> Client:
    """Waits for the home's own server, which may be starting."""
    deadline, cause = time.monotonic() + CONNECT_SECONDS, "it has not started"
    while time.monotonic() < deadline:
        if (service := read_service_info(home)) and service.temporal:
            try:
                return await Client.connect(service.temporal.address)
            except RuntimeError as error:
                cause = str(error)
        await asyncio.sleep(0.01)
    raise TemporalUnreachable(cause, remedy)
