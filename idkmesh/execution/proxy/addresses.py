"""Decides which hosts and addresses a sandbox may reach. This module does no I/O."""

import re
from collections.abc import Collection, Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

Address = IPv4Address | IPv6Address

# The denied ranges are listed explicitly. `is_global` would also deny the documentation and benchmark ranges, which
# package mirrors and VPN clients use.
DENIED = {
    "unspecified": ("0.0.0.0/8", "::/128"),
    "loopback": ("127.0.0.0/8", "::1/128"),
    "link-local": ("169.254.0.0/16", "fe80::/10"),
    "private": ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10", "64:ff9b:1::/48"),
    "carrier-grade NAT": ("100.64.0.0/10",),
    "multicast": ("224.0.0.0/4", "ff00::/8"),
    "reserved": ("240.0.0.0/4", "192.0.0.0/24"),
    "cloud platform": ("168.63.129.16/32",),
}
_DENIED = [(ip_network(network), kind) for kind, networks in DENIED.items() for network in networks]
_ENDS_IN_IPV4 = [
    ip_network(prefix) for prefix in ("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")
]
_ISATAP = (0x00005EFE, 0x02005EFE)
_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*|[0-9a-f.]*:[0-9a-f:.]+")
_MAX_HOST_LENGTH = 253


def denied_kind(address: str, own: Collection[str] = ()) -> str | None:
    """Why a sandbox may not reach the address, such as "loopback" or "private". None if the address is allowed."""
    forms = _forms(_parsed(address))
    for form in forms:
        for network, kind in _DENIED:
            if form in network:
                return kind
    return "this machine's own" if any(_parsed(mine) in forms for mine in own) else None


def is_local(address: str, own: Collection[str] = ()) -> bool:
    """Whether the address belongs to this machine. `own` lists the addresses of the machine's interfaces."""
    forms = _forms(_parsed(address))
    return any(form.is_loopback or form.is_unspecified for form in forms) or any(
        _parsed(mine) in forms for mine in own
    )


def _parsed(address: str) -> Address:
    return ip_address(address.partition("%")[0])


def _forms(address: Address) -> list[Address]:
    """The address itself, and any IPv4 addresses embedded in it, as in IPv4-mapped, 6to4 or Teredo addresses."""
    if isinstance(address, IPv4Address):
        return [address]
    embedded = [address.sixtofour, *(address.teredo or ())]
    if any(address in prefix for prefix in _ENDS_IN_IPV4) or (int(address) >> 32) & 0xFFFFFFFF in _ISATAP:
        embedded.append(IPv4Address(int(address) & 0xFFFFFFFF))
    return [address, *filter(None, embedded)]


def host_and_port(authority: str) -> tuple[str, int | None]:
    """The normalised host and port of `host`, `host:port` or `[address]:port`. Raises ValueError for anything else."""
    if authority.count(":") > 1 and not authority.startswith("["):
        authority = f"[{authority}]"
    parts = urlsplit(f"//{authority}")
    host = (parts.hostname or "").removesuffix(".")
    if parts.netloc != authority or "@" in authority or parts.port == 0:
        raise ValueError(f"{authority!r} is not a host with an optional port")
    if len(host) > _MAX_HOST_LENGTH or not _HOST.fullmatch(host):
        raise ValueError(f"{authority!r} does not name a host")
    return str(ip_address(host)) if ":" in host else host, parts.port


def is_listed(host: str, port: int, listed: Iterable[tuple[str, int | None]]) -> bool:
    return any(entry in ((host, port), (host, None)) for entry in listed)
