"""Step 6: verify, with an identity and a queue of its own."""

import asyncio
import json
import logging
from datetime import UTC, datetime, timedelta

from temporalio import activity

from idkmesh import verification
from idkmesh.activities.admit import situation
from idkmesh.activities.control import Control
from idkmesh.activities.station import Station
from idkmesh.connectors.protocol import ModelDriver
from idkmesh.domain.codes import Role, Verdict
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import Baseline, VerificationResult
from idkmesh.domain.jobs import CheckJob, Discovery, Finding, Opinion, ReviewJob
from idkmesh.domain.position import Position, Step
from idkmesh.domain.review import Review
from idkmesh.domain.signed import Signed
from idkmesh.policy.admission import Situation, possible_reviewers
from idkmesh.policy.process import groups, intake, results, steps
from idkmesh.store.artifacts import ArtifactDamaged
from idkmesh.store.keys import Identity
from idkmesh.store.ledger import Change

_LOOK_FOR_MONEY_AGAIN = timedelta(seconds=3)

log = logging.getLogger(__name__)


class Verifying(Station):
    @activity.defn
    async def check(self, signed: Signed[CheckJob]) -> Signed[Finding]:
        async with self.working_on(signed) as job:
            baseline = result = None
            try:
                if job.manifest:
                    result = await verification.verify(self.host, job, verifier=Identity.VERIFIER)
                else:
                    baseline = await verification.check_base(self.host, job)
            except OSError:
                raise  # A full disk, say. It delays the verdict, and does not count against anything.
            except Exception as error:
                log.exception("The verifier failed on %s", job.delegation)
                baseline, result = _unjudged(
                    job, f"The verifier failed with {type(error).__name__}; see its log"
                )
            finding = Finding(
                delegation=job.delegation, job=job.fingerprint(), baseline=baseline, result=result
            )
            return self.keys.sign(Identity.VERIFIER, finding)


class Reviewing(Station):
    @activity.defn
    async def review(self, signed: Signed[ReviewJob]) -> Signed[Opinion]:
        async with self.working_on(signed) as job:
            model = self.registry.last_valid().drivers.get(job.reviewer)
            gone = Review(
                candidate=job.manifest.candidate.digest, missing=f"{job.reviewer} is not a model any more."
            )
            review = await model.review(self.host, job) if isinstance(model, ModelDriver) else gone
            return self.keys.sign(Identity.CONNECTOR, Opinion(delegation=job.delegation, review=review))


class Judging(Control):
    """Where only another control step can follow, it follows at once, which saves Temporal a round."""

    @activity.defn
    async def record_discovery(self, signed: Signed[Discovery]) -> Position:
        d = await self.change_on(
            signed,
            Role.WORKER,
            lambda change: results.record_discovery(change, signed.message, self.connections),
        )
        return await self._request_verification(d)

    @activity.defn
    async def request_verification(self) -> Position:
        return await self._request_verification(await self.read())

    async def _request_verification(self, d: Delegation) -> Position:
        if steps.next_step(d) is not Step.REQUEST_VERIFICATION:
            return self.position(d)
        registry, run = self.registry.last_valid(), d.current
        assert run and run.manifest
        try:
            paths = json.loads(
                await asyncio.to_thread(registry.host.artifacts.read, run.manifest.artifact("paths").digest)
            )
        except ArtifactDamaged:
            # The verifier finds the same damage, and blocks.
            paths = [file.path for file in run.manifest.summary.listed]
        return await self.advance(
            lambda change: results.request_verification(change, registry.config.ceilings, paths)
        )

    @activity.defn
    async def record_finding(self, signed: Signed[Finding]) -> Position:
        def record(change: Change) -> None:
            job, finding = steps.check_job(change.delegation), signed.message
            trusted = self.trusts(change, signed, Role.VERIFIER)
            if steps.next_step(change.delegation) not in (Step.CHECK_BASE, Step.VERIFY):
                return
            if trusted and finding.job != job.fingerprint():
                change.ignore(finding.purpose, "it answers an earlier question")
                return
            baseline, result = finding.baseline, finding.result
            if not trusted:
                baseline, result = _unjudged(job, "The answer was not signed by a verifier")
            if result:
                results.record_verification(change, result, self.connections)
            elif baseline:
                intake.record_baseline(change, baseline)
                self.bases.remember(change.delegation, self.registry.version(), baseline)

        return await self._present(await self.change(record))

    @activity.defn
    async def record_review(self, signed: Signed[Opinion] | None) -> Position:
        def record(change: Change) -> None:
            lost = Review(candidate=change.delegation.subject, missing="The reviewer's answer was lost.")
            trusted = signed is not None and self.trusts(change, signed, Role.WORKER)
            results.record_review(change, signed.message.review if signed and trusted else lost)

        return await self.advance(record)

    @activity.defn
    async def present(self) -> Position:
        return await self._present(await self.read())

    async def _present(self, d: Delegation) -> Position:
        # An earlier try may have stored the win, and failed before it told the rivals.
        if steps.next_step(d) is not Step.PRESENT and not d.won_race:
            return self.position(d)
        registry, names = self.registry.last_valid(), []
        if results.awaits_review(d) and d.current and d.current.reroute:
            known = intake.situation_of(d, registry.config.ceilings, Situation())
            names = possible_reviewers(d.current.reroute, registry.profiles, known)
        faults = await registry.health_for_admission(names)

        def conclude(change: Change) -> None:
            rivals = change.rivals()
            if rivals and not results.awaits_review(change.delegation):
                groups.finish_race(change, rivals)
            is_needed = results.awaits_review(change.delegation)
            results.present(
                change, registry.profiles, situation(change, registry, faults) if is_needed else Situation()
            )

        d = await self.change(conclude)
        await self.stop_rivals(d)
        pause = {"not_before": datetime.now(UTC) + _LOOK_FOR_MONEY_AGAIN}
        return self.position(d).model_copy(update=pause if results.waits_for_money(d) else {})


def _unjudged(job: CheckJob, why: str) -> tuple[Baseline | None, VerificationResult | None]:
    if not job.manifest:
        return Baseline(cannot_run=why), None
    candidate = job.manifest.candidate.digest
    return None, VerificationResult(
        verdict=Verdict.VERIFIER_UNAVAILABLE, candidate=candidate, verifier=Identity.CONTROL, summary=why
    )
