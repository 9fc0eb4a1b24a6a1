"""What a fake forge needs, whichever API it has: a loopback server, git over HTTP, webhooks and injected faults."""

import base64
import gzip
import itertools
import json
import os
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.mesh import toml_table
from tests.support.repos import commit_files, git, make_repo

MAINTAINER = "maintainer"


class ErrorReply(Exception):
    """Raised to answer a request with an error."""

    def __init__(self, status, body):
        self.status, self.body = status, body


def atomic(method):
    """Hold the server's lock, so that no request sees half of a person's action."""

    @wraps(method)
    def locked(self, *arguments, **options):
        with self.hub.lock:
            return method(self, *arguments, **options)

    return locked


@dataclass
class Call:
    """One request that a fake forge received, and its reply."""

    hub: "FakeForge" = field(repr=False)
    method: str
    path: str
    query: dict
    body: bytes = field(repr=False)
    login: str | None = None
    template: str | None = None
    status: int = 0
    repo: "BareRepo | None" = field(default=None, repr=False)
    reply: object = field(default=None, repr=False)
    has_credentials: bool = False

    @property
    def json(self):
        return json.loads(self.body or b"{}")

    @property
    def is_git(self):
        return ".git/" in self.path

    @property
    def is_write(self):
        reads = ("/graphql", "/markdown", "upload-pack", "/access_tokens")
        return self.method != "GET" and not self.path.endswith(reads)

    def __str__(self):
        return f"{self.method} {self.path}"


class BareRepo:
    """A fake forge's git repository. A subclass implements `pushed`, which is called after each push."""

    def __init__(self, hub, origin, bare, hidden_refs):
        self.hub, self.bare = hub, bare
        bare.parent.mkdir(parents=True, exist_ok=True)
        git(hub.folder, "clone", "-q", "--bare", "--template=", origin, bare)
        with (bare / "config").open("a") as config:
            config.write(f"[receive]\nhideRefs={hidden_refs}\nautogc=false\n")
            config.write("[uploadpack]\nallowAnySHA1InWant=true\n")

    def branches(self):
        listed = git(self.bare, "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        return dict(line.split() for line in listed.splitlines())

    def tip(self, branch="main"):
        return self.branches().get(branch)

    def read(self, path, revision="main"):
        return git(self.bare, "show", f"{revision}:{path}")

    @atomic
    def push(self, branch, files, message="change", start=None, by=MAINTAINER):
        """Push one commit on top of `start`, or else of the branch or the default branch.

        Returns the commit.
        """
        with TemporaryDirectory(dir=self.hub.folder) as folder:
            git(folder, "clone", "-q", "--shared", "--no-checkout", "--template=", self.bare, ".")
            git(folder, "checkout", "-q", "--detach", start or self.tip(branch) or self.tip())
            commit = commit_files(Path(folder), files, message)
            git(folder, "push", "-q", "origin", f"+HEAD:refs/heads/{branch}")
        self.pushed(by)
        return commit


_used_ports = set()


def _server_on_unused_port(handler):
    """Listen on a port that no earlier fake used.

    The shared home identifies a repository by URL, so it would still have that port's old issues.
    """
    while (server := ThreadingHTTPServer(("127.0.0.1", 0), handler)).server_port in _used_ports:
        server.server_close()
    _used_ports.add(server.server_port)
    return server


class FakeForge:
    """A forge's server. A subclass implements `api`, `git`, `problem` and `webhook_headers`.

    `requests` lists the calls that it received; `fail` and `lose_replies` make things go wrong.
    """

    driver = api_path = ""
    login = "mesh-bot"
    public_paths = ()
    """The starts of the paths that need no token."""

    def __init__(self, folder: Path, token):
        self.folder, self.lock, self.token = folder, threading.RLock(), token
        folder.mkdir(parents=True, exist_ok=True)
        self.tokens = {token: self.login}
        """Maps each valid token to its login. Tests may add or remove tokens."""
        self.token_file = folder / "token"
        self.token_file.write_text(token)
        self.requests, self.deliveries, self.new_id = [], 0, itertools.count(1000).__next__
        self.users, self._faults, self._hook = {}, [], None
        self._server = _server_on_unused_port(type("Handler", (_Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.base_url = f"{self.url}{self.api_path}"
        self._webhook_sender = ThreadPoolExecutor(1)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._hook = None
        self._webhook_sender.shutdown(cancel_futures=True)
        self._server.shutdown()
        self._server.server_close()

    def origin(self, name, content):
        """A repository to clone: `content` if that is a path, or else a new one with those files."""
        return content if isinstance(content, Path) else make_repo(self.folder / "first" / name, content)

    def connection(self, name=None, **keys):
        """A `[connections]` table for config.toml."""
        given = {"driver": self.driver, "base_url": self.base_url, "secret": f"file:{self.token_file}"}
        return toml_table(f"connections.{name or self.driver}", **given | keys)

    def user_id(self, login):
        return self.users.setdefault(login, len(self.users) + 1)

    def counted(self):
        """The requests that would use up quota: all but git's and those answered 304."""
        return [call for call in self.requests if not call.is_git and call.status != 304]

    def fail(self, pattern, status=502, times=1):
        """The next calls whose `METHOD /path` matches get this status, and have no effect."""
        left = iter(range(times))
        self._faults.append(
            lambda call: re.search(pattern, str(call)) and next(left, None) is not None and status
        )

    def lose_replies(self, pattern=None, times=1):
        """Matching calls take effect and get no reply. By default: the first of each write."""
        seen, left = set(), iter(range(times))

        def is_lost(call):
            if pattern:
                return re.search(pattern, str(call)) and next(left, None) is not None
            write = (str(call), call.body)
            return call.is_write and write not in seen and not seen.add(write)

        self._faults.append(lambda call: is_lost(call) and "lost")

    def hook(self, url, secret, copies=lambda number: 1):
        """Deliver webhooks to this loopback URL; `copies` says how often the nth one arrives."""
        assert urlsplit(url).hostname == "127.0.0.1"
        self._hook = (urlsplit(url), secret, copies)

    def send_webhook(self, event, body):
        if self._hook:
            self.deliveries += 1
            for _ in range(self._hook[2](self.deliveries)):
                self._webhook_sender.submit(self._deliver, event, body, self.deliveries)

    def _deliver(self, event, body, number):
        with self.lock:  # Wait until the action that caused this webhook has finished.
            url, secret, _ = self._hook
        headers = {"Content-Type": "application/json"} | self.webhook_headers(event, body, secret, number)
        with suppress(OSError):
            connection = HTTPConnection(url.netloc, timeout=10)
            connection.request("POST", url.path, body, headers)
            connection.getresponse().read()

    def login_of(self, credential):
        return self.tokens.get(credential)

    def answer(self, call, headers):
        """Status, headers and body; None for a lost reply."""
        scheme, _, credential = headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "basic":
            credential = base64.b64decode(credential).decode().partition(":")[2]
        call.login, call.has_credentials = self.login_of(credential), bool(scheme)
        fault = call.login and next(filter(None, (each(call) for each in self._faults)), None)
        try:
            if not call.login and not call.path.startswith(self.public_paths):
                raise self.problem(401, "Bad credentials")
            if isinstance(fault, int):
                raise self.problem(fault, "Server Error" if fault >= 500 else "Refused")
            reply = self.git(call, headers) if call.is_git else self.api(call, headers)
        except ErrorReply as problem:
            call.reply = problem.body
            reply = problem.status, {"WWW-Authenticate": "Basic"}, json.dumps(problem.body).encode()
        call.status = reply[0]
        self.requests.append(call)
        return None if fault == "lost" else reply

    def serve_git(self, call, headers, repo, rest, variables=()):
        """Answer with git's own HTTP server. `rest` is the path after `.git/`."""
        cgi = dict(variables) | {
            "PATH": os.environ["PATH"],
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_PROJECT_ROOT": str(repo.bare.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": headers.get("Git-Protocol", ""),
            "REMOTE_USER": call.login,
            "PATH_INFO": f"/{repo.bare.name}/{rest}",
            "QUERY_STRING": urlencode(call.query),
            "REQUEST_METHOD": call.method,
            "CONTENT_TYPE": headers.get("Content-Type", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=call.body, env=cgi, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        reply_headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        if rest == "git-receive-pack":
            repo.pushed(call.login)
        return int(reply_headers.pop("Status", "200")[:3]), reply_headers, body


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _read(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") == "chunked":
            body += (chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
            if not chunk:
                break
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _serve(self):
        url = urlsplit(self.path)
        call = Call(self.hub, self.command, url.path, dict(parse_qsl(url.query)), self._read())
        with self.hub.lock:
            reply = self.hub.answer(call, self.headers)
        if reply is None:
            self.close_connection = True
            return
        status, headers, body = reply
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *_):
        pass
