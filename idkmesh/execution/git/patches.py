"""Turns an untrusted patch into a commit. The patch is applied to an index, so no work tree is written."""

import re

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.project import ChangePolicy
from idkmesh.execution.git.bundles import read_bundle
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import GitFailed, lines

_BINARY_SIZE = re.compile(rb"^(?:literal|delta) (\d{1,30})$", re.MULTILINE)
# The size of a binary delta's result cannot be read in advance, so git's allocations are limited instead.
_LARGEST_ALLOCATION = 1024**3
_PLACEHOLDER_IDENTITY = {
    f"GIT_{who}_{what}": "idkmesh" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
}


async def apply_patch(objects: Objects, parent: str, patch: bytes, policy: ChangePolicy) -> str:
    """Apply the patch to `parent`, validate the result like any bundle, and return the new commit."""
    limit, limits = policy.max_change_size, ChangeLimits.of(policy)
    limits.check_count(patch.count(b"\ndiff --git ") + 1)
    # Allow twice the limit, since a patch contains the old content as well as the new.
    if max(len(patch), sum(map(int, _BINARY_SIZE.findall(patch)))) > 2 * limit:
        raise _refusal(f"is too large for a `max_change_size` of {limit:,} bytes")
    await objects.commit(parent)
    with objects.scratch() as scratch:
        (store := scratch / "objects").mkdir()
        git = objects.writing_to(store, reading=[objects.private])
        git = git.with_config("core.protectHFS=true", "core.protectNTFS=true")
        git = git.with_env(
            GIT_INDEX_FILE=scratch / "index",
            GIT_ALLOC_LIMIT=str(_LARGEST_ALLOCATION),
            **_PLACEHOLDER_IDENTITY,
        )
        await git("read-tree", parent)
        try:
            whole = patch if patch.endswith(b"\n") else patch + b"\n"
            await git("apply", "--cached", "--whitespace=nowarn", stdin=whole)
            commit = await git.text("commit-tree", "-p", parent, "-m", "Patch", await git.text("write-tree"))
        except GitFailed as error:
            raise _refusal(f"is damaged, unsafe or not for this commit ({error.detail})") from None
        with (scratch / "bundle").open("wb") as bundle:
            bundle.write(lines(["# v2 git bundle", f"{commit} refs/heads/candidate", ""]))
            wanted = lines([commit, f"^{parent}"])
            await git(
                "pack-objects", "--quiet", "--revs", "--window=0", "--stdout", stdin=wanted, stdout=bundle
            )
        return await read_bundle(objects, scratch / "bundle", parent, limits)


def _refusal(fault: str) -> IdkmeshError:
    return IdkmeshError(
        f"The agent's patch {fault}. Run the task again, or use another connection.",
        FailureCode.RESULT_NORMALIZATION_ERROR,
    )
