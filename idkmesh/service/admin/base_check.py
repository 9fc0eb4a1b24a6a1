"""`idkmesh check`: running setup and the checks on the base, in the sandbox, with no agent and no service."""

from idkmesh import verification
from idkmesh.connectors.registry import Registry
from idkmesh.domain.checks import BreakTrial, ShardTrial
from idkmesh.domain.evidence import Baseline
from idkmesh.domain.jobs import CheckJob
from idkmesh.execution.sandbox import working_sandbox
from idkmesh.service.delegations.tasks import PinnedSource


async def check(registry: Registry, pinned: PinnedSource) -> Baseline:
    host = registry.host
    await working_sandbox(host.config.sandbox, progress=True)
    await host.mirror(pinned.source).import_commit(pinned.repository, pinned.source.base)
    return await verification.check_base(host, _job(pinned))


async def try_shards(registry: Registry, pinned: PinnedSource) -> list[ShardTrial]:
    """Call this after `check` has shown that the checks can run."""
    return await verification.try_shards(registry.host, _job(pinned))


async def try_breaking(registry: Registry, pinned: PinnedSource) -> BreakTrial | None:
    """Call this after `check` has shown that the checks pass."""
    return await verification.try_breaking(registry.host, _job(pinned))


def _job(pinned: PinnedSource) -> CheckJob:
    return CheckJob(delegation="check", source=pinned.source, policy=pinned.policy)
