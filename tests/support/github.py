"""A fake GitHub on loopback, laid out like Enterprise Server, with real bare repositories behind it.

    with FakeGitHub(tmp_path / "github") as hub:
        repo = hub.create("octo/app", {"value.txt": "wrong\\n"})   # or the path of a repository to copy
        mesh.configure(hub.connection(repositories=["octo/app"]))
        repo.open_issue("Fix the value").label("idkmesh")

People act through the objects of github_world.py. Programs use `hub.base_url` and `repo.clone_url`, with
`hub.token`. `hub.requests` lists their calls; `fail`, `lose_replies`, `limit` and `denied` make things go wrong.
"""

import base64
import gzip
import hashlib
import hmac
import itertools
import json
import os
import re
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import token_hex
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt

from tests.support import github_access as access
from tests.support import github_shapes as shapes
from tests.support.github_routes import ROUTES, Problem, Raw
from tests.support.github_world import MAINTAINER, Repo
from tests.support.mesh import toml_table
from tests.support.repos import make_repo

__all__ = ["MAINTAINER", "FakeGitHub"]


@dataclass
class Call:
    """One request that the fake GitHub received, and its reply."""

    hub: "FakeGitHub" = field(repr=False)
    method: str
    path: str
    query: dict
    body: bytes = field(repr=False)
    login: str | None = None
    template: str | None = None
    status: int = 0
    repo: Repo | None = field(default=None, repr=False)
    reply: object = field(default=None, repr=False)
    has_credentials: bool = False

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def is_git(self):
        return ".git/" in self.path

    @property
    def is_write(self):
        reads = ("/graphql", "/markdown", "upload-pack", "/access_tokens")
        return self.method != "GET" and not self.path.endswith(reads)

    def __str__(self):
        return f"{self.method} {self.path}"


_used_ports = set()


def _server_on_unused_port(handler):
    """Listen on a port that no earlier fake used.

    The shared home identifies a repository by URL, so it would still have that port's old issues.
    """
    while (server := ThreadingHTTPServer(("127.0.0.1", 0), handler)).server_port in _used_ports:
        server.server_close()
    _used_ports.add(server.server_port)
    return server


class FakeGitHub:
    """The fake GitHub's server: its REST API, git over HTTP, LFS and webhooks."""

    login, app_id, app_slug = "mesh-bot", 7, "mesh-app"

    def __init__(self, folder: Path):
        self.folder, self.lock = folder, threading.RLock()
        folder.mkdir(parents=True, exist_ok=True)
        self.token = f"ghp_{token_hex(18)}"
        self.tokens = {self.token: self.login}
        """Maps each valid token to its login. Tests may add or remove tokens."""
        self.token_file = folder / "token"
        self.token_file.write_text(self.token)
        self.app_key = None
        """The App's public key, once a test has made one."""
        self.denied = set()
        """The permissions that every token lacks. See github_access.py."""
        self.former_names, self.files, self.redirects = {}, {}, {}
        self.repos, self.requests, self.deliveries, self.new_id = {}, [], 0, itertools.count(1000).__next__
        self._users, self._faults, self._hook, self._limit, self._clock = {}, [], None, None, 0
        self._server = _server_on_unused_port(type("Handler", (_Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.base_url = f"{self.url}/api/v3"
        self._webhook_sender = ThreadPoolExecutor(1)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._hook = None
        self._webhook_sender.shutdown(cancel_futures=True)
        self._server.shutdown()
        self._server.server_close()

    def create(self, name, content):
        origin = content if isinstance(content, Path) else make_repo(self.folder / "first" / name, content)
        self.former_names.pop(name.lower(), None)
        self.repos[name] = Repo(self, name, origin)
        return self.repos[name]

    def connection(self, name="github", **keys):
        """A `[connections]` table for config.toml."""
        given = {"driver": "github", "base_url": self.base_url, "secret": f"file:{self.token_file}"}
        return toml_table(f"connections.{name}", **given | keys)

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

    def limit(self, seconds, secondary=False):
        """Refuse every API call for that long."""
        self._limit = (time.time() + seconds, secondary)

    def hook(self, url, secret, copies=lambda number: 1):
        """Deliver webhooks to this loopback URL; `copies` says how often the nth one arrives."""
        assert urlsplit(url).hostname == "127.0.0.1"
        self._hook = (urlsplit(url), secret, copies)

    def store(self, content):
        """Put a file into storage. Returns its signed address, which needs no token."""
        self.files[name := str(uuid.uuid4())] = content
        return f"{self.url}/storage/user/1/files/{name}?signature={name[:8]}"

    def upload(self, content, leads_to=None):
        """Drop a file into an issue's editor. Returns the address that the editor inserts."""
        path = f"/user-attachments/assets/{uuid.uuid4()}"
        self.redirects[path] = leads_to or self.store(content)
        return self.url + path

    def _file(self, call):
        """The website serves uploads only to classic tokens, as it does for a private repository."""
        name = call.path.rpartition("/")[2]
        if call.path in self.redirects and call.login and not call.login.endswith("[bot]"):
            return 302, {"Location": self.redirects[call.path]}, b""
        if name in self.files and call.query.get("signature") == name[:8]:
            return 200, {"Content-Type": "application/octet-stream"}, self.files[name]
        raise Problem(404, "Not Found")

    def user_id(self, login):
        return self._users.setdefault(login, len(self._users) + 1)

    def now(self):
        self._clock = max(self._clock, int(time.time()))
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._clock))

    def tick(self, by):
        """Advance the clock by a second for a person's action, since GitHub's times are whole seconds.

        It may run ahead of real time.
        """
        self._clock += by != self.login and not by.endswith("[bot]")
        return self.now()

    def app_token(self):
        self.tokens[token := f"ghs_{self.app_id}_{token_hex(40)}"] = f"{self.app_slug}[bot]"
        return {"token": token, "expires_at": time.strftime("%FT%TZ", time.gmtime(time.time() + 3600))}

    def announce(self, event, action, subject, by):
        if self._hook:
            self.deliveries += 1
            repo = getattr(subject, "repo", subject)
            payload = {
                "action": action,
                "repository": shapes.repository(repo),
                "sender": shapes.user(self, by),
            }
            for _ in range(self._hook[2](self.deliveries)):
                self._webhook_sender.submit(
                    self._deliver, event, json.dumps(payload).encode(), self.deliveries
                )

    def _deliver(self, event, body, number):
        with self.lock:  # Wait until the action that caused this webhook has finished.
            url, secret, _ = self._hook
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Event": event,
            "X-GitHub-Delivery": str(uuid.UUID(int=number)),
            "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest(),
        }
        with suppress(OSError):
            connection = HTTPConnection(url.netloc, timeout=10)
            connection.request("POST", url.path, body, headers)
            connection.getresponse().read()

    def _login_of(self, authorization):
        scheme, _, credential = authorization.partition(" ")
        if scheme.lower() == "basic":
            credential = base64.b64decode(credential).decode().partition(":")[2]
        if self.app_key and credential.startswith("ey"):
            with suppress(jwt.PyJWTError):
                return jwt.decode(credential, self.app_key, ["RS256"])["iss"] == str(self.app_id) and "app"
        return self.tokens.get(credential)

    def answer(self, call, headers):
        """Status, headers and body; None for a lost reply."""
        call.login = self._login_of(headers.get("Authorization", ""))
        fault = call.login and next(filter(None, (each(call) for each in self._faults)), None)
        call.has_credentials = "Authorization" in headers
        is_file = call.path.startswith(("/user-attachments/", "/storage/"))
        try:
            if not call.login and not is_file:
                raise Problem(401, "Bad credentials")
            if isinstance(fault, int):
                raise Problem(fault, "Server Error" if fault >= 500 else "Refused")
            reply = self._file(call) if is_file else (self._git if call.is_git else self._api)(call, headers)
        except Problem as problem:
            call.reply = problem.body
            reply = problem.status, {"WWW-Authenticate": "Basic"}, json.dumps(problem.body).encode()
        call.status = reply[0]
        self.requests.append(call)
        return None if fault == "lost" else reply

    def _api(self, call, headers):
        if self._limit and (wait := self._limit[0] - time.time()) > 0:
            spent = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(self._limit[0]) + 1)}
            status, reply_headers, words = (
                403,
                spent | {"X-RateLimit-Limit": "5000"},
                "API rate limit exceeded",
            )
            if self._limit[1]:
                status, reply_headers = 429, {"Retry-After": str(int(wait) + 1)}
                words = "You have exceeded a secondary rate limit"
            return status, reply_headers, json.dumps(Problem(status, words).body).encode()
        path = re.sub("^/api(/v3)?", "", call.path)
        if (found := re.fullmatch("/repos/([^/]+/[^/]+)(.*)", path)) and found[
            1
        ].lower() in self.former_names:
            moved = f"{self.base_url}/repositories/{self.former_names[found[1].lower()].id}{found[2]}"
            location = {"Location": f"{moved}?{urlencode(call.query)}".rstrip("?")}
            return 301 if call.method == "GET" else 307, location, b'{"message": "Moved Permanently"}'
        if found := re.fullmatch(r"/repositories/(\d+)(.*)", path):
            names = [name for name, repo in self.repos.items() if repo.id == int(found[1])]
            path = f"/repos/{names[0]}{found[2]}" if names else path
        for method, pattern, template, status, answer in ROUTES:
            if method == call.method and (match := pattern.fullmatch(path)):
                call.template, parts = template, match.groups()
                if template.startswith("/repos/"):
                    call.repo, parts = self.find("/".join(parts[:2])), parts[2:]
                access.require_permission(call)
                if isinstance(reply := answer(call, *parts), Raw):
                    return status, reply.headers, reply.body
                call.reply, reply_headers = self._page(call, reply)
                body = json.dumps(call.reply).encode()
                reply_headers["ETag"] = f'W/"{hashlib.sha256(body).hexdigest()}"'
                unchanged = method == "GET" and headers.get("If-None-Match") == reply_headers["ETag"]
                return (
                    (304, {"ETag": reply_headers["ETag"]}, b"")
                    if unchanged
                    else (status, reply_headers, body)
                )
        raise Problem(404, "Not Found")

    def find(self, name):
        for known, repo in self.repos.items():
            if known.lower() == name.lower():
                return repo
        raise Problem(404, "Not Found")

    def _page(self, call, reply):
        if call.method == "GET" and isinstance(reply, dict) and "total_count" in reply:
            (key,) = (key for key, value in reply.items() if isinstance(value, list))
            listed, more = self._page(call, reply[key])
            return reply | {key: listed}, more
        if call.method != "GET" or not isinstance(reply, list):
            return reply, {}
        size, page = min(int(call.query.get("per_page", 30)), 100), int(call.query.get("page", 1))
        following = f"<{self.url}{call.path}?{urlencode(call.query | {'page': page + 1})}>"
        more = {"Link": f'{following}; rel="next"'} if len(reply) > page * size else {}
        return reply[(page - 1) * size : page * size], more

    def _lfs(self, call, repo, oid):
        if call.method == "PUT":
            repo.lfs[oid] = call.body
        if oid != "batch":
            return 200, {}, repo.lfs[oid] if call.method == "GET" else b""
        request, header = call.json, {"Authorization": f"Bearer {self.token}"}
        for each in request["objects"]:
            if (each["oid"] in repo.lfs) == (request["operation"] == "download"):
                link = {"href": f"{repo.clone_url}/info/lfs/objects/{each['oid']}", "header": header}
                each["actions"] = {request["operation"]: link}
        return 200, {}, json.dumps(request).encode()

    def _git(self, call, headers):
        name, _, rest = call.path[1:].partition(".git/")
        if moved := self.former_names.get(name.lower()):
            return 301, {"Location": f"{moved.clone_url}/{rest}?{urlencode(call.query)}"}, b""
        repo = self.find(name)
        if rest.startswith("info/lfs/"):
            return self._lfs(call, repo, rest.rpartition("/")[2])
        cgi = access.git_environment(call) | {
            "PATH": os.environ["PATH"],
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": headers.get("Git-Protocol", ""),
            "REMOTE_USER": call.login,
            "PATH_INFO": f"/{repo.name}.git/{rest}",
            "QUERY_STRING": urlencode(call.query),
            "REQUEST_METHOD": call.method,
            "CONTENT_TYPE": headers.get("Content-Type", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=call.body, env=cgi, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        reply_headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        if rest == "git-receive-pack":
            repo.pushed(call.login)
        return (
            int(reply_headers.pop("Status", "200")[:3]),
            reply_headers,
            access.in_githubs_words(body) if rest == "git-receive-pack" else body,
        )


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
