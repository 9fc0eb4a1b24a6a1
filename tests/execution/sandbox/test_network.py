"""The proxy, tested from inside a sandbox. Every server here is the test's own, on loopback."""

import asyncio
import io
import json
import os
import shutil
import socket
import sys
import threading
import zipfile
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.proxy.settings import basic
from idkmesh.execution.proxy.trust import interception_context
from idkmesh.execution.sandbox import Network, paths_needed_by_program, short_socket_path

PASSWORD = "pass-9c1d"
LISTED = Network(allow_hosts=("localhost",))

# Asks the proxy even for loopback, which other clients would not. Requests share one connection.
ASK = """
import http.client, os, sys, urllib.parse
proxy = os.environ["HTTPS_PROXY"].removeprefix("http://")
origin = urllib.parse.urlsplit(sys.argv[1])
secure = origin.scheme == "https"
client = (http.client.HTTPSConnection if secure else http.client.HTTPConnection)(proxy)
if secure:
    client.set_tunnel(origin.netloc)
for request in sys.argv[2:]:
    method, path = request.split()
    try:
        body = iter([b"x" * 300_000]) if method == "POST" else None
        client.request(method, path if secure else sys.argv[1] + path, body, {"X-Extra": "1"})
        response = client.getresponse()
        print(response.status, response.read().decode().strip())
    except OSError as error:
        print(error)
"""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.server.seen.append((self.command, self.path, self.headers))
        received = 0
        while self.headers["Transfer-Encoding"]:
            size = int(self.rfile.readline(), 16)
            received += len(self.rfile.read(size + 2)) - 2
            if not size:
                break
        page = self.server.pages.get(self.path, f"got {received}".encode())
        allowed = self.server.needs in (None, self.headers["Authorization"])
        self.send_response(200 if allowed else 401)
        self.send_header("Content-Type", "application/json" if page[:1] == b"{" else "text/html")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else page)

    do_GET = do_HEAD = do_POST = answer

    def do_CONNECT(self):
        self.server.seen.append((self.command, self.path, self.headers))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.connection = self.server.tls.wrap_socket(self.connection, server_side=True)
        self.rfile, self.wfile = self.connection.makefile("rb"), self.connection.makefile("wb", 0)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(user_home, monkeypatch, tmp_path):
    """Starts servers, under a CA that the host is set to trust."""
    tls, ca = interception_context(["localhost"])
    (tmp_path / "ca.pem").write_text(ca)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    def start(scheme, needs=None):
        server = running.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.seen, server.pages, server.needs, server.tls = [], {}, needs, tls
        server.host = f"localhost:{server.server_port}"
        server.url = f"{scheme}://{server.host}"
        if scheme == "https":
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        running.callback(server.shutdown)
        return server

    with ExitStack() as running:
        yield start


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_loopback_is_refused_with_the_remedy(box, serve, scheme):
    server = serve(scheme)
    answer = await box.python(ASK, server.url, "GET /", network=Network())
    assert "403" in answer
    assert "localhost is loopback. The operator can list it" in answer
    assert (server.seen, box.exit.hosts, box.exit.refused_hosts) == ([], set(), {"localhost"})


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_listed_host_is_reached(either, serve, scheme):
    server = serve(scheme)
    answer = await either.python(ASK, server.url, "GET /a?b=c", "POST /d", network=LISTED)
    assert answer.splitlines() == ["200 got 0", "200 got 300000"]
    assert [request[:2] for request in server.seen] == [("GET", "/a?b=c"), ("POST", "/d")]
    assert (either.exit.hosts, either.exit.refused_hosts) == ({"localhost"}, set())


async def test_listing_a_port_opens_no_other(box, serve):
    listed, other = serve("http"), serve("http")
    assert "403" in await box.python(ASK, other.url, "GET /", network=Network(allow_hosts=(listed.host,)))


async def test_only_hosts_outranks_the_list(box, serve):
    server = serve("http")
    network = Network(allow_hosts=("localhost",), only_hosts=frozenset())
    assert "not among the hosts" in await box.python(ASK, server.url, "GET /", network=network)
    assert (server.seen, box.exit.refused_hosts) == ([], {"localhost"})


async def test_nonsense_gets_an_answer_and_the_launch_goes_on(box):
    code = """
import os, socket
for request in (b"\\x00\\xff", b"GET / HTTP/1.0", b"CONNECT a:b:z HTTP/1.0"):
    proxy = socket.create_connection(("127.0.0.1", os.environ["HTTP_PROXY"].split(":")[2]))
    proxy.sendall(request + b"\\r\\n\\r\\n")
    print(proxy.recv(12).decode())
"""
    assert (await box.python(code, network=Network())).splitlines() == ["HTTP/1.1 400"] * 3


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_an_index_credential_is_added_outside_and_for_reading_packages_only(
    box, serve, monkeypatch, scheme
):
    server = serve(scheme, needs=basic("me", PASSWORD))
    monkeypatch.setenv("PIP_INDEX_URL", f"{scheme}://me:{PASSWORD}@{server.host}/repo/simple/")
    requests = (
        "GET /repo/simple/x/",
        "GET /files/x.whl",
        "POST /repo/",
        "GET /account",
        "GET /repo/../account",
    )
    answer = await box.python(ASK, server.url, *requests, network=LISTED)
    assert [line[:3] for line in answer.splitlines()] == ["200", "200", "401", "401", "401"]
    assert server.seen[0][2]["X-Extra"] is None
    everything = await box.output(
        "env; cat /proc/1/environ /proc/1/cmdline; grep -r . /idkmesh; true", network=LISTED
    )
    assert f"PIP_INDEX_URL={server.url}/repo/simple/" in everything
    assert PASSWORD not in everything
    assert "PRIVATE KEY" not in everything


async def test_a_credential_goes_to_no_server_that_the_host_does_not_trust(box, serve, monkeypatch):
    server = serve("https")
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setenv("PIP_INDEX_URL", f"https://me:{PASSWORD}@{server.host}/simple/")
    assert "502" in await box.python(ASK, server.url, "GET /simple/x/", network=LISTED)
    assert server.seen == []


@pytest.mark.parametrize(("scheme", "method"), [("http", "GET"), ("https", "CONNECT")])
async def test_the_hosts_own_proxy_is_used_with_its_credential(box, serve, monkeypatch, scheme, method):
    server, proxy = serve(scheme), serve("http")
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://me:{PASSWORD}@{proxy.host}")
    assert await box.python(ASK, server.url, "GET /", network=LISTED) == "200 got 0"
    assert (proxy.seen[0][0], proxy.seen[0][2]["Proxy-Authorization"]) == (method, basic("me", PASSWORD))
    assert server.seen == []
    assert "403" in await box.python(ASK, server.url, "GET /", network=Network())
    assert PASSWORD not in await box.output("env", network=LISTED)
    monkeypatch.setenv("NO_PROXY", "localhost")
    await box.python(ASK, server.url, "GET /", network=LISTED)
    assert len(server.seen) == 1


async def test_a_forwarded_port_reaches_a_socket_in_a_deep_folder_past_the_proxy(either, tmp_path):
    async def gateway(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nfrom the gateway")
        writer.close()

    path = tmp_path / ("deep" * 40) / "gateway.sock"
    path.parent.mkdir()
    with short_socket_path(path) as name:
        server = await asyncio.start_unix_server(gateway, name)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    code = f"import urllib.request; print(urllib.request.urlopen('http://127.0.0.1:{port}').read().decode())"
    async with server:
        for network in (None, Network()):
            assert await either.python(code, forwards={port: path}, network=network) == "from the gateway"


async def test_a_broken_index_setting_stops_only_a_launch_with_network(box, user_home):
    (user_home / ".pip").mkdir()
    (user_home / ".pip/pip.conf").write_text(f"index-url = https://me:{PASSWORD}@index.test")
    await box.output("true")
    with pytest.raises(IdkmeshError, match=r"\.pip/pip\.conf is not valid") as raised:
        await box.run("true", network=Network())
    assert PASSWORD not in str(raised.value)


UV, NPM = shutil.which("uv"), shutil.which("npm")
PATH = os.environ["PATH"]


def publish_wheel(server):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("inhouse.py", "print('in house')")
        files.writestr("inhouse-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: inhouse\nVersion: 1\n")
        files.writestr(
            "inhouse-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        files.writestr("inhouse-1.dist-info/RECORD", "")
    file = "/files/inhouse-1-py3-none-any.whl"
    server.pages = {
        file: wheel.getvalue(),
        "/simple/inhouse/": f'<a href="{server.url}{file}">{file[7:]}</a>'.encode(),
    }


@pytest.mark.long
async def test_pip_installs_from_a_private_index(box, serve, user_home):
    server = serve("https", needs=basic("me", PASSWORD))
    publish_wheel(server)
    (user_home / ".pip").mkdir()
    (user_home / ".pip/pip.conf").write_text(
        f"[global]\nindex-url = https://me:{PASSWORD}@{server.host}/simple"
    )
    command = (
        f"{sys.executable} -m venv v && v/bin/pip install -q inhouse && v/bin/python -c 'import inhouse'"
    )
    assert "in house" in await box.output(
        command, network=LISTED, read=paths_needed_by_program(sys.executable)
    )


@pytest.mark.long
@pytest.mark.skipif(not UV, reason="needs uv")
async def test_uv_installs_from_a_private_index(box, serve, user_home, monkeypatch):
    server = serve("https", needs=basic("me", PASSWORD))
    publish_wheel(server)
    (user_home / ".config/uv").mkdir(parents=True)
    (user_home / ".config/uv/uv.toml").write_text(
        f'[[index]]\nname = "in-house"\nurl = "{server.url}/simple"\ndefault = true'
    )
    monkeypatch.setenv("UV_INDEX_IN_HOUSE_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_IN_HOUSE_PASSWORD", PASSWORD)
    monkeypatch.setenv("PATH", PATH)
    command = "uv venv -q && uv pip install -q inhouse && .venv/bin/python -c 'import inhouse'"
    assert await box.output(command, network=LISTED) == "in house"


@pytest.mark.long
@pytest.mark.skipif(not NPM, reason="needs npm")
async def test_npm_reads_a_private_registry(box, serve, user_home, monkeypatch):
    server = serve("https", needs=f"Bearer {PASSWORD}")
    package = {
        "name": "inhouse",
        "dist-tags": {"latest": "1.2.3"},
        "versions": {"1.2.3": {"version": "1.2.3"}},
    }
    server.pages = {"/inhouse": json.dumps(package).encode()}
    (user_home / ".npmrc").write_text(f"registry={server.url}/\n//{server.host}/:_authToken=${{NPM_TOKEN}}\n")
    monkeypatch.setenv("NPM_TOKEN", PASSWORD)
    monkeypatch.setenv("PATH", PATH)
    assert "1.2.3" in await box.output("npm view inhouse version", network=LISTED)


@pytest.mark.long
@pytest.mark.parametrize(
    ("tool", "setup"),
    [
        ("python3", "python3 -m venv .venv && .venv/bin/pip install pytest && .venv/bin/pytest --version"),
        ("uv", "uv init -q --bare --name p && uv add -q --no-sync iniconfig && uv sync --locked"),
        ("npm", "npm init -y && npm install is-number && node -e 'require(\"is-number\")'"),
    ],
)
async def test_a_usual_setup_installs_from_the_public_registry(box, tool, setup):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    await box.output(setup, network=Network())
    assert not box.exit.refused_hosts
