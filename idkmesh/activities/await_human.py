"""Step 7: record a person's decision or a forge event, and create the branch after an approval."""

import asyncio
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from temporalio import activity

from idkmesh.activities.control import ControlActivities
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.events import Blocked
from idkmesh.domain.forge_events import ForgeMessage, Pushed
from idkmesh.domain.next_step import NextStep, Step
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.signed import Decision, Signed
from idkmesh.execution.branching import branch_outcome
from idkmesh.policy.instruction import instruction_for
from idkmesh.policy.lifecycle import decisions, groups, messages, pull_requests, steps
from idkmesh.store.artifacts import ArtifactDamaged
from idkmesh.store.disk_space import wait_for_free_space
from idkmesh.store.printed_signals import decrypted
from idkmesh.store.transaction import LedgerTransaction

_STRING = TypeAdapter(str)


class DecisionActivities(ControlActivities):
    """The activities that handle the `decide` signal and cancellation, and that create the approved branch."""

    @activity.defn
    async def record_decision(self, text: str) -> NextStep:
        with suppress(ValidationError):  # A client may send the JSON as a string.
            text = _STRING.validate_json(text)
        text = await asyncio.to_thread(decrypted, text, self.registry.last_valid().host.cipher)
        try:
            signal = Signed[Decision].model_validate_json(text)
        except ValidationError:
            with suppress(ValidationError):
                return await self._record_forge_event(Signed[ForgeMessage].model_validate_json(text))
            why = "it is not a signed decision; make one with --print-signal"
            return await self.transact_and_plan(lambda tx: tx.ignore("decide", why, text))
        signer, attachments = self.signer(signal), decisions.DecisionAttachments()
        if signer and (signal.message.policy or signal.message.submission):
            try:
                attachments = await asyncio.to_thread(self._attachments, await self.read(), signal.message)
            except (ArtifactDamaged, ValidationError):
                why = "what it refers to is no longer stored; run the command again"
                return await self.transact_and_plan(lambda tx: tx.ignore(signal.message.action, why))

        def record(tx: LedgerTransaction) -> None:
            sent = len(tx.delegation.messages)
            decisions.decide(tx, signal, signer, attachments, self.connections)
            if len(tx.delegation.messages) > sent:
                messages.route_again(tx, self.registry.last_valid().config.ceilings)
            if signer and tx.delegation.request.race:
                groups.settle_race(tx, signal.message, tx.rivals())

        return await self.transact_and_plan(record)

    async def _record_forge_event(self, signal: Signed[ForgeMessage]) -> NextStep:
        signer, instruction = self.signer(signal), ""
        if signer and isinstance(signal.message.fact, Pushed):
            instruction = await asyncio.to_thread(self._instruction, await self.read())
        return await self.transact_and_plan(
            lambda tx: pull_requests.apply_forge_event(tx, signal, signer, instruction)
        )

    def _instruction(self, d: Delegation) -> str:
        return self.registry.last_valid().host.artifacts.put(instruction_for(d).model_dump_json().encode())

    def _attachments(self, d: Delegation, decision: Decision) -> decisions.DecisionAttachments:
        artifacts = self.registry.last_valid().host.artifacts
        if decision.submission:
            artifacts.path(decision.submission.work.digest)
        return decisions.DecisionAttachments(
            policy=ProjectPolicy.model_validate_json(artifacts.read(decision.policy))
            if decision.policy
            else None,
            instruction=self._instruction(d) if decision.submission else "",
        )

    @activity.defn
    async def record_cancellation(self) -> NextStep:
        """Record a cancellation that came through Temporal. It has no signature, so `retry` can undo it."""
        return await self.transact_and_plan(lambda tx: decisions.cancel(tx, by="Temporal", is_unsigned=True))

    @activity.defn
    async def make_branch(self) -> NextStep:
        d, host = await self.read(), self.registry.last_valid().host
        if d.approval:
            await self.stop_rivals(d)
        if pull_requests.needs_publishing(d):
            return self.next_step(d, Step.PUSH)
        if not steps.needs_local_branch(d):
            return self.next_step(d)
        if host.config.is_multi_host and not Path(d.source.repository).is_dir():
            # The repository is on another machine. The user's next command there creates the branch.
            return self.next_step(d, Step.AWAIT_HUMAN)
        outcome = await branch_outcome(host, d)
        if isinstance(outcome, Blocked) and await wait_for_free_space(host.home.root):
            outcome = await branch_outcome(host, d)
        return await self.record_if_unchanged(d, outcome)
