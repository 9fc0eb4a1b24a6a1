"""Loads the parts of a plan or combination from the artifact store, and stores their merge there."""

from collections.abc import Sequence

from idkmesh.domain.plans import MergedParts, Part
from idkmesh.domain.work import Source
from idkmesh.execution.base_sharing import fetch_base
from idkmesh.execution.bundles import load_bundle, store_bundle
from idkmesh.execution.git.merging import PartMerger
from idkmesh.execution.git.rebasing import is_ancestor
from idkmesh.execution.host import Host

_CONFLICTS_NAMED = 100


async def merger_of(host: Host, source: Source, parts: Sequence[Part]) -> PartMerger:
    await fetch_base(host, source)
    mirror = host.mirror(source)
    wanted = [(part.base, work) for part in parts for work in (part.work, part.resolution) if work]
    present = await mirror.objects.sizes([work.commit for _, work in wanted])
    for base, work in wanted:
        if work.commit not in present:
            await load_bundle(host, source.model_copy(update={"base": base}), work)
    return PartMerger(mirror, source.base, parts)


async def merge_parts(host: Host, source: Source, parts: Sequence[Part], *, as_series: bool) -> MergedParts:
    """Merge the parts onto the base. With `as_series`, a merge without conflicts has a commit for each part."""
    merger = await merger_of(host, source, parts)
    merge = await merger.merge()
    commit = await merger.squashed(merge.commit)
    if as_series and not merge.conflicts:
        commit = await merger.series(commit)
    work, _ = await store_bundle(host, source, commit, "a merge")
    return MergedParts(parts=tuple(parts), work=work, conflicts=merge.conflicts[:_CONFLICTS_NAMED])


async def split_into_parts(host: Host, source: Source, parts: Sequence[Part], commit: str) -> str:
    """Rewrite a single commit, such as an agent's repair of the whole, as a commit for each part and one for the rest.

    Returns `commit` itself if it is already a series, or if the base no longer contains the parts' bases.
    """
    mirror = host.mirror(source)
    if await mirror.objects.git.text("rev-parse", f"{commit}^@") != source.base:
        return commit
    for base in {part.base for part in parts if not part.after} - {source.base}:
        if not (await mirror.has(base) and await is_ancestor(mirror, base, source.base)):
            return commit
    return await (await merger_of(host, source, parts)).series(commit)
