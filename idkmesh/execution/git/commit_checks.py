"""Checks on a commit that was made elsewhere: by a remote worker, a hosted agent or a person."""

from collections.abc import Collection, Iterable

from idkmesh.execution.git.commits import Content, squashed
from idkmesh.execution.git.conversion import Conversion
from idkmesh.execution.git.diffs import raw_changes
from idkmesh.execution.git.entries import EXECUTABLE, FILE, id_of, mode_of
from idkmesh.execution.git.filters import normalization_error, refuse_filtered, rules_in, write_files
from idkmesh.execution.git.lfs import Pointer
from idkmesh.execution.git.listing import list_commit
from idkmesh.execution.git.names import printable
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.staging import ENCODING, Blob, Stage
from idkmesh.util.disk import in_thread


async def apply_attributes(objects: Objects, base: str, commit: str) -> str:
    """Convert each changed file as the user's `git add` would. Returns `commit` itself if no file needs that.

    Otherwise the result is one new commit on `base`. Whoever made `commit` may have had other git settings, no LFS,
    or no git at all.
    """
    changes = [
        each
        for each in await raw_changes(objects, base, commit)
        if each.new_mode in (FILE, EXECUTABLE) and each.new_id != each.old_id
    ]
    entries = {each.path: each.new for each in changes if each.new}
    old, new = [await rules_in(objects, await list_commit(objects, each), entries) for each in (base, commit)]
    await refuse_filtered(objects, entries, old, new)
    if not entries or not (new or Conversion.load(objects)):
        return commit
    with objects.scratch() as scratch:
        stage = Stage(objects, scratch, commit)
        write_files(scratch, new)
        found = await stage.attributes(entries)
        contents = await objects.blobs(id_of(entries[path]) for path in found)
        files = {path: contents[id_of(entries[path])] for path in found}
        await in_thread(write_files, scratch, files)
        # Git stores a file with a working-tree encoding as UTF-8. If the content is already UTF-8, check it out in
        # that encoding first, because `git add` will decode it.
        if stored := [path for path in found if ENCODING in found[path] and _is_utf8(files[path])]:
            await stage.check_out({path: entries[path] for path in stored})
        blobs = {path: Blob(entries[path], Content(mode_of(entries[path]), scratch / path)) for path in found}
        altered = await stage.convert(blobs, {each.path: each.old for each in changes if each.old})
        edits = await stage.store(
            {path: blob for path, blob in altered.items() if blob.entry != entries[path]}
        )
        return await squashed(objects, base, commit, edits) if edits else commit


def _is_utf8(data: bytes) -> bool:
    return b"\0" not in data and data.decode(errors="ignore").encode() == data


async def refuse_borrowed_content(
    objects: Objects, commit: str, *, given: Iterable[str], supplied: Collection[Pointer] = ()
) -> None:
    """Refuse a new LFS pointer or submodule entry whose content the mirror has from another branch.

    A checkout would fill in that content, and so reveal it to the agent. `given` are the commits that the agent
    started from, and `supplied` are the LFS objects that the agent sent itself.
    """
    starts = [await list_commit(objects, each) for each in given]
    listing = await list_commit(objects, commit)
    known = {*supplied, *(pointer for start in starts for pointer in start.lfs.values())}
    modules = {entry for start in starts for entry in start.submodules.values()}
    borrowed = [
        *(
            path
            for path, each in listing.lfs.items()
            if each not in known and each.file_in(objects.lfs).exists()
        ),
        *(
            path
            for path, each in listing.submodules.items()
            if each not in modules and objects.is_imported(id_of(each))
        ),
    ]
    if borrowed:
        raise normalization_error(
            f"{printable(borrowed[0])[:200]} points at an LFS object or a commit that is not in the task's base. "
            "Make that change yourself, and send it with `idkmesh submit`."
        )
