"""The `Agent` for Jules: each run is one Jules session."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from secrets import token_bytes

from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.connectors.jules.api import Api, AtCapacity, NotTaken, Outage, Rejected
from idkmesh.connectors.jules.branch import StartingBranch
from idkmesh.connectors.jules.collect import Collector
from idkmesh.connectors.jules.folder import SessionFolder, read, write
from idkmesh.connectors.jules.launch import SessionLauncher, wants_pull_request
from idkmesh.connectors.jules.session_state import ASKING, SessionState, approves, observation_of
from idkmesh.connectors.jules.settings import JulesSettings
from idkmesh.connectors.protocol import Driver
from idkmesh.domain import observation as o
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.conversation import AgentMessage
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.jobs import Dispatch
from idkmesh.execution.host import Host
from idkmesh.util.files import write_once

# Each of these is a number of `poll` intervals.
_POLLS_WHILE_PAUSED = 6
_POLLS_WHEN_RATE_LIMITED = 3
_POLLS_FOR_OUTPUT = 6
_POLLS_TO_ANSWER = 6

_UNLISTED = o.Unknown(
    detail="Jules does not list its session, but the request to create it may still take effect"
)

log = logging.getLogger(__name__)


class JulesAgent:
    """Starts, follows, answers and collects a Jules session."""

    def __init__(self, host: Host, driver: JulesSettings, others: Mapping[str, Driver]) -> None:
        self._host, self._driver, self._others, self._api = host, driver, others, Api(driver)

    async def start(self, dispatch: Dispatch) -> o.Found:
        launcher = self._launcher(dispatch)
        await launcher.send()
        try:
            launch = await launcher.resolve()
        except IdkmeshError as error:
            # Report the outcome as unknown, since the session may exist. An `IdkmeshError` from `start` would tell
            # the caller that nothing started.
            raise Outage(str(error)) from None
        if launch.session:
            return o.Found(handle=launch.session)
        if not launch.refusal:
            raise Outage(_UNLISTED.detail)
        refusal = IdkmeshError(launch.refusal.detail, launch.refusal.code)
        refusal.retry_after_seconds = launch.refusal.retry_after_seconds
        raise refusal

    async def find(self, dispatch: Dispatch) -> o.FindResult:
        launcher, pause = self._launcher(dispatch), self._driver.poll
        deadline = time.monotonic() + dispatch.policy.limits.lease
        while True:
            try:
                launch, unknown = await launcher.resolve(), _UNLISTED
                if launch.session or launch.refusal:
                    return o.Found(handle=launch.session) if launch.session else o.Absent()
            except Outage as outage:
                unknown = o.Unknown(detail=str(outage))
            if time.monotonic() + pause > deadline:
                return unknown
            await asyncio.sleep(pause)
            pause *= 1.5

    async def observe(self, dispatch: Dispatch) -> o.Observation:
        launcher = self._launcher(dispatch)
        folder, state = launcher.folder, read(launcher.folder.state_file, SessionState)
        if not state or not state.has_ended:
            await asyncio.sleep(folder.seconds_until_due())
            folder.delay_next_poll(self._driver.poll)
            if not (name := (launch := await launcher.resolve()).session):
                return launch.refusal or _UNLISTED
            try:
                state = await self._refresh_state(folder, name)
            except AtCapacity as limit:
                folder.delay_next_poll(limit.seconds or _POLLS_WHEN_RATE_LIMITED * self._driver.poll)
                raise
            except Rejected as refusal:
                if refusal.code is not FailureCode.NOT_FOUND:
                    raise
                is_new = not state and not launcher.has_settled
                return o.Waiting() if is_new else o.Unknown(detail=f"Jules no longer shows {name}")
        match observation := observation_of(state, dispatch.dispatched_at):
            case o.Running():
                return observation.model_copy(
                    update={"checkpoint": await _collector(launcher).checkpoint(state)}
                )
            case o.Paused():
                folder.delay_next_poll(_POLLS_WHILE_PAUSED * self._driver.poll)
            case o.Unknown():
                log.warning("%s: %s", dispatch.run, observation.detail)
        return observation

    async def answer(self, dispatch: Dispatch, occasion: str, text: str) -> None:
        launcher = self._launcher(dispatch)
        for _ in range(_POLLS_TO_ANSWER):
            with suppress(Outage):
                return await self._answer(launcher, occasion, text)
            await asyncio.sleep(self._driver.poll)
        raise IdkmeshError(
            "Jules could not be reached, or was at capacity.", FailureCode.PROVIDER_UNAVAILABLE
        )

    async def tell(self, dispatch: Dispatch, message: AgentMessage) -> bool:
        """Send the message only while Jules works. Otherwise Jules would take it for an answer, or for new work."""
        launcher = self._launcher(dispatch)
        folder, marker = launcher.folder, launcher.folder.sent_marker(message.number)

        def is_due(state: SessionState) -> bool:
            is_listed = any(each.number == message.number for each in state.delivered)
            is_working = isinstance(observation_of(state, dispatch.dispatched_at), o.Running)
            return is_working and state.session.state not in ASKING and not is_listed

        # Ask Jules for the state only if the saved state allows the message, so that a wait adds no requests.
        known = read(folder.state_file, SessionState)
        if marker.exists() or not known or not is_due(known):
            return True
        name, attempt = known.session.name, token_bytes(16)
        if is_due(await self._refresh_state(folder, name)) and write_once(marker, attempt) == attempt:
            try:
                await self._api.call_method(name, "sendMessage", prompt=message.text)
            except NotTaken:
                marker.unlink()
                raise
        return True

    async def cancel(self, dispatch: Dispatch) -> bool:
        """Archive the session, since Jules cannot cancel one. Returns True only if it has ended or was never created.

        Archiving frees the session's slot at Jules, but does not prove that the work has stopped.
        """
        launcher = self._launcher(dispatch)
        await launcher.forbid_create()
        try:
            if not (name := (launch := await launcher.resolve()).session):
                return launch.refusal is not None
            state = await self._refresh_state(launcher.folder, name)
            if not state.has_ended and not state.session.archived:
                await self._api.call_method(name, "archive")
                state = await self._refresh_state(launcher.folder, name)
                if not state.has_ended:
                    # Delete the starting branch now. `collect` normally deletes it, but may never be called if a
                    # person declares the run stopped.
                    await launcher.branch.remove()
        except Outage as outage:
            raise IdkmeshError(str(outage), FailureCode.PROVIDER_UNAVAILABLE) from None
        return state.has_ended

    async def collect(self, dispatch: Dispatch) -> o.Remains:
        launcher = self._launcher(dispatch)
        folder, launch = launcher.folder, await launcher.resolve()
        if saved := read(folder.remains, o.Remains):
            return saved
        as_pull = wants_pull_request(self._driver, dispatch)
        state = await self._with_output(folder, launch.session, as_pull) if launch.session else None
        async with folder.locked_launch():
            if saved := read(folder.remains, o.Remains):
                return saved
            remains = o.Remains()
            try:
                if state:
                    remains = await _collector(launcher).remains(
                        state, state.pull_request if as_pull else None
                    )
            except Unavailable as outage:
                raise Outage(str(outage)) from None
            await write(folder.remains, remains)
        # Keep the starting branch if the result is a pull request: deleting the branch that a pull request targets
        # would close the pull request.
        if not (remains.work and remains.work.pull_request):
            await launcher.branch.remove()
        return remains

    def _launcher(self, dispatch: Dispatch) -> SessionLauncher:
        folder = SessionFolder(self._host.home.run_folder(dispatch.id))
        branch = StartingBranch(self._host, self._others, dispatch)
        return SessionLauncher(self._host, self._driver, self._api, dispatch, folder, branch)

    async def _refresh_state(
        self, folder: SessionFolder, name: str, *, after_end: bool = False
    ) -> SessionState:
        """Fetch and save the session's state. Activities are read last, so they are at least as new as the session."""
        async with folder.locked_launch():
            known = read(folder.state_file, SessionState)
            if known and known.has_ended and not after_end:
                return known
            session = await self._api.session(name)
            # Once a session has been seen to end, keep that state. A message can restart the session at Jules, but
            # a run that has ended must stay ended.
            if known and known.has_ended:
                session = known.session.model_copy(update={"outputs": session.outputs})
            state = known.model_copy(update={"session": session}) if known else SessionState(session=session)
            # Jules may list an activity late, so read all activities again whenever a decision depends on them.
            lacks_question = session.state in ASKING and not state.asking
            needs_full_read = not known or known.session.state != session.state or after_end or lacks_question
            try:
                after = None if needs_full_read or not state.moments else state.moments[-1].at
                async for page in self._api.activities(name, after):
                    state = state.including(page)
            except Rejected as refusal:
                if refusal.code is not FailureCode.NOT_FOUND:  # Activities are not found just after a create.
                    raise
            if state != known:
                await folder.save_state(state)
            return state

    async def _with_output(self, folder: SessionFolder, name: str, as_pull: bool) -> SessionState:
        """Poll a completed session until its outputs appear, which can be some time after COMPLETED."""
        state = await self._refresh_state(folder, name)
        for _ in range(_POLLS_FOR_OUTPUT if state.session.state == "COMPLETED" else 0):
            if state.pull_request if as_pull else state.has_final_patch:
                break
            await asyncio.sleep(self._driver.poll)
            with suppress(IdkmeshError):
                state = await self._refresh_state(folder, name, after_end=True)
        return state

    async def _answer(self, launcher: SessionLauncher, occasion: str, text: str) -> None:
        """Send a person's answer if the session still waits on the question that `occasion` identifies.

        Raises `Outage` only if the answer has certainly not arrived.
        """
        if not (name := (await launcher.resolve()).session):
            return
        now = observation_of(
            await self._refresh_state(launcher.folder, name), launcher.dispatch.dispatched_at
        )
        launcher.folder.delay_next_poll(self._driver.poll)
        if not isinstance(now, o.Paused) or now.occasion != occasion:
            return
        try:
            if now.is_plan and approves(text):
                await self._api.call_method(name, "approvePlan")
            else:
                await self._api.call_method(name, "sendMessage", prompt=text)
        except NotTaken:
            raise
        except Outage as outage:
            log.warning("The answer to %s may not have arrived: %s", launcher.dispatch.run, outage)


def _collector(launcher: SessionLauncher) -> Collector:
    return Collector(launcher.host, launcher.dispatch, launcher.folder, launcher.branch)
