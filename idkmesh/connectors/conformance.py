"""What every agent driver has to do, as pytest tests. See docs/drivers.md.

Subclass `AgentConformance` under a name that starts with `Test`, and give it a `harness` fixture.
"""

import asyncio
import functools
import os
import subprocess
from collections.abc import Callable, Coroutine, Mapping
from datetime import UTC, datetime
from enum import Enum, auto
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, ParamSpec, Protocol

import pytest

from idkmesh.connectors.protocol import Agent, Answerable
from idkmesh.domain import observation as o
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.jobs import Dispatch, Instruction
from idkmesh.domain.model import digest_of
from idkmesh.domain.operator import OperatorConfig
from idkmesh.domain.project import ProjectPolicy, RunLimits
from idkmesh.domain.route import Requirements
from idkmesh.domain.work import Source
from idkmesh.execution.bundles import load_bundle
from idkmesh.execution.git import Repository
from idkmesh.execution.host import Host
from idkmesh.store.home import Home
from idkmesh.util.aio import gather_or_cancel

BASE_FILES: Mapping[str, bytes] = {"kept.txt": b"kept\n", "edited.txt": b"old\n", "removed.txt": b"removed\n"}
CHANGE: Mapping[str, bytes | None] = {
    "edited.txt": b"new\n",
    "new/a é.bin": b"\0\xff\r\n",
    "removed.txt": None,
}
QUESTION = "Which colour?"

_TEST_TIMEOUT_SECONDS = 60
_P = ParamSpec("_P")


class Work(Enum):
    """The behaviour that a test asks of the external work."""

    CHANGE = auto()
    """Make exactly `CHANGE`, where None removes a file, and finish."""
    NO_CHANGE = auto()
    FAIL = auto()
    HANG = auto()
    ASK = auto()
    """Stop or pause, asking `QUESTION`. Work that paused finishes once it is answered."""


class Harness(Protocol):
    """Scripts and inspects the external work without going through the driver.

    The fixture that provides the harness must stop any work that a test leaves running.
    """

    def agent(self, work: Work) -> Agent:
        """Create a new agent object, as another process would, whose external work behaves as `work`."""

    def starts(self) -> int:
        """How many times the external work has really begun."""

    def is_running(self) -> bool: ...

    def kill(self) -> None:
        """End the work as a crash would, without letting the work report anything."""


def new_dispatch(host: Host, repository: Path, implementation: str, policy: ProjectPolicy) -> Dispatch:
    """Create a dispatch for a connection named `tested`, based on the HEAD of `repository`."""

    async def source() -> Source:
        found = await Repository.find(repository)
        source = Source(repository=str(repository), project="tested", base=await found.resolve())
        await host.mirror(source).import_commit(found, source.base)
        return source

    instruction = Instruction(words="Do the work", goal="Change the files")
    return Dispatch(
        id="work-r1-0a1b2c3d",
        delegation="work",
        run="work-r1",
        connection="tested",
        implementation=implementation,
        work_unit=digest_of(b"work"),
        title=instruction.words,
        source=asyncio.run(source()),
        instruction=host.artifacts.put(instruction.model_dump_json().encode()),
        requirements=Requirements(),
        policy=policy,
        dispatched_at=datetime.now(UTC),
    )


def _in_event_loop(test: Callable[_P, Coroutine[Any, Any, None]]) -> Callable[_P, None]:
    """Run an async test in its own event loop, so that the suite needs no pytest plugin."""

    @functools.wraps(test)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> None:
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), _TEST_TIMEOUT_SECONDS))

    return run


async def _observe_until(agent: Agent, dispatch: Dispatch, *wanted: type | UnionType) -> o.Observation:
    while not isinstance(seen := await agent.observe(dispatch), wanted):
        await asyncio.sleep(0.05)
    return seen


async def _run_to_end(harness: Harness, dispatch: Dispatch, work: Work) -> o.Observation:
    await harness.agent(work).start(dispatch)
    ending = await _observe_until(harness.agent(work), dispatch, o.Ending)
    assert await harness.agent(work).observe(dispatch) == ending, "`observe` changed its final result"
    return ending


async def _start_hanging(harness: Harness, dispatch: Dispatch) -> Agent:
    await harness.agent(Work.HANG).start(dispatch)
    while not (harness.starts() and harness.is_running()):
        await asyncio.sleep(0.02)
    return harness.agent(Work.HANG)


async def _cancel(agent: Agent, dispatch: Dispatch) -> None:
    while not await agent.cancel(dispatch):
        await asyncio.sleep(0.05)


async def _assert_never_starts(harness: Harness, dispatch: Dispatch) -> None:
    with pytest.raises(IdkmeshError):
        await harness.agent(Work.HANG).start(dispatch)
    await asyncio.sleep(0.3)
    assert not harness.starts(), "work began after the driver promised that it would not"
    assert isinstance(await harness.agent(Work.HANG).find(dispatch), o.Absent), (
        "`find` no longer returns `Absent`"
    )


class AgentConformance:
    """The tests that every agent driver must pass."""

    implementation: ClassVar[str]
    """The driver's name."""

    @pytest.fixture
    def host(self, tmp_path: Path) -> Host:
        return Host(Home(tmp_path / "home"), OperatorConfig())

    @pytest.fixture
    def dispatch(self, host: Host, tmp_path: Path) -> Dispatch:
        (repository := tmp_path / "repository").mkdir()
        for name, content in BASE_FILES.items():
            (repository / name).write_bytes(content)
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        for command in (["init"], ["add", "."], ["commit", "--message=base"]):
            subprocess.run([*git, *command], cwd=repository, env=env, check=True, capture_output=True)
        return new_dispatch(host, repository, self.implementation, ProjectPolicy(limits=RunLimits(lease=1)))

    @_in_event_loop
    async def test_starting_many_times_starts_once(self, harness: Harness, dispatch: Dispatch) -> None:
        found = await gather_or_cancel(*(harness.agent(Work.NO_CHANGE).start(dispatch) for _ in range(3)))
        agent = harness.agent(Work.NO_CHANGE)
        await _observe_until(agent, dispatch, o.Ending)
        await agent.collect(dispatch)
        assert {*found} == {await agent.start(dispatch)}, "one dispatch has several handles"
        await asyncio.sleep(0.3)
        assert harness.starts() == 1, f"the work began {harness.starts()} times"

    @_in_event_loop
    async def test_started_work_is_found_also_by_another_process(
        self, harness: Harness, dispatch: Dispatch
    ) -> None:
        agent = harness.agent(Work.HANG)
        found = await agent.start(dispatch)
        assert await agent.find(dispatch) == found, "the agent that started the work does not find it"
        assert await harness.agent(Work.HANG).find(dispatch) == found, "a new agent does not find it"
        seen = await _observe_until(harness.agent(Work.HANG), dispatch, o.Running, o.Ending)
        assert isinstance(seen, o.Running), f"work that hangs is {seen!r}"

    @_in_event_loop
    async def test_absent_is_a_promise(self, harness: Harness, dispatch: Dispatch) -> None:
        result = await harness.agent(Work.HANG).find(dispatch)
        assert not isinstance(result, o.Found), "work is found that nobody started"
        if isinstance(result, o.Absent):
            await _assert_never_starts(harness, dispatch)

    @_in_event_loop
    async def test_absent_binds_a_start_that_is_under_way(self, harness: Harness, dispatch: Dispatch) -> None:
        starting = asyncio.ensure_future(harness.agent(Work.HANG).start(dispatch))
        await asyncio.sleep(0)
        if isinstance(await harness.agent(Work.HANG).find(dispatch), o.Absent):
            with pytest.raises(IdkmeshError):
                await starting
            await _assert_never_starts(harness, dispatch)
        else:
            await starting

    @_in_event_loop
    async def test_failure_is_not_completion(self, harness: Harness, dispatch: Dispatch) -> None:
        ending = await _run_to_end(harness, dispatch, Work.FAIL)
        assert isinstance(ending, o.Failed), f"work that failed is {ending!r}"

    @_in_event_loop
    async def test_silence_is_not_completion(self, harness: Harness, dispatch: Dispatch) -> None:
        agent = await _start_hanging(harness, dispatch)
        harness.kill()
        seen = await _observe_until(agent, dispatch, o.Silent, o.Unknown, o.Ending)
        assert isinstance(seen, o.Silent | o.Unknown | o.Failed), f"work that died is {seen!r}"
        assert not isinstance(await agent.find(dispatch), o.Absent), "work that began is `Absent`"

    @_in_event_loop
    async def test_a_question_is_passed_on(self, harness: Harness, dispatch: Dispatch) -> None:
        await harness.agent(Work.ASK).start(dispatch)
        seen = await _observe_until(agent := harness.agent(Work.ASK), dispatch, o.Paused, o.Ending)
        assert isinstance(seen, o.Asked | o.Paused), f"work that asked is {seen!r}"
        assert seen.question == QUESTION and await agent.observe(dispatch) == seen, "the question changed"
        if isinstance(seen, o.Paused):
            assert isinstance(agent, Answerable), "work that pauses cannot be answered"
            await agent.answer(dispatch, seen.occasion, "Blue")
            ending = await _observe_until(agent, dispatch, o.Ending)
            assert isinstance(ending, o.Completed) and harness.starts() == 1, f"answered work is {ending!r}"

    @_in_event_loop
    async def test_cancel_before_start_rules_it_out(self, harness: Harness, dispatch: Dispatch) -> None:
        if await harness.agent(Work.HANG).cancel(dispatch):
            await _assert_never_starts(harness, dispatch)
            assert not (await harness.agent(Work.HANG).collect(dispatch)).work, (
                "a run that never started has work"
            )

    @_in_event_loop
    async def test_cancel_is_true_only_once_the_work_has_stopped(
        self, harness: Harness, dispatch: Dispatch
    ) -> None:
        agent = await _start_hanging(harness, dispatch)
        await _cancel(agent, dispatch)
        assert not harness.is_running(), "cancelled work is running"
        assert await harness.agent(Work.HANG).cancel(dispatch), "a second `cancel` returned false"
        ending = await _observe_until(agent, dispatch, o.Ending)
        assert isinstance(ending, o.Failed), f"cancelled work is {ending!r}"
        assert await agent.collect(dispatch) == await agent.collect(dispatch), "`collect` changed its answer"

    @_in_event_loop
    async def test_collect_gives_exactly_the_tree_on_the_pinned_base(
        self, harness: Harness, host: Host, dispatch: Dispatch
    ) -> None:
        ending = await _run_to_end(harness, dispatch, Work.CHANGE)
        assert isinstance(ending, o.Completed), f"work that finished is {ending!r}"
        remains, *others = await gather_or_cancel(
            *(harness.agent(Work.CHANGE).collect(dispatch) for _ in "ab")
        )
        assert await harness.agent(Work.CHANGE).cancel(dispatch), "work that ended cannot be cancelled"
        others.append(await harness.agent(Work.CHANGE).collect(dispatch))
        assert others == [remains, remains], "`collect` changed its answer"
        assert remains.work and not remains.refusal, f"`collect` returned {remains!r}"
        source, mirror = dispatch.source, host.mirror(dispatch.source)
        commit = await load_bundle(host, source, remains.work)
        wanted = await mirror.tree_of(await mirror.graft(source.base, CHANGE))
        assert await mirror.tree_of(commit) == remains.work.tree == wanted, "the tree is not as expected"
        attested = {(each.kind, each.digest) for each in remains.artifacts}
        assert ("bundle", remains.work.digest) in attested, "the bundle has no attestation"
        for each in remains.artifacts:
            assert host.artifacts.path(each.digest).stat().st_size == each.size, f"{each!r} is not as stored"

    @_in_event_loop
    async def test_no_change_is_no_work(self, harness: Harness, dispatch: Dispatch) -> None:
        ending = await _run_to_end(harness, dispatch, Work.NO_CHANGE)
        assert isinstance(ending, o.Completed), f"work that finished is {ending!r}"
        remains = await harness.agent(Work.NO_CHANGE).collect(dispatch)
        assert not remains.work and not remains.refusal, f"`collect` returned {remains!r}"
