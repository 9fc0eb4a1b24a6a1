"""Signing a person's decision, sending it, and learning whether it was accepted."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.codes import Action, BlockReason, FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused, UsageError
from idkmesh.domain.events import Ignored
from idkmesh.domain.hosted import Actor
from idkmesh.domain.line_comments import ReviewComment
from idkmesh.domain.model import digest_of
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.signed import MAX_NOTE_CHARACTERS, Decision, Signed, Submission
from idkmesh.domain.work import clean_text
from idkmesh.policy.decision_table import BUDGET, DECISIONS, REFRESH_POLICY, RUN, OptionValue, action_for
from idkmesh.service.delegations.branches import branch_needs_other_host, create_pending_branch
from idkmesh.service.delegations.merges import refuse_if_merged
from idkmesh.service.delegations.watch import changes, is_idle, wait_until
from idkmesh.service.installation import Installation
from idkmesh.store.config import read_project_policy
from idkmesh.store.keys import Identity, Signer
from idkmesh.workflows.names import Signal

ANSWER_SECONDS = 120
STOP_SECONDS = 10
_SHORTEST_SUBJECT = 6


@dataclass(frozen=True)
class DecisionRequest:
    """A decision as a person asked for it, before it is signed."""

    action: Action
    subject: str | None = None
    evidence: str | None = None
    text: str | None = None
    options: Mapping[str, OptionValue] = field(default_factory=dict)
    """The options that the user gave, by name."""
    comments: tuple[ReviewComment, ...] = ()
    """Comments on lines, which `prepare` adds to the text of a revision."""
    submission: Submission | None = None
    policy: ProjectPolicy | None = None
    commit: CandidateReference | None = None

    @classmethod
    def from_command(
        cls, verb: str, flags: Mapping[str, str], text: str | None, subject: str | None
    ) -> "DecisionRequest":
        """Build a request from the command line or a comment. `flags` maps each given flag to its value."""
        action = action_for(verb, flags)
        given = [option for option in DECISIONS[action].options if option.flag in flags]
        options = {option.name: option.parse(flags[option.flag]) for option in given}
        return cls(action, subject=subject, text=text, options=options)


def _subject(d: Delegation, request: DecisionRequest) -> str:
    """The full digest of the candidate that the decision is about. The user may have typed only a prefix."""
    if request.subject is None:
        is_named = RUN.name in request.options or d.is_on_local_branch
        if len(d.shown) > 1 and DECISIONS[request.action].judges_candidate and not is_named:
            raise Refused(
                f"{d.id} has shown more than one candidate, so name the one that you saw with --subject. "
                f"`idkmesh show {d.id}` has the present one."
            )
        return d.subject
    typed = request.subject.strip().lower().removeprefix("sha256:")
    if len(typed) < _SHORTEST_SUBJECT or set(typed) - set("0123456789abcdef"):
        raise UsageError(
            f"--subject takes a candidate's digest or its start, as `idkmesh show {d.id}` prints it."
        )
    known = (d.subject, *(run.candidate.digest for run in d.runs if run.candidate))
    # A digest that matches no candidate is still sent, so that the ledger records the refusal.
    unknown = f"sha256:{typed}" if len(typed) == 64 else digest_of(typed.encode())
    found = next((digest for digest in known if digest.startswith(f"sha256:{typed}")), unknown)
    # With `--run`, the person may also name that run's own candidate.
    chosen = (
        run.candidate for number, run in enumerate(d.runs, 1) if number == request.options.get(RUN.name)
    )
    return d.subject if any(each and each.digest == found for each in chosen) else found


async def prepare(
    installation: Installation, d: Delegation, request: DecisionRequest, *, is_owner: bool = False
) -> DecisionRequest:
    """Do the work that `sign` needs: quote commented code, check the base, add tests or fetch a new policy.

    `is_owner` says that the decision is by this home's owner, whose git signing key may then be used.
    """
    await refuse_if_merged(installation, d)
    if request.comments:
        from idkmesh.service.delegations.line_comments import revision_text

        if request.action is not Action.REVISE:
            raise UsageError("Only a revision takes comments. Leave them out, or ask for a revision.")
        return replace(request, text=await revision_text(installation, d, request.text, request.comments))
    if request.action is Action.APPROVE:
        from idkmesh.service.delegations import approving

        options, commit = await approving.prepare(
            installation, d, request.options, request.text, is_owner=is_owner
        )
        return replace(request, options=options, commit=commit)
    if request.action is Action.REFRESH:
        from idkmesh.service.delegations.manual_edits import on_newer_base

        if not (moved := await on_newer_base(installation, d, None)):
            raise Refused("The candidate is on the current base already.")
        return replace(request, submission=moved)
    if not 0 <= float(request.options.get(BUDGET.name, 0)) < math.inf:
        raise UsageError("--budget must be a number of dollars, such as 20.")
    if request.action is Action.EDIT_PLAN:
        from idkmesh.policy.plans.reading import read_plan

        read_plan(request.text or "")
    if request.action is Action.ADD_TESTS:
        from idkmesh.service.delegations.manual_edits import with_acceptance_tests

        return replace(request, submission=await with_acceptance_tests(installation, d))
    if not (REFRESH_POLICY.name in request.options and d.source.hosted):
        return request
    from idkmesh.service.forge import sources

    return replace(request, policy=(await sources.pin_again(installation.registry, d)).policy)


def _local_policy(d: Delegation) -> ProjectPolicy:
    if not (repository := Path(d.source.repository)).is_dir():
        raise UsageError(f"The repository {repository} is gone, and its policy with it. Put it back.")
    return read_project_policy(repository)


def sign(
    installation: Installation, d: Delegation, request: DecisionRequest, signer: Signer = Identity.OWNER
) -> Signed[Decision]:
    policy = None
    if REFRESH_POLICY.name in request.options:
        policy = installation.artifacts.put((request.policy or _local_policy(d)).model_dump_json().encode())
    # A refreshed policy is stored as an artifact, and the decision holds its digest. Every other option is a field
    # of the decision.
    options: dict[str, Any] = {
        key: value for key, value in request.options.items() if key != REFRESH_POLICY.name
    }
    decision = Decision(
        delegation=d.id,
        action=request.action,
        subject=_subject(d, request),
        evidence=request.evidence or d.evidence,
        text="" if request.text is None else clean_text(request.text, "text", MAX_NOTE_CHARACTERS),
        policy=policy,
        submission=request.submission,
        commit=request.commit,
        **options,
    )
    return installation.keys.sign(signer, decision, signer.act if isinstance(signer, Actor) else None)


async def send(
    installation: Installation,
    d: Delegation,
    signal: Signed[Decision],
    other_host_seconds: float = STOP_SECONDS,
) -> Delegation:
    """Send a signed decision, and return the delegation once it is applied. Raises `Refused` with the reason.

    `other_host_seconds` limits the wait for a branch that only another machine can create, because that machine
    may run no worker.
    """
    sending = _send(installation, d, signal, other_host_seconds)
    # Only `cancel` or `stop` on a single host can be applied without the service. In a cluster the agent is on another
    # host, and only the control host knows which keys to trust.
    if signal.message.action not in (Action.CANCEL, Action.STOP) or installation.is_multi_host:
        return await sending
    from idkmesh.service.delegations.cancelling import cancel_with_fallback

    return await cancel_with_fallback(installation, signal, asyncio.create_task(sending))


async def _send(
    installation: Installation, d: Delegation, signal: Signed[Decision], other_host_seconds: float
) -> Delegation:
    d, reconciling = await deliver(installation, d, signal), signal.message.action is Action.RECONCILE
    d = await create_pending_branch(installation, d)
    if DECISIONS[signal.message.action].waits_for_result:
        timeout = ANSWER_SECONDS if d.approval else STOP_SECONDS
        seconds = other_host_seconds if branch_needs_other_host(installation, d) else timeout
        d = await wait_until(installation, d, _is_reconciled if reconciling else is_idle, seconds)
    return d


def _is_reconciled(d: Delegation) -> bool:
    return d.reason != BlockReason.OUTCOME_UNKNOWN


async def deliver(installation: Installation, d: Delegation, signal: Signed[Any]) -> Delegation:
    """Send a signal to the workflow, and return as soon as the ledger records it as applied or refused."""
    await (await installation.temporal()).start(d, Signal.DECIDE, signal)
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            async for now, entries in changes(installation, d.id, after=d.seq):
                for event in (entry.event() for entry in entries if not entry.authoritative):
                    if isinstance(event, Ignored) and event.nonce == signal.nonce:
                        raise Refused(f"Refused for {d.id}: {event.why}.")
                if signal.nonce in now.nonces:
                    return now
    except TimeoutError:
        pass
    raise IdkmeshError(
        f"No worker has answered. The signal is kept and may yet apply: "
        f"see `idkmesh status` and `idkmesh show {d.id}`.",
        FailureCode.TIMEOUT,
    )
