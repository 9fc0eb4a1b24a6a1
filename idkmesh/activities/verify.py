"""Step 6: verify. The verifier has its own signing key and task queue."""

import asyncio
import json
import logging
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from idkmesh import verification
from idkmesh.activities.admit import admission_context
from idkmesh.activities.control import ControlActivities
from idkmesh.activities.worker import WorkerActivities
from idkmesh.connectors.protocol import ModelDriver
from idkmesh.connectors.registry import Registry
from idkmesh.domain.codes import Duty, Role, Verdict
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.events import BaseChecked
from idkmesh.domain.evidence import Baseline, VerificationResult
from idkmesh.domain.jobs import CheckJob, CheckReport, Discovery, ReviewJob, ReviewReport
from idkmesh.domain.next_step import NextStep, Step
from idkmesh.domain.review import REVIEW_TIMEOUT_SECONDS, Review
from idkmesh.domain.signed import Signed
from idkmesh.execution.paid_calls import PaidCall
from idkmesh.policy.admission import AdmissionContext, possible_reviewers
from idkmesh.policy.lifecycle import before_run, children, groups, results, steps, writers
from idkmesh.policy.plans import whole
from idkmesh.store.artifacts import ArtifactDamaged
from idkmesh.store.disk_space import wait_for_free_space
from idkmesh.store.keys import Identity
from idkmesh.store.transaction import LedgerTransaction
from idkmesh.verification.clashes import with_clashes

_RETRY_PAUSE = timedelta(seconds=3)
_LONGEST_REVIEW_SECONDS = REVIEW_TIMEOUT_SECONDS + 30
_REVIEW_LOST = "The worker stopped before the reviewer's answer arrived."

log = logging.getLogger(__name__)


class VerifyActivities(WorkerActivities):
    """Runs the checks on a base or a candidate."""

    @activity.defn
    async def check(self, signed: Signed[CheckJob]) -> Signed[CheckReport]:
        async with self.working_on(signed) as job:
            return await self._check(job, may_defer=True)

    @activity.defn
    async def check_base_beside(self, signed: Signed[CheckJob]) -> Signed[CheckReport]:
        async with self.working_on(signed) as job:
            if await verification.is_being_checked(self.host, job):
                # Temporal retries the activity. Waiting here would keep a candidate out of this verifier slot.
                raise ApplicationError(
                    "Another job is checking this base", category=ApplicationErrorCategory.BENIGN
                )
            return await self._check(job, may_defer=False)

    async def _check(self, job: CheckJob, *, may_defer: bool) -> Signed[CheckReport]:
        host, baseline, result = self.host, None, None
        await wait_for_free_space(host.home.root)
        try:
            if job.manifest:
                result = await verification.verify(host, job, verifier=Identity.VERIFIER)
                result = await with_clashes(host, job, result)
                # Whether to retry depends on whether the base has these failures too. The control worker may not have
                # the base's results yet, so send them along.
                baseline = await verification.stored_baseline(host, job) if result.retryable else None
            else:
                early = (
                    await verification.early_baseline(host, job, may_run_tests=True) if may_defer else None
                )
                baseline = early or await verification.check_base(host, job)
        except OSError:
            raise  # For example a full disk. Temporal retries the activity, and no attempt is counted.
        except Exception as error:
            log.exception("The verifier failed on %s", job.delegation)
            baseline, result = _unavailable_result(
                job, f"The verifier failed with {type(error).__name__}; see its log"
            )
        report = CheckReport(
            delegation=job.delegation, job=job.fingerprint(), baseline=baseline, result=result
        )
        return self.keys.sign(Identity.VERIFIER, report)


class ReviewActivities(WorkerActivities):
    """Asks the independent reviewer once, however often Temporal runs the activity."""

    @activity.defn
    async def review(self, signed: Signed[ReviewJob]) -> Signed[ReviewReport]:
        async with self.working_on(signed) as job:
            call = PaidCall(self.host.home, self.host.artifacts, job.call_key)
            answer = await call.send_once(lambda: self._ask(job), _LONGEST_REVIEW_SECONDS)
            review = Review.model_validate_json(answer) if answer else None
            report = ReviewReport(delegation=job.delegation, review=review, order=job.order)
            return self.keys.sign(Identity.CONNECTOR, report)

    async def _ask(self, job: ReviewJob) -> bytes:
        model = self.registry.last_valid().drivers.get(job.reviewer)
        gone = Review(
            candidate=job.manifest.candidate.digest, missing=f"{job.reviewer} is not a model any more."
        )
        review = await model.review(self.host, job) if isinstance(model, ModelDriver) else gone
        return review.model_dump_json().encode()


class VerdictActivities(ControlActivities):
    """Records discoveries, verdicts and reviews. Consecutive control steps share one activity, for speed."""

    @activity.defn
    async def record_discovery(self, signed: Signed[Discovery]) -> NextStep:
        def record(tx: LedgerTransaction) -> None:
            is_plan = tx.delegation.duty is Duty.PLAN and not signed.message.obstacle
            (whole.record_planner if is_plan else results.record_discovery)(
                tx, signed.message, self.connections
            )
            if tx.delegation.request.parent:
                writers.record_discovery(tx, signed.message)

        return await self._request_verification(await self.transact_if_signed(signed, Role.WORKER, record))

    @activity.defn
    async def request_verification(self) -> NextStep:
        return await self._request_verification(await self.read())

    async def _request_verification(self, d: Delegation) -> NextStep:
        if d.awaits_tests and (d := await self.transact(children.stop_waiting_if_late)).awaits_tests:
            return self.next_step(d, Step.AWAIT_TESTS)
        if steps.next_step(d) is not Step.REQUEST_VERIFICATION:
            return self.next_step(d)
        registry, run = self.registry.last_valid(), d.candidate_run
        assert run and run.manifest
        try:
            paths = json.loads(
                await asyncio.to_thread(registry.host.artifacts.read, run.manifest.artifact("paths").digest)
            )
        except ArtifactDamaged:
            # The full list of changed paths is damaged, so route by the summary's shorter list. The verifier
            # will find the same damage, and block the delegation.
            paths = [file.path for file in run.manifest.summary.listed]
        return await self.transact_and_plan(
            lambda tx: results.request_verification(tx, registry.config.ceilings, paths)
        )

    @activity.defn
    async def record_finding(self, signed: Signed[CheckReport]) -> NextStep:
        def record(tx: LedgerTransaction) -> None:
            job, report = steps.check_job(tx.delegation), signed.message
            trusted = self.trusts(tx, signed, Role.VERIFIER)
            if steps.next_step(tx.delegation) not in (Step.CHECK_BASE, Step.VERIFY):
                return
            if trusted and report.job != job.fingerprint():
                tx.ignore(report.purpose, "it is the reply to an earlier check job")
                return
            baseline, result = report.baseline, report.result
            if not trusted:
                baseline, result = _unavailable_result(job, "The answer was not signed by a verifier")
            if result:
                if baseline and tx.delegation.awaits_baseline and job.source == tx.delegation.source:
                    tx.add(BaseChecked(baseline=baseline))
                results.record_verification(tx, result, self.connections)
            elif baseline:
                before_run.record_baseline(tx, baseline)
                self.bases.remember(tx.delegation, self.registry.version(), baseline)

        return await self._present(await self.transact(record))

    @activity.defn
    async def record_base_beside(self, signed: Signed[CheckReport]) -> None:
        def record(tx: LedgerTransaction) -> None:
            job, report = steps.base_job(tx.delegation), signed.message
            if job and report.baseline and report.job == job.fingerprint():
                tx.add(BaseChecked(baseline=report.baseline))

        await self.transact_if_signed(signed, Role.VERIFIER, record)

    @activity.defn
    async def record_review(self, signed: Signed[ReviewReport] | None) -> NextStep:
        """Record the result of the pending independent review.

        If the reply is missing, untrusted or for another request, the review stays pending, and its activity
        runs again.
        """

        def record(tx: LedgerTransaction) -> None:
            if not (order := tx.delegation.pending_review):
                return
            if signed and self.trusts(tx, signed, Role.WORKER) and signed.message.order == order.number:
                if signed.message.review:
                    results.record_review(tx, signed.message.review)
                else:
                    results.record_lost_review(tx, _REVIEW_LOST)
            elif not order.number:
                # Version 0.1 requested this review, and did not record whether it was sent.
                results.record_lost_review(tx, _REVIEW_LOST)

        next_step = await self.transact_and_plan(record)
        return _after_a_pause(next_step) if next_step.step is Step.REVIEW else next_step

    @activity.defn
    async def present(self) -> NextStep:
        return await self._present(await self.read())

    async def _present(self, d: Delegation) -> NextStep:
        # An earlier attempt may have stored the win and failed before it cancelled the other racers.
        if steps.next_step(d) is not Step.PRESENT and not d.won_race:
            return self.next_step(d)
        registry, names = self.registry.last_valid(), []
        if results.awaits_review(d) and d.candidate_run and d.candidate_run.reroute:
            known = before_run.admission_context_of(d, registry.config.ceilings, AdmissionContext())
            names = possible_reviewers(d.candidate_run.reroute, registry.profiles, known)
        faults = await registry.health_for_admission(names)
        costs = await asyncio.to_thread(_highest_review_costs, d, registry, names) if names else {}

        def conclude(tx: LedgerTransaction) -> None:
            rivals = tx.rivals()
            if rivals and not results.awaits_review(tx.delegation):
                groups.finish_race(tx, rivals)
            is_needed = results.awaits_review(tx.delegation)
            observed = admission_context(tx, registry, faults) if is_needed else AdmissionContext()
            results.present(tx, registry.profiles, observed, costs)

        d = await self.transact(conclude)
        await self.stop_rivals(d)
        return _after_a_pause(self.next_step(d)) if results.waits_for_budget(d) else self.next_step(d)


def _after_a_pause(next_step: NextStep) -> NextStep:
    return next_step.model_copy(update={"not_before": datetime.now(UTC) + _RETRY_PAUSE})


def _highest_review_costs(d: Delegation, registry: Registry, reviewers: Sequence[str]) -> dict[str, float]:
    from idkmesh.connectors.models.drivers import ModelConnection
    from idkmesh.connectors.models.reviewer import highest_cost  # Imported late: it loads the HTTP client.

    assert d.candidate_run and d.candidate_run.manifest
    diff_bytes = d.candidate_run.manifest.artifact("diff").size
    return {
        name: highest_cost(tariff, diff_bytes)
        for name in reviewers
        if isinstance(model := registry.drivers[name], ModelConnection) and (tariff := model.tariff())
    }


def _unavailable_result(job: CheckJob, why: str) -> tuple[Baseline | None, VerificationResult | None]:
    if not job.manifest:
        return Baseline(cannot_run=why), None
    candidate = job.manifest.candidate.digest
    return None, VerificationResult(
        verdict=Verdict.VERIFIER_UNAVAILABLE, candidate=candidate, verifier=Identity.CONTROL, summary=why
    )
