"""Cancelling or stopping without the service, so that an agent stops even when Temporal or the worker hangs."""

import asyncio
from contextlib import suppress

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.signed import Decision, Signed
from idkmesh.execution import awake
from idkmesh.policy.lifecycle import decisions, steps
from idkmesh.service.installation import Installation
from idkmesh.store.transaction import LedgerTransaction

# If the service has not applied a cancellation within this time, the command applies it directly.
SERVICE_SECONDS = 5


async def cancel_with_fallback(
    installation: Installation, signal: Signed[Decision], through_service: asyncio.Task[Delegation]
) -> Delegation:
    """Wait for the service to cancel the delegation, and cancel it from this process if the service does not."""
    try:
        with suppress(TimeoutError):
            async with awake.timeout(SERVICE_SECONDS):
                await asyncio.wait([through_service])
        if through_service.done() and not _is_service_fault(through_service.exception()):
            return through_service.result()
        await _cancel_directly(installation, signal)
        with suppress(TimeoutError, IdkmeshError):  # The workflow frees the slot once it runs again.
            async with awake.timeout(SERVICE_SECONDS * 2):
                return await through_service
        return installation.ledger.get(signal.message.delegation)
    finally:
        through_service.cancel()


def _is_service_fault(error: BaseException | None) -> bool:
    return isinstance(error, IdkmeshError | OSError) and not isinstance(error, Refused)


async def _cancel_directly(installation: Installation, signal: Signed[Decision]) -> None:
    """Record the cancellation under the same rules as the workflow's activity, and then stop the agent."""
    ledger, registry = installation.ledger, installation.live_registry.last_valid()
    signer = installation.keys.signer(signal, registry.config.keys)
    d = await ledger.read(ledger.get, signal.message.delegation)
    if signal.nonce not in d.nonces:
        try:
            decisions.effect_of(d, signal, signer)
        except Refused as refusal:
            raise Refused(f"Refused for {d.id}: {refusal}.") from None

    def record(change: LedgerTransaction) -> None:
        if signal.nonce not in change.delegation.nonces:
            decisions.decide(change, signal, signer, decisions.DecisionAttachments(), registry.profiles)

    async def stop_agent() -> bool:
        with suppress(IdkmeshError, OSError):
            if d.live_run:
                dispatch = steps.run_job(d).dispatch
                return await registry.agent(dispatch).cancel(dispatch)
        return False

    try:
        d = (await ledger.commit(d.id, record)).delegation
    except IdkmeshError as error:
        lead = "The agent was stopped, but the" if await stop_agent() else "The"
        raise IdkmeshError(
            f"{lead} decision is not recorded, so the work may resume. {error}", error.code
        ) from error
    if d.cancelling or (d.live_run and d.live_run.overdue):
        await stop_agent()
    records = d.plan_progress.records if d.plan_progress else ()
    others = [ledger.get(record.delegation).runs[-1] for record in records if record.is_stopping]
    for run in (*others, *(d.writer_runs[-1:] if d.is_stopping_writer else ())):
        dispatch = run.dispatch.model_copy(update={"handle": run.handle})
        with suppress(IdkmeshError, OSError):
            await registry.agent(dispatch).cancel(dispatch)
