"""Writes the disposable `.git` that a sandbox sees. The host rewrites it for each use and never reads it."""

import os
import re
import shutil
from collections.abc import Iterable

from idkmesh.execution.git.commits import IDKMESH
from idkmesh.execution.git.conversion import Conversion
from idkmesh.execution.git.histories import link_history, pack_files
from idkmesh.execution.git.objects import Objects, read_sizes, repository_config
from idkmesh.execution.git.process import lines
from idkmesh.execution.workspaces.caches import CACHE_NAMES
from idkmesh.execution.workspaces.slot import Slot
from idkmesh.execution.workspaces.tree import CHECKOUT, FOLDER, ContentPlan, Part, Tree
from idkmesh.util.disk import read_words

# `checkStat = minimal` keeps the index's stat cache valid when the sandbox maps the user to another user id.
_CONFIG = f"""\
[core]
\tcheckStat = minimal
[gc]
\tauto = 0
[user]
\tname = {IDKMESH.name}
\temail = {IDKMESH.email}
[filter "lfs"]
\tprocess = git-lfs filter-process
"""


async def write_git_dirs(objects: Objects, slot: Slot, tree: Tree, plan: ContentPlan) -> None:
    """Write a `.git` for the repository and each submodule.

    Afterwards the slot's object store has the history of these commits, and nothing from the slot's earlier uses.
    """
    (packs := slot.history / "pack").mkdir(parents=True, exist_ok=True)
    wanted: set[str] = set()
    for part in tree.parts:
        # Write `.git` only into a real folder, because setup may have replaced a submodule's folder with a symlink.
        if plan.get(part.prefix[:-1]) == FOLDER:
            imported = await objects.nearest_import(part.commit)
            wanted |= await link_history(objects, imported, slot.history) if imported else set()
            await _write(objects, slot, part, imported)
    for name in pack_files(slot.history) - wanted:
        (packs / name).unlink()
    # The mirror lists the shallow commits of every branch, so keep only those in this slot's history.
    shallow = read_words(objects.shallow)
    if shallow and (shallow_commits := await read_sizes(objects.writing_to(slot.history), shallow)):
        for part in tree.parts:
            if plan.get(part.prefix[:-1]) == FOLDER:
                (slot.root / part.prefix / ".git" / "shallow").write_bytes(lines(sorted(shallow_commits)))


async def _write(objects: Objects, slot: Slot, part: Part, imported: str | None) -> None:
    git_dir = slot.root / part.prefix / ".git"
    files = {
        "HEAD": b"ref: refs/heads/work\n",
        "refs/heads/work": lines([part.commit]),
        "packed-refs": objects.tags_of(imported) if imported else b"",
        "config": (repository_config(part.commit, bare=False) + _CONFIG).encode(),
        "objects/info/alternates": os.fsencode(slot.history) + b"\n",
        "info/exclude": lines(CACHE_NAMES),
    }
    if attributes := Conversion.load(objects).repository_attributes:
        files["info/attributes"] = os.fsencode(attributes)
    for folder in ("refs/heads", "objects/info", "objects/pack", "info", "hooks"):
        (git_dir / folder).mkdir(parents=True)
    for name, content in files.items():
        (git_dir / name).write_bytes(content)
    shutil.copy2(slot.index_file(part), git_dir / "index")
    if imported != part.commit:
        revisions = lines([part.commit, f"^{imported}"] if imported else [part.commit])
        options = ("--quiet", "--revs", "--window=0", git_dir / "objects" / "pack" / "pack")
        await objects.git.with_config("core.fsync=none")("pack-objects", *options, stdin=revisions)


def exclusions(tree: Tree, made: Iterable[str]) -> bytes:
    """Lines for `info/exclude`, so that `git status` does not list what setup and build made."""
    top_paths = (
        path.removeprefix(CHECKOUT)
        for path in made
        if path.rpartition("/")[0] in tree.folders and path.startswith(CHECKOUT) and not tree.tracks(path)
    )
    escaped = ("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?") for path in top_paths)
    return lines([*CACHE_NAMES, *escaped])
