"""A Jules session as a run."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress

from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.connectors.jules.api import Api, AtCapacity, NotTaken, Outage, Rejected
from idkmesh.connectors.jules.branch import StartingBranch
from idkmesh.connectors.jules.collect import Collector
from idkmesh.connectors.jules.folder import SessionFolder, read, write
from idkmesh.connectors.jules.launch import SessionLauncher, wants_pull_request
from idkmesh.connectors.jules.session_state import ASKING, SessionState, approves, seen
from idkmesh.connectors.jules.settings import JulesSettings
from idkmesh.connectors.protocol import Driver
from idkmesh.domain import observation as o
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.jobs import Dispatch
from idkmesh.execution.host import Host

# In polls.
_REST_WHILE_PAUSED = 6
_REST_WHEN_LIMITED = 3
_WAIT_FOR_OUTPUT = 6
_TRIES_TO_ANSWER = 6

_UNLISTED = o.Unknown(detail="Jules does not list its session, and a create could still land")

log = logging.getLogger(__name__)


class JulesAgent:
    def __init__(self, host: Host, driver: JulesSettings, others: Mapping[str, Driver]) -> None:
        self._host, self._driver, self._others, self._api = host, driver, others, Api(driver)

    async def start(self, dispatch: Dispatch) -> o.Found:
        launch = self._launch(dispatch)
        await launch.send()
        try:
            fate = await launch.fate()
        except IdkmeshError as error:  # From here, that would say that nothing started.
            raise Outage(str(error)) from None
        if fate.session:
            return o.Found(handle=fate.session)
        if not fate.refusal:
            raise Outage(_UNLISTED.detail)
        refusal = IdkmeshError(fate.refusal.detail, fate.refusal.code)
        refusal.retry_after_seconds = fate.refusal.retry_after_seconds
        raise refusal

    async def find(self, dispatch: Dispatch) -> o.FindResult:
        launch, pause = self._launch(dispatch), self._driver.poll
        deadline = time.monotonic() + dispatch.policy.limits.lease
        while True:
            try:
                fate, unknown = await launch.fate(), _UNLISTED
                if fate.session or fate.refusal:
                    return o.Found(handle=fate.session) if fate.session else o.Absent()
            except Outage as outage:
                unknown = o.Unknown(detail=str(outage))
            if time.monotonic() + pause > deadline:
                return unknown
            await asyncio.sleep(pause)
            pause *= 1.5

    async def observe(self, dispatch: Dispatch) -> o.Observation:
        launch = self._launch(dispatch)
        folder, story = launch.folder, read(launch.folder.story, SessionState)
        if not story or not story.has_ended:
            await asyncio.sleep(folder.seconds_until_due())
            folder.rest(self._driver.poll)
            if not (name := (fate := await launch.fate()).session):
                return fate.refusal or _UNLISTED
            try:
                story = await self._read(folder, name)
            except AtCapacity as limit:
                folder.rest(limit.seconds or _REST_WHEN_LIMITED * self._driver.poll)
                raise
            except Rejected as refusal:
                if refusal.code is not FailureCode.NOT_FOUND:
                    raise
                is_new = not story and not launch.has_settled
                return o.Waiting() if is_new else o.Unknown(detail=f"Jules no longer shows {name}")
        match news := seen(story, dispatch.dispatched_at):
            case o.Running():
                return news.model_copy(update={"checkpoint": await _harvest(launch).checkpoint(story)})
            case o.Paused():
                folder.rest(_REST_WHILE_PAUSED * self._driver.poll)
            case o.Unknown():
                log.warning("%s: %s", dispatch.run, news.detail)
        return news

    async def answer(self, dispatch: Dispatch, occasion: str, text: str) -> None:
        launch = self._launch(dispatch)
        for _ in range(_TRIES_TO_ANSWER):
            with suppress(Outage):
                return await self._answer(launch, occasion, text)
            await asyncio.sleep(self._driver.poll)
        raise IdkmeshError("Jules could not be reached, or had no room.", FailureCode.PROVIDER_UNAVAILABLE)

    async def cancel(self, dispatch: Dispatch) -> bool:
        """Jules has no cancel. Archiving frees its slot, but only an ending proves that the work stopped."""
        launch = self._launch(dispatch)
        await launch.forbid()
        try:
            if not (name := (fate := await launch.fate()).session):
                return fate.refusal is not None
            story = await self._read(launch.folder, name)
            if not story.has_ended and not story.session.archived:
                await self._api.tell(name, "archive")
                story = await self._read(launch.folder, name)
                if not story.has_ended:
                    await launch.branch.remove()  # Nothing may be collected, if a person settles the run.
        except Outage as outage:
            raise IdkmeshError(str(outage), FailureCode.PROVIDER_UNAVAILABLE) from None
        return story.has_ended

    async def collect(self, dispatch: Dispatch) -> o.Remains:
        launch = self._launch(dispatch)
        folder, fate = launch.folder, await launch.fate()
        if kept := read(folder.remains, o.Remains):
            return kept
        as_pull = wants_pull_request(self._driver, dispatch)
        story = await self._with_output(folder, fate.session, as_pull) if fate.session else None
        async with folder.held():
            if kept := read(folder.remains, o.Remains):
                return kept
            remains = o.Remains()
            try:
                if story:
                    remains = await _harvest(launch).remains(story, story.pull_request if as_pull else None)
            except Unavailable as outage:
                raise Outage(str(outage)) from None
            await write(folder.remains, remains)
        # Removing the branch would close a pull request that is aimed at it.
        if not (remains.work and remains.work.pull_request):
            await launch.branch.remove()
        return remains

    def _launch(self, dispatch: Dispatch) -> SessionLauncher:
        folder = SessionFolder(self._host.home.run_folder(dispatch.id))
        branch = StartingBranch(self._host, self._others, dispatch)
        return SessionLauncher(self._host, self._driver, self._api, dispatch, folder, branch)

    async def _read(self, folder: SessionFolder, name: str, *, after_end: bool = False) -> SessionState:
        """The session first, so that the activities are at least as new as its state."""
        async with folder.held():
            known = read(folder.story, SessionState)
            if known and known.has_ended and not after_end:
                return known
            session = await self._api.session(name)
            if known and known.has_ended:  # A message can revive it, but an ending stands.
                session = known.session.model_copy(update={"outputs": session.outputs})
            story = known.model_copy(update={"session": session}) if known else SessionState(session=session)
            # An activity may be listed late, so all are read again where something depends on them.
            is_unexplained = session.state in ASKING and not story.asking
            is_due = not known or known.session.state != session.state or after_end or is_unexplained
            try:
                after = None if is_due or not story.moments else story.moments[-1].at
                async for page in self._api.activities(name, after):
                    story = story.including(page)
            except Rejected as refusal:
                if refusal.code is not FailureCode.NOT_FOUND:  # As they are just after a create.
                    raise
            if story != known:
                await folder.keep_story(story)
            return story

    async def _with_output(self, folder: SessionFolder, name: str, as_pull: bool) -> SessionState:
        """Outputs can appear some time after COMPLETED."""
        story = await self._read(folder, name)
        for _ in range(_WAIT_FOR_OUTPUT if story.session.state == "COMPLETED" else 0):
            if story.pull_request if as_pull else story.has_final_patch:
                break
            await asyncio.sleep(self._driver.poll)
            with suppress(IdkmeshError):
                story = await self._read(folder, name, after_end=True)
        return story

    async def _answer(self, launch: SessionLauncher, occasion: str, text: str) -> None:
        """Raises `Outage` only if the answer has certainly not arrived."""
        if not (name := (await launch.fate()).session):
            return
        now = seen(await self._read(launch.folder, name), launch.dispatch.dispatched_at)
        launch.folder.rest(self._driver.poll)
        if not isinstance(now, o.Paused) or now.occasion != occasion:
            return
        try:
            if now.is_plan and approves(text):
                await self._api.tell(name, "approvePlan")
            else:
                await self._api.tell(name, "sendMessage", prompt=text)
        except NotTaken:
            raise
        except Outage as outage:
            log.warning("The answer to %s may not have arrived: %s", launch.dispatch.run, outage)


def _harvest(launch: SessionLauncher) -> Collector:
    return Collector(launch.host, launch.dispatch, launch.folder, launch.branch)
