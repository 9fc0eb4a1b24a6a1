"""Runs checks on any commit, in the sandbox, and keeps their logs."""

import asyncio
import itertools
import math
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from idkmesh.domain.candidate import Attestation
from idkmesh.domain.evidence import NAME_BYTES, Effort, Purpose, clipped
from idkmesh.domain.jobs import CheckJob
from idkmesh.execution.git import Mirror
from idkmesh.execution.host import Host
from idkmesh.execution.output import tail
from idkmesh.execution.sandbox import remove_tree
from idkmesh.execution.workspaces import Recipe, SetupFailed, Workspace, Workspaces
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.feedback import failure_excerpt
from idkmesh.policy.verdicts.file_roles import is_read_only
from idkmesh.policy.verdicts.host_faults import hints_at_host, was_killed
from idkmesh.policy.verdicts.selection import Selection, missed_declared_tests
from idkmesh.store.progress import progress_file
from idkmesh.util.aio import background_tasks, gather_or_cancel
from idkmesh.util.disk import in_thread
from idkmesh.verification.check_output import CACHES, CheckoutBeforeRun, files_in, wrote_files
from idkmesh.verification.live_run import LiveRun
from idkmesh.verification.monitor import HostFault, HostMonitor
from idkmesh.verification.progress import publish
from idkmesh.verification.report_folder import ReportFolder
from idkmesh.verification.run_history import RunHistory
from idkmesh.verification.run_slots import RunSlots, cores
from idkmesh.verification.shards import planned_shards, run_sharded

_LOGS_ATTESTED = 16
_OUTPUT_BYTES = 2500
# The other runs look for failures or confirm them, and a failure in a shard needs a whole run anyway.
_SHARDED: tuple[Purpose, ...] = ("base", "candidate", "base_tests")


@dataclass(frozen=True)
class _Run:
    check: str
    purpose: Purpose
    narrowed: bool
    commit: str
    log: Path
    ending: str
    seconds: float


@dataclass
class CheckRunner:
    """Prepares checkouts for one job, and records every run of a check."""

    host: Host
    job: CheckJob
    mirror: Mirror
    recipe: Recipe
    scratch: Path
    live_log: Path | None
    """A file that receives all output, for a person who follows the run."""
    history: RunHistory
    slots: RunSlots
    runs: list[_Run] = field(default_factory=list)
    live: list[LiveRun] = field(default_factory=list)
    """Every command that has started, whether or not it has ended."""
    likely_tests_end_at: float = 0
    """When the run of the likely tests is expected to free its slot, by `time.monotonic`."""
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @classmethod
    @asynccontextmanager
    async def open(cls, host: Host, job: CheckJob, log: Path | None = None) -> AsyncIterator["CheckRunner"]:
        recipe = host.recipe(job.source, job.policy)
        # Two runs of one check need separate ports, and a setup that both of their checkouts can use.
        is_isolated = (await host.sandbox()).fixed_paths and not recipe.host_ports
        limit = (
            min(host.config.service.verifier_slots, cores()) if is_isolated and host.speedups != "off" else 1
        )
        history = await asyncio.to_thread(RunHistory.load, host, job)
        scratch = Path(tempfile.mkdtemp(dir=host.home.folder("checking")))
        runner = cls(host, job, host.mirror(job.source), recipe, scratch, log, history, RunSlots(limit))
        try:
            async with background_tasks() as start:
                start(
                    publish(
                        progress_file(host.home, job.delegation, of_base=not job.manifest),
                        runner.live,
                        history,
                    )
                )
                yield runner
        finally:
            await in_thread(remove_tree, scratch)

    def slot_is_free_in(self) -> float:
        return max(self.likely_tests_end_at - time.monotonic(), 0)

    def new_folder(self) -> Path:
        return self.scratch / str(next(self._numbers))

    @asynccontextmanager
    async def at(self, commit: str, *, setup_of: str | None = None) -> AsyncIterator["PreparedCheckout"]:
        """A clean checkout of `commit`, set up. Raises `SetupFailed` only if `commit` is at fault."""
        async with AsyncExitStack() as stack:
            began = time.monotonic()
            try:
                workspace = await self._set_up(stack, commit, setup_of)
            except SetupFailed as error:
                downloads = error.step == "setup" and self.recipe.network
                if commit == self.job.source.base or not (downloads or hints_at_host(_as_result(error))):
                    raise
                await self._require_working_base_setup()
                workspace = await self._set_up_again(stack, commit, setup_of)
            files = await self.mirror.list_files(commit)
            test_files = await asyncio.to_thread(list, filter(is_read_only, files))
            yield PreparedCheckout(self, workspace, commit, setup_of, test_files, time.monotonic() - began)

    async def _set_up_again(self, stack: AsyncExitStack, commit: str, setup_of: str | None) -> Workspace:
        """Repeat a failed setup, since the host may have recovered.

        If setup fails again, make a last try in which the proxy decrypts TLS, so that the proxy can see
        whether a package index is returning errors. Some tools reject the proxy's certificate, so a failure
        of that last try is not reported.
        """
        try:
            return await self._set_up(stack, commit, setup_of)
        except SetupFailed as error:
            if error.step == "setup" and (network := self.recipe.network):
                inspecting = replace(self.recipe, network=replace(network, inspects_tls=True))
                with suppress(SetupFailed):
                    return await replace(self, recipe=inspecting)._set_up(stack, commit, setup_of)
            raise

    async def _set_up(self, stack: AsyncExitStack, commit: str, setup_of: str | None) -> Workspace:
        workspaces = Workspaces(self.mirror, await self.host.sandbox())
        log = self.live_log or self.scratch / f"setup-{commit}.log"
        checkout = workspaces.borrowed(
            base=self.job.source.base, commit=commit, recipe=self.recipe, log=log, setup_of=setup_of
        )
        monitor = HostMonitor(self.scratch, self.mirror.objects.folder)
        try:
            with monitor.sampling():
                async with self.slots.take_now():
                    return await stack.enter_async_context(checkout)
        except SetupFailed as error:
            monitor.raise_if_at_fault(_as_result(error))
            if error.outages and commit != self.job.source.base:
                raise _index_fault(error.outages, error.output) from error
            # The setup that failed is the base's, which every other setup starts from, so `commit` is not to blame.
            if error.commit != commit:
                raise HostFault(f"{error}\n\n{failure_excerpt(error.output, _OUTPUT_BYTES)}") from error
            raise

    async def _require_working_base_setup(self) -> None:
        """Run the base's setup and build again, uncached. Both worked before, so a failure is the host's."""
        base, recipe, sandbox = self.job.source.base, self.recipe, await self.host.sandbox()
        log = self.scratch / "base-setup-again.log"
        bare = replace(recipe, setup=None, build=None, files={})
        workspaces = Workspaces(self.mirror, sandbox)
        async with workspaces.borrowed(base=base, commit=base, recipe=bare, log=log) as workspace:
            launch = workspace.launch(
                ["sh", "-c", recipe.setup or ":"], log=log, network=recipe.network, services=(), host_ports=()
            )
            ended = await sandbox.run(launch)
        if ended.code != 0:
            output = failure_excerpt(await in_thread(tail, log, 8 * _OUTPUT_BYTES), _OUTPUT_BYTES)
            raise HostFault(
                "`setup` now fails on the base commit too, where it worked before. "
                f"Check the package index and the network. {' '.join(ended.notes)}\n\n{output}"
            )
        if recipe.build:
            try:
                async with self.at(base):
                    pass
            except SetupFailed as error:
                output = failure_excerpt(error.output, _OUTPUT_BYTES)
                raise HostFault(f"`build` now fails on the base commit too.\n\n{output}") from error

    def effort(self) -> tuple[Effort, ...]:
        return tuple(
            Effort(
                purpose=purpose,
                whole=sum(not run.narrowed for run in runs),
                narrowed=sum(run.narrowed for run in runs),
                seconds=round(sum(run.seconds for run in runs), 3),
            )
            for purpose in get_args(Purpose)
            if (runs := [run for run in self.runs if run.purpose == purpose])
        )

    async def attest_logs(self, producer: str) -> tuple[Attestation, ...]:
        """Stores the logs of the last runs, which decided the verdict."""

        def attest(run: _Run) -> Attestation:
            return self.host.artifacts.attest(
                run.log,
                kind="check_log",
                producer=producer,
                revision=run.commit,
                command=clipped(self.job.policy.checks[run.check].run, NAME_BYTES),
                result=f"{run.check} ({run.purpose}): {run.ending}",
            )

        # A candidate can print the acceptance tests, so those logs are not stored.
        runs = [run for run in self.runs if run.purpose != "acceptance"]
        return tuple(await gather_or_cancel(*(in_thread(attest, run) for run in runs[-_LOGS_ATTESTED:])))


@dataclass
class PreparedCheckout:
    """One checkout, for as many runs as are needed on it."""

    runner: CheckRunner
    workspace: Workspace
    commit: str
    setup_of: str | None
    test_files: Collection[str]
    seconds_to_prepare: float
    was_written_to: bool = False
    """Whether a check left files here, which a later check may need."""

    def another(self) -> AbstractAsyncContextManager["PreparedCheckout"]:
        """One more checkout of the same commit, with the same setup."""
        return self.runner.at(self.commit, setup_of=self.setup_of)

    async def run(
        self,
        name: str,
        purpose: Purpose,
        only: Collection[str] = (),
        *,
        select: Selection | None = None,
        known: Mapping[str, list[str]] | None = None,
        time_limit: float = math.inf,
    ) -> CheckResult:
        """Run a check. Raises `HostFault`.

        `only` narrows a run of pytest or `node --test`. `select` narrows every runner whose results have `selects`.
        """
        runner, logs = self.runner, list[Path]()

        async def run_part(checkout: PreparedCheckout, part: Selection | None) -> CheckResult:
            for _ in range(2):
                folder = runner.new_folder()
                live = LiveRun(
                    name, purpose, folder, bool(only or select), is_shard=bool(part and part.is_shard)
                )
                result = await checkout._run_once(live, only, part, known or {}, time_limit)
                if not was_killed(result):
                    break
            logs.append(folder.with_suffix(".log"))
            return result

        is_whole = not (only or select)
        async with runner.slots.take_now():
            # Only a check that runs before a slower one can matter to the runs that go side by side.
            is_watched = is_whole and purpose in _SHARDED and runner.history.has_a_slower_check(name)
            before = await self.files() if is_watched else None
            shards = await planned_shards(self, name) if is_whole and purpose in _SHARDED else []
            result = await (run_sharded(self, name, shards, run_part) if shards else run_part(self, select))
            if before is not None:
                result = result.model_copy(update={"wrote_files": await self.wrote_files(before)})
        self.was_written_to |= bool(result.wrote_files)
        await self._record(name, purpose, result, logs, is_whole=is_whole)
        if only and missed_declared_tests(only, result):
            return await self.run(name, purpose, known=known, time_limit=time_limit)
        return result

    async def files(self) -> Mapping[str, int]:
        return await in_thread(files_in, self.workspace.slot)

    async def wrote_files(self, before: Mapping[str, int], ignored: re.Pattern[str] = CACHES) -> bool:
        """Whether a run has changed the checkout or the home since `files` returned `before`."""
        return await in_thread(wrote_files, self.workspace.slot, before, ignored)

    async def _record(
        self, name: str, purpose: Purpose, result: CheckResult, logs: list[Path], *, is_whole: bool
    ) -> None:
        runner = self.runner
        for number, log in enumerate(logs[1:], 2):
            await in_thread(_append, logs[0], f"\n[run {number} of {len(logs)}]\n", log)
        runner.runs.append(
            _Run(name, purpose, not is_whole, self.commit, logs[0], result.ending, result.seconds)
        )
        if runner.live_log and is_whole:
            await in_thread(_append, runner.live_log, f"$ {runner.job.policy.checks[name].run}\n", logs[0])
        record = runner.history.of(name)
        is_usual = purpose == "candidate" and result.red(name) <= (
            record.result.red(name) if record else set()
        )
        if is_whole and (purpose == "base" or is_usual) and not (result.broke_off or result.stopped_by):
            await runner.history.note_run(name, result, self.seconds_to_prepare)

    async def _run_once(
        self,
        live: LiveRun,
        only: Collection[str],
        select: Selection | None,
        known: Mapping[str, list[str]],
        time_limit: float,
    ) -> CheckResult:
        runner, folder = self.runner, live.folder
        check, sandbox = runner.job.policy.checks[live.check], await runner.host.sandbox()
        log = folder.with_suffix(".log")
        exchange = ReportFolder(folder, sandbox.inside("exchange", folder))
        launch = self.workspace.launch(
            exchange.command(check.run),
            log=log,
            timeout_seconds=min(check.timeout, time_limit),
            exchange=folder,
            env=exchange.variables(only, select),
        )
        await in_thread(exchange.prepare, sandbox.inside("checkout", launch.checkout), only, known, select)
        before_run = await in_thread(CheckoutBeforeRun.before, check, launch.checkout, self.test_files)
        monitor = HostMonitor(runner.scratch, launch.checkout)
        runner.live.append(live)
        try:
            with monitor.sampling():
                ending = await sandbox.run(launch)
                if select and ending.code == select.stop_code:
                    ending = replace(ending, code=0)
                result = await in_thread(before_run.result, folder, log, ending, launch.redact)
        finally:
            live.has_ended = True
        monitor.raise_if_at_fault(result)
        if self.workspace.setup_outages and (result.exit_code != 0 or result.red("")):
            # The output of acceptance tests must not reach the evidence.
            raise _index_fault(
                self.workspace.setup_outages, "" if live.purpose == "acceptance" else result.output
            )
        live.result = result.model_copy(update={"partial": True}) if select else result
        return live.result


def _index_fault(outages: Collection[str], output: str) -> HostFault:
    cause = f"The package index failed during `setup`: {', '.join(sorted(outages))}."
    return HostFault(f"{cause}\n\n{failure_excerpt(output, _OUTPUT_BYTES)}".strip())


def _as_result(error: SetupFailed) -> CheckResult:
    return CheckResult(exit_code=1, output=f"{error.output}\n{error}")


def _append(target: Path, heading: str, log: Path) -> None:
    with target.open("ab") as file, log.open("rb") as output:
        file.write(heading.encode(errors="replace"))
        shutil.copyfileobj(output, file)
