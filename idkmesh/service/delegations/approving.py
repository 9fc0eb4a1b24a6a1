"""What an approval needs before it is signed: a usable branch name, and the commit that goes on the branch.

The commit is made in the approver's own process, because only that process may use the approver's signing key.
"""

from collections.abc import Mapping
from pathlib import Path

from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused
from idkmesh.domain.run import Run
from idkmesh.domain.signed import MAX_NOTE_CHARACTERS, Decision
from idkmesh.domain.work import clean_text
from idkmesh.execution.bundles import load_bundle, store_bundle
from idkmesh.execution.git import Repository, rewording
from idkmesh.execution.host import Host
from idkmesh.policy.commit_message import message_for, proposed_message
from idkmesh.policy.decision_table import OptionValue
from idkmesh.policy.lifecycle import decision_guards
from idkmesh.policy.lifecycle.earlier_runs import chosen_run
from idkmesh.service.delegations.merges import preview_merge, refuse_dropped_base
from idkmesh.service.installation import Installation


async def prepare(
    installation: Installation,
    d: Delegation,
    given: Mapping[str, OptionValue],
    text: str | None,
    *,
    is_owner: bool,
) -> tuple[dict[str, OptionValue], CandidateReference | None]:
    """The options to sign, and the commit to put on the branch if that is not the candidate's own."""
    options = dict(given)
    if "message" in options:
        options["message"] = clean_text(str(options["message"]), "commit message", MAX_NOTE_CHARACTERS)
    if "branch" in options:
        options["branch"] = clean_text(str(options["branch"]), "branch name", 200)
    if d.is_on_local_branch and d.branch:
        merge = await preview_merge(installation, d)
        if merge.deleted_branch or (merge.is_unsigned and is_owner):
            options.setdefault("branch", d.branch)
    trial = Decision.model_construct(text=text or "", **options)  # type: ignore[arg-type]
    try:
        decision_guards.approve(d, trial)
    except Refused:
        # Send the approval anyway. The workflow refuses it for the same reason, and records the refusal.
        return options, None
    run = chosen_run(d, trial.run)
    assert run
    # Drop a message or branch that equals the default, because a form sends its fields even if nobody edited them.
    unchanged = (
        {"message": proposed_message(d, run), "branch": d.wanted_branch} if not d.is_on_local_branch else {}
    )
    options = {name: value for name, value in options.items() if unchanged.get(name) != value}
    await refuse_dropped_base(installation, d.model_copy(update={"restored_run": run.id}))
    if d.source.hosted or d.request.step:
        return options, None
    repository = await Repository.find(folder) if (folder := Path(d.source.repository)).is_dir() else None
    is_foreign = trial.branch not in (None, d.default_branch, d.branch, *d.made_branches)
    if repository and is_foreign and trial.branch and (why := await repository.name_conflict(trial.branch)):
        raise Refused(f"Nothing was approved: {why}. Choose another name.", FailureCode.CONFLICT)
    signer = repository if is_owner and repository and await rewording.signs_commits(repository) else None
    message = trial.message or proposed_message(d, run)
    return options, await _commit(installation.registry.host, d, run, message, signer)


async def _commit(
    host: Host, d: Delegation, run: Run, message: str, signer: Repository | None
) -> CandidateReference | None:
    """The candidate's commit with the message and a signature. None if the candidate's own commit has them."""
    assert run.candidate
    if d.approval and d.approval.run == run.id and message == proposed_message(d, run) and not signer:
        return d.approval.commit
    is_edited = message != (run.commit_message or message_for(run.dispatch)).strip()
    if not is_edited and not signer:
        return None
    objects, commit = host.mirror(run.source).objects, await load_bundle(host, run.source, run.candidate)
    if not is_edited and await rewording.is_signed(objects.git, commit):
        return None
    message = message if is_edited else await rewording.message_of(objects, commit)
    parent = (
        await rewording.signed_parent(objects, run.source.base, commit, signer)
        if signer and run.dispatch.parts
        else None
    )
    written = await rewording.reworded(objects, commit, message, signer, parent)
    return (await store_bundle(host, run.source, written, "a person"))[0]
