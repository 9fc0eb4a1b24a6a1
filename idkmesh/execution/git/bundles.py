"""Writes and validates git bundles, the format in which a candidate is stored and sent between hosts."""

import re
import shutil
from pathlib import Path

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.git import lfs
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.git.listing import list_commit
from idkmesh.execution.git.objects import Objects, object_format, read_sizes
from idkmesh.execution.git.process import GitFailed, lines
from idkmesh.util.aio import gather_or_cancel
from idkmesh.util.disk import in_thread, replacing

SIZE_LIMIT = 4 * 1024**3
_HEADER_LIMIT = 1024**2
_REF = re.compile(r"([0-9a-f]{40}|[0-9a-f]{64}) (.+)")
# New LFS objects are included as blobs under these refs, so that the bundle holds the whole candidate.
_LFS_REFS = "refs/lfs/"


async def write_bundle(objects: Objects, base: str | None, commit: str, destination: Path) -> None:
    header = ["# v2 git bundle"]
    if object_format(commit) != "sha1":
        header = ["# v3 git bundle", f"@object-format={object_format(commit)}"]
    with objects.scratch() as scratch, replacing(destination) as temporary, temporary.open("wb") as bundle:
        git = objects.writing_to(scratch, reading=[objects.private])
        refs, revisions = {"refs/heads/candidate": commit}, []
        if base:
            header.append(f"-{base}")
            revisions.append(f"^{base}")
            for file in await _new_lfs_objects(objects, base, commit):
                refs[_LFS_REFS + file.name] = await git.text("hash-object", "-w", "--no-filters", file)
        bundle.write(lines([*header, *(f"{object_id} {ref}" for ref, object_id in refs.items()), ""]))
        options = ("--quiet", "--revs", "--thin", "--delta-base-offset", "--threads=1", "--stdout")
        await git("pack-objects", *options, stdin=lines([*refs.values(), *revisions]), stdout=bundle)


async def _new_lfs_objects(objects: Objects, base: str, commit: str) -> list[Path]:
    if not objects.lfs.exists():
        return []
    old, new = [set((await list_commit(objects, each)).lfs.values()) for each in (base, commit)]
    return sorted(file for pointer in new - old if (file := pointer.file_in(objects.lfs)).exists())


async def read_bundle(
    objects: Objects,
    bundle: Path,
    base: str | None,
    limits: ChangeLimits | None = None,
    supplied: list[lfs.Pointer] | None = None,
) -> str:
    """Validate an untrusted bundle, add it to the mirror, and return its head commit.

    The objects stay in a temporary folder until every check has passed. A pointer to each LFS object in the bundle is
    appended to `supplied`.
    """
    if base:
        await objects.commit(base)
    with objects.scratch() as quarantine:
        head, lfs_blobs = await in_thread(_split, bundle, quarantine / "incoming")
        objects.create(head)
        (quarantine / "pack").mkdir()
        git = objects.writing_to(quarantine, reading=[objects.private if base else objects.history])
        try:
            _, is_known = await gather_or_cancel(
                git("index-pack", "--stdin", "--fix-thin", "--strict", stdin=quarantine / "incoming"),
                objects.sizes([head]),
            )
            walk = ("--ancestry-path", f"^{base}") if base else ("--no-walk",)
            descendants = await git.text("rev-list", *walk, head, "--")
            if base and limits and head in descendants.split():
                await limits.check_commit(git, base, head)
                limits.check_sizes(await read_sizes(git, lfs_blobs), in_lfs=True)
            for blob in lfs_blobs:
                with (quarantine / f"lfs-{blob}").open("wb") as content:
                    await git("cat-file", "blob", blob, stdout=content)
        except GitFailed as error:
            raise _refusal(f"is damaged or unsafe ({error.detail})") from None
        if head not in descendants.split():
            raise _refusal(f"holds no commit that descends from the base {base}")
        for file in quarantine.glob("lfs-*"):
            await in_thread(lfs.add, file, pointer := await in_thread(lfs.Pointer.to, file), objects.lfs)
            if supplied is not None:
                supplied.append(pointer)
        if not base:
            objects.adopt(quarantine, objects.history)
            objects.record_import(head)
        elif not is_known:
            objects.adopt(quarantine, objects.private)
    return head


def prerequisite_of(bundle: Path) -> str:
    """The commit that a bundle from `write_bundle` is based on."""
    with bundle.open("rb") as lines_of_bundle:
        return next(line for line in lines_of_bundle if line.startswith(b"-"))[1:].decode().strip()


def _split(bundle: Path, pack: Path) -> tuple[str, set[str]]:
    """Write the bundle's pack to `pack`. Returns the single head commit, and the blobs that hold LFS objects."""
    if not bundle.is_file():
        raise _refusal("is missing")
    if bundle.stat().st_size > SIZE_LIMIT:
        raise _refusal("is over the limit of 4 GiB")
    with bundle.open("rb") as source, pack.open("wb") as target:
        header, found, rest = source.read(_HEADER_LIMIT).partition(b"\n\n")
        signature, *rows = header.decode("latin-1").split("\n")
        if not found or signature not in ("# v2 git bundle", "# v3 git bundle"):
            raise _refusal("is not a git bundle")
        refs = [match for row in rows if (match := _REF.fullmatch(row))]
        lfs_blobs = {ref[1] for ref in refs if ref[2].startswith(_LFS_REFS)}
        heads = {ref[1] for ref in refs} - lfs_blobs
        if len(heads) != 1:
            raise _refusal(f"has {len(heads)} heads where it must have one")
        target.write(rest)
        shutil.copyfileobj(source, target)
    return heads.pop(), lfs_blobs


def _refusal(fault: str) -> IdkmeshError:
    return IdkmeshError(
        f"The candidate's bundle {fault}. Run the task again, or use another connection.",
        FailureCode.RESULT_NORMALIZATION_ERROR,
    )
