"""Bundles, diffs and grafts."""

import asyncio
import json
import subprocess
from dataclasses import asdict

import pytest

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.execution.git import FileChange, Mirror, Repository
from tests.support.repos import commit_files, fingerprint, git, make_repo


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
async def test_bundles_carry_work_between_hosts_and_git_reads_them(tmp_path, mirror, object_format):
    root = make_repo(tmp_path / "repo", {"a": "1"}, f"--object-format={object_format}")
    base, remote = git(root, "rev-parse", "HEAD"), Mirror(tmp_path / "remote")
    await mirror.import_commit(await Repository.find(root), base)
    await mirror.write_bundle(None, base, tmp_path / "whole")
    assert await remote.read_bundle(tmp_path / "whole", None) == base
    commit = await remote.graft(base, {"a": b"2"})
    await remote.write_bundle(base, commit, tmp_path / "change")
    assert await mirror.read_bundle(tmp_path / "change", base) == commit
    assert await mirror.read_files(commit, ["a"]) == {"a": b"2"}
    git(root, "fetch", tmp_path / "change", "candidate")
    assert git(root, "rev-parse", "FETCH_HEAD") == commit


def with_dot_git(root, bundle):
    entry = f"100644 blob {git(root, 'rev-parse', 'HEAD:a.txt')}\t.git\n"
    tree = subprocess.check_output(["git", "mktree"], input=entry, text=True, cwd=root).strip()
    git(root, "branch", "bad", git(root, "commit-tree", "-p", "HEAD", "-m", "bad", tree))
    git(root, "bundle", "create", bundle, "main..bad")


def with_two_heads(root, bundle):
    git(root, "branch", "one", commit_files(root, {"x": "1"}))
    commit_files(root, {"x": "2"})
    git(root, "bundle", "create", bundle, "one", "main")


def unrelated(root, bundle):
    git(root, "branch", "other", git(root, "commit-tree", "-m", "other", "HEAD^{tree}"))
    git(root, "bundle", "create", bundle, "other")


def cut_short(root, bundle):
    commit_files(root, {"x": "1"})
    git(root, "bundle", "create", bundle, "main")
    bundle.write_bytes(bundle.read_bytes()[:-30])


def not_a_bundle(root, bundle):
    bundle.write_bytes(b"\xff" * 100)


@pytest.mark.parametrize("make", [with_dot_git, with_two_heads, unrelated, cut_short, not_a_bundle])
async def test_a_bad_bundle_is_refused_and_leaves_nothing(repository, mirror, base, tmp_path, make):
    make(repository.root, tmp_path / "bundle")
    before = fingerprint(mirror.folder).keys()
    with pytest.raises(IdkmeshError) as refused:
        await mirror.read_bundle(tmp_path / "bundle", base)
    assert refused.value.code is FailureCode.RESULT_NORMALIZATION_ERROR
    assert fingerprint(mirror.folder).keys() == before


async def test_changes_and_the_patch_show_everything_whatever_the_attributes(
    repository, mirror, base, tmp_path
):
    text = (repository.root / "a.txt").read_bytes()
    edits = {"a.txt": None, "z\tb": text + b"x\n", "caf\\xe9": b"\0\1", ".gitattributes": b"* -diff\n"}
    commit = await mirror.graft(base, edits | {"src/b.txt": None})
    changes = await mirror.changes(base, commit)
    assert changes == [
        FileChange(".gitattributes", None, "added", None, "100644", 1, 0, False, 8),
        FileChange("caf\\xe9", None, "added", None, "100644", 0, 0, True, 2),
        FileChange("src/b.txt", None, "deleted", "100644", None, 0, 1, False, 0),
        FileChange("z\tb", "a.txt", "renamed", "100644", "100644", 1, 0, False, len(text) + 2),
    ]
    json.dumps([asdict(change) for change in changes], ensure_ascii=False).encode()
    assert await mirror.read_files(commit, ["caf\\xe9"]) == {"caf\\xe9": b"\0\1"}
    await mirror.write_diff(base, commit, tmp_path / "patch")
    assert b"\n+x\n" in (tmp_path / "patch").read_bytes()
    git(repository.root, "apply", "--index", tmp_path / "patch")
    assert git(repository.root, "write-tree") == await mirror.tree_of(commit)
    assert (repository.root / "caf\udce9").exists()


async def test_a_graft_takes_files_from_another_commit_and_is_repeatable(mirror, base):
    candidate = await mirror.graft(
        base, {"a.txt": b"weakened", "added": b"1", "src/b.txt": None, "src": b"file"}
    )
    edits = {"a.txt": base, "added": base, "src/b.txt": base}
    grafts = await asyncio.gather(*(mirror.graft(candidate, edits) for _ in range(4)))
    assert len(set(grafts)) == 1
    assert await mirror.tree_of(grafts[0]) == await mirror.tree_of(base)
    assert await mirror.graft(base, {"a.txt": base}) == base


@pytest.mark.parametrize("path", ["../x", "/x", ".git/config", "a//b"])
async def test_a_graft_stays_in_the_tree(mirror, base, path):
    with pytest.raises(UsageError):
        await mirror.graft(base, {path: b""})
