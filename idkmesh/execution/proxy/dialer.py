"""Opens a sandboxed command's outgoing connections, after checking that each address is allowed."""

import asyncio
import socket
import ssl
from collections.abc import Container, Iterable, Sequence
from functools import cached_property

from idkmesh.execution.proxy.addresses import denied_kind, host_and_port, is_listed, is_local
from idkmesh.execution.proxy.settings import HostSettings, authorization_in
from idkmesh.execution.proxy.streams import Stream
from idkmesh.execution.proxy.trust import host_trust
from idkmesh.execution.proxy.urls import Origin

CONNECT_SECONDS = 30
SECONDS_PER_ADDRESS = 5
MAX_HOSTS = 1000
MAX_NOTES = 10
HTTPS_PORT = 443
_INTERNAL_NAMES = (".localhost", ".local", ".internal", ".localdomain", ".home.arpa")


class Forbidden(Exception):
    """A connection that the rules refuse. The message is sent to the client and names the remedy."""


class Dialer:
    """Checks and opens one launch's outgoing connections, and records the hosts reached and refused."""

    def __init__(
        self,
        settings: HostSettings,
        allow_hosts: Iterable[str],
        only_hosts: Iterable[str] | None,
        own_ports: Container[int],
    ):
        self.listed = list(map(host_and_port, allow_hosts))
        self.reached: set[str] = set()
        self.refused: set[str] = set()
        self.notes: list[str] = []
        """Problems met so far, each with the setting that would fix it."""
        self._failures: dict[tuple[Origin, str], str] = {}
        """How a server failed, by request target ("" for connecting). A later success removes the entry."""
        self._connected: set[tuple[str, int]] = set()
        self._own_ports = own_ports
        self._settings = settings
        self._only = None if only_hosts is None else list(map(host_and_port, only_hosts))
        self._resolved: dict[str, list[str]] = {}
        # Limit concurrent DNS look-ups, so that they cannot fill the thread pool that also measures the sandbox's
        # resource use.
        self._lookups = asyncio.Semaphore(2)

    @cached_property
    def trust(self) -> ssl.SSLContext:
        return host_trust(self._settings.env)

    def note(self, words: str) -> None:
        if words not in self.notes and len(self.notes) < MAX_NOTES:
            self.notes.append(words)

    def record_answer(self, origin: Origin, target: str, outage: str | None) -> None:
        if not outage:
            self._failures.pop((origin, target), None)
        elif len(self._failures) < MAX_HOSTS:
            self._failures[origin, target] = f"{origin.authority()} {outage}"

    @property
    def has_working_server(self) -> bool:
        return bool(self._connected - {(origin.host, origin.port) for origin, _ in self._failures})

    def outages(self) -> frozenset[str]:
        """Describe the failures of the servers that setup needs: package indexes and hosts that the operator listed.

        Other failures are ignored, because a command could cause one by connecting to any closed port. However, every
        HTTPS server counts if the command is limited to the hosts that the base's setup reached, or if no server
        worked at all.
        """
        needed = {*((each.host, each.port) for each in self._settings.indexes), *self.listed}
        https_counts = self._only is not None or not self.has_working_server
        return frozenset(
            how
            for (origin, _), how in self._failures.items()
            if (origin.host, origin.port) in needed or (https_counts and origin.port == HTTPS_PORT)
        )

    def proxy_for(self, origin: Origin) -> str | None:
        """The host's own proxy, if it has one for this origin."""
        proxies = self._settings.proxies
        if not (proxy := proxies.get(origin.scheme) or proxies.get("all")):
            return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        if proxy_bypass_environment(origin.authority(with_port=True), proxies):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    async def open(self, origin: Origin, *, tunnel: bool = True) -> Stream:
        """Connect to `origin`.

        If `tunnel` is False and the host uses a proxy, return a connection to that proxy instead, for plain HTTP
        requests.
        """
        try:
            stream = await self._open(origin, tunnel)
        except OSError as error:
            self.record_answer(origin, "", "could not be reached")
            # Note only hosts that the operator listed, since tools also try hosts that they do not need.
            if is_listed(origin.host, origin.port, self.listed):
                self.note(
                    f"{origin.authority()} could not be reached: {str(error).rstrip('.') or 'timed out'}. "
                    "Check its address, and that it answers from this machine."
                )
            raise
        self.record_answer(origin, "", None)
        self._connected.add((origin.host, origin.port))
        return stream

    async def _open(self, origin: Origin, tunnel: bool) -> Stream:
        proxy = self.proxy_for(origin)
        async with asyncio.timeout(CONNECT_SECONDS):
            try:
                addresses = await self._permitted_addresses(origin, proxied=bool(proxy))
            except Forbidden as error:
                self.note(str(error))
                if len(self.refused) < MAX_HOSTS:
                    self.refused.add(origin.host)
                raise
            if proxy:
                stream = await self._connect_via_proxy(proxy, origin if tunnel else None)
            else:
                stream = await _first_to_answer(addresses, origin.port)
        self.reached.add(origin.host)
        return stream

    async def _permitted_addresses(self, origin: Origin, proxied: bool) -> list[str]:
        _, host, port = origin
        # Checked before the DNS look-up, since the look-up itself could leak data in the name.
        if self._only is not None and not is_listed(host, port, self._only):
            raise Forbidden(
                f"{host} is not among the hosts that the base's setup reached. "
                "To allow it, commit a setup that uses it."
            )
        if host not in self.reached and len(self.reached) >= MAX_HOSTS:
            raise Forbidden(f"a command may reach {MAX_HOSTS} hosts at most.")
        listed = is_listed(host, port, self.listed)
        try:
            addresses = await self._resolve(host)
        except socket.gaierror:
            # Behind a company's proxy, often only that proxy can resolve public names, so leave the look-up to the
            # proxy.
            if proxied and (listed or ("." in host and not host.endswith(_INTERNAL_NAMES))):
                return []
            raise
        if listed:
            if (
                any(is_local(address, self._own_addresses) for address in addresses)
                and port in self._own_ports
            ):
                raise Forbidden(f"port {port} of {host} is idkmesh's own, and no setting opens it.")
            return addresses
        refusals = {address: denied_kind(address, self._own_addresses) for address in addresses}
        permitted = [address for address, why in refusals.items() if not why]
        # If the host uses a proxy, every address must be allowed, because that proxy resolves the name again and may
        # pick any of them.
        if not permitted or (proxied and permitted != addresses):
            kind = next(filter(None, refusals.values()))
            raise Forbidden(
                f"the address of {host} is {kind}. The operator can list it in config.toml: "
                f'[grants] hosts = ["{origin.authority(with_port=True)}"].'
            )
        return permitted

    async def _resolve(self, host: str) -> list[str]:
        if known := self._resolved.get(host):
            return known
        async with self._lookups:
            found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        return self._resolved.setdefault(host, addresses) if len(self._resolved) < MAX_HOSTS else addresses

    @cached_property
    def _own_addresses(self) -> set[str]:
        import psutil

        entries = [entry for interface in psutil.net_if_addrs().values() for entry in interface]
        return {entry.address for entry in entries if entry.family in (socket.AF_INET, socket.AF_INET6)}

    async def _connect_via_proxy(self, proxy: str, target: Origin | None) -> Stream:
        try:
            scheme, host, port = Origin.of(proxy)
        except ValueError:
            raise OSError("the host's proxy setting is not an http:// or https:// address") from None
        reader, writer = await asyncio.open_connection(
            host, port, ssl=self.trust if scheme == "https" else None
        )
        if target is None:
            return reader, writer
        authority = target.authority(with_port=True)
        lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
        if authorization := authorization_in(proxy):
            lines.append(f"Proxy-Authorization: {authorization}")
        try:
            writer.write("\r\n".join([*lines, "", ""]).encode())
            try:
                status = (await reader.readuntil(b"\r\n\r\n")).partition(b" ")[2][:3]
            except (EOFError, asyncio.LimitOverrunError):
                status = b""
            if status != b"200":
                raise OSError(
                    f"the host's proxy answered {status.decode() if status.isdigit() else 'nothing'}"
                )
        except BaseException:
            writer.close()
            raise
        return reader, writer


async def _first_to_answer(addresses: Sequence[str], port: int) -> Stream:
    for address in addresses[:-1]:
        try:
            return await asyncio.wait_for(asyncio.open_connection(address, port), SECONDS_PER_ADDRESS)
        except OSError:
            continue
    return await asyncio.open_connection(addresses[-1], port)
