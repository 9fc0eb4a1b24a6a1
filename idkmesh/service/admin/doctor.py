"""The checks of `idkmesh doctor`, in the order that a new user needs them. Each fault names its remedy."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from idkmesh.connectors.protocol import AgentDriver, Driver
from idkmesh.connectors.registry import Registry
from idkmesh.domain.checks import HOW_TO_ADD_A_CHECK
from idkmesh.domain.codes import Risk, Tier
from idkmesh.domain.connection import ConnectionProfile, Kind
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.hosted import is_user_name
from idkmesh.domain.model import Model
from idkmesh.domain.operator import OperatorConfig
from idkmesh.domain.project import ProjectPolicy
from idkmesh.execution import awake
from idkmesh.execution.git import Repository
from idkmesh.execution.proxy.addresses import host_and_port
from idkmesh.service.admin.environment import env_var_warnings
from idkmesh.service.admin.health import probe
from idkmesh.service.admin.status import service_faults
from idkmesh.service.admin.toolchains import toolchain_faults
from idkmesh.service.auth.access import HUMAN_ROLES, OWNER
from idkmesh.service.installation import Installation
from idkmesh.store import secrets
from idkmesh.store.access import ApiTokens
from idkmesh.store.config import read_project_policy
from idkmesh.store.disk_space import full_disk
from idkmesh.store.home import Home
from idkmesh.util.files import expanded
from idkmesh.workers.embedded.lifecycle import fetch_programs
from idkmesh.workers.embedded.service_info import OUTDATED, running

LOW_DISK_BYTES = 1024**3
TEMPORAL_SECONDS = 10

_EXAMPLE = '[connections.mine]\ndriver = "command"\ncommand = ["my-agent", "--headless"]'


class Diagnosis(Model):
    """One line of `idkmesh doctor`."""

    name: str
    status: Literal["ok", "note", "fault"]
    detail: str


def _ok(name: str, detail: str) -> Diagnosis:
    return Diagnosis(name=name, status="ok", detail=detail)


def _fault(name: str, detail: object) -> Diagnosis:
    return Diagnosis(name=name, status="fault", detail=str(detail))


async def diagnoses(installation: Installation, folder: Path) -> AsyncIterator[Diagnosis]:
    if not shutil.which("git"):
        yield _fault("git", "git is not on PATH. Install it with your system's package manager.")
        return
    try:
        registry = installation.registry
        installation.ledger.is_draining()
    except IdkmeshError as error:
        yield _fault("home", full_disk(installation.home.root) or error)
        return
    async for diagnosis in _machine(installation, registry):
        yield diagnosis
    async for diagnosis in _agents(installation, registry, folder):
        yield diagnosis
    async for diagnosis in _secrets(installation.home, registry.config):
        yield diagnosis
    for message in _wrong_grants(registry):
        yield _fault("grants", f"{message}. Fix it in config.toml.")
    yield await _repository(installation, folder)
    with suppress(IdkmeshError):  # The `repository` diagnosis has already reported these errors.
        repository = await Repository.find(folder)
        for message in await toolchain_faults(
            registry.host, repository, read_project_policy(repository.root)
        ):
            yield _fault("toolchain", message)


async def _machine(installation: Installation, registry: Registry) -> AsyncIterator[Diagnosis]:
    home = installation.home.root
    if reason := full_disk(home):
        yield _fault("home", reason)
    elif (free := shutil.disk_usage(home).free) < LOW_DISK_BYTES:
        yield _fault("home", f"{home} has only {free // 1024**2} MB free. Make room; `idkmesh gc` may help.")
    else:
        yield _ok("home", str(home))
    try:
        yield _ok("temporal", str(await fetch_programs(registry.config) or await _cluster(installation)))
    except IdkmeshError as error:
        yield _fault("temporal", error)
    try:
        sandbox = await registry.host.sandbox()
        bare = Diagnosis(name="sandbox", status="note", detail='`sandbox = "none"`: nothing is isolated.')
        yield (
            bare
            if registry.config.sandbox == "none"
            else _ok("sandbox", f"{sandbox.name} passed a test launch")
        )
    except IdkmeshError as error:
        yield _fault("sandbox", error)
    async for diagnosis in _service(installation):
        yield diagnosis


async def _service(installation: Installation) -> AsyncIterator[Diagnosis]:
    ledger, service = installation.ledger, running(installation.home)
    faults = list(service_faults(installation.home, installation.ledger, service)) if service else []
    if ledger.is_draining():
        faults.append("The service is draining, so nothing new starts. Run `idkmesh drain --off`.")
    if service and service.is_outdated:
        faults.append(OUTDATED)
    if not service and not installation.is_multi_host and (held := ledger.open_ids(holding_a_slot=True)):
        faults.append(
            f"The service is not running, but {len(held)} delegation(s) are under way. Run `idkmesh up`."
        )
    for fault in faults:
        yield _fault("service", fault)
    if not faults:
        yield _ok("service", "running" if service else "starts with the first task")
    if (service and service.temporal) or (installation.cluster and (service or installation.cluster.ledger)):
        with suppress(IdkmeshError):  # The `temporal` diagnosis has already reported a cluster that fails.
            if message := await _stuck_workflows(installation):
                yield _fault("workflows", message)


async def _stuck_workflows(installation: Installation) -> str | None:
    """Describe the workflows that disagree with the ledger in two readings a second apart. None if all agree."""
    from temporalio.service import RPCError

    from idkmesh.service.background.reconciler import WorkflowReconciler
    from idkmesh.workers.temporal import Temporal

    try:
        async with awake.timeout(TEMPORAL_SECONDS * max(1, awake.machine_load())):
            temporal = await Temporal.connect(
                installation.home, installation.cluster, installation.deployment
            )
            reconciler = WorkflowReconciler(installation.home, installation.ledger, temporal)
            if found := await reconciler.differences():
                await asyncio.sleep(1)  # Temporal's visibility index lags behind its workflows.
                found &= await reconciler.differences()
            stuck = sorted([str(each) for each in found if await reconciler.is_stuck(each)])
    except (TimeoutError, RPCError) as error:
        return f"Temporal does not list its workflows ({str(error) or 'no answer'}). See `idkmesh status`."
    remedy = "A running worker repairs that within seconds. If it lasts, run `idkmesh down` and `idkmesh up`."
    return "\n".join([*stuck[:10], remedy]) if stuck else None


async def _cluster(installation: Installation) -> str:
    from idkmesh.store.deployment import artifact_store_id
    from idkmesh.workers.temporal import Temporal

    cluster = installation.cluster
    # A connector or verifier host has no ledger, so it only reads the deployment's name from the artifact store.
    # `installation.deployment` would claim the store for a new local ledger.
    is_worker_host = cluster and installation.is_multi_host and not cluster.ledger
    name = artifact_store_id(installation.artifacts) if is_worker_host else installation.deployment
    await Temporal.connect(installation.home, cluster, name or "")
    deployment = f"this deployment is {name}" if name else "no control worker has used its artifact store yet"
    return f"the cluster answers, and {deployment}"


async def _agents(installation: Installation, registry: Registry, folder: Path) -> AsyncIterator[Diagnosis]:
    file = installation.home.config_file
    agents = [profile for profile in registry.profiles if profile.kind is Kind.AGENT and profile.enabled]
    if not agents and installation.is_multi_host:
        yield Diagnosis(
            name="agents", status="note", detail="None is configured. Only a verifier host needs none."
        )
    elif not agents:
        first = "Run `idkmesh init`, which finds installed agents and keys, or add"
        yield _fault("agents", f"No agent is configured. {first} one to {file}, such as\n{_EXAMPLE}")
    for result in await probe(installation, [], folder=folder):
        name, details = (
            f"connection {result['name']}",
            "\n".join(fault["detail"] for fault in result["faults"]),
        )
        yield _ok(name, result["detail"] or "ready") if result["ok"] else _fault(name, details)
    if agents and not any(map(_takes_any_task, agents)):
        detail = 'No agent takes peak-tier or gated work. For that, give one "T4" in `tiers` and `max_risk = "high"`.'
        yield Diagnosis(name="agents", status="note", detail=detail)


async def _secrets(home: Home, config: OperatorConfig) -> AsyncIterator[Diagnosis]:
    """Check the secrets that no connection's probe covers: those of package indexes and of notifications."""
    uses = {f"index {name}": (index.secret, index.url) for name, index in config.indexes.items()}
    if config.notifications.webhook:
        uses["notifications"] = (config.notifications.webhook, "the webhook's address resolves")
    for name, (reference, detail) in uses.items():
        try:
            if reference:
                await secrets.resolve(reference)
            late = " ".join(env_var_warnings(home, [reference] if reference else []))
            yield _fault(name, late) if late else _ok(name, detail)
        except IdkmeshError as error:
            yield _fault(name, error)


def _wrong_grants(registry: Registry) -> Iterator[str]:
    """Describe each setting in config.toml that gives access to a missing path or an invalid host.

    Such a setting would silently do nothing, or fail during a task.
    """
    config = registry.config
    named = {
        *config.repositories,
        *(each for index in config.indexes.values() for each in index.repositories),
        *(each for driver in registry.drivers.values() for each in _folders_of(driver)),
    }
    for name in sorted(each for each in named if each.startswith(("/", "~"))):
        if not (expanded(name) / ".git").exists():
            yield f"{name} is not the top of a git repository"
        elif name in config.repositories:
            files = (expanded(name) / expanded(each) for each in config.repositories[name].files.values())
            yield from (f"{file}, of its `files`, is not a file" for file in files if not file.is_file())
    for path in map(expanded, config.grants.read):
        if not (path.is_absolute() and path.exists()):
            yield f"{path}, of `grants.read`, is not the whole path of something that exists"
    for number, host in enumerate(config.grants.hosts, 1):
        try:
            host_and_port(host)
        except ValueError:
            yield f"Entry {number} of `grants.hosts` is not `name` or `name:port`"


def _folders_of(driver: Driver) -> tuple[str, ...]:
    return driver.repositories or () if isinstance(driver, AgentDriver) and driver.enabled else ()


def _unknown_role_holders(home: Home, registry: Registry, policy: ProjectPolicy) -> list[str]:
    """The names in `[roles]` that match no key or token in this home. They may be valid in a teammate's home."""
    tokens = (token.name for token in ApiTokens(home).all())
    known = {OWNER.name, *registry.config.keys, *tokens}
    names = {name for role in HUMAN_ROLES for name in policy.roles.get(role, ())}
    return sorted(name for name in names - known if not is_user_name(name))


def _takes_any_task(agent: ConnectionProfile) -> bool:
    return Tier.T4 in agent.tiers and agent.max_risk is Risk.HIGH


async def _repository(installation: Installation, folder: Path) -> Diagnosis:
    repository = None
    with suppress(IdkmeshError):
        repository = await Repository.find(folder)
    if not repository:
        return Diagnosis(
            name="repository", status="note", detail="Run this in your project's folder to check it too."
        )
    try:
        await repository.resolve()
        policy = read_project_policy(repository.root)
    except IdkmeshError as error:
        return _fault("repository", error)
    if not policy.checks:
        return _fault(
            "repository", f"The repository has no checks, so nothing can be verified. {HOW_TO_ADD_A_CHECK}."
        )
    if unknown := _unknown_role_holders(installation.home, installation.registry, policy):
        detail = f"`[roles]` names {', '.join(unknown)}, but no key or token here is called that."
        return Diagnosis(name="repository", status="note", detail=f"{detail} You are `{OWNER.name}`.")
    return _ok("repository", f"checks: {', '.join(policy.checks)}; `idkmesh check` tries them")
