"""What discovery does differently for a planner, for a step, and for a change that was merged from parts."""

from idkmesh.domain.codes import Duty
from idkmesh.domain.evidence import Names
from idkmesh.domain.jobs import Dispatch
from idkmesh.domain.observation import Remains
from idkmesh.execution.bundles import load_bundle, store_bundle
from idkmesh.execution.host import Host
from idkmesh.execution.parts import merger_of, split_into_parts
from idkmesh.policy.verdicts.file_roles import is_test_file


async def adapted(host: Host, dispatch: Dispatch, remains: Remains) -> Remains:
    """Drop a planner's files, and give each merged part its own commit again after an edit of the whole."""
    if dispatch.duty is Duty.PLAN:
        # An agent that runs elsewhere has no file for its plan, so its closing words may be the plan.
        plan = remains.plan or (remains.summary if '"steps"' in (remains.summary or "") else None)
        logs = tuple(each for each in remains.artifacts if each.kind != "bundle")
        return remains.model_copy(update={"work": None, "refusal": None, "artifacts": logs, "plan": plan})
    if not dispatch.parts or not remains.work or remains.work.pull_request:
        return remains
    commit = await split_into_parts(host, dispatch.source, dispatch.parts, remains.work.commit)
    if commit == remains.work.commit:
        return remains
    work, bundle = await store_bundle(host, dispatch.source, commit, dispatch.run)
    others = tuple(each for each in remains.artifacts if each.kind != "bundle")
    return remains.model_copy(update={"work": work, "artifacts": (*others, bundle)})


async def rewritten_tests(host: Host, dispatch: Dispatch, commit: str) -> tuple[str, ...]:
    """The test files that earlier steps or parts wrote, and from which `commit` takes lines away.

    The verifier protects only the base's tests, so a person must be told of these edits.
    """
    source, mirror = dispatch.source, host.mirror(dispatch.source)
    if dispatch.earlier_steps:
        before = await load_bundle(host, source, dispatch.earlier_steps)
    elif dispatch.parts and not dispatch.is_submission:
        merger = await merger_of(host, source, dispatch.parts)
        before = await merger.merge_without_markers([part.key for part in dispatch.parts], commit)
    else:
        return ()
    written = {each.path for each in await mirror.changes(source.base, before) if is_test_file(each.path)}
    changes = await mirror.changes(before, commit) if written else []
    return Names.of(written & {each.old_path or each.path for each in changes if each.deleted}).listed()
