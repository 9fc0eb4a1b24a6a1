import asyncio
import shutil

import pytest

from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.execution.git import Mirror, Repository, importing
from tests.support.repos import commit_files, fingerprint, git, make_repo, track_with_lfs, write_files


async def test_the_mirror_outlives_the_repository(repository, mirror):
    commit, before = await repository.resolve(), fingerprint(repository.root)
    await asyncio.gather(*(Mirror(mirror.folder).import_commit(repository, commit) for _ in range(4)))
    assert fingerprint(repository.root) == before
    shutil.rmtree(repository.root)
    await mirror.import_commit(repository, commit)
    assert await mirror.read_files(commit, ["src/b.txt", "src", "missing"]) == {"src/b.txt": b"b\n"}


async def test_an_unknown_commit_gets_an_error_with_a_remedy(repository, mirror, base):
    with pytest.raises(UsageError, match="Fetch it"):
        await mirror.import_commit(repository, "1" * 40)
    with pytest.raises(IdkmeshError, match="run the task again"):
        await mirror.tree_of("1" * 40)


async def test_many_imports_are_repacked_without_loss(repository, mirror, monkeypatch):
    monkeypatch.setattr(importing, "_PACKS_BEFORE_REPACK", 3)
    commits = [commit_files(repository.root, {"n": str(n)}) for n in range(6)]
    for commit in commits:
        await mirror.import_commit(repository, commit)
    assert len(list(mirror.objects.history.glob("pack/*.idx"))) <= 3
    assert [(await mirror.read_files(each, ["n"]))["n"] for each in commits] == [b"%d" % n for n in range(6)]


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none", "--filter=tree:0"])
async def test_shallow_and_partial_clones_work_offline(repository, mirror, tmp_path, option):
    commit_files(repository.root, {"a.txt": "second\n"})
    git(repository.root, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", option, repository.root.as_uri(), "clone")
    clone, before = await Repository.find(tmp_path / "clone"), fingerprint(tmp_path / "clone")
    base = await clone.resolve()
    await mirror.import_commit(clone, base)
    assert fingerprint(clone.root) == before
    commit = await mirror.graft(base, {"a.txt": b"third\n"})
    await mirror.write_bundle(base, commit, tmp_path / "bundle")
    assert await mirror.read_bundle(tmp_path / "bundle", base) == commit
    await mirror.create_branch(clone, "new", commit)
    assert git(clone.root, "show", "new:a.txt") == "third"
    git(clone.root, "fsck")


async def test_files_that_a_partial_clone_lacks_are_asked_for(repository, mirror, tmp_path):
    old = await repository.resolve()
    new = commit_files(repository.root, {"a.txt": "second\n"})
    git(repository.root, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", repository.root.as_uri(), "clone")
    clone = await Repository.find(tmp_path / "clone")
    await mirror.import_commit(clone, new)
    with pytest.raises(UsageError, match="git archive"):
        await mirror.import_commit(clone, old)
    git(clone.root, "archive", old)
    await mirror.import_commit(clone, old)
    assert (await mirror.read_files(old, ["a.txt"]))["a.txt"].startswith(b"line 0")


async def test_uncommitted_work_becomes_one_repeatable_commit(repository, mirror, base):
    root = repository.root
    assert await mirror.import_dirty(repository, base) == base
    write_files(root, {"staged": "s", "new é": "n", "a.txt": "edited", "run.log": "ignored"})
    git(root, "add", "staged")
    (root / "src/b.txt").unlink()
    make_repo(root / "nested", {"other": "project"})
    before = {path: content for path, (_, content) in fingerprint(root).items()}
    commit = await mirror.import_dirty(repository, base)
    assert await mirror.import_dirty(repository, base) == commit
    assert {path: content for path, (_, content) in fingerprint(root).items()} == before
    shutil.rmtree(root)
    await mirror.import_commit(repository, commit)
    files = await mirror.read_files(commit, await mirror.list_files(commit))
    assert files == {".gitignore": b"*.log\n", "a.txt": b"edited", "new é": b"n", "staged": b"s"}


async def test_uncommitted_work_goes_on_another_base_only_if_its_files_are_the_same_there(
    repository, mirror, base
):
    commit_files(repository.root, {"a.txt": "moved on"})
    write_files(repository.root, {"src/b.txt": "edited"})
    commit = await mirror.import_dirty(repository, base)
    assert [change.path for change in await mirror.changes(base, commit)] == ["src/b.txt"]
    write_files(repository.root, {"a.txt": "edited"})
    with pytest.raises(UsageError, match=r"a\.txt, which differs"):
        await mirror.import_dirty(repository, base)


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_an_uncommitted_lfs_file_is_stored_in_the_mirror_alone(repository, mirror):
    base = track_with_lfs(repository.root, {"big.bin": "one"})
    write_files(repository.root, {"big.bin": "two"})
    before = set(fingerprint(repository.root))
    commit = await mirror.import_dirty(repository, base)
    assert set(fingerprint(repository.root)) == before
    assert (await mirror.read_files(commit, ["big.bin"]))["big.bin"].startswith(b"version https://git-lfs")
    assert {content for _, content in fingerprint(mirror.objects.lfs).values()} == {b"one", b"two"}
