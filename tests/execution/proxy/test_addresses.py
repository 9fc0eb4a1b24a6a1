from ipaddress import IPv4Address, IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.execution.proxy.addresses import denied_kind, host_and_port


@pytest.mark.parametrize(
    ("kind", "addresses"),
    [
        ("loopback", "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1"),
        ("unspecified", "0.0.0.0 0.1.2.3 ::"),
        ("link-local", "169.254.169.254 fe80::1 fe80::1%eth0 64:ff9b::a9fe:a9fe"),
        (
            "private",
            "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 fd00:ec2::254 2002:a00:1:: 2001:db8::5efe:a00:1",
        ),
        ("carrier-grade NAT", "100.64.0.1 100.127.255.255"),
        ("multicast", "224.0.0.1 ff02::1"),
        ("reserved", "255.255.255.255 192.0.0.192"),
        (None, "203.0.113.7 198.18.0.1 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::cb00:7107"),
    ],
)
def test_each_kind_of_address(kind, addresses):
    assert {address: denied_kind(address) for address in addresses.split()} == dict.fromkeys(
        addresses.split(), kind
    )


def test_the_hosts_own_public_addresses_are_refused_in_any_form():
    own = ["203.0.113.7", "2001:db8::1", "fe80::2%eth0"]
    for address in ("203.0.113.7", "::ffff:203.0.113.7", "2001:db8:0::1"):
        assert denied_kind(address, own) == "this machine's own"
    assert denied_kind("203.0.113.8", own) is None


@given(st.one_of(st.ip_addresses(v=4), st.ip_addresses(network="10.0.0.0/8")))
def test_wrapping_an_address_in_ipv6_changes_nothing(address: IPv4Address):
    wrapped = [
        f"::ffff:{address}",
        f"64:ff9b::{address}",
        str(IPv6Address(0x2002 << 112 | int(address) << 80)),
    ]
    assert {denied_kind(form) for form in wrapped} == {denied_kind(str(address))}


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("Index.Test.", ("index.test", None)),
        ("index.test:8443", ("index.test", 8443)),
        ("[2001:DB8:0::1]:443", ("2001:db8::1", 443)),
        ("::1", ("::1", None)),
    ],
)
def test_a_host_has_one_spelling(text, parsed):
    assert host_and_port(text) == parsed


@pytest.mark.parametrize(
    "text", ["", "a b", "a:0", "a:99999", "me@a", "a/b", "https://a", "a\nb", "a..b", "a." * 200]
)
def test_what_is_no_host_is_refused(text):
    with pytest.raises(ValueError):
        host_and_port(text)
