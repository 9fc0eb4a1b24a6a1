"""How the connections stand: their load, and what a probe finds."""

from datetime import UTC, datetime, timedelta
from typing import Any

from idkmesh.connectors.protocol import Driver
from idkmesh.domain.codes import Rejection
from idkmesh.service.access import OWNER, Caller
from idkmesh.service.environment import late_exports, late_programs
from idkmesh.service.installation import Installation
from idkmesh.store.disabled import disabling
from idkmesh.store.loads import loads
from idkmesh.store.tallies import spend


def connections(installation: Installation, caller: Caller = OWNER) -> list[dict[str, Any]]:
    registry, now = installation.registry, datetime.now(UTC)
    with installation.ledger.database.reading() as connection:
        load = loads(connection, registry.drivers, now)
        today, month = (
            spend(connection, str(now.date() - timedelta(days)), caller.scope) for days in (0, 29)
        )
    return [
        profile.model_dump(mode="json")
        | {
            "repositories": profile.repositories and list(filter(caller.sees, profile.repositories)),
            "load": load[profile.name].model_dump(),
            "disabled": (note := disabling(installation.home, profile.name)) and note.model_dump(mode="json"),
            "spent_today_usd": today.get(profile.name, 0),
            "spent_30_days_usd": month.get(profile.name, 0),
        }
        for profile in registry.profiles
    ]


async def probe(installation: Installation, names: list[str]) -> list[dict[str, Any]]:
    """A secret or program that this shell has and the running service lacks is a fault too."""
    registry = installation.registry
    chosen = {name: registry.driver(name) for name in names or registry.drivers}
    found = await registry.health(name for name, driver in chosen.items() if driver.enabled)
    results = []
    for name, driver in chosen.items():
        faults = [fault.model_dump(mode="json") for fault in found.get(name, [])]
        if driver.enabled and not faults:
            faults = _unseen_by_the_service(installation, driver)
        detail = (
            "disabled"
            if not driver.enabled
            else ""
            if faults
            else await driver.describe(registry.host, registry.drivers)
        )
        results.append({"name": name, "ok": not faults, "faults": faults, "detail": detail})
    return results


def _unseen_by_the_service(installation: Installation, driver: Driver) -> list[dict[str, Any]]:
    late = {
        Rejection.SECRET_UNAVAILABLE: late_exports(
            installation, driver.secrets(installation.registry.drivers)
        ),
        Rejection.CONNECTOR_UNAVAILABLE: late_programs(installation, driver.programs()),
    }
    return [{"code": code, "detail": words} for code, sentences in late.items() for words in sentences]
