"""A real Temporal server behind a TLS proxy that requires nothing, a client certificate or an API key."""

import time

import pytest

from tests.support.cluster import stock_temporal
from tests.support.mesh import FIX, toml_table
from tests.support.tls_proxy import API_KEY, tls_front

pytestmark = pytest.mark.long

WRONG_KEY = "a-wrong-temporal-key"
CA = {"SERVER_CA_CERT": "ca.pem"}
CLIENT = CA | {"CLIENT_CERT": "client.pem", "CLIENT_KEY": "client.key"}
STRANGER = CA | {"CLIENT_CERT": "stranger.pem", "CLIENT_KEY": "stranger.key"}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("front")
    with stock_temporal(folder) as plain, tls_front(folder, plain) as addresses:
        yield (
            folder,
            addresses | {"plain": plain, "by number": addresses["tls"].replace("localhost", "127.0.0.1")},
        )


def configure_cluster(mesh, proxy, listener, files, key=None, **table):
    folder, addresses = proxy
    mesh.env |= {f"TEMPORAL_TLS_{name}_PATH": str(folder / file) for name, file in files.items()}
    if key:
        mesh.env["THE_KEY"], table["api_key"] = key, "env:THE_KEY"
    mesh.configure(toml_table("cluster", address=addresses[listener], **table), mesh.agent(f"env; {FIX}"))


def files_with(secret, folder, pattern="**/*"):
    return [file for file in folder.glob(pattern) if file.is_file() and secret.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    ("listener", "files", "key"), [("tls", CA, None), ("mutual", CLIENT, None), ("key", CA, API_KEY)]
)
def test_a_whole_delegation_passes_through(mesh, proxy, listener, files, key):
    configure_cluster(mesh, proxy, listener, files, key)
    name = mesh.run()["id"]
    assert mesh.json("approve", name)["branch"] == f"idkmesh/{name}"
    said = [mesh.cli(*words) for words in (["status"], ["doctor"], ["events", name], ["logs", name])]
    assert proxy[1][listener] in said[0].stdout and "IDKMESH_RUN=" in said[-1].stdout
    assert not any(API_KEY in each.stdout + each.stderr for each in said)
    mesh.cli("down")
    assert (mesh.service_log(), files_with(API_KEY, mesh.home)) == ("", [])
    assert files_with(name, proxy[0], "temporal-*") and not files_with(API_KEY, proxy[0], "temporal-*")


FAULTS = {
    "wrong key": (("key", CA, WRONG_KEY), {}, "Give `api_key`"),
    "no key": (("key", CA), {}, "Give `api_key`"),
    "key without the namespace": (("authorizer", CA, WRONG_KEY), {}, "Give `api_key`"),
    "key of two lines": (("key", CA, f"{WRONG_KEY}\nmore"), {}, "env:THE_KEY must hold only the key"),
    "untrusted server": (("key", {}, API_KEY), {}, "Set TEMPORAL_TLS_SERVER_CA_CERT_PATH"),
    "another CA": (("tls", {"SERVER_CA_CERT": "other-ca.pem"}), {}, "Set TEMPORAL_TLS_SERVER_CA_CERT_PATH"),
    "another name": (("by number", CA), {}, "set TEMPORAL_TLS_SERVER_NAME"),
    "untrusted client": (("mutual", STRANGER), {}, "a client certificate that it trusts"),
    "no client certificate": (("mutual", CA), {}, "a client certificate that it trusts"),
    "another's key": (("mutual", CLIENT | {"CLIENT_KEY": "stranger.key"}), {}, "and its own key"),
    "missing file": (("mutual", CLIENT | {"CLIENT_CERT": "gone.pem"}), {}, "gone.pem: No such file"),
    "plain text against TLS": (("tls", {}), {}, "set `tls = true`"),
    "TLS against plain text": (("plain", {}, API_KEY), {}, "does not speak TLS"),
    "no such namespace": (("tls", CA), {"namespace": "other"}, "has no namespace other"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_reported_at_once_with_its_remedy_and_without_the_key(mesh, proxy, fault):
    where, table, remedy = FAULTS[fault]
    configure_cluster(mesh, proxy, *where, **table)
    for command in (["up", "--json"], ["doctor"], ["worker", "--role=verifier"], ["run", "Fix it"]):
        began = time.monotonic()
        done = mesh.cli(*command, code=None)
        said = done.stdout + done.stderr
        assert (done.returncode in (1, 2), remedy in said) == (True, True), said
        assert time.monotonic() - began < 15 and API_KEY not in said and WRONG_KEY not in said
    assert mesh.json("status")["running"] is False
    assert files_with(API_KEY, mesh.home) + files_with(WRONG_KEY, mesh.home) == []
