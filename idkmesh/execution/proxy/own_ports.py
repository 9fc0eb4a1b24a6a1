"""The ports of idkmesh itself. A command that reached one could act as an operator, so no setting opens them."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

TEMPORAL_PORTS = (7233, 8233)
"""Temporal's default ports, for gRPC and the Web UI."""


@dataclass(frozen=True)
class OwnPorts:
    """The set of idkmesh's ports. Read at each connection, since the service may restart on other ports."""

    service_folder: Path | None = None
    configured: tuple[int, ...] = ()

    def __contains__(self, port: object) -> bool:
        if port in (*TEMPORAL_PORTS, *self.configured) or str(port).encode() == self._read("web-port"):
            return True
        presence = self._read("presence.json")
        return bool(presence) and port in _ports_of(presence)

    def _read(self, name: str) -> bytes:
        with suppress(FileNotFoundError):
            return (self.service_folder / name).read_bytes() if self.service_folder else b""
        return b""


def port_in(address: str) -> int | None:
    """The port in `host:port` or in a URL, if there is one."""
    found = re.search(r":(\d+)(/|$)", address)
    return int(found[1]) if found else None


@lru_cache(maxsize=1)
def _ports_of(presence: bytes) -> frozenset[int]:
    """The ports in presence.json, and those that Temporal's internal services listen on."""
    import psutil

    service = json.loads(presence)
    temporal = service.get("temporal")
    addresses = [service["web"], *([temporal["address"], temporal["ui"]] if temporal else [])]
    ports = set(filter(None, map(port_in, addresses)))
    if temporal:
        with suppress(psutil.Error):
            sockets = psutil.Process(temporal["process"]["pid"]).net_connections("tcp")
            ports |= {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
    return frozenset(ports)
