"""Copies a base commit into a host's mirror, from a cluster's shared storage or from the user's repository.

A commit id is a hash of everything in the commit, so neither source has to be trusted.
"""

from __future__ import annotations

import asyncio
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.work import Source
from idkmesh.execution.git import Mirror, Repository, lfs
from idkmesh.execution.git.bundles import prerequisite_of
from idkmesh.execution.git.conversion import Conversion
from idkmesh.execution.git.entries import id_of
from idkmesh.execution.git.listing import list_commit
from idkmesh.execution.git.process import lines
from idkmesh.store.artifacts import ArtifactDamaged
from idkmesh.util.disk import locked, read_words, replacing

if TYPE_CHECKING:
    from idkmesh.execution.host import Host
    from idkmesh.store.bucket import Bucket


async def share_base(host: Host, source: Source) -> None:
    """Upload the base to the cluster's store, if there is one, so that other hosts can fetch it."""
    if bucket := host.artifacts.bucket:
        await _BaseStore(bucket, host.mirror(source), source.project).share(source.base)


async def fetch_base(host: Host, source: Source) -> None:
    """Make sure that the mirror has the base."""
    if bucket := host.artifacts.bucket:
        store = _BaseStore(bucket, host.mirror(source), source.project)
        if not await store.fetch(source.base):
            raise ArtifactDamaged(store.name(source.base), "is missing")
    elif not source.hosted and not await host.mirror(source).has(source.base):
        try:
            await _import_again(host, source)
        except UsageError as error:
            raise IdkmeshError(
                f"The base {source.base[:12]} is no longer in {host.mirror(source).folder}, "
                f"and cannot be copied from your repository. {error}",
                FailureCode.NOT_FOUND,
            ) from None


async def _import_again(host: Host, source: Source) -> None:
    mirror, repository = host.mirror(source), await Repository.find(Path(source.repository))
    if source.uncommitted and source.uncommitted.commit == source.base:
        bundle = await asyncio.to_thread(host.artifacts.path, source.uncommitted.digest)
        await mirror.import_commit(repository, parent := prerequisite_of(bundle))
        await mirror.import_parts(repository, await mirror.read_bundle(bundle, parent))
    else:
        await mirror.import_commit(repository, source.base)


@dataclass(frozen=True)
class _BaseStore:
    """Uploads and downloads one project's base commits, using the cluster's shared storage.

    Each project has its own folder there, so that a repository cannot get another project's commit by naming that
    commit as a submodule.
    """

    bucket: Bucket
    mirror: Mirror
    project: str

    def name(self, part: str) -> str:
        return f"bases/{self.project}/{part}"

    async def share(self, commit: str) -> None:
        objects = self.mirror.objects
        listing = await list_commit(objects, commit)
        for submodule in filter(objects.is_imported, map(id_of, listing.submodules.values())):
            await self.share(submodule)
        if conversion := Conversion.load(objects):
            await asyncio.to_thread(
                self.bucket.upload, self.name(f"{commit}.conversion"), conversion.encode()
            )
        await asyncio.to_thread(self._share_lfs, listing.lfs.values())
        if await asyncio.to_thread(self.bucket.has, self.name(commit)):
            return
        if shallow := read_words(objects.shallow):
            await asyncio.to_thread(self.bucket.upload, self.name(f"{commit}.shallow"), lines(shallow))
        with objects.scratch() as scratch:
            await self.mirror.write_bundle(None, commit, scratch / "base")
            await asyncio.to_thread(self.bucket.upload, self.name(commit), scratch / "base")

    async def fetch(self, commit: str) -> bool:
        """Download a commit with its submodules and LFS files. Returns False if the commit was never uploaded.

        A submodule that was never uploaded stays an empty folder, as it is on the user's machine.
        """
        objects = self.mirror.objects
        if not objects.is_imported(commit):
            async with locked(objects.imports):
                if not objects.is_imported(commit) and not await self._fetch_history(commit):
                    return False
        listing = await list_commit(objects, commit)
        for entry in listing.submodules.values():
            await self.fetch(id_of(entry))
        await asyncio.to_thread(self._fetch_lfs, listing.lfs.values())
        return True

    async def _fetch_history(self, commit: str) -> bool:
        objects, shallow, settings = self.mirror.objects, io.BytesIO(), io.BytesIO()
        with objects.scratch() as scratch, (scratch / "base").open("wb") as file:
            if not await asyncio.to_thread(self.bucket.download, self.name(commit), file):
                return False
            await asyncio.to_thread(self.bucket.download, self.name(f"{commit}.shallow"), shallow)
            await asyncio.to_thread(self.bucket.download, self.name(f"{commit}.conversion"), settings)
            (Conversion.decode(settings.getvalue()) if settings.getvalue() else Conversion()).save(objects)
            await objects.add_shallow(
                re.findall(f"[0-9a-f]{{{len(commit)}}}", shallow.getvalue().decode("latin-1"))
            )
            if await self.mirror.read_bundle(scratch / "base", None) != commit:
                raise ArtifactDamaged(self.name(commit), "holds another commit")
        return True

    def _shared_lfs_digests(self) -> set[str]:
        return {name.rpartition("/")[2] for name, _, _ in self.bucket.listing(self.name("lfs"))}

    def _share_lfs(self, pointers: Iterable[lfs.Pointer]) -> None:
        store = self.mirror.objects.lfs
        if local := {each.digest: each.file_in(store) for each in pointers if each.file_in(store).exists()}:
            for digest in local.keys() - self._shared_lfs_digests():
                self.bucket.upload(self.name(f"lfs/{digest}"), local[digest])

    def _fetch_lfs(self, pointers: Iterable[lfs.Pointer]) -> None:
        store = self.mirror.objects.lfs
        if missing := {each.digest: each for each in pointers if not each.file_in(store).exists()}:
            for digest in missing.keys() & self._shared_lfs_digests():
                with replacing(missing[digest].file_in(store)) as staged, staged.open("wb") as file:
                    self.bucket.download(name := self.name(f"lfs/{digest}"), file)
                    if lfs.Pointer.to(staged).digest != digest:
                        raise ArtifactDamaged(name, "does not match its digest")
