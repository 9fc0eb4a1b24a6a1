"""The base of connector and verifier activities, which have their own host and keys but no ledger."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from idkmesh.connectors.ensure_base import ensure_base
from idkmesh.connectors.protocol import Agent
from idkmesh.connectors.registry import LiveRegistry
from idkmesh.domain.codes import FailureCode, Role
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.jobs import CheckJob, Dispatch, RunJob
from idkmesh.domain.signed import Message, MessageT, Signed
from idkmesh.domain.work import Source
from idkmesh.execution.base_sharing import fetch_base
from idkmesh.execution.host import Host
from idkmesh.policy.authority import denial
from idkmesh.store.keys import Keys

HEARTBEAT_SECONDS = 2

log = logging.getLogger(__name__)


def _require_intended_activity(job: Message) -> None:
    """Refuse a job that was signed for another activity.

    A signed `observe` job that is copied from history must not be usable for `stop`.
    """
    if isinstance(job, RunJob) and job.activity not in (None, activity.info().activity_type):
        raise ApplicationError(
            f"The job was signed for the activity `{job.activity}`",
            type=FailureCode.AUTHORIZATION_ERROR,
            non_retryable=True,
        )


def _source_of(job: Message) -> Source | None:
    if isinstance(job, RunJob):
        return job.dispatch.source
    return job.source if isinstance(job, CheckJob) else None


@dataclass(frozen=True)
class WorkerActivities:
    """The base of the classes that hold connector and verifier activities."""

    registry: LiveRegistry
    keys: Keys

    @property
    def host(self) -> Host:
        return self.registry.last_valid().host

    def agent(self, dispatch: Dispatch) -> Agent:
        return self.registry.last_valid().agent(dispatch)

    @asynccontextmanager
    async def working_on(self, job: Signed[MessageT]) -> AsyncIterator[MessageT]:
        """Check the job's authority, and send heartbeats while the job runs.

        Anyone who reaches Temporal can schedule an activity, so a job needs a dispatcher's signature.
        """
        _require_intended_activity(job.message)
        if why := denial(self.keys.signer(job, self.host.config.keys), (Role.DISPATCHER,)):
            refusal = f"The job was refused: {why}"
            log.warning(
                "%s. If a control host of yours sent it, enrol that with `idkmesh keys add`.", refusal
            )
            raise ApplicationError(
                refusal, type=FailureCode.AUTHORIZATION_ERROR, category=ApplicationErrorCategory.BENIGN
            )
        heartbeats = asyncio.create_task(self._send_heartbeats(asyncio.current_task()))
        try:
            if self.host.config.is_multi_host:
                await self._accept_in_cluster(job.message)
            elif source := _source_of(job.message):
                with suppress(IdkmeshError):  # A step that needs the base reports that it is missing.
                    await ensure_base(self.registry.last_valid(), source)
            yield job.message
        finally:
            heartbeats.cancel()

    async def _accept_in_cluster(self, job: Message) -> None:
        """Refuse a job that waited on this host for longer than the recovery window.

        Otherwise fetch its base commit.
        """
        waited = datetime.now(UTC) - activity.info().started_time
        if waited.total_seconds() > self.host.config.service.recovery_window:
            raise ApplicationError("The job reached this host too late", type=FailureCode.TIMEOUT)
        if source := _source_of(job):
            await fetch_base(self.host, source)

    async def _send_heartbeats(self, work: asyncio.Task[object] | None) -> None:
        timeout = activity.info().heartbeat_timeout
        pause = min(HEARTBEAT_SECONDS, timeout.total_seconds() / 4) if timeout else HEARTBEAT_SECONDS
        while True:
            before = time.time()
            await asyncio.sleep(pause)
            # In a cluster, after a freeze longer than the recovery window, another host may have taken over the run.
            config = self.host.config
            if (
                work
                and config.is_multi_host
                and time.time() - before > pause + config.service.recovery_window
            ):
                work.cancel()
            activity.heartbeat()
