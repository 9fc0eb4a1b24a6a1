"""The state of each connection: its load, the limits that it has used up, and what a probe finds."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from idkmesh.connectors.protocol import Driver
from idkmesh.domain.codes import Rejection
from idkmesh.domain.connection import ConnectionProfile, Fault, Kind
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.project import ProjectPolicy
from idkmesh.execution.git import Repository
from idkmesh.execution.grants import project_of
from idkmesh.policy.admission import AdmissionContext, spent_limits
from idkmesh.service.admin.connections import may_manage
from idkmesh.service.admin.environment import env_var_warnings, path_warnings
from idkmesh.service.auth.access import OWNER, Caller
from idkmesh.service.installation import Installation
from idkmesh.store.aggregates import spend
from idkmesh.store.capacity import OUTAGES_TO_DEGRADE, last_run_met_outage, observe
from idkmesh.store.config import read_project_policy
from idkmesh.store.disabled import disabling
from idkmesh.store.home import Home
from idkmesh.store.ledger import Ledger
from idkmesh.util.aio import gather_or_cancel

if TYPE_CHECKING:
    from idkmesh.connectors.registry import Registry

ConnectionState = Literal["disabled", "unavailable", "exhausted", "degraded", "enabled", "healthy"]
"""`enabled` means that no fault is known. Only a full probe gives `healthy`."""

_DEGRADED = Fault(
    code=Rejection.CONNECTOR_UNAVAILABLE,
    detail=f"its last {OUTAGES_TO_DEGRADE} runs met an outage, so its equivalents go first for now",
    outage=True,
)
_LAST_RUN_FAILED = Fault(
    code=Rejection.CONNECTOR_UNAVAILABLE, detail="its provider failed during its last run", outage=True
)


def _run_faults(ledger: Ledger, profile: ConnectionProfile, context: AdmissionContext) -> list[Fault]:
    """The problems that the connection's recent runs revealed.

    A probe sends no billed request, so it cannot detect a server that lists its models but fails to run them.
    """
    if context.load(profile).degraded:
        return [_DEGRADED]
    with ledger.database.reading() as connection:
        return [_LAST_RUN_FAILED] if last_run_met_outage(connection, profile.name, datetime.now(UTC)) else []


class _Project(NamedTuple):
    """The repository whose daily budget applies in addition to the operator's budget."""

    policy: ProjectPolicy
    id: str


async def _project_at(folder: Path | None) -> _Project | None:
    with suppress(IdkmeshError):  # Health is also reported outside a repository, and with a broken policy.
        if folder:
            repository = await Repository.find(folder)
            return _Project(read_project_policy(repository.root), project_of(repository.git_dir))
    return None


def _context(ledger: Ledger, registry: "Registry", project: _Project | None) -> AdmissionContext:
    """The connections' loads, the operator's budgets, and the budget of `project`."""
    with ledger.database.reading() as connection:
        observed = observe(
            connection, registry.config, *(project or (ProjectPolicy(), "")), datetime.now(UTC)
        )
    return replace(observed, budget_usd=registry.config.ceilings.spend_usd_max)


def _state(
    ledger: Ledger,
    profile: ConnectionProfile,
    context: AdmissionContext,
    probed: Sequence[Fault],
    otherwise: ConnectionState,
) -> dict[str, Any]:
    found: dict[ConnectionState, Sequence[Fault]] = {
        "unavailable": probed,
        "exhausted": spent_limits(profile, context),
        "degraded": _run_faults(ledger, profile, context),
    }
    if not profile.enabled:
        return {"state": "disabled", "faults": []}
    return {
        "state": next((state for state, faults in found.items() if faults), otherwise),
        "faults": [fault.model_dump(mode="json") for faults in found.values() for fault in faults],
    }


def connections(
    installation: Installation,
    caller: Caller = OWNER,
    outages: dict[str, list[Fault]] | None = None,
    project: _Project | None = None,
) -> list[dict[str, Any]]:
    """Each connection as the config and the ledger describe it. No server is contacted."""
    context, now = _context(installation.ledger, installation.registry, project), datetime.now(UTC)
    with installation.ledger.database.reading() as connection:
        today, month = (
            spend(connection, str(now.date() - timedelta(days)), caller.scope) for days in (0, 29)
        )
    return [
        profile.model_dump(mode="json")
        | _state(installation.ledger, profile, context, (outages or {}).get(profile.name, ()), "enabled")
        | {
            "repositories": profile.repositories and list(filter(caller.sees, profile.repositories)),
            "load": context.load(profile).model_dump(),
            "disabled": (note := disabling(installation.home, profile.name)) and note.model_dump(mode="json"),
            "spent_today_usd": today.get(profile.name, 0),
            "spent_30_days_usd": month.get(profile.name, 0),
        }
        for profile in installation.registry.profiles
    ]


async def pinged(
    installation: Installation, caller: Caller = OWNER, folder: Path | None = None
) -> list[dict[str, Any]]:
    """The same as `connections`, after asking each self-hosted server whether it is up."""
    drivers = installation.registry.drivers
    # In a cluster, a private address may be reachable only from another host.
    names = [name for name, driver in drivers.items() if driver.enabled and not installation.is_multi_host]
    with_key = may_manage(installation, caller)
    answers = await gather_or_cancel(*(drivers[name].ping(drivers, with_key=with_key) for name in names))
    return connections(
        installation, caller, dict(zip(names, answers, strict=True)), await _project_at(folder)
    )


async def probe(
    installation: Installation, names: list[str], caller: Caller = OWNER, folder: Path | None = None
) -> list[dict[str, Any]]:
    """Probe the named connections, or all of them, now.

    A secret or program that this shell has and the running service lacks is a fault too. So is a spent daily budget
    of the repository at `folder`.
    """
    registry = installation.registry
    chosen = {name: registry.driver(name) for name in names or registry.drivers}
    found = await registry.health(name for name, driver in chosen.items() if driver.enabled)
    context = _context(installation.ledger, installation.registry, await _project_at(folder))
    profiles = {profile.name: profile for profile in registry.profiles}

    async def report(name: str, driver: Driver) -> dict[str, Any]:
        faults, detail = found.get(name, []), "" if driver.enabled else "disabled"
        if driver.enabled and not (
            faults := faults or _unseen_by_the_service(installation.home, registry, driver)
        ):
            try:
                detail = await driver.describe(registry.host, registry.drivers)
            except IdkmeshError as error:
                faults = [Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail=str(error))]
        if driver.enabled and caller.scope is not None and _may_name_repositories(profiles[name]):
            withheld = {"detail": "the owner can see why with `idkmesh connections probe`"}
            faults, detail = [fault.model_copy(update=withheld) for fault in faults], ""
        state = _state(installation.ledger, profiles[name], context, faults, "healthy")
        return {"name": name, "ok": not state["faults"], **state, "detail": "" if state["faults"] else detail}

    return list(await gather_or_cancel(*(report(name, driver) for name, driver in chosen.items())))


def _may_name_repositories(profile: ConnectionProfile) -> bool:
    """Whether a probe's output may contain repository names, as it does for a forge or a hosted agent."""
    return profile.kind is Kind.SOURCE or (
        profile.kind is Kind.AGENT and profile.families.execution == "hosted"
    )


def _unseen_by_the_service(home: Home, registry: "Registry", driver: Driver) -> list[Fault]:
    """Faults for the driver's secrets and programs that this shell has and the running service lacks."""
    late = {
        Rejection.SECRET_UNAVAILABLE: env_var_warnings(home, driver.secrets(registry.drivers)),
        Rejection.CONNECTOR_UNAVAILABLE: path_warnings(home, driver.programs()),
    }
    return [Fault(code=code, detail=sentence) for code, sentences in late.items() for sentence in sentences]
