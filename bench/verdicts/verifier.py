"""Puts a case to the real verifier, in the real sandbox. No other module here imports idkmesh."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.verdicts.clones import Case, git
from bench.verdicts.corpus import Project, acceptance_files
from bench.verdicts.score import Outcome, Record
from idkmesh.domain.acceptance import AcceptanceFile, AcceptanceJob, AcceptanceTests
from idkmesh.domain.candidate import DiffSummary, ResultManifest
from idkmesh.domain.codes import Verdict
from idkmesh.domain.evidence import Ground, ProofLevel, VerificationResult
from idkmesh.domain.jobs import CheckJob
from idkmesh.domain.model import digest_of
from idkmesh.domain.operator import OperatorConfig
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.work import Source
from idkmesh.execution.bundles import store_bundle
from idkmesh.execution.git import Repository
from idkmesh.execution.grants import project_of
from idkmesh.execution.host import Host
from idkmesh.policy.verdicts.findings import TABLE
from idkmesh.service.onboarding.initialise import initialise
from idkmesh.store.home import Home
from idkmesh.verification import check_base, verify


class Replayer:
    """Verifies the cases of one project. Setups and the results of bases are cached in the home."""

    def __init__(self, project: Project, clone: Path, home: Path, speedups: str = "auto") -> None:
        self._project, self._clone = project, clone
        self._compares = speedups == "both"
        self._host = Host(Home(home), OperatorConfig(), "always" if self._compares else speedups)
        self._policies: dict[str, ProjectPolicy] = {}

    async def replay(self, case: Case) -> Record:
        started = time.monotonic()
        job = await self._job(case.base, await self._initial_policy(case.base))
        job, unusable = await self._with_known_failures(job)
        record = Record(
            id=case.id,
            project=self._project.name,
            kind=case.kind,
            task=case.task,
            recent=case.recent,
            writer=case.writer,
            outcome=Outcome.NO_BASE,
            summary=unusable or "",
            known_failures=job.policy.policy.known_failures,
        )
        if not unusable:
            record = record.model_copy(update=await self._judge(case, job))
        return record.model_copy(update={"seconds": round(time.monotonic() - started, 1)})

    async def _judge(self, case: Case, job: CheckJob) -> dict[str, object]:
        """The fields of the case's record that come from the verifier."""
        manifest = await self._manifest(case, job.source)
        job = job.model_copy(
            update={"manifest": manifest, "task": case.text, "acceptance": self._acceptance(case)}
        )
        result = await verify(self._host, job, verifier="benchmark")
        # A maintainer who asks for a change to a workflow has to lift its protection.
        unprotected = bool(case.commit) and Ground.PROTECTED_PATH in _grounds(result)
        if unprotected:
            job = _with_change_policy(job, protected=())
            result = await verify(self._host, job, verifier="benchmark")
        outcome, without_speedups = _outcome(result), None
        if self._compares:
            slow = await verify(replace(self._host, speedups="off"), job, verifier="benchmark")
            without_speedups = slow.verdict, _proof(slow)
        red = {Ground.FAILING, Ground.SETUP_FAILED}.intersection(_grounds(result))
        if case.commit and red and await self._is_red(case.commit, job.policy):
            outcome = Outcome.BROKEN
        return {
            "outcome": outcome,
            "unprotected": unprotected,
            "verdict": result.verdict,
            "proof": _proof(result),
            "without_speedups": without_speedups,
            "concerns": {concern.ground: concern.names.listed() for concern in result.concerns},
            "summary": result.summary,
            "feedback": result.fault or result.feedback,
        }

    def _acceptance(self, case: Case) -> AcceptanceJob | None:
        if not (case.writer and case.task):
            return None
        files = tuple(
            AcceptanceFile(path=path, digest=self._host.artifacts.put(content))
            for path, content in acceptance_files(case.task).items()
        )
        return AcceptanceJob(sets=(AcceptanceTests(author="model", files=files),), task=case.text)

    async def _initial_policy(self, base: str) -> ProjectPolicy:
        """What `idkmesh init` writes in a checkout of the base."""
        if base not in self._policies:
            with TemporaryDirectory() as folder:
                checkout = Path(folder, self._project.name)
                git(self._clone, "clone", "--quiet", "--shared", "--no-checkout", ".", checkout)
                git(checkout, "checkout", "--quiet", "--detach", base)
                policy = (await initialise(checkout, Home(Path(folder, "home")))).policy
            # The benchmark measures what the tests and the verifier's rules catch, so lint checks are left out.
            checks = {name: check for name, check in policy.checks.items() if not check.lint}
            policy = policy.model_copy(update={"checks": checks})
            if self._project.check:
                tests = policy.checks["tests"].model_copy(update={"run": self._project.check})
                policy = policy.model_copy(update={"checks": {**policy.checks, "tests": tests}})
            self._policies[base] = policy
        return self._policies[base]

    async def _job(self, base: str, policy: ProjectPolicy) -> CheckJob:
        repository = await Repository.find(self._clone)
        source = Source(repository=str(self._clone), project=project_of(repository.git_dir), base=base)
        await self._host.mirror(source).import_commit(repository, base)
        return CheckJob(delegation="benchmark", source=source, policy=policy)

    async def _with_known_failures(self, job: CheckJob) -> tuple[CheckJob, str | None]:
        """Lists the tests that fail on the base as known failures. Also returns why the base cannot run, if so.

        A whole check is never listed, because every candidate would then pass it.
        """
        while True:
            baseline = await check_base(self._host, job)
            known = job.policy.policy.known_failures
            more = [name for name in baseline.failing if name not in (*known, *job.policy.checks)]
            if not more:
                return job, baseline.cannot_run
            job = _with_change_policy(job, known_failures=(*known, *more))

    async def _manifest(self, case: Case, source: Source) -> ResultManifest:
        mirror = self._host.mirror(source)
        if commit := case.commit:
            await mirror.import_commit(await Repository.find(self._clone), commit)
        else:
            files = await mirror.read_files(case.base, {edit.path for edit in case.edits})
            for edit in case.edits:
                files[edit.path] = edit.apply(files.get(edit.path, b"").decode()).encode()
            commit = await mirror.graft(case.base, files)
        candidate, bundle = await store_bundle(self._host, source, commit, "agent")
        return ResultManifest(
            work_unit=digest_of(case.text.encode()),
            run="run-1",
            worker="agent",
            base=case.base,
            candidate=candidate,
            summary=DiffSummary(files=0, added=0, deleted=0, listed=()),  # The verifier reads the bundle.
            artifacts=(bundle,),
        )

    async def _is_red(self, commit: str, policy: ProjectPolicy) -> bool:
        """Whether the commit fails its own setup or checks, with no comparison to its parent."""
        baseline = await check_base(self._host, await self._job(commit, policy))
        return bool(baseline.cannot_run or baseline.failing)


def _with_change_policy(job: CheckJob, **settings: tuple[str, ...]) -> CheckJob:
    policy = job.policy.model_copy(update={"policy": job.policy.policy.model_copy(update=settings)})
    return job.model_copy(update={"policy": policy})


def _proof(result: VerificationResult) -> ProofLevel:
    return result.proof.level() if result.proof else ProofLevel.NONE


def _grounds(result: VerificationResult) -> list[Ground]:
    return [concern.ground for concern in result.concerns]


def _outcome(result: VerificationResult) -> Outcome:
    if result.verdict is Verdict.PASSED:
        return Outcome.PASSED
    if result.verdict is Verdict.VERIFIER_UNAVAILABLE:
        return Outcome.UNAVAILABLE
    doubts = [ground for ground in _grounds(result) if TABLE[ground].verdict is not Verdict.PASSED]
    return Outcome.TEST_CHANGES if doubts == [Ground.EXPECTATIONS_CHANGED] else Outcome.REFUSED
