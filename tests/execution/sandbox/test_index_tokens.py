"""Installs through an index whose URL holds a token. Every server here is the test's own, on loopback."""

import gzip
import hashlib
import io
import json
import os
import shutil
import sys
import tarfile
import threading
import zipfile
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from idkmesh.execution.proxy.trust import interception_context
from idkmesh.execution.sandbox import Network, paths_needed_by_program
from tests.support.indexes import wheel

TOKEN = "Zq7Kp2xW9mLd4RtY"
LISTED = Network(allow_hosts=("localhost",))
PATH, RUSTUP_HOME = os.environ["PATH"], os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
WHEEL = "inhouse-99-py3-none-any.whl"


class Handler(BaseHTTPRequestHandler):
    """Wants the token, and repeats it in links, redirects, headers and errors. It always compresses pages."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        page = self.server.pages.get(urlsplit(self.path).path.replace(f"/{TOKEN}", ""))
        status = (
            401
            if TOKEN not in self.path
            else 404
            if page is None
            else 302
            if isinstance(page, tuple)
            else 200
        )
        body = page if status == 200 else f"nothing at {self.path}"
        self.send_response(status, f"for {self.path}")
        self.send_header(
            "Location" if status == 302 else "Content-Location", page[0] if status == 302 else self.path
        )
        if isinstance(body, str):
            self.send_header("Content-Type", "application/json" if body[0] == "{" else "text/html")
            self.send_header("Content-Encoding", "gzip")
            body = gzip.compress(body.encode())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(user_home, monkeypatch, tmp_path):
    tls, ca = interception_context(["localhost"])
    (tmp_path / "ca.pem").write_text(ca)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    def start(place, scheme="https"):
        server = running.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        root = f"{scheme}://localhost:{server.server_port}"
        server.pages, server.host = {}, f"localhost:{server.server_port}"
        server.url = lambda path: (
            f"{root}/{TOKEN}{path}" if place == "path" else f"{root}{path}?token={TOKEN}"
        )
        if scheme == "https":
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        running.callback(server.shutdown)
        return server

    with ExitStack() as running:
        yield start


def publish_wheel(index, files=None):
    files, content = files or index, wheel("inhouse", "print('in house')")
    files.pages[f"/files/{WHEEL}"] = content
    link = f"{files.url(f'/files/{WHEEL}')}#sha256={hashlib.sha256(content).hexdigest()}"
    index.pages["/simple/inhouse/"] = f'<a href="{link}">{WHEEL}</a>'


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for path, text in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


async def installs_and_leaves_no_token(box, command, **options):
    everything = (
        "env; cat /proc/1/environ; find /idkmesh -maxdepth 2 -type f -not -name ca.pem -exec cat {} +"
    )
    await box.run(f"{command}; code=$?; {everything}; exit $code", network=LISTED, **options)
    log = box.log.read_bytes()
    assert box.exit.code == 0 and b"in house" in log, log[:3000]
    files = [path for path in box.folder.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if TOKEN.encode() in bytes(path) + path.read_bytes()] == []


CLIENT = """
import io, os, re, urllib.error, urllib.request as web, zipfile
def get(url):
    try:
        answer = web.urlopen(url)
    except urllib.error.HTTPError as error:
        answer = error
    body = answer.read()
    print(answer.status, answer.reason, answer.url, answer.headers, body)
    return body
index = os.environ["PIP_INDEX_URL"]
assert b"nothing at" in get(index + "/absent/")
link = re.search('href="(.*?)#', get(index + "/moved/").decode())[1]
exec(zipfile.ZipFile(io.BytesIO(get(link))).read("inhouse.py"))
"""


@pytest.mark.parametrize(
    ("place", "scheme", "files_elsewhere"),
    [("path", "https", False), ("query", "http", False), ("query", "https", True)],
)
async def test_pages_redirects_and_errors_that_repeat_the_token_do_not_reveal_it(
    box, serve, monkeypatch, place, scheme, files_elsewhere
):
    index = serve(place, scheme)
    publish_wheel(index, serve(place) if files_elsewhere else None)
    index.pages["/simple/moved/"] = (index.url("/simple/inhouse/"),)
    monkeypatch.setenv("PIP_INDEX_URL", index.url("/simple"))
    (box.checkout / "client.py").write_text(CLIENT)
    await installs_and_leaves_no_token(
        box, f"{sys.executable} -S client.py", read=paths_needed_by_program(sys.executable)
    )


def needs(*tools):
    def mark(test):
        missing = [tool for tool in tools if not shutil.which(tool)]
        test = pytest.mark.skipif(bool(missing), reason=f"needs {missing}")(test)
        return pytest.mark.long(pytest.mark.parametrize("place", ["path", "query"])(test))

    return mark


@needs()
async def test_pip(box, serve, monkeypatch, place):
    publish_wheel(index := serve(place))
    monkeypatch.setenv("PIP_INDEX_URL", index.url("/simple"))
    command = (
        f"{sys.executable} -m venv v && v/bin/pip install -v inhouse && v/bin/python -c 'import inhouse'"
    )
    await installs_and_leaves_no_token(box, command, read=paths_needed_by_program(sys.executable))


@needs("uv")
async def test_uv_with_a_lock_file_of_its_own_and_with_the_users(box, serve, monkeypatch, place):
    publish_wheel(index := serve(place))
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url("/simple"))
    monkeypatch.setenv("PATH", PATH)
    again = "rm -rf .venv ~/.cache && uv sync --locked && .venv/bin/python -c 'import inhouse'"
    await installs_and_leaves_no_token(box, f"uv init --bare --name p && uv add inhouse && {again}")
    await installs_and_leaves_no_token(box, again)

    (box.checkout / "pyproject.toml").write_text(
        '[project]\nname = "p"\nversion = "1"\ndependencies = ["inhouse"]'
    )
    await box.output(f"UV_DEFAULT_INDEX='{index.url('/simple')}' uv lock --upgrade", network=LISTED)
    assert TOKEN in (box.checkout / "uv.lock").read_text()
    assert "in house" in await box.output(again, network=LISTED)


@pytest.mark.parametrize("tool", ["npm", "yarn"])
@needs("node")
async def test_npm_and_yarn(box, serve, user_home, monkeypatch, place, tool):
    if not shutil.which(tool, path=PATH):
        pytest.skip(f"needs {tool}")
    index, manifest = serve(place), {"name": "inhouse", "version": "1.0.0"}
    package = archive(
        {"package/package.json": json.dumps(manifest), "package/index.js": "console.log('in house')"}
    )
    manifest["dist"] = {
        "tarball": index.url("/inhouse/-/inhouse-1.0.0.tgz"),
        "shasum": hashlib.sha1(package).hexdigest(),
    }
    listing = {"name": "inhouse", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
    index.pages = {"/inhouse": json.dumps(listing), "/inhouse/-/inhouse-1.0.0.tgz": package}
    setting = f"registry={index.url('/')}" if tool == "npm" else f'registry "{index.url("/")}"'
    (user_home / f".{tool}rc").write_text(setting)
    monkeypatch.setenv("PATH", PATH)
    (box.checkout / "package.json").write_text('{"dependencies": {"inhouse": "1"}}')
    for _ in ("writes the lock file", "installs from it"):
        await installs_and_leaves_no_token(
            box, f"rm -rf node_modules ~/.npm ~/.cache && {tool} install && node -e 'require(\"inhouse\")'"
        )


@needs("cargo")
async def test_cargo(box, serve, monkeypatch, place):
    index = serve(place)
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = archive(
        {"inhouse-1.0.0/Cargo.toml": manifest.format("inhouse"), "inhouse-1.0.0/src/lib.rs": "// in house"}
    )
    entry = {
        "name": "inhouse",
        "vers": "1.0.0",
        "deps": [],
        "features": {},
        "cksum": hashlib.sha256(crate).hexdigest(),
    }
    index.pages = {
        "/index/config.json": json.dumps({"dl": index.url("/crates/{crate}-{version}.crate")}),
        "/index/in/ho/inhouse": json.dumps(entry),
        "/crates/inhouse-1.0.0.crate": crate,
    }
    monkeypatch.setenv("CARGO_REGISTRIES_CORP_INDEX", "sparse+" + index.url("/index/"))
    monkeypatch.setenv("PATH", PATH)
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    dependency = '[lib]\npath = "l.rs"\n[dependencies]\ninhouse = { version = "1", registry = "corp" }\n'
    (box.checkout / "Cargo.toml").write_text(manifest.format("p") + dependency)
    await installs_and_leaves_no_token(box, "cargo fetch && cat ~/.cargo/registry/src/*/*/src/lib.rs")


@needs("go")
async def test_go(box, serve, monkeypatch, place):
    index, module, packed = serve(place), "corp.test/inhouse", io.BytesIO()
    with zipfile.ZipFile(packed, "w") as files:
        files.writestr(f"{module}@v1.0.0/a.go", "package inhouse // in house")
    index.pages = {
        f"/go/{module}/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
        f"/go/{module}/@v/v1.0.0.mod": f"module {module}\n",
        f"/go/{module}/@v/v1.0.0.zip": packed.getvalue(),
    }
    for name, value in {"GOPROXY": index.url("/go"), "GOSUMDB": "off", "PATH": PATH}.items():
        monkeypatch.setenv(name, value)
    command = f"go mod download -x -modcacherw {module}@v1.0.0 && cat ~/go/pkg/mod/{module}*/a.go"
    await installs_and_leaves_no_token(box, command)
