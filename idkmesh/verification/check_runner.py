"""Runs checks on any commit, in the sandbox, and keeps their logs."""

import asyncio
import math
import shutil
import tempfile
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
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
from idkmesh.util.disk import in_thread
from idkmesh.verification.check_output import CheckoutBeforeRun
from idkmesh.verification.monitor import HostFault, HostMonitor
from idkmesh.verification.report_folder import ReportFolder

_LOGS_ATTESTED = 16
_OUTPUT_BYTES = 2500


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
    runs: list[_Run] = field(default_factory=list)

    @classmethod
    @asynccontextmanager
    async def open(cls, host: Host, job: CheckJob, log: Path | None = None) -> AsyncIterator["CheckRunner"]:
        scratch = Path(tempfile.mkdtemp(dir=host.home.folder("checking")))
        try:
            yield cls(host, job, host.mirror(job.source), host.recipe(job.source, job.policy), scratch, log)
        finally:
            await in_thread(remove_tree, scratch)

    @asynccontextmanager
    async def at(self, commit: str, *, setup_of: str | None = None) -> AsyncIterator["PreparedCheckout"]:
        """A clean checkout of `commit`, set up. Raises `SetupFailed` only if `commit` is at fault."""
        async with AsyncExitStack() as stack:
            try:
                workspace = await self._set_up(stack, commit, setup_of)
            except SetupFailed as error:
                downloads = error.step == "setup" and self.recipe.network
                if commit == self.job.source.base or not (downloads or hints_at_host(_as_result(error))):
                    raise
                await self._require_working_base_setup()
                workspace = await self._set_up_again(stack, commit, setup_of)
            files = await self.mirror.list_files(commit)
            yield PreparedCheckout(
                self, workspace, commit, await asyncio.to_thread(list, filter(is_read_only, files))
            )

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
        return tuple(await in_thread(list, map(attest, runs[-_LOGS_ATTESTED:])))


@dataclass(frozen=True)
class PreparedCheckout:
    """One checkout, for as many runs as are needed on it."""

    runner: CheckRunner
    workspace: Workspace
    commit: str
    test_files: Collection[str]

    async def run(
        self,
        name: str,
        purpose: Purpose,
        only: Collection[str] = (),
        *,
        known: Mapping[str, list[str]] | None = None,
        time_limit: float = math.inf,
    ) -> CheckResult:
        """Run a check, narrowed to `only` if that names any test. Raises `HostFault`."""
        result = await self._run_once(name, purpose, only, known or {}, time_limit)
        if was_killed(result):
            return await self._run_once(name, purpose, only, known or {}, time_limit)
        return result

    async def _run_once(
        self,
        name: str,
        purpose: Purpose,
        only: Collection[str],
        known: Mapping[str, list[str]],
        time_limit: float,
    ) -> CheckResult:
        runner = self.runner
        check, sandbox = runner.job.policy.checks[name], await runner.host.sandbox()
        folder = runner.scratch / str(len(runner.runs))
        log = folder.with_suffix(".log")
        exchange = ReportFolder(folder, sandbox.inside("exchange", folder))
        launch = self.workspace.launch(
            exchange.command(check.run),
            log=log,
            timeout_seconds=min(check.timeout, time_limit),
            exchange=folder,
            env=exchange.variables(only),
        )
        await in_thread(exchange.prepare, sandbox.inside("checkout", launch.checkout), only, known)
        before_run = await in_thread(CheckoutBeforeRun.before, check, launch.checkout, self.test_files)
        monitor = HostMonitor(runner.scratch, launch.checkout)
        with monitor.sampling():
            ending = await sandbox.run(launch)
            result = await in_thread(before_run.result, folder, log, ending, launch.redact)
        monitor.raise_if_at_fault(result)
        if self.workspace.setup_outages and (result.exit_code != 0 or result.red("")):
            # The output of acceptance tests must not reach the evidence.
            raise _index_fault(self.workspace.setup_outages, "" if purpose == "acceptance" else result.output)
        runner.runs.append(_Run(name, purpose, bool(only), self.commit, log, result.ending, result.seconds))
        if runner.live_log and not only:
            await in_thread(_append, runner.live_log, f"$ {check.run}\n", log)
        return result


def _index_fault(outages: Collection[str], output: str) -> HostFault:
    cause = f"The package index failed during `setup`: {', '.join(sorted(outages))}."
    return HostFault(f"{cause}\n\n{failure_excerpt(output, _OUTPUT_BYTES)}".strip())


def _as_result(error: SetupFailed) -> CheckResult:
    return CheckResult(exit_code=1, output=f"{error.output}\n{error}")


def _append(target: Path, heading: str, log: Path) -> None:
    with target.open("ab") as file, log.open("rb") as output:
        file.write(heading.encode(errors="replace"))
        shutil.copyfileobj(output, file)
