"""The verifier's entry point: takes a candidate's manifest and returns a verdict."""

import asyncio
from collections.abc import Mapping

from idkmesh.domain.candidate import Attestation, ResultManifest
from idkmesh.domain.codes import FailureCode, Verdict
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.evidence import Effort, Ground, Names, VerificationResult
from idkmesh.domain.jobs import CheckJob
from idkmesh.execution.git import Mirror
from idkmesh.execution.host import Host
from idkmesh.policy.verdicts.assessment import Assessment
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.edited_tests import doubts_only_test_edits
from idkmesh.policy.verdicts.feedback import failure_excerpt, feedback
from idkmesh.policy.verdicts.findings import Findings
from idkmesh.verification.acceptance_runs import AcceptanceFindings
from idkmesh.verification.base_run import BaseRun
from idkmesh.verification.baseline import CannotRun
from idkmesh.verification.check_runner import CheckRunner
from idkmesh.verification.monitor import HostFault, HostMonitor
from idkmesh.verification.runs_ahead import RunsAhead
from idkmesh.verification.schedule import Schedule
from idkmesh.verification.static_scan import StaticScan
from idkmesh.verification.unrelated_failures import unrelated_failures

_CHECKS_LISTED = 40
_FAULT_BYTES = 3000


class _Mismatch(Exception):
    pass


async def verify(host: Host, job: CheckJob, *, verifier: str) -> VerificationResult:
    """Verify a candidate.

    If the host, the sandbox or git fails, return the verdict `verifier_unavailable` instead of raising.
    """
    manifest, findings = job.manifest, Findings()
    assert manifest
    assessment: Assessment | None = None
    logs: tuple[Attestation, ...] = ()
    effort: tuple[Effort, ...] = ()
    granted: tuple[str, ...] = ()
    fault, acceptance = "", AcceptanceFindings()
    try:
        async with CheckRunner.open(host, job) as runner:
            granted = runner.recipe.granted()
            assessment = await _judge(runner, manifest, findings, acceptance)
            logs, effort = await runner.attest_logs(verifier), runner.effort()
    except _Mismatch as error:
        findings.note(Ground.ARTIFACT_DAMAGED, str(error))
    except (CannotRun, HostFault, IdkmeshError, OSError) as error:
        fault, acceptance = str(error), AcceptanceFindings()
        # Discard the earlier findings, because the same failure may have caused them.
        findings.clear()
        findings.note(Ground.UNAVAILABLE, fault.partition("\n")[0])

    def conclude() -> VerificationResult:
        row, concerns = findings.deciding, findings.concerns()
        proof = assessment.proof(acceptance.proving_tests()) if assessment else None
        outputs = assessment.outputs if assessment else {"the verifier": fault}
        checks = assessment.checks() if assessment else ()
        if len(checks) > _CHECKS_LISTED:
            checks = tuple(sorted(checks, key=lambda check: check.status not in ("failed", "no_report")))
        return VerificationResult(
            verdict=row.verdict,
            candidate=manifest.candidate.digest,
            verifier=verifier,
            summary=findings.summary(proof, job.policy.checks),
            retryable=row.retryable,
            tampered=findings.tampered and row.retryable,
            feedback="" if row.verdict is Verdict.PASSED else feedback(concerns, outputs, acceptance.hints),
            failure_signature=findings.signature(),
            artifacts=logs,
            concerns=concerns,
            edits=assessment.edits() if assessment else (),
            checks=checks[:_CHECKS_LISTED],
            checks_not_listed=max(len(checks) - _CHECKS_LISTED, 0),
            proof=proof,
            effort=effort,
            fault=failure_excerpt(fault, _FAULT_BYTES),
            granted=Names.of(granted),
            doubts_only_test_edits=bool(assessment and doubts_only_test_edits(concerns, assessment.change)),
            acceptance=tuple(acceptance.results),
        )

    return await asyncio.to_thread(conclude)


async def _judge(
    runner: CheckRunner, manifest: ResultManifest, findings: Findings, acceptance: AcceptanceFindings
) -> Assessment | None:
    job = runner.job
    try:
        commit = await _attested_commit(runner.host, runner.mirror, manifest, job.source.base)
    # A full disk makes a valid bundle look corrupt. Rule that out before blaming the candidate.
    except _Mismatch as error:
        HostMonitor(runner.mirror.objects.folder).raise_if_at_fault(
            CheckResult(exit_code=1, output=str(error))
        )
        raise
    if not job.policy.checks:
        findings.note(Ground.NO_CHECKS)
    scan = await StaticScan.within_policy(runner.mirror, job.source.base, commit, job.policy, findings)
    if scan is None:
        return None

    async def assess(base: Mapping[str, CheckResult]) -> Assessment:
        change = await scan.change(job.policy, base.values())
        return Assessment(job, base, change, findings, await unrelated_failures(runner, base, change))

    async with BaseRun.open(runner) as base, RunsAhead.open(runner) as ahead:
        schedule = Schedule(ahead, commit, base, assess)
        plan = await schedule.run_candidate()
        if findings.settled:  # The steps below would wait for a base that may still be being checked.
            return plan.assessment
        if corrected := await base.confirm_failures(plan.time_limits_of_fixed_checks()):
            findings.clear()
            plan = await schedule.start_again({**plan.assessment.base, **corrected})
        if all(map(plan.assessment.is_skipped, job.policy.checks)):
            findings.note(Ground.NO_CHECKS)
        await schedule.run_the_rest(plan, acceptance)
        if findings.deciding.verdict is Verdict.PASSED:
            await base.adopt(commit, plan.results)
    return plan.assessment


async def _attested_commit(host: Host, mirror: Mirror, manifest: ResultManifest, base: str) -> str:
    """The commit in the bundle, after checking every digest."""
    candidate = manifest.candidate
    bundles = [artifact.digest for artifact in manifest.artifacts if artifact.kind == "bundle"]
    if manifest.base != base:
        raise _Mismatch(f"It was made on {manifest.base}, and the base is {base}.")
    if bundles != [candidate.digest]:
        raise _Mismatch("Its bundle is not the attested one.")
    try:
        digests = {artifact.digest for artifact in manifest.artifacts}
        digests -= {digest for digest in digests if host.artifacts.is_left_behind(digest)}
        paths = {digest: await asyncio.to_thread(host.artifacts.path, digest) for digest in digests}
        commit = await mirror.read_bundle(paths[candidate.digest], base)
    except IdkmeshError as error:
        if error.code is not FailureCode.RESULT_NORMALIZATION_ERROR:
            raise
        raise _Mismatch(str(error)) from error
    if (commit, await mirror.tree_of(commit)) != (candidate.commit, candidate.tree):
        raise _Mismatch(f"Its bundle holds {commit}, and the manifest names {candidate.commit}.")
    return commit
