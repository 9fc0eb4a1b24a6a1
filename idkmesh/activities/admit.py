"""Step 2: admit. One transaction both finds a free slot and budget and reserves them."""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from temporalio import activity

from idkmesh import verification
from idkmesh.activities.control import ControlActivities
from idkmesh.connectors.ensure_base import ensure_base
from idkmesh.connectors.registry import Registry
from idkmesh.domain.codes import BlockReason, FailureCode, Rejection
from idkmesh.domain.connection import ConnectionProfile, Fault
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.events import Blocked
from idkmesh.domain.evidence import Baseline
from idkmesh.domain.next_step import NextStep, Step
from idkmesh.domain.plans import Part
from idkmesh.domain.states import State
from idkmesh.execution.base_sharing import share_base
from idkmesh.execution.bundles import load_bundle
from idkmesh.execution.host import Host
from idkmesh.execution.parts import merge_parts
from idkmesh.policy import admission
from idkmesh.policy.admission import AdmissionContext, connections_to_probe
from idkmesh.policy.instruction import instruction_for
from idkmesh.policy.lifecycle import before_run, groups, steps, writers
from idkmesh.policy.plans import merges, whole
from idkmesh.store import batches, capacity
from idkmesh.store.mcp_budget import mcp_budget
from idkmesh.store.queues import queue_position
from idkmesh.store.transaction import LedgerTransaction


def admission_context(
    tx: LedgerTransaction, registry: Registry, faults: dict[str, list[Fault]], position: str | None = None
) -> AdmissionContext:
    d, config = tx.delegation, registry.config
    observed = capacity.observe(
        tx.connection, config, d.policy, d.source.project, tx.now, position or queue_position(d)
    )
    budgets = (
        (*observed.budgets, batches.budget(tx.connection, d.request.batch))
        if d.request.batch
        else observed.budgets
    )
    if d.request.step:
        budgets = (*budgets, whole.shared_budget(tx.other(d.request.step.whole)))
    if d.request.through_mcp:
        budgets = (*budgets, mcp_budget(tx.connection, config.ceilings, tx.now))
    observed = replace(observed, faults=faults, budgets=budgets, metered_prices=registry.metered_prices())
    return before_run.admission_context_of(d, config.ceilings, observed)


async def faults_for(d: Delegation, registry: Registry) -> dict[str, list[Fault]]:
    assert d.route
    await registry.load_prices()
    known = before_run.admission_context_of(d, registry.config.ceilings, AdmissionContext())
    return await registry.health_for_admission(connections_to_probe(d.route, registry.profiles, known))


def decide(tx: LedgerTransaction, registry: Registry, faults: dict[str, list[Fault]]) -> None:
    d = tx.delegation
    after, batch = d.request.after, d.request.batch
    if d.request.parent:
        before_run.admit(
            tx, _allowed(d.request.parent.connections, registry), admission_context(tx, registry, faults)
        )
    elif d.request.step:
        if d.state is State.QUEUED and not whole.held_by_whole(tx, tx.other(d.request.step.whole)):
            before_run.admit(tx, registry.profiles, admission_context(tx, registry, faults))
    elif (
        d.state is State.QUEUED
        and not (after and groups.held_by_predecessor(tx, tx.other(after)))
        and not (batch and groups.held_by_batch(tx, batches.load(tx.connection, batch, d.id)))
        and not (
            d.plan_progress
            and whole.held_by_steps(tx, registry.profiles, admission_context(tx, registry, faults))
        )
    ):
        if not (d.writer or d.plan_progress or d.request.parts) and admission.has_test_writer(
            registry.profiles
        ):
            rivals = [tx.related(rival.id) for rival in tx.rivals()]
            writers.plan(tx, rivals, registry.profiles, admission_context(tx, registry, faults))
        before_run.admit(tx, registry.profiles, admission_context(tx, registry, faults))


def admit_before_others(tx: LedgerTransaction, registry: Registry) -> None:
    """Admit a queued test writer ahead of the queue, if a connection that was full at its last try now has room."""
    d = tx.delegation
    if d.state is not State.QUEUED or not d.route or not d.admission:
        return
    full = [r.connection for r in d.admission.rejected if r.reasons == (Rejection.CAPACITY_UNAVAILABLE,)]
    connections, context = (
        _allowed(full, registry),
        admission_context(tx, registry, {}, capacity.FRONT_OF_QUEUE),
    )
    if admission.admit(d.route, connections, context).selected:
        before_run.admit(tx, connections, context)


def _allowed(names: Collection[str], registry: Registry) -> list[ConnectionProfile]:
    return [each for each in registry.profiles if each.name in names]


async def _share_result(host: Host, predecessor: Delegation) -> None:
    """Share the predecessor's candidate with the other hosts, since it becomes this delegation's base."""
    if (run := predecessor.candidate_run) and (work := predecessor.approved_work):
        commit = await load_bundle(host, run.source, work)
        await share_base(host, run.source.model_copy(update={"base": commit}))


async def _early_baseline(d: Delegation, host: Host) -> Baseline | None:
    """On a single host, read what the verifier has stored, so that the agent need not wait for a verifier's slot."""
    if d.baseline or not d.policy.checks or host.config.is_multi_host:
        return None
    return await verification.early_baseline(host, steps.check_job(d), may_run_tests=False)


class AdmitActivities(ControlActivities):
    """The activity that selects a connection for a queued delegation."""

    @activity.defn
    async def admit(self) -> NextStep:
        d = await self.read()
        if d.state is not State.QUEUED or not d.route:
            return self.next_step(d)
        version = self.registry.version()
        try:
            registry = self.registry.current()
        except UsageError as error:
            return await self.record_if_unchanged(
                d, Blocked(reason=FailureCode.CONFIGURATION_ERROR, detail=str(error))
            )
        if d.request.after and not d.moved_base and registry.config.is_multi_host:
            await _share_result(registry.host, await asyncio.to_thread(self.ledger.get, d.request.after))
        if parts := merges.parts_to_merge(d):
            return await self._merge(d, parts, registry)
        if hosted := d.source.hosted:
            from idkmesh.activities.forge_permissions import (
                obstacle_to_run,
            )  # Forge clients are slow to load.

            why = await obstacle_to_run(registry, hosted, is_question=d.request.work.is_question)
            if isinstance(why, datetime):
                return self.next_step(await self.read()).model_copy(update={"not_before": why})
            if why:
                blocked = Blocked(
                    reason=BlockReason.FORGE_PERMISSION_MISSING, detail=f"No agent was started. {why}"
                )
                return await self.record_if_unchanged(d, blocked)
        faults = await faults_for(d, registry)
        early, asked = await _early_baseline(d, registry.host), (d.source, d.policy)

        def admit(tx: LedgerTransaction) -> None:
            decide(tx, registry, faults)
            is_due = steps.next_step(tx.delegation) is Step.CHECK_BASE
            fitting = early if asked == (tx.delegation.source, tx.delegation.policy) else None
            if is_due and (baseline := self.bases.of(tx.delegation, version) or fitting):
                before_run.record_baseline(tx, baseline)

        d = await self.transact(admit)
        # If the config changed during the probes, run admission again instead of waiting. The config change
        # woke only the delegations that were already queued, so this one may have been missed.
        waits = d.state is State.QUEUED and version == self.registry.version()
        return self.next_step(d, Step.QUEUE if waits else None)

    async def _merge(self, d: Delegation, parts: tuple[Part, ...], registry: Registry) -> NextStep:
        """Merge the changes that the delegation builds on. The same parts always give the same commits."""
        try:
            await ensure_base(registry, d.source)
            merged = await merge_parts(registry.host, d.source, parts, as_series=not d.request.step)
        except IdkmeshError as error:
            return await self.record_if_unchanged(d, Blocked(reason=error.code, detail=str(error)))
        text = instruction_for(d).model_dump_json().encode()
        instruction = await asyncio.to_thread(registry.host.artifacts.put, text)
        return await self.transact_and_plan(lambda tx: merges.record_merge(tx, merged, instruction))
