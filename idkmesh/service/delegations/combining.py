"""The request for a combination: a new delegation whose candidate is the merge of other delegations' candidates."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from idkmesh.connectors.ensure_base import ensure_base
from idkmesh.connectors.registry import Registry
from idkmesh.domain.acceptance import MAX_FILES, AcceptanceTests, Author
from idkmesh.domain.codes import Verdict
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.evidence import shortened
from idkmesh.domain.plans import MAX_PARTS, Part
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.request import Inherited, Request
from idkmesh.domain.run import Run
from idkmesh.domain.states import NEEDS_A_PERSON, State
from idkmesh.domain.work import MAX_TASK_CHARACTERS, Source, WorkUnit
from idkmesh.execution.git.rebasing import is_ancestor
from idkmesh.service.delegations import submit, tasks
from idkmesh.service.installation import Installation
from idkmesh.store.config import read_project_policy
from idkmesh.store.keys import Identity, Signer
from idkmesh.store.ledger import Ledger
from idkmesh.store.summaries import summaries

_COMBINABLE = (*NEEDS_A_PERSON, State.APPROVED)


def members_named(
    ledger: Ledger, names: Sequence[str], find: Callable[[str], Delegation]
) -> list[Delegation]:
    """The delegations with these ids, each once. A batch's name stands for its verified or approved delegations."""
    found: dict[str, Delegation] = {}
    for name in names:
        is_batch = name.startswith("batch-") and name.isascii() and name.isprintable()
        batch = (
            summaries(ledger.database, (State.AWAITING_HUMAN_DECISION, State.APPROVED), group=name)
            if is_batch
            else []
        )
        for each in map(find, [row["id"] for row in reversed(batch)] or [name]):
            found.setdefault(each.id, each)
    if not 2 <= len(found) <= MAX_PARTS:
        raise UsageError(f"`combine` takes 2 to {MAX_PARTS} different changes, and was given {len(found)}.")
    return list(found.values())


async def request_for(
    installation: Installation, members: Sequence[Delegation], clone: Path | None
) -> Request:
    """`clone` is the repository that gets the branch if the members came from issues on a forge."""
    runs = {d.id: _run_of(d) for d in members}
    if other := next((d for d in members if d.source.project != members[0].source.project), None):
        raise UsageError(f"{members[0].id} and {other.id} belong to different repositories. Leave one out.")
    parts = _parts(members, runs)
    source = await _newest_base(installation.registry, [runs[part.key] for part in parts if not part.after])
    source, policy = await _local(installation, source, clone)
    share = MAX_TASK_CHARACTERS // 2 // len(members)
    work = WorkUnit(
        title=f"Combine {len(members)} changes",
        body="\n\n".join(shortened("\n\n".join((d.request.work.text, *d.notes)), share) for d in members),
        labels=tuple(sorted({label for d in members for label in d.request.work.labels})),
        source=source,
    )
    closed = {gate for d in members for gate in d.closed_gates(runs[d.id].reroute)}
    return Request(
        work=work,
        policy=policy,
        # If one change was allowed to leave the base's failures unfixed, the combination is allowed that too.
        ignore_failing=any(d.request.ignore_failing for d in members),
        parts=parts,
        acceptance=_acceptance(list(runs.values()), "person"),
        inherited=Inherited(
            opened_gates=tuple(sorted({gate for d in members for gate in d.opened_gates} - closed)),
            written_tests=_acceptance(list(runs.values()), "model"),
            shown_cases=tuple(case for d in members for case in d.shown_cases),
        ),
    )


async def start(
    installation: Installation, request: Request, *, again: bool = False, signer: Signer = Identity.OWNER
) -> tuple[Delegation, bool]:
    began = time.time()
    await installation.ensure_workers()
    return (
        await submit.store_and_start(
            installation, {submit.key_for(request, None, again): request}, signer, began
        )
    )[0]


def _run_of(d: Delegation) -> Run:
    run = d.candidate_run
    if d.request.step or d.request.parent:
        raise Refused(f"{d.id} is part of another delegation. Combine that one instead.")
    if d.state not in _COMBINABLE or d.live_run:
        advice = f"Wait for it with `idkmesh wait {d.id}`" if d.is_open else "Leave it out"
        raise Refused(f"{d.id} is {d.state}, so its change cannot be combined. {advice}.")
    if (
        not run
        or not run.verification
        or run.verification.verdict not in (Verdict.PASSED, Verdict.INCONCLUSIVE)
    ):
        raise Refused(f"{d.id} has no candidate that passes its checks. Leave it out, or `revise` it first.")
    return run


def _parts(members: Sequence[Delegation], runs: dict[str, Run]) -> tuple[Part, ...]:
    """A part for each member, in the given order, except that an `--after` task follows its predecessor."""
    by_id, parts = {d.id: d for d in members}, dict[str, Part]()

    def add(d: Delegation) -> None:
        run, earlier = runs[d.id], by_id.get(d.request.after or "")
        assert run.candidate
        builds_on = [earlier] if earlier and _is_result_of(earlier, run.source.base) else []
        for each in builds_on:
            add(each)
        after = tuple(each.id for each in builds_on)
        title = d.request.work.title[:200]
        part = Part(
            key=d.id,
            title=title,
            after=after,
            base=run.source.base,
            work=run.candidate,
            families=run.profile.families,
        )
        parts.setdefault(d.id, part)

    for member in members:
        add(member)
    return tuple(parts.values())


def _is_result_of(d: Delegation, commit: str) -> bool:
    return bool((work := d.approved_work) and work.commit == commit)


async def _newest_base(registry: Registry, runs: Sequence[Run]) -> Source:
    """The source whose base contains the bases of all the others."""
    by_base = {run.source.base: run for run in runs}
    newest, mirror = runs[0], registry.host.mirror(runs[0].source)
    for run in by_base.values():
        await ensure_base(registry, run.source)
    for run in by_base.values():
        newest = run if await is_ancestor(mirror, newest.source.base, run.source.base) else newest
    for run in by_base.values():
        if not await is_ancestor(mirror, run.source.base, newest.source.base):
            one, other = run.dispatch.delegation, newest.dispatch.delegation
            raise Refused(
                f"{one} and {other} start from commits of which neither contains the other. "
                "Move them to one base with `idkmesh refresh`."
            )
    return newest.source.model_copy(update={"folder": None})


async def _local(
    installation: Installation, source: Source, clone: Path | None
) -> tuple[Source, ProjectPolicy]:
    """The source and policy in the user's own repository.

    A combination always gets a local branch and no pull request, because a pull request belongs to one issue.
    """
    if not source.hosted:
        if not (repository := Path(source.repository)).is_dir():
            raise UsageError(f"The repository {repository} is gone, and its policy with it. Put it back.")
        return source, read_project_policy(repository)
    if not clone:
        raise UsageError("These changes came from issues. Combine them with `idkmesh combine` in a clone.")
    pinned = await tasks.pin_source(installation, tasks.SourceSpec(folder=clone, base=source.base))
    await tasks.import_base(installation, pinned)
    return pinned.source, pinned.policy


def _acceptance(runs: Sequence[Run], author: Author) -> AcceptanceTests | None:
    """The author's acceptance tests that the changes pass separately, so that they must pass together too."""
    results = (result for run in runs if run.verification for result in run.verification.acceptance)
    files = {
        file.path: file for result in results if result.author == author for file in result.passing_files
    }
    return AcceptanceTests(author=author, files=tuple(files.values())[:MAX_FILES]) if files else None
