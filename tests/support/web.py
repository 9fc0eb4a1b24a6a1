"""Clients for a mesh's own HTTP server: a program with a token, a signed-in visitor, and Chromium."""

import os
import re
import shutil
import threading
from contextlib import contextmanager
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from idkmesh.domain.codes import Role
from idkmesh.service.auth import access
from idkmesh.workers.embedded.service_info import running

EVERY_ROLE = ("proposer", "dispatcher", "reviewer")
_QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


def address(mesh):
    return running(mesh.installation.home).web


class Visitor(httpx.Client):
    """A browser without scripts. It resolves paths under `root`, the path prefix of its session."""

    root = ""

    def build_request(self, method, url, **options):
        is_bare = str(url).startswith("/") and not str(url).startswith("/s/")
        return super().build_request(method, f"{self.root}{url}" if is_bare else url, **options)


def client(mesh, kind=httpx.Client, **options):
    # Loading the certificates would take longer than most tests, and this is plain HTTP on loopback.
    return kind(base_url=address(mesh), trust_env=False, verify=False, timeout=120, **options)


def program(mesh, *roles, name=None, repositories=None):
    """A client with a new API token, whose name is its `name`."""
    name = name or f"token-{os.urandom(4).hex()}"
    folders = [mesh.repo.resolve()] if repositories is None else repositories
    _, secret = access.add_token(mesh.installation, name, [Role(role) for role in roles], folders)
    made = client(mesh, headers={"Authorization": f"Bearer {secret}"})
    made.name = name
    return made


def link(mesh, token=None):
    signer = access.token_named(mesh.installation.home, token) if token else access.OWNER.signer
    caller = access.Caller(signer, str(mesh.repo.resolve()))
    return access.sign_in_link(mesh.installation, caller, address(mesh))


def visitor(mesh, token=None):
    """A signed-in browser without scripts."""
    made = client(mesh, Visitor, headers={"Origin": address(mesh)}, follow_redirects=True)
    inbox = made.post(link(mesh, token))
    assert inbox.status_code == 200
    made.root = inbox.url.path.removesuffix("/")
    return made


def problem(response):
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code and response.json()["detail"]
    return response.status_code, response.json()["code"]


class Html(HTMLParser):
    """A page's text, its elements, and the named values of each form."""

    def __init__(self, response):
        super().__init__()
        self.text, self.elements, self.forms = "", [], []
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, found := dict(attributes)))
        if tag == "form":
            self.forms.append({})
        elif tag in ("input", "button") and "name" in found and "value" in found:
            self.forms[-1][found["name"]] = found["value"]

    def handle_data(self, data):
        self.text += data

    @property
    def choices(self):
        return {form["choice"]: form for form in self.forms if "choice" in form}


def routes(routers, **values):
    """The method and path of each route. A parameter that `values` does not name becomes 1."""
    for route in (route for router in routers for route in router.routes):
        for method in sorted(route.methods):
            yield method, re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], 1)), route.path)


@contextmanager
def dev_server(html="", headers=()):
    """Another web server on 127.0.0.1. Yields its address, and a list of each request's headers."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append({name.lower(): value for name, value in self.headers.items()})
            self.send_response(200)
            for header in (("Content-Type", "text/html"), *headers):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(html.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "Install Chromium to run the browser tests."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=list(_QUIET))
        yield browser
        browser.close()
