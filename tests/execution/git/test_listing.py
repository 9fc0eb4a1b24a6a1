"""A listing or an index that is derived from the previous commit equals one that is read in full."""

import random
import shutil

from idkmesh.execution.git import listing
from idkmesh.execution.git.index import move_index
from tests.support.repos import add_submodule, commit_files, git, make_repo

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"
PATHS = ["a", "a/b", "a/b/c", "a.b", "d/e\tf", "d/.gitattributes", "d/x.bin", "\udcff"]


def rearrange(root, rng):
    for old in [each for each in root.iterdir() if each.name != ".git"]:
        shutil.rmtree(old) if old.is_dir() and not old.is_symlink() else old.unlink()
    chosen = rng.sample(PATHS, 5)
    for name in (name for name in chosen if not any(other.startswith(f"{name}/") for other in chosen)):
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        if "." not in name and rng.random() < 0.3:
            file.symlink_to("nowhere")
        else:
            file.write_text(rng.choice([POINTER] if "bin" in name else ["*.bin filter=lfs", ""]))
    return commit_files(root, {})


async def test_derived_listings_and_indexes_equal_full_ones_on_random_trees(
    repository, mirror, base, tmp_path
):
    rng, objects, previous, with_lfs = random.Random(1), mirror.objects, None, 0
    kept, fresh = (objects.git.with_env(GIT_INDEX_FILE=tmp_path / name) for name in ("kept", "fresh"))
    for _ in range(25):
        commit = rearrange(repository.root, rng)
        await mirror.import_commit(repository, commit)
        derived = await listing.list_commit(objects, commit)
        listing._remembered.clear()
        assert vars(derived) == vars(await listing.list_commit(objects, commit))
        with_lfs += bool(derived.lfs)
        await move_index(objects, kept, previous, commit)
        await move_index(objects, fresh, None, previous := commit)
        assert await kept("ls-files", "--stage") == await fresh("ls-files", "--stage")
    assert with_lfs


async def test_a_submodule_is_imported_when_it_first_appears(repository, mirror, base, tmp_path):
    await mirror.import_commit(repository, commit_files(repository.root, {"plain": "still"}))
    inner = make_repo(tmp_path / "inner", {"file": "x"})
    await mirror.import_commit(repository, add_submodule(repository.root, inner, "part"))
    assert mirror.objects.is_imported(git(inner, "rev-parse", "HEAD"))
