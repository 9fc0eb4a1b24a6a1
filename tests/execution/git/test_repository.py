import os

import pytest

from idkmesh.domain.errors import UsageError
from idkmesh.execution.git import GitUser, Repository
from tests.support.repos import fingerprint, git


async def test_a_subfolder_and_a_linked_worktree_are_the_same_repository(repository, tmp_path):
    git(repository.root, "worktree", "add", "--detach", tmp_path / "linked")
    linked = await Repository.find(tmp_path / "linked")
    assert await Repository.find(repository.root / "src") == repository
    assert (linked.root, linked.git_dir) == (tmp_path / "linked", repository.git_dir)
    assert (await repository.branch_of(), await linked.branch_of()) == ("main", None)


async def test_no_repository_and_no_commit_each_get_a_remedy(tmp_path, repository, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(repository.git_dir))
    with pytest.raises(UsageError, match="git init"):
        await Repository.find(tmp_path)
    git(tmp_path, "init")
    with pytest.raises(UsageError, match="no commit yet"):
        await (await Repository.find(tmp_path)).resolve()


async def test_a_machine_without_git_is_told_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="Install git"):
        await Repository.find(tmp_path)


@pytest.mark.parametrize("ref", ["nope", "--all", "^main", "main..main", "HEAD:a.txt", "a\0b", "", "@{u}"])
async def test_a_ref_is_only_ever_the_name_of_one_commit(repository, ref):
    with pytest.raises(UsageError, match="names no commit"):
        await repository.resolve(ref)
    assert await repository.branch_of(ref) is None


async def test_tags_resolve_and_branches_are_listed(repository):
    git(repository.root, "tag", "-a", "-m", "one", "v1")
    git(repository.root, "branch", "topic/é")
    head = git(repository.root, "rev-parse", "HEAD")
    assert (await repository.resolve("v1"), await repository.branch_of("v1")) == (head, None)
    assert await repository.branch_tips() == {"main": head, "topic/é": head}


async def test_asking_whether_it_is_dirty_writes_nothing(repository):
    os.utime(repository.root / "a.txt", (1, 1))
    (repository.root / "idkmesh.toml").touch()
    (repository.root / "run.log").touch()
    before = fingerprint(repository.root)
    assert await repository.is_dirty()
    assert not await repository.is_dirty(ignore=["idkmesh.toml"])
    assert fingerprint(repository.root) == before


async def test_identity_is_never_guessed(repository):
    assert await repository.identity() is None
    git(repository.root, "config", "user.name", "Tést")
    git(repository.root, "config", "user.email", "test@example.invalid")
    assert await repository.identity() == GitUser("Tést", "test@example.invalid")
