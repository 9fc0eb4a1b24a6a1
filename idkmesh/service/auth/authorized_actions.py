"""The actions of an HTTP caller: the same steps as the command line's, after role and repository checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from idkmesh.domain.codes import FailureCode, Role
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused, UsageError
from idkmesh.domain.plans import PlanRequest
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.request import Request
from idkmesh.domain.work import WorkUnit
from idkmesh.policy.admission import AdmissionContext
from idkmesh.policy.authority import ROLES_FOR
from idkmesh.policy.decision_table import DECISIONS
from idkmesh.service.auth.access import Caller, find, repositories_of
from idkmesh.service.delegations import acceptance_files, attachments, combining, decisions, submit, tasks
from idkmesh.service.delegations.preview import Preview, Previewer
from idkmesh.service.installation import Installation
from idkmesh.store.config import read_project_policy
from idkmesh.store.home import Home
from idkmesh.store.keys import Identity
from idkmesh.store.ledger import Ledger

# The roles that may preview a task. Reading access is not enough, because a preview probes connections and so reads
# their secrets.
PREVIEWERS = (Role.PROPOSER, Role.DISPATCHER)


class DecisionRefused(Refused):
    """A decision that was not applied. `stale` means that the delegation changed after it was read."""

    def __init__(self, message: str, *, stale: bool) -> None:
        super().__init__(message, FailureCode.CONFLICT)
        self.stale = stale


@dataclass(frozen=True, kw_only=True)
class TaskRequest:
    """A task as an HTTP caller describes it, before its base commit and policy are pinned."""

    work: WorkUnit
    repository: str | None = None
    base: str | None = None
    connection: str | None = None
    first_connection: str | None = None
    ignore_failing: bool = False
    accept: tuple[tuple[str, str], ...] = ()
    """The path and the text of each acceptance test file."""
    attach: tuple[attachments.NamedContent, ...] = ()
    plan: PlanRequest | None = None


def _granted_folder(home: Home, ledger: Ledger, caller: Caller, wanted: str | None) -> Path:
    """The folder that the caller may work in.

    `wanted` is compared as text and never opened, so the caller learns nothing about other folders.
    """
    allowed = repositories_of(home, ledger, caller)
    if wanted is None and len(allowed) > 1:
        raise UsageError(f"Say which `repository`: {', '.join(allowed)}.")
    if found := next((name for name in allowed if wanted is None or name == wanted.rstrip("/")), None):
        return Path(found)
    raise Refused(
        f"{caller.name} may start work in {'only ' + ', '.join(allowed) if allowed else 'no repository'}. "
        "Give a token one with `idkmesh tokens api add --repository`, or run `idkmesh open` inside one.",
        FailureCode.AUTHORIZATION_ERROR,
    )


async def _build_request(
    installation: Installation, caller: Caller, task: TaskRequest
) -> tuple[Request, tasks.PinnedSource]:
    folder = _granted_folder(installation.home, installation.ledger, caller, task.repository)
    # Without this check, git would search the parent folders and could find another repository.
    if not (folder / ".git").exists():
        raise UsageError(f"The repository {folder} is gone. Put it back.")
    if task.work.is_question and task.accept:
        raise UsageError("A question changes nothing, so it takes no acceptance test. Leave one of them out.")
    if task.work.is_question and task.plan:
        raise UsageError("A question is answered in one run, so it takes no plan. Leave one of them out.")
    spec = tasks.SourceSpec(
        folder=folder, base=task.base, accept_contents=acceptance_files.by_path(task.accept)
    )
    pinned = await tasks.pin_source(installation, spec)
    work = attachments.attach(installation.artifacts, task.work, task.attach)
    request = tasks.request_for(
        installation,
        work,
        pinned,
        connection=task.connection,
        ignore_failing=task.ignore_failing,
        plan=task.plan,
    )
    return request.model_copy(update={"first_connection": task.first_connection}), pinned


async def resolve_route(
    installation: Installation, caller: Caller, work: WorkUnit, repository: str | None
) -> Preview:
    """What `route explain` shows, under the repository's policy or, with no repository, the default policy."""
    caller.require(*PREVIEWERS)
    if repository is None:
        return await Previewer(installation.registry, ProjectPolicy(), AdmissionContext()).preview(work)
    folder = _granted_folder(installation.home, installation.ledger, caller, repository)
    caller.require(*PREVIEWERS, under=read_project_policy(folder))
    return await Previewer.around(installation.registry, folder).preview(work)


async def preview(
    installation: Installation, caller: Caller, task: TaskRequest
) -> tuple[Request, Preview, list[str]]:
    """What `run --dry-run` shows: the request, its route and admission, and the notices for the user."""
    caller.require(*PREVIEWERS)
    request, pinned = await _build_request(installation, caller, task)
    caller.require(*PREVIEWERS, under=request.policy)
    return (
        request,
        await Previewer.for_request(installation.ledger, installation.registry, request).preview(
            request.work
        ),
        await pinned.notices(),
    )


def _ledger_key(ledger: Ledger, caller: Caller, shared_key: str, request: Request) -> str:
    """The idempotency key to store the request under.

    A key must be unique across all repositories. If a repository that the caller cannot see already uses the key, a
    suffix is added.
    """
    assert request.work.source
    own_key, holder = f"{shared_key} {request.work.source.repository}", ledger.by_key(shared_key)
    is_foreign = holder and not caller.sees(holder.source.repository)
    return own_key if is_foreign or ledger.by_key(own_key) else shared_key


def is_delegated(ledger: Ledger, caller: Caller, request: Request, key: str | None) -> bool:
    """Whether `create` would return an existing delegation."""
    shared_key = submit.key_for(request, key, again=False)
    return ledger.by_key(_ledger_key(ledger, caller, shared_key, request)) is not None


async def create(
    installation: Installation,
    caller: Caller,
    task: TaskRequest,
    *,
    key: str | None = None,
    again: bool = False,
) -> tuple[Delegation, bool]:
    caller.require(Role.DISPATCHER)
    request, pinned = await _build_request(installation, caller, task)
    # Check the role before storing the request. Routing checks it too, but by then the refused request would have
    # used up the task's idempotency key.
    caller.require(Role.DISPATCHER, under=request.policy)
    shared_key = submit.key_for(request, key, again)
    # The loop repeats only if a request of another repository took the key at the same moment.
    while True:
        chosen = _ledger_key(installation.ledger, caller, shared_key, request)
        try:
            [(d, is_new)] = await submit.submit_all(installation, {chosen: request}, pinned, caller.signer)
        except IdkmeshError:
            if _ledger_key(installation.ledger, caller, shared_key, request) == chosen:
                raise
        else:
            if caller.sees(d.source.repository):
                return d, is_new


async def combine(
    installation: Installation, caller: Caller, names: Sequence[str], *, again: bool = False
) -> tuple[Delegation, bool]:
    caller.require(Role.DISPATCHER)
    members = combining.members_named(
        installation.ledger, names, lambda name: find(installation.ledger, caller, name)
    )
    request = await combining.request_for(installation, members, None)
    caller.require(Role.DISPATCHER, under=request.policy)
    d, is_new = await combining.start(installation, request, again=again, signer=caller.signer)
    return find(installation.ledger, caller, d.id), is_new


async def decide(
    installation: Installation, caller: Caller, name: str, decision: decisions.DecisionRequest
) -> Delegation:
    """Sign the decision for the state that the caller read, so that it is refused if the state has changed."""
    d = find(installation.ledger, caller, name)
    caller.require(*ROLES_FOR[decision.action], under=d.policy)
    is_bound = DECISIONS[decision.action].needs_current_view
    if is_bound and not (decision.subject and decision.evidence):
        raise UsageError("Send `subject` and `evidence_digest` as they were when you read the delegation.")
    decision = await decisions.prepare(installation, d, decision, is_owner=caller.signer is Identity.OWNER)
    signal = decisions.sign(installation, d, decision, caller.signer)
    try:
        return await decisions.send(installation, d, signal, other_host_seconds=0)
    except Refused as refusal:
        now = installation.ledger.get(d.id)
        if is_bound and (decision.subject, decision.evidence) != (now.subject, now.evidence):
            message = (
                f"Nothing was decided: {d.id} has changed since you read it. Read it again, then decide."
            )
            raise DecisionRefused(message, stale=True) from None
        raise DecisionRefused(str(refusal), stale=False) from None
