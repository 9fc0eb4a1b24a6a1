"""One session for one dispatch, from a service whose create is not idempotent.

The create is sent once, with a marker, and only within `settle` of the dispatch. So any process, on any host,
knows when it has either been listed or will never be.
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

_NEVER_MADE = Failed(code=FailureCode.WORKER_LOST, detail="Jules has no session for this run")

log = logging.getLogger(__name__)


def wants_pull_request(driver: JulesSettings, dispatch: Dispatch) -> bool:
    """Only an issue's pull request is followed, and a later run has to update it, not open another."""
    is_first = dispatch.source.hosted and not dispatch.start_from
    is_allowed = "pull_request" in dispatch.requirements.candidate_types
    return bool(driver.output == "pull_request" and is_first and is_allowed)


@dataclass(frozen=True)
class SessionLauncher:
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
        return self._age > 2 * self.driver.settle

    @property
    def _age(self) -> float:
        return time.time() - self.dispatch.dispatched_at.timestamp()

    async def send(self) -> None:
        async with self.folder.held() as fate:
            if not fate.may_send or self.dispatch.handle or self._age > self.driver.settle:
                return
            # Others wait for the lock, so they read this only if we die before the create leaves.
            await write(self.folder.fate, LaunchState(may_send=False, refusal=_NEVER_MADE))
            try:
                fate = LaunchState(may_send=False, session=await self._create())
            except (IdkmeshError, NotTaken) as error:
                fate = LaunchState(may_send=False, refusal=_refusal(error))
            except Outage as outage:
                log.warning("%s will be looked for among the sessions: %s", self.dispatch.run, outage)
                return
            await write(self.folder.fate, fate)

    async def forbid(self) -> None:
        async with self.folder.held() as fate:
            if fate.may_send:
                await write(self.folder.fate, LaunchState(may_send=False))

    async def fate(self) -> LaunchState:
        """With neither session nor refusal, a create could still land. Raises if the listing fails."""
        if self.dispatch.handle:
            return LaunchState(may_send=False, session=self.dispatch.handle)
        async with self.folder.held() as fate:
            if fate.session or fate.refusal:
                return fate
            has_settled = self.has_settled
            if found := await self.api.marked(self.marker):
                oldest, *others = sorted(
                    found, key=lambda each: (each.create_time or self.dispatch.dispatched_at, each.name)
                )
                for other in others:
                    with suppress(Outage, Rejected):
                        await self.api.tell(other.name, "archive")
                return await write(self.folder.fate, LaunchState(may_send=False, session=oldest.name))
            if has_settled:
                return await write(self.folder.fate, LaunchState(may_send=False, refusal=_NEVER_MADE))
            return fate

    async def _create(self) -> str:
        repo = await self.branch.repo()
        try:
            source = (await self.api.sources()).get(repo.name)
        except NotTaken:
            raise
        except Outage as outage:
            raise NotTaken(str(outage)) from None
        if not source:
            words = f"Jules is not connected to {repo.name}. Connect it in the Jules web app."
            raise Refused(words, FailureCode.SOURCE_NOT_CONNECTED)
        wish = await self._wish(source)
        try:
            await self.branch.pin(repo)
            # Jules refuses creates that arrive together, with errors that blame the source.
            async with locked(self.host.home.folder("jules")):
                await write(self.folder.fate, LaunchState(may_send=False))
                if self._age > self.driver.settle:
                    raise NotTaken("The run was not ready to be sent within `settle`.")
                return await self.api.create(wish)
        except (IdkmeshError, NotTaken):
            await self.branch.remove()
            raise

    async def _wish(self, source: str) -> dict[str, object]:
        stored = await asyncio.to_thread(self.host.artifacts.read, self.dispatch.instruction)
        wish: dict[str, object] = {
            "title": f"{self.marker} {one_line(self.dispatch.title, 80)}",
            "prompt": f"{self.marker}\n\n{as_text(Instruction.model_validate_json(stored))}",
            "sourceContext": {"source": source, "githubRepoContext": {"startingBranch": self.branch.name}},
            "requirePlanApproval": self.driver.plan_approval,
        }
        if wants_pull_request(self.driver, self.dispatch):
            wish["automationMode"] = "AUTO_CREATE_PR"
        return wish


def _refusal(error: IdkmeshError | NotTaken) -> Failed:
    code, wait = FailureCode.PROVIDER_UNAVAILABLE, None
    match error:
        case AtCapacity():
            code, wait = FailureCode.CAPACITY_UNAVAILABLE, error.seconds
        case RateLimited(until=datetime() as until):
            code, wait = FailureCode.CAPACITY_UNAVAILABLE, max(until.timestamp() - time.time(), 1)
        case Rejected(code=FailureCode.NOT_FOUND):
            pass  # It has just listed that source.
        case IdkmeshError():
            code = error.code
    return Failed(code=code, detail=str(error), retry_after_seconds=wait)
