"""A host without the user's repository gets the same checkout as the user's host, through the cluster's store."""

import hashlib

import pytest

from idkmesh.domain.cluster import Cluster
from idkmesh.domain.operator import OperatorConfig
from idkmesh.domain.work import Source
from idkmesh.execution.base_sharing import fetch_base, share_base
from idkmesh.execution.git import Repository
from idkmesh.execution.git.lfs import Pointer
from idkmesh.execution.host import Host
from idkmesh.execution.workspaces import Recipe
from idkmesh.store.artifacts import ArtifactDamaged
from idkmesh.store.home import Home
from tests.support.repos import add_submodule, commit_files, git, make_repo, write_files

PRESENT, MISSING = (Pointer(hashlib.sha256(content).hexdigest(), 5) for content in (b"large", b"other"))


@pytest.fixture
def hosts(tmp_path):
    (tmp_path / "store").mkdir()
    config = OperatorConfig(cluster=Cluster(artifacts=f"file://{tmp_path}/store"))
    return [Host(Home(tmp_path / name), config) for name in ("person", "worker")]


@pytest.fixture
async def source(tmp_path, hosts):
    """A shallow clone with a nested submodule, one that is not initialised, and one of two LFS objects."""
    inner = make_repo(tmp_path / "inner", {"file": "inner"})
    add_submodule(inner, make_repo(tmp_path / "innermost", {"file": "innermost"}), "deep")
    origin = make_repo(tmp_path / "origin", {"old": "1"})
    pointers = {"had.bin": PRESENT.encode(), "lacked.bin": MISSING.encode()}
    commit_files(origin, {".gitattributes": "*.bin filter=lfs\n", **pointers})
    git(tmp_path, "clone", "--depth=1", origin.as_uri(), root := tmp_path / "repo")
    add_submodule(root, inner, "part")
    git(root, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},absent")
    git(root, "commit", "-m", "Name a submodule that nobody has")
    write_files(root, {str(PRESENT.file_in(root / ".git" / "lfs")): b"large"})
    source = Source(repository=str(root), project="project", base=git(root, "rev-parse", "HEAD"))
    await hosts[0].mirror(source).import_commit(await Repository.find(root), source.base)
    await share_base(hosts[0], source)
    return source


async def test_submodules_lfs_objects_and_a_shallow_history_reach_another_host(hosts, source, tmp_path):
    await fetch_base(hosts[1], source)
    where = {"base": source.base, "commit": source.base, "recipe": Recipe(), "log": tmp_path / "log"}
    checkout = (await (await hosts[1].workspaces(source)).prepare("run", **where)).checkout
    names = ("part/file", "part/deep/file", "had.bin", "lacked.bin")
    assert [(checkout / name).read_bytes() for name in names] == [
        b"inner",
        b"innermost",
        b"large",
        MISSING.encode(),
    ]
    assert list((checkout / "absent").iterdir()) == []
    assert len(git(checkout, "rev-list", "HEAD").split()) == 3


async def test_an_altered_lfs_object_is_refused_and_not_kept(hosts, source, tmp_path):
    next((tmp_path / "store").rglob(PRESENT.digest)).write_text("evil!")
    for _ in range(2):
        with pytest.raises(ArtifactDamaged, match="does not match"):
            await fetch_base(hosts[1], source)


async def test_another_project_cannot_fetch_the_base(hosts, source):
    with pytest.raises(ArtifactDamaged, match="is missing"):
        await fetch_base(hosts[1], source.model_copy(update={"project": "another"}))
