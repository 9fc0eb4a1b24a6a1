"""The base of control activities. Each makes one ledger transaction and returns the workflow's next step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Protocol
from urllib.parse import quote

from temporalio import activity
from temporalio.exceptions import ApplicationError

from idkmesh.activities.baseline_cache import RecentBases
from idkmesh.connectors.registry import LiveRegistry
from idkmesh.domain.codes import Action, FailureCode, Role
from idkmesh.domain.connection import ConnectionProfile
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import UsageError
from idkmesh.domain.events import Event
from idkmesh.domain.next_step import NextStep, Step
from idkmesh.domain.signed import Decision, Signed
from idkmesh.domain.states import State
from idkmesh.policy.authority import Principal, denial
from idkmesh.policy.lifecycle import steps
from idkmesh.presentation.next_commands import next_commands
from idkmesh.presentation.plans import plan_of
from idkmesh.store.keys import Identity, Keys
from idkmesh.store.ledger import Ledger
from idkmesh.store.transaction import LedgerTransaction


class WorkflowNotifier(Protocol):
    """How a control activity reaches the workflows of other delegations."""

    async def after_commit(self, tx: LedgerTransaction) -> None:
        """Called right after each commit, before the commit's other side effects, for example to wake queued tasks."""

    async def send_decision(self, delegation: Delegation, decision: Signed[Decision]) -> None: ...


@dataclass(frozen=True)
class ControlActivities:
    """The base of the classes that hold control activities."""

    ledger: Ledger
    registry: LiveRegistry
    keys: Keys
    notifier: WorkflowNotifier
    bases: RecentBases

    @property
    def connections(self) -> tuple[ConnectionProfile, ...]:
        return self.registry.last_valid().profiles

    def signer(self, signed: Signed[Any]) -> Principal | None:
        return self.keys.signer(signed, self.registry.last_valid().config.keys)

    def trusts(self, tx: LedgerTransaction, signed: Signed[Any], role: Role) -> bool:
        """Whether a worker's reply is for this delegation, and is signed by a key with `role`.

        An untrusted reply is recorded as ignored.
        """
        why = denial(self.signer(signed), (role,))
        if not why and signed.message.delegation != tx.delegation.id:
            why = "it was signed for another delegation"
        if why:
            tx.ignore(signed.message.purpose, why)
        return not why

    async def read(self) -> Delegation:
        with _own_delegation() as delegation_id:
            return await self.ledger.read(self.ledger.get, delegation_id)

    async def transact(self, edit: Callable[[LedgerTransaction], None]) -> Delegation:
        with _own_delegation() as delegation_id:
            tx = await self.ledger.commit(delegation_id, edit, caller_wakes_queues=True)
        await self.notifier.after_commit(tx)
        return tx.delegation

    async def stop_rivals(self, d: Delegation) -> None:
        """If `d` has won a race, cancel the other delegations in the race. Safe to repeat."""
        for rival in await self.ledger.read(self.ledger.rivals, d) if d.won_race else ():
            if rival.is_open and not rival.approval:
                stop = Decision(
                    delegation=rival.id,
                    action=Action.CANCEL,
                    subject=rival.subject,
                    evidence=rival.evidence,
                    text=f"{d.id} won the race",
                )
                await self.notifier.send_decision(rival, self.keys.sign(Identity.CONTROL, stop))

    async def transact_and_plan(self, edit: Callable[[LedgerTransaction], None]) -> NextStep:
        return self.next_step(await self.transact(edit))

    async def transact_if_signed(
        self, answer: Signed[Any], role: Role, edit: Callable[[LedgerTransaction], None]
    ) -> Delegation:
        return await self.transact(lambda tx: edit(tx) if self.trusts(tx, answer, role) else None)

    async def record_if_unchanged(self, read: Delegation, event: Event) -> NextStep:
        """Record the event, unless the delegation has changed since the copy in `read` was loaded."""
        return await self.transact_and_plan(
            lambda tx: tx.add(event) if tx.delegation.turn == read.turn else None
        )

    def next_step(self, d: Delegation, step: Step | None = None) -> NextStep:
        step, sign = step or steps.next_step(d), self.keys.sign
        is_multi_host = self.registry.last_valid().config.is_multi_host
        if is_multi_host and step is Step.DISPATCH and steps.needs_a_host(d):
            step = Step.BIND
        checking = step in (Step.CHECK_BASE, Step.VERIFY)
        base_job = steps.base_job(d)
        return NextStep(
            state=d.state,
            step=step,
            turn=d.turn,
            details=_details(d),
            queue=steps.queue_for(d, step, is_multi_host=is_multi_host),
            tier=d.runs[-1].tier if d.runs else d.route and d.route.required_capability_tier,
            connection=d.runs[-1].connection if d.runs else None,
            not_before=steps.not_before(d, datetime.now(UTC)),
            run_job=sign(Identity.CONTROL, steps.run_job(d, step)) if step in steps.RUN_ACTIVITIES else None,
            check_job=sign(Identity.CONTROL, steps.check_job(d)) if checking else None,
            review_job=sign(Identity.CONTROL, steps.review_job(d)) if step is Step.REVIEW else None,
            base_job=base_job and sign(Identity.CONTROL, base_job),
        )


@contextmanager
def _own_delegation() -> Iterator[str]:
    """Yield the id of the calling workflow's delegation.

    If the ledger lacks it, fail the workflow without retries.
    """
    try:
        yield activity.info().workflow_id or ""
    except UsageError as error:
        if error.code is not FailureCode.NOT_FOUND:
            raise
        raise ApplicationError(str(error), type=error.code, non_retryable=True) from None


def _details(d: Delegation) -> str:
    """Markdown for the Temporal Web UI. It is not encrypted, so it contains no task, log or question."""
    lines = [f"**{d.state}**" + (f": `{d.reason}`" if d.reason else "")]
    for number, run in list(enumerate(d.runs, 1))[-10:]:
        outcome = run.verification.verdict if run.verification else run.failure or run.state
        lines.append(f"- Run {number} on `{run.connection}` at {run.tier}: `{outcome}`")
    lines += _links(d)
    if steps.next_step(d) is Step.AWAIT_HUMAN or d.state is State.BLOCKED:
        commands = "\n".join(command for command, _ in next_commands(d))
        lines += [
            f"\n```\n{commands}\n```\n",
            "To decide from here, add `--print-signal` to a command and send its output as the signal `decide`.",
        ]
    return "\n".join(lines)


def _links(d: Delegation) -> list[str]:
    """Links from a whole to its steps' workflows, and back.

    A step is named by its number, because its key is task text, which must stay out of Temporal.
    """

    def link(name: str) -> str:
        return f"[{name}](/namespaces/{quote(activity.info().workflow_namespace or '', safe='')}/workflows/{name})"

    if d.request.step:
        return [f"- A step of {link(d.request.step.whole)}"]
    plan = plan_of(d)
    return [
        f"- Step {number}: `{step.state}`" + (f", {link(step.delegation)}" if step.delegation else "")
        for number, step in enumerate(plan.steps if plan else (), 1)
    ] + [f"- Combines {link(part.key)}" for part in d.request.parts]
