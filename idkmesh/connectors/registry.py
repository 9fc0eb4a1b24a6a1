"""The operator's connections: their drivers, profiles and health."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from idkmesh.connectors.presets import PRESETS
from idkmesh.connectors.probe_cache import ProbeCache
from idkmesh.connectors.protocol import Agent, AgentDriver, Driver
from idkmesh.domain.codes import Rejection
from idkmesh.domain.connection import Billing, ConnectionProfile, Fault, Price
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.jobs import Dispatch
from idkmesh.domain.operator import OperatorConfig
from idkmesh.store import secrets
from idkmesh.store.config import read_operator_config, validated
from idkmesh.store.config_errors import suggestion
from idkmesh.store.disabled import disabled_names
from idkmesh.store.home import Home
from idkmesh.util.aio import gather_or_cancel
from idkmesh.util.files import write_durably

if TYPE_CHECKING:
    from idkmesh.execution.host import Host

ENTRY_POINTS = "idkmesh.drivers"
PROBE_SECONDS = 60

# Built-in drivers are listed here, since scanning installed packages for entry points would slow every command.
BUILT_IN: Mapping[str, str] = {
    "command": "idkmesh.connectors.command:CommandDriver",
    "acp": "idkmesh.connectors.acp.driver:AcpDriver",
    "openai-compatible": "idkmesh.connectors.models.drivers:OpenAICompatible",
    "anthropic": "idkmesh.connectors.models.drivers:Anthropic",
    "gemini": "idkmesh.connectors.models.drivers:Gemini",
    **dict.fromkeys(PRESETS, "idkmesh.connectors.presets.driver:PresetDriver"),
    "gitea": "idkmesh.connectors.gitea.driver:GiteaDriver",
    "github": "idkmesh.connectors.github.driver:GitHubDriver",
    "gitlab": "idkmesh.connectors.gitlab.driver:GitLabDriver",
    "jules": "idkmesh.connectors.jules.driver:JulesDriver",
    "remote": "idkmesh.connectors.remote.driver:RemoteDriver",
}

log = logging.getLogger(__name__)


def _driver_class(home: Home, connection: str, name: object) -> type[Driver]:
    where = f"{home.config_file}: connections.{connection}.driver"
    if not isinstance(name, str):
        raise UsageError(f'{where} is missing. Add one, such as `driver = "command"`.')
    known = dict(BUILT_IN)
    if name not in known:
        from importlib.metadata import entry_points

        known |= {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
    if name not in known:
        raise UsageError(f"{where} is not a known driver. {suggestion(name, sorted(known))}")
    try:
        driver: type[Driver] = resolve_name(known[name])
    except (ImportError, AttributeError) as error:
        raise UsageError(f"{where}: {known[name]} does not load ({error}). Install it again.") from None
    return driver


@dataclass(frozen=True)
class Registry:
    """The drivers and profiles of all connections, from one reading of config.toml."""

    home: Home
    config: OperatorConfig
    drivers: Mapping[str, Driver]
    profiles: tuple[ConnectionProfile, ...]
    probes: ProbeCache = field(default_factory=ProbeCache)
    _prices: dict[str, Price | None] = field(default_factory=dict)

    @classmethod
    def load(cls, home: Home, file: Path | None = None) -> "Registry":
        config = read_operator_config(file or home.config_file)
        drivers = {
            name: validated(
                _driver_class(home, name, table.get("driver")), table, home.config_file, "connections", name
            )
            for name, table in config.connections.items()
        }
        for name in disabled_names(home) & drivers.keys():
            drivers[name] = drivers[name].model_copy(update={"enabled": False})
        profiles = []
        for name, driver in drivers.items():
            try:
                profiles.append(driver.profile(name, drivers))
            except ValueError as error:
                raise UsageError(f"{home.config_file}: connections.{name}: {error}") from None
        if "sandbox" in config.model_fields_set:
            from idkmesh.execution.sandbox.backends import check_backend_name

            check_backend_name(config.sandbox)
        return cls(home, config, drivers, tuple(profiles))

    @cached_property
    def host(self) -> "Host":
        """This machine's sandbox, mirrors and checkouts. Imported on first use, since many commands need none."""
        from idkmesh.execution.host import Host

        return Host(self.home, self.config)

    def driver(self, name: str) -> Driver:
        if name not in self.drivers:
            choices = suggestion(name, list(self.drivers)) if self.drivers else "Add it there."
            raise UsageError(f"There is no connection `{name}` in {self.home.config_file}. {choices}")
        return self.drivers[name]

    def agent(self, dispatch: Dispatch) -> Agent:
        """The agent for a dispatch. A local run keeps the connection's settings that it started with."""
        from idkmesh.execution.run_folder import RunFolder

        name, implementation, home = dispatch.connection, dispatch.implementation, self.home
        try:
            saved_settings = RunFolder(home.run_folder(dispatch.id)).connection.read_bytes()
            driver = _driver_class(home, name, implementation).model_validate_json(saved_settings)
        except (FileNotFoundError, ValueError):
            driver = self.driver(name)
        if not isinstance(driver, AgentDriver) or driver.driver != implementation:
            raise UsageError(
                f"The connection `{name}` no longer has the driver `{implementation}`. Restore it."
            )
        return driver.agent(self.host, self.drivers)

    def metered_prices(self) -> Mapping[str, Price]:
        """Prices by connection. They are computed on first use, since importing the price list is slow."""
        for name in self._without_price():
            self._prices[name] = self.drivers[name].metered_price(self.drivers)
        return {name: price for name, price in self._prices.items() if price}

    async def load_prices(self) -> None:
        """Do the slow first call of `metered_prices` off the event loop, and outside any transaction."""
        if self._without_price():
            await asyncio.to_thread(self.metered_prices)

    def _without_price(self) -> list[str]:
        return [p.name for p in self.profiles if p.billing is Billing.METERED and p.name not in self._prices]

    async def health_for_admission(self, names: Iterable[str]) -> dict[str, list[Fault]]:
        """Faults by connection, from recent probes where possible.

        With several hosts nothing is probed, since secrets and programs are on the other hosts.
        """
        wanted = [] if self.config.is_multi_host else list(names)
        probes = (
            self.probes.recent(
                name, partial(self._probe, name), self.drivers[name].trust_probe_seconds(self.drivers)
            )
            for name in wanted
        )
        return dict(zip(wanted, await gather_or_cancel(*probes), strict=True))

    async def health(self, names: Iterable[str]) -> dict[str, list[Fault]]:
        """Faults by connection, probed now."""
        wanted = list(names)
        probes = (self.probes.fresh(name, partial(self._probe, name)) for name in wanted)
        return dict(zip(wanted, await gather_or_cancel(*probes), strict=True))

    async def _probe(self, name: str) -> list[Fault]:
        driver = self.drivers[name]
        try:
            for reference in driver.secrets(self.drivers):
                await secrets.resolve(reference)
            if isinstance(driver, AgentDriver) and driver.driver not in BUILT_IN:
                # Create a plug-in's agent now to expose a broken import. During a dispatch, the same error would
                # count as an unknown outcome and be retried for ever.
                driver.agent(self.host, self.drivers)
            return await asyncio.wait_for(driver.probe(self.host, self.drivers), PROBE_SECONDS)
        except secrets.SecretUnavailable as error:
            return [Fault(code=Rejection.SECRET_UNAVAILABLE, detail=str(error))]
        except IdkmeshError as error:
            return [Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail=str(error))]
        except Exception as error:
            # One faulty driver must not take the other connections down with it.
            log.warning("The probe of %s failed", name, exc_info=not isinstance(error, TimeoutError))
            detail = f"its probe failed with {type(error).__name__}; see `idkmesh connections probe`"
            return [Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail=detail)]


class LiveRegistry:
    """Reloads the registry whenever config.toml changes, so that an edit needs no restart."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.saves_last_valid = False
        self._version: object = object()
        self._registry: Registry | None = None

    def version(self) -> object:
        """A value that changes whenever config.toml or the set of disabled connections changes."""
        with suppress(OSError):
            status = self.home.config_file.stat()
            return status.st_ctime_ns, status.st_size, status.st_ino, disabled_names(self.home)
        return None

    def current(self) -> Registry:
        """Raises `UsageError` while config.toml is invalid, so that no new work starts with outdated settings."""
        if (version := self.version()) != self._version or not self._registry:
            self._registry, self._version = Registry.load(self.home), version
            if self.saves_last_valid and version:
                with suppress(OSError):
                    write_durably(self._last_valid_file, self.home.config_file.read_bytes())
        return self._registry

    def last_valid(self) -> Registry:
        """The newest valid configuration, so that running work survives a mistake in config.toml, even a restart."""
        try:
            return self.current()
        except UsageError:
            if not self._registry and not self._last_valid_file.exists():
                raise
            self._registry = self._registry or Registry.load(self.home, self._last_valid_file)
            return self._registry

    @property
    def _last_valid_file(self) -> Path:
        return self.home.folder("service") / "last-valid-config"
