"""`idkmesh check --record-failures`: listing the base's failures in idkmesh.toml."""

from dataclasses import replace

import tomlkit

from idkmesh.connectors.registry import Registry
from idkmesh.domain.jobs import CheckJob
from idkmesh.domain.project import PROJECT_FILE
from idkmesh.service.delegations.tasks import PinnedSource
from idkmesh.store.config import read_project_policy
from idkmesh.verification.baseline import unlisted_failures
from idkmesh.verification.stored_bases import StoredBases


async def record(registry: Registry, pinned: PinnedSource) -> tuple[PinnedSource, int]:
    """Add the failures of the base that was just checked. Returns the source with its new policy, and their number."""
    job, root = (
        CheckJob(delegation="check", source=pinned.source, policy=pinned.policy),
        pinned.repository.root,
    )
    tree = await registry.host.mirror(pinned.source).tree_of(pinned.source.base)
    results = (await StoredBases.of(registry.host, job)).load(tree)
    failing = {each for name, result in results.items() for each in unlisted_failures(job, name, result)}
    file = root / PROJECT_FILE
    file.write_bytes(with_known_failures(file.read_bytes().decode("utf-8-sig"), sorted(failing)).encode())
    return replace(pinned, policy=read_project_policy(root)), len(failing)


def with_known_failures(text: str, names: list[str]) -> str:
    """The text of an idkmesh.toml with more known failures. Its comments and layout stay."""
    document = tomlkit.parse(text)
    table = document.setdefault("policy", tomlkit.table())
    if "known_failures" not in table:
        table["known_failures"] = tomlkit.array()
    table["known_failures"].extend(names)
    table["known_failures"].multiline(True)
    return tomlkit.dumps(document)
