"""Webhooks. A signed one only wakes the poller, so a duplicate, replayed or lost one does no harm."""

import time
from collections.abc import Mapping
from pathlib import Path

from idkmesh.connectors.forge.driver import ForgeDriver, forge_connections
from idkmesh.service.installation import Installation
from idkmesh.store import secrets
from idkmesh.store.home import Home

# Secrets are cached, because anyone can send a request and resolving a `cmd:` secret runs a program.
_SECRET_SECONDS = 60


def wake_file(home: Home, driver: ForgeDriver, connection: str) -> Path:
    """The poller starts a pass when this file's modification time changes."""
    return home.root / driver.driver / f"wake-{connection}"


class Webhooks:
    """Checks a webhook's signature, and wakes the poller of each connection whose secret made it."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._secrets: dict[str, tuple[float, str | None]] = {}

    async def senders(self, forge: str, headers: Mapping[str, str], body: bytes) -> dict[str, ForgeDriver]:
        """The connections with the driver `forge` whose webhook secret signed this request."""
        connections = forge_connections(self._installation.live_registry.last_valid().drivers)
        return {
            name: driver
            for name, driver in connections.items()
            if driver.driver == forge
            and driver.webhook_secret
            and (secret := await self._secret(driver.webhook_secret))
            and driver.is_signed_webhook(headers, body, secret)
        }

    def wake(self, driver: ForgeDriver, connection: str) -> None:
        self._installation.home.folder(driver.driver)
        wake_file(self._installation.home, driver, connection).touch()

    async def _secret(self, reference: str) -> str | None:
        until, secret = self._secrets.get(reference, (0, None))
        if until < time.monotonic():
            self._secrets[reference] = until, secret = time.monotonic() + _SECRET_SECONDS, secret
            try:
                secret = await secrets.resolve(reference)
            except secrets.SecretUnavailable:
                secret = None  # `idkmesh doctor` says why, and polling goes on.
            self._secrets[reference] = until, secret
        return secret
