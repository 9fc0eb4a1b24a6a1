"""Stores a commit from a host's mirror as a bundle in the artifact store, and loads such a bundle back."""

from __future__ import annotations

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from idkmesh.domain.candidate import Attestation, CandidateReference
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.work import Source
from idkmesh.execution.base_sharing import fetch_base
from idkmesh.util.aio import gather_or_cancel

if TYPE_CHECKING:
    from idkmesh.execution.host import Host


def scratch(host: Host) -> TemporaryDirectory[str]:
    return TemporaryDirectory(dir=host.home.folder("scratch"))


async def store_bundle(
    host: Host, source: Source, commit: str, producer: str
) -> tuple[CandidateReference, Attestation]:
    """Store the commits from the base to `commit` as a bundle artifact."""
    mirror = host.mirror(source)
    with scratch(host) as folder:
        bundle = Path(folder, "bundle")
        _, tree = await gather_or_cancel(
            mirror.write_bundle(source.base, commit, bundle), mirror.tree_of(commit)
        )
        attested = await asyncio.to_thread(
            host.artifacts.attest, bundle, kind="bundle", producer=producer, revision=commit
        )
    locator = f"artifact:{attested.digest}"
    return CandidateReference(commit=commit, tree=tree, digest=attested.digest, locator=locator), attested


async def load_bundle(host: Host, source: Source, reference: CandidateReference) -> str:
    """Import a candidate's bundle into the mirror, and return its commit.

    The digest identifies the bundle. The commit that the reference names is checked against the bundle's content.
    """
    await fetch_base(host, source)
    bundle = await asyncio.to_thread(host.artifacts.path, reference.digest)
    if await host.mirror(source).read_bundle(bundle, source.base) != reference.commit:
        message = f"The bundle {reference.digest} does not hold the commit {reference.commit}."
        raise IdkmeshError(message, FailureCode.RESULT_NORMALIZATION_ERROR)
    return reference.commit
