"""Creates exactly one session for a dispatch, although Jules's create request is not idempotent.

The request is sent once, within `settle` seconds of the dispatch, with the dispatch's id in the session's title. If
no session has that id after twice that time, any process on any host can conclude that none was created.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from idkmesh.connectors.forge.errors import RateLimited
from idkmesh.connectors.jules.api import Api, AtCapacity, NotTaken, Outage, Rejected
from idkmesh.connectors.jules.branch import StartingBranch
from idkmesh.connectors.jules.folder import LaunchState, SessionFolder, write
from idkmesh.connectors.jules.settings import JulesSettings
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.jobs import Dispatch, Instruction
from idkmesh.domain.observation import Failed
from idkmesh.domain.text import one_line
from idkmesh.execution.host import Host
from idkmesh.policy.instruction import as_text
from idkmesh.util.disk import locked

_NEVER_CREATED = Failed(code=FailureCode.WORKER_LOST, detail="Jules has no session for this run")

log = logging.getLogger(__name__)


def wants_pull_request(driver: JulesSettings, dispatch: Dispatch) -> bool:
    """Whether Jules should open the pull request.

    Only the first run of a task from an issue may. idkmesh follows pull requests only for such tasks, and
    later runs must update the existing pull request.
    """
    is_first = dispatch.source.hosted and not dispatch.start_from
    is_allowed = "pull_request" in dispatch.requirements.candidate_types
    return bool(driver.output == "pull_request" and is_first and is_allowed)


@dataclass(frozen=True)
class SessionLauncher:
    """Sends the request that creates a run's session, and finds out whether the request took effect."""

    host: Host
    driver: JulesSettings
    api: Api
    dispatch: Dispatch
    folder: SessionFolder
    branch: StartingBranch

    @property
    def marker(self) -> str:
        return f"[idkmesh {self.dispatch.id}]"

    @property
    def has_settled(self) -> bool:
        """Whether enough time has passed that Jules would list the session if it had been created."""
        return self._age > 2 * self.driver.settle

    @property
    def _age(self) -> float:
        return time.time() - self.dispatch.dispatched_at.timestamp()

    async def send(self) -> None:
        """Send the create request, unless it was already sent, `forbid_create` was called, or `settle` has passed."""
        async with self.folder.locked_launch() as launch:
            if not launch.may_send or self.dispatch.handle or self._age > self.driver.settle:
                return
            # Record "never created" first. Other processes wait for the lock, so they read this record only if this
            # process dies before it sends the request.
            await write(self.folder.launch_file, LaunchState(may_send=False, refusal=_NEVER_CREATED))
            try:
                launch = LaunchState(may_send=False, session=await self._create())
            except (IdkmeshError, NotTaken) as error:
                launch = LaunchState(may_send=False, refusal=_refusal(error))
            except Outage as outage:
                log.warning("%s will be looked for among the sessions: %s", self.dispatch.run, outage)
                return
            await write(self.folder.launch_file, launch)

    async def forbid_create(self) -> None:
        """Prevent the create request from being sent from now on."""
        async with self.folder.locked_launch() as launch:
            if launch.may_send:
                await write(self.folder.launch_file, LaunchState(may_send=False))

    async def resolve(self) -> LaunchState:
        """Find out whether the session exists. Raises if the sessions cannot be listed.

        If the result has neither a session nor a refusal, the create request may still take effect.
        """
        if self.dispatch.handle:
            return LaunchState(may_send=False, session=self.dispatch.handle)
        async with self.folder.locked_launch() as launch:
            if launch.session or launch.refusal:
                return launch
            has_settled = self.has_settled
            if found := await self.api.sessions_with_marker(self.marker):
                oldest, *others = sorted(
                    found, key=lambda each: (each.create_time or self.dispatch.dispatched_at, each.name)
                )
                for other in others:
                    with suppress(Outage, Rejected):
                        await self.api.call_method(other.name, "archive")
                return await write(self.folder.launch_file, LaunchState(may_send=False, session=oldest.name))
            if has_settled:
                return await write(
                    self.folder.launch_file, LaunchState(may_send=False, refusal=_NEVER_CREATED)
                )
            return launch

    async def _create(self) -> str:
        repo = await self.branch.repo()
        try:
            source = (await self.api.sources()).get(repo.present_name(repo.name))
        except NotTaken:
            raise
        except Outage as outage:
            raise NotTaken(str(outage)) from None
        if not source:
            message = f"Jules is not connected to {repo.name}. Connect it in the Jules web app."
            raise Refused(message, FailureCode.SOURCE_NOT_CONNECTED)
        request = await self._create_request(source)
        try:
            await self.branch.pin(repo)
            # Create one session at a time. Jules refuses concurrent create requests, with errors that wrongly
            # suggest a problem with the repository.
            async with locked(self.host.home.folder("jules")):
                await write(self.folder.launch_file, LaunchState(may_send=False))
                if self._age > self.driver.settle:
                    raise NotTaken("The run was not ready to be sent within `settle`.")
                return await self.api.create(request)
        except (IdkmeshError, NotTaken):
            await self.branch.remove()
            raise

    async def _create_request(self, source: str) -> dict[str, object]:
        stored = await asyncio.to_thread(self.host.artifacts.read, self.dispatch.instruction)
        request: dict[str, object] = {
            "title": f"{self.marker} {one_line(self.dispatch.title, 80)}",
            "prompt": f"{self.marker}\n\n{as_text(Instruction.model_validate_json(stored))}",
            "sourceContext": {"source": source, "githubRepoContext": {"startingBranch": self.branch.name}},
            "requirePlanApproval": self.driver.plan_approval,
        }
        if wants_pull_request(self.driver, self.dispatch):
            request["automationMode"] = "AUTO_CREATE_PR"
        return request


def _refusal(error: IdkmeshError | NotTaken) -> Failed:
    code, wait = FailureCode.PROVIDER_UNAVAILABLE, None
    match error:
        case AtCapacity():
            code, wait = FailureCode.CAPACITY_UNAVAILABLE, error.seconds
        case RateLimited(until=datetime() as until):
            code, wait = FailureCode.CAPACITY_UNAVAILABLE, max(until.timestamp() - time.time(), 1)
        case Rejected(code=FailureCode.NOT_FOUND):
            pass  # Jules has just listed this source, so treat "not found" as a temporary failure.
        case IdkmeshError():
            code = error.code
    return Failed(code=code, detail=str(error), retry_after_seconds=wait)
