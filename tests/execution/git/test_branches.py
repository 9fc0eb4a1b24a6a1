import pytest

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import Refused
from idkmesh.execution.git.rebasing import without_hidden_files
from tests.support.repos import commit_files, fingerprint, git, write_files

BRANCH = "idkmesh/fix"


def can_merge_in_memory(root):
    return tuple(map(int, git(root, "version").split()[2].split(".")[:2])) >= (2, 38)


@pytest.fixture
async def candidate(repository, mirror, base):
    text = (repository.root / "a.txt").read_bytes()
    return await mirror.graft(base, {"a.txt": text.replace(b"line 1\n", b"fixed\n"), "new": b"\0"})


async def test_a_branch_adds_objects_and_one_ref_and_runs_no_hook(repository, mirror, candidate, tmp_path):
    write_files(repository.git_dir, {"hooks/reference-transaction": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    (repository.git_dir / "hooks/reference-transaction").chmod(0o755)
    before = fingerprint(repository.root)
    await mirror.create_branch(repository, BRANCH, candidate)
    await mirror.create_branch(repository, BRANCH, candidate)
    written = {path for path, _ in fingerprint(repository.root).items() ^ before.items()}
    assert {path for path in written if not path.startswith(".git/objects/")} == {
        f".git/refs/heads/{BRANCH}",
        f".git/logs/refs/heads/{BRANCH}",
    }
    assert not (tmp_path / "ran").exists()
    assert git(repository.root, "rev-parse", BRANCH) == candidate
    git(repository.root, "fsck", "--strict")


@pytest.mark.parametrize("name", ["main", "main/below"])
async def test_an_existing_branch_is_never_moved(repository, mirror, base, candidate, name):
    with pytest.raises(Refused) as refused:
        await mirror.create_branch(repository, name, candidate)
    assert refused.value.code is FailureCode.CONFLICT
    assert await repository.branch_tips() == {"main": base}


async def test_the_lock_of_a_killed_attempt_does_not_block_the_next(repository, mirror, candidate):
    write_files(repository.git_dir, {f"refs/heads/{BRANCH}.lock": candidate})
    await mirror.create_branch(repository, BRANCH, candidate)
    assert git(repository.root, "rev-parse", BRANCH) == candidate


async def test_the_branch_is_whole_when_the_user_lacks_objects_of_its_base(repository, mirror, candidate):
    git(repository.root, "commit", "--amend", "-m", "rewritten")
    git(repository.root, "reflog", "expire", "--expire=now", "--all")
    git(repository.root, "gc", "--prune=now")
    await mirror.create_branch(repository, BRANCH, candidate)
    assert git(repository.root, "log", "-1", "--format=%s", f"{BRANCH}^") == "first"
    git(repository.root, "fsck", "--strict")


async def test_submitted_commits_are_squashed_if_they_hold_a_file_that_the_diff_lacks(
    mirror, base, candidate
):
    longer = await mirror.graft(candidate, {"secret": b"hunter2"})
    assert await without_hidden_files(mirror, base, longer) == longer
    hiding = await mirror.graft(longer, {"secret": None})
    squashed = await without_hidden_files(mirror, base, hiding)
    assert await mirror.objects.git.text("rev-parse", f"{squashed}^@") == base
    assert await mirror.tree_of(squashed) == await mirror.tree_of(candidate)


async def test_a_moving_branch_merges_cleanly_until_it_conflicts(repository, mirror, base, candidate):
    root = repository.root
    assert await mirror.merges_cleanly(repository, candidate, "main") is True
    assert await mirror.merges_cleanly(repository, candidate, "gone") is None
    for files, clean in ({"other": "1"}, True), ({"a.txt": "rewritten"}, False):
        commit_files(root, files)
        before = fingerprint(root)
        expected = clean if can_merge_in_memory(root) else None
        assert await mirror.merges_cleanly(repository, candidate, "main") is expected
        assert not await mirror.is_merged(repository, base, candidate, "main")
        assert fingerprint(root) == before


@pytest.mark.parametrize("how", [("merge", "--no-edit"), ("merge", "--squash"), ("cherry-pick",)])
async def test_a_merge_is_detected_by_any_method_despite_later_edits(
    repository, mirror, base, candidate, how
):
    root = repository.root
    await mirror.create_branch(repository, BRANCH, candidate)
    commit_files(root, {"other": "1"})
    git(root, *how, BRANCH)
    commit_files(root, {})
    commit_files(root, {"a.txt": "rewritten later"})
    assert await mirror.is_merged(repository, base, candidate, "main")


async def test_a_squash_together_with_other_work_is_seen(repository, mirror, base, candidate):
    await mirror.create_branch(repository, BRANCH, candidate)
    git(repository.root, "merge", "--squash", BRANCH)
    commit_files(repository.root, {"other": "1"})
    before = fingerprint(repository.root)
    assert await mirror.is_merged(repository, base, candidate, "main") is can_merge_in_memory(repository.root)
    assert fingerprint(repository.root) == before
