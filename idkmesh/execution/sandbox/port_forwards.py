"""Forwards a sandbox's loopback ports to the proxy, the model gateway and granted ports of the host."""

import asyncio
import os
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from idkmesh.execution.proxy.indexes import credentials_of, empty_credentials_for, with_indexes
from idkmesh.execution.proxy.settings import CA_VARIABLES, SETTINGS_FOLDER, HostSettings
from idkmesh.execution.proxy.streams import Handler, Stream, forward_to, splice
from idkmesh.execution.proxy.urls import Origin
from idkmesh.execution.sandbox.files import read_untrusted_file
from idkmesh.execution.sandbox.launch import Launch, start_failure

if TYPE_CHECKING:
    from idkmesh.execution.proxy.dialer import Dialer

FIRST_PROXY_PORT = 23128
FIRST_UNPRIVILEGED_PORT = 1024
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LOCK_FILE_BYTES = 32 * 1024**2
_NO_PROXY = ("NO_PROXY", "no_proxy")
PROXY_VARIABLES = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "http_proxy",
    "https_proxy",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
)
# Java ignores the variables above. The last option makes Maven 3.9 obey the others.
_JAVA_PROXY = (
    "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port} -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port} "
    "-Daether.connector.http.useSystemProperties=true"
)


class PortForwards:
    """One launch's forwarded ports, and the variables and files that point its tools at those ports.

    Index settings apply even without a network, because caches and lock files are keyed by the index's URL.
    """

    def __init__(self, launch: Launch, settings: HostSettings) -> None:
        settings = with_indexes(launch.indexes, settings)
        if settings.url_tokens.indexes:
            settings.show_urls_in(_uv_lock_files(launch.checkout))
        self.handlers: dict[int, Handler] = {port: forward_to(to) for port, to in launch.forwards.items()}
        self.files = dict(settings.files)
        self._env = settings.env | dict.fromkeys(_NO_PROXY, ",".join(LOOPBACK))
        self.proxy_port: int | None = None
        self._launch = launch
        self._settings = settings
        self._dialer: Dialer | None = None

    async def open_host_ports(self) -> None:
        for port in self._launch.host_ports:
            try:
                (await _connect_to_host(port))[1].close()
            except OSError:
                raise start_failure(
                    f"nothing answers on port {port} of this machine. Start that server, or remove the port "
                    "from this repository's `ports` in config.toml."
                ) from None
            self.handlers.setdefault(port, self._to_host(port))

    def _to_host(self, port: int) -> Handler:
        async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if port not in self._launch.own_ports:
                outside = await _connect_to_host(port)
                with closing(outside[1]):
                    await splice((reader, writer), outside)

        return forward

    async def open_proxy(self, host_port: int | None = None) -> None:
        """Set up the proxy, if the launch has a network.

        A backend that shares the host's loopback passes the proxy's port as `host_port`.
        """
        launch, network = self._launch, self._launch.network
        if not network:
            return
        from idkmesh.execution.proxy.dialer import HTTPS_PORT, Dialer
        from idkmesh.execution.proxy.server import Proxy

        if self._settings.problems:
            raise start_failure(self._settings.problems[0])
        self._settings.credentials[:0] = await credentials_of(launch.indexes, self._settings)
        self._settings.credentials += empty_credentials_for(launch.withheld, self._settings)
        listed = (*network.allow_hosts, *(index.origin.authority(with_port=True) for index in launch.indexes))
        self._settings.indexes |= {index.origin for index in launch.indexes}
        try:
            self._dialer = Dialer(self._settings, listed, network.only_hosts, launch.own_ports)
        except ValueError as error:
            raise start_failure(f"{error}. Write each of grants.hosts as `name` or `name:port`.") from error
        servers = [Origin("https", host, HTTPS_PORT) for host in network.only_hosts or ()]
        servers += [origin for origin in self._settings.indexes if origin.scheme == "https"]
        proxy = Proxy(self._settings, self._dialer, servers if network.inspects_tls else ())
        on_loopback = self._listed_loopback(self._dialer)
        if not host_port:
            for host, port in on_loopback:
                self.handlers.setdefault(port, proxy.direct_to(host, port))
        elif on_loopback:
            # The sandbox shares the host's loopback, where the allowed servers already occupy their ports, so the
            # ports cannot be forwarded. Change NO_PROXY to make tools reach those servers through the proxy.
            ours = (*self.handlers, *(port for service in launch.services for port in service.ports))
            direct = [host for host in LOOPBACK if host not in dict(on_loopback)]
            direct += [f"{host}:{port}" for host in LOOPBACK[:2] for port in ours]
            self._env |= dict.fromkeys(_NO_PROXY, ",".join(direct))
        port = host_port or next(port for port in count(FIRST_PROXY_PORT) if port not in self.handlers)
        self.handlers[port], self.proxy_port = proxy.handle, port
        self._env |= dict.fromkeys(PROXY_VARIABLES, f"http://127.0.0.1:{port}") | {"NODE_USE_ENV_PROXY": "1"}
        self._env["JAVA_TOOL_OPTIONS"] = _JAVA_PROXY.format(port=port)
        if proxy.ca_bundle:
            self.files["ca.pem"] = proxy.ca_bundle
            self._env |= dict.fromkeys(CA_VARIABLES, f"{SETTINGS_FOLDER}/ca.pem")

    def _listed_loopback(self, dialer: "Dialer") -> list[tuple[str, int]]:
        """The allowed loopback hosts and ports.

        A host listed without a port allows the ports of its package indexes.
        """
        indexes = [(host, port) for _, host, port in self._settings.indexes if (host, None) in dialer.listed]
        return [
            (host, port)
            for host, port in (*dialer.listed, *indexes)
            if host in LOOPBACK and port and port >= FIRST_UNPRIVILEGED_PORT
        ]

    def environment(self, settings_folder: str) -> dict[str, str]:
        return {name: value.replace(SETTINGS_FOLDER, settings_folder) for name, value in self._env.items()}

    def hosts(self) -> tuple[frozenset[str], frozenset[str], tuple[str, ...]]:
        """The hosts reached, the hosts refused, and the notes on what went wrong."""
        if not (dialer := self._dialer):
            return frozenset(), frozenset(), ()
        return frozenset(dialer.reached), frozenset(dialer.refused), tuple(dialer.notes)

    def outages(self) -> tuple[frozenset[str], bool]:
        """How package indexes failed, and whether any server worked."""
        if not (dialer := self._dialer):
            return frozenset(), False
        return dialer.outages(), dialer.has_working_server


def _uv_lock_files(checkout: Path) -> str:
    """The text of the checkout's uv.lock files.

    Only uv's lock files matter, because only uv refuses a lock file whose index URL differs from its settings.
    """
    names = ["uv.lock", *(f"{entry.name}/uv.lock" for entry in os.scandir(checkout) if entry.is_dir())]
    return "".join(
        os.fsdecode(read_untrusted_file(checkout, name, _LOCK_FILE_BYTES) or b"") for name in names
    )


async def _connect_to_host(port: int) -> Stream:
    return await asyncio.open_connection("localhost", port)
