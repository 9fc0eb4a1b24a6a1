"""A change past the limits is refused before any of it is stored."""

import pytest

from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.project import ChangePolicy
from idkmesh.execution.git import rebasing
from idkmesh.execution.git.limits import ChangeLimits
from tests.support.repos import commit_files, fingerprint, git

SMALL = ChangeLimits(files=3, size=1000, lfs_size=5000)
FILES = {"big": "x" * 3000, **{f"d/{n}": str(n) for n in range(4)}, ".gitattributes": "*.bin filter=lfs"}


@pytest.mark.parametrize(
    ("line", "limits", "reason"),
    [
        ("truncate -s 1G huge", None, r"over the limit of 50 MiB \(the largest file is huge\)"),
        ("truncate -s 1G huge.bin", None, "in LFS, over the limit of 512 MiB"),
        ("touch 1 2 3 4", SMALL, "4 files, over the limit of 3"),
        ("rm -r d", SMALL, "4 files"),
        ("echo more >> big", SMALL, "largest file is big"),
    ],
)
async def test_nothing_of_an_oversized_change_is_stored(project, line, limits, reason):
    await project.commit(FILES)
    objects = project.mirror.objects
    before = fingerprint(objects.private)
    with pytest.raises(IdkmeshError, match=reason):
        await project.candidate(line, limits=limits)
    assert (fingerprint(objects.private), fingerprint(objects.scratch_root)) == (before, {})
    assert not objects.lfs.exists()


async def test_touched_moved_and_ignored_files_do_not_count(project):
    await project.commit(FILES | {".gitignore": "out/"})
    line = (
        "touch d/*; mv big moved; mkdir out; truncate -s 1G out/1 out/2 out/3 out/4; truncate -s 4000 a.bin"
    )
    assert set(await project.changed(await project.candidate(line, limits=SMALL))) == {
        "big",
        "moved",
        "a.bin",
    }


async def test_a_commit_from_elsewhere_is_measured_before_the_mirror_takes_it(project, tmp_path):
    await project.commit({"a": ""})
    commit = commit_files(project.root, {"zeros": bytes(2000)})
    git(project.root, "bundle", "create", tmp_path / "bundle", "HEAD^..HEAD")
    with pytest.raises(IdkmeshError, match="largest file is zeros"):
        await project.mirror.read_agents_bundle(tmp_path / "bundle", project.base, project.base, SMALL)
    assert not await project.mirror.has(commit)
    with pytest.raises(IdkmeshError, match="largest file is zeros"):
        await rebasing.refuse_oversized(SMALL, project.repository, commit, [project.base], with_dirty=False)
    (project.root / "draft").write_bytes(bytes(2000))
    with pytest.raises(IdkmeshError, match="largest file is draft"):
        await rebasing.refuse_oversized(SMALL, project.repository, commit, [commit], with_dirty=True)


def test_the_policy_raises_the_limits_and_never_lowers_them():
    assert ChangeLimits.of(ChangePolicy(max_changed_files=1, max_change_size=1)) == ChangeLimits()
    raised = ChangePolicy(max_changed_files=10**6, max_change_size=2**30)
    assert ChangeLimits.of(raised) == ChangeLimits(10**6, 2**30, 2**30)
