"""A checkout can read its base's history and nothing else that the mirror holds."""

import os
import shutil
import subprocess

import pytest

from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.git import histories, lfs
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.workspaces import Recipe
from idkmesh.execution.workspaces.slot import Slot
from tests.support.repos import commit_files, git, write_files

ALL_OBJECTS = "git cat-file --batch-all-objects --batch-check='%(objectname)'"


async def assert_sees_only_its_history(project, commit=None):
    workspace = await project.prepare(commit)
    listed = await project.shell(
        workspace,
        f"""{ALL_OBJECTS}; echo --; git rev-list --all --objects --no-object-names; echo --
        git fsck --full --no-dangling >/dev/null; git log --oneline >/dev/null
        find '{project.mirror.folder}' -name '*.pack' ! -path '{workspace.slot.folder}/*' 2>/dev/null || true
        grep -rl private .git "$HOME" . || true""",
    )
    present, reachable, traces = (set(part.split()) for part in listed.split("--"))
    assert present == reachable
    if project.sandbox.fixed_paths:
        assert not traces


async def on_a_private_branch(project):
    await project.commit({"a": "1"})
    git(project.root, "switch", "-c", "side")
    commit_files(project.root, {"private/plan": "private"})
    git(project.root, "tag", "-am", "private", "private-tag")
    await project.commit({"b": "private too"})
    other = await project.candidate("echo private > candidate")
    await project.workspaces.release("run")
    git(project.root, "switch", "main")
    return other


async def make_slot_as_in_0_1_0(project):
    """Put a slot in the state that version 0.1.0 left: an index that still names removed folders."""
    slot = Slot(project.mirror.folder / "checkouts" / "0")
    state, (index,) = slot.load(), (slot.folder / "indexes").iterdir()
    indexed = project.mirror.objects.git.with_env(GIT_INDEX_FILE=index)
    await indexed("read-tree", state.indexes["checkout/"])
    await indexed(
        "update-index", "--index-info", stdin=f"0 {'0' * 40}\tprivate/plan\n0 {'0' * 40}\tb\n".encode()
    )
    state.indexes = {"checkout/": git(project.root, "rev-parse", "HEAD^")}
    slot.save(state)


@pytest.mark.parametrize("then", ["nothing", "gc", "an unrelated repository", "a mirror of 0.1.0"])
async def test_another_branch_and_its_candidates_are_out_of_reach(project, then):
    await on_a_private_branch(project)
    if then == "an unrelated repository":
        shutil.rmtree(project.root)
    await project.commit({"a": "2"})
    if then == "gc":
        for store in project.mirror.objects.histories.iterdir():
            os.utime(store, (0, 0))
        await project.workspaces.prune(lambda holder: False)
    if then == "a mirror of 0.1.0":
        shutil.rmtree(project.mirror.objects.histories)
        await make_slot_as_in_0_1_0(project)
    await assert_sees_only_its_history(project)
    await assert_sees_only_its_history(project, await project.candidate("echo 3 > a"))


async def test_an_older_base_does_not_see_a_newer_one_nor_a_deleted_tag(project):
    await project.commit({"a": "1"})
    first = project.base
    git(project.root, "tag", "-am", "private", "withdrawn")
    await project.commit({"a": "private"})
    git(project.root, "tag", "-d", "withdrawn")
    git(project.root, "reset", "--hard", first)
    git(project.root, "tag", "-am", "Release", "v1")
    await project.commit({"a": "2"})
    await assert_sees_only_its_history(project)
    assert await project.shell(await project.prepare(), "git describe --abbrev=0") == "v1"
    project.base = first
    await assert_sees_only_its_history(project)


async def test_a_setup_result_serves_only_descendants_of_its_base(project):
    project.recipe = Recipe(setup="echo installing; git log -p > $HOME/copy", setup_inputs=("lock",))
    await on_a_private_branch(project)
    for content in "23":
        await project.commit({"a": content})
        await assert_sees_only_its_history(project)
    assert project.times_logged("installing") == 2


async def test_a_long_history_is_packed_once(project, monkeypatch):
    monkeypatch.setattr(histories, "_PACKS_BEFORE_REPACK", 3)
    stream = "".join(
        f"commit refs/heads/main\ncommitter T <t@example.invalid> {n} +0000\ndata 0\n"
        f"M 100644 inline f\ndata 4\n{n:04}\n"
        for n in range(1, 601)
    )
    project.root.mkdir()
    git(project.root, "init", "--initial-branch=main")
    subprocess.run(["git", "fast-import", "--quiet"], cwd=project.root, input=stream.encode(), check=True)
    await project.commit({"f": "tip"})

    def stored_bytes():
        return sum(
            {(s := f.stat()).st_ino: s.st_size for f in project.mirror.folder.rglob("*.pack")}.values()
        )

    whole = stored_bytes()
    for back in (1, 3):
        git(project.root, "reset", "--hard", f"HEAD~{back}")
        await project.commit({"f": f"sibling {back}"})
    assert stored_bytes() < whole * 1.3
    for n in range(4):
        await project.commit({"f": str(n)})
    await assert_sees_only_its_history(project)


async def test_a_pointer_cannot_fetch_another_branchs_lfs_object(project, tmp_path):
    write_files(tmp_path, {"content": "private"})
    pointer = lfs.Pointer.to(tmp_path / "content")
    await project.commit({".gitattributes": "*.bin filter=lfs -text\n"})
    lfs.add(tmp_path / "content", pointer, project.mirror.objects.lfs)
    with pytest.raises(IdkmeshError, match=r"guess\.bin points at an LFS object"):
        await project.candidate(f"printf '{pointer.encode().decode()}' > guess.bin")


async def test_a_submodule_entry_cannot_check_out_another_branch(project, tmp_path):
    await on_a_private_branch(project)
    private = project.base
    await project.commit({})
    git(project.root, "update-index", "--add", "--cacheinfo", f"160000,{private},peek")
    git(project.root, "commit", "-m", "Work")
    git(project.root, "bundle", "create", tmp_path / "bundle", "HEAD^..HEAD")
    with pytest.raises(IdkmeshError, match="peek points at"):
        await project.mirror.read_agents_bundle(
            tmp_path / "bundle", project.base, project.base, ChangeLimits()
        )
