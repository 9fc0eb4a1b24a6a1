"""A fake Jules on loopback. It works on the repositories of a `FakeGitHub`.

    with FakeJules(hub) as jules:
        jules.script = lambda session: session.finish({"value.txt": "right\\n"})
        mesh.configure(hub.connection(), jules.connection())

`script` runs for each new session, when it is first looked at; by default it only begins. A test can also
play a `Session` by hand. `sessions` holds the provider's tasks and `requests` the calls. `fail`,
`lose_replies`, `slots`, `unlisted` and `unseen` make things go wrong.
"""

import json
import re
import subprocess
import threading
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import randbelow, token_hex
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.support.mesh import toml_table
from tests.support.repos import commit_files, git

BOT = "google-labs-jules[bot]"
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_FIELDS = {"prompt", "title", "sourceContext", "requirePlanApproval", "automationMode"}


class Problem(Exception):
    """An error reply in the format of Google's APIs."""

    def __init__(self, code, message="Requested entity was not found.", status=None):
        self.code = code
        self.body = {"error": {"code": code, "message": message, "status": status or _STATUSES.get(code)}}


class Call(NamedTuple):
    """One request that the fake Jules received."""

    line: str
    query: dict
    body: dict


def _now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}123Z"


def _sparse(**fields):
    return {name: value for name, value in fields.items() if value}


class Session:
    """One Jules session. Tests call its methods to act as the agent."""

    def __init__(self, jules, request, repo=None):
        self.jules, self.request, self.repo = jules, request, repo
        self.id = str(10**19 + randbelow(10**19))
        self.name, self.created, self.state, self.archived = f"sessions/{self.id}", _now(), "QUEUED", False
        self.activities, self.outputs, self.messages, self.approvals = [], [], [], 0
        self.pull = self.then = None
        self.branch = repo and request["sourceContext"]["githubRepoContext"]["startingBranch"]
        self.base = repo and repo.tip(self.branch)
        self.script = jules.script if repo else None

    @property
    def prompt(self):
        return self.request["prompt"]

    @property
    def is_running(self):
        return self.state not in ("COMPLETED", "FAILED")

    def add(self, state=None, originator="agent", **content):
        with self.jules.lock:
            key = token_hex(16)
            common = {"name": f"{self.name}/activities/{key}", "id": key, "createTime": _now()}
            self.activities.append(common | {"originator": originator} | _sparse(**content) | {
                kind: {} for kind, value in content.items() if value == {}
            })  # fmt: skip
            self.state = state or self.state

    def work(self, files=None):
        artifacts = files and [self.change_set(self.diff(files))]
        self.add("IN_PROGRESS", progressUpdated={"title": "Working"}, artifacts=artifacts)

    def plan(self, *steps, then=None):
        listed = [_sparse(id=token_hex(4), title=title, index=index) for index, title in enumerate(steps)]
        self.then = then
        self.add("AWAITING_PLAN_APPROVAL", planGenerated={"plan": {"id": token_hex(4), "steps": listed}})

    def ask(self, question, then=None):
        """`then(session)` runs once it has its answer."""
        self.then = then
        self.add("AWAITING_USER_FEEDBACK", agentMessaged={"agentMessage": question})

    def hear(self, message=None):
        """Receive a person's message or, with none, their approval of the plan."""
        if message is None:
            self.approvals += 1
            self.add("IN_PROGRESS", "user", planApproved={"planId": "latest"})
        else:
            self.messages.append(message)
            self.add("IN_PROGRESS", "user", userMessaged={"userMessage": message})
        self.script, self.then = self.then, None

    def fail(self, reason="Jules was unable to complete the task."):
        self.add("FAILED", sessionFailed={"reason": reason})

    def finish(self, files=None, patch=None, base=None):
        """Complete the session.

        A file's content of None removes it. `patch` and `base` override the real values.
        """
        patch = self.diff(files) if files else patch
        made = [self.change_set(patch, base)] if patch else []
        with self.jules.lock:
            self.outputs = list(made)
            if files and self.request.get("automationMode") == "AUTO_CREATE_PR":
                self.open_pull(files)
            self.add("COMPLETED", sessionCompleted={}, artifacts=made)

    def open_pull(self, files):
        head = f"fix-{self.id}"
        self.repo.push(head, files, start=self.base, by=BOT)
        self.pull = self.repo.open_pull(head, self.branch, self.request["title"], by=BOT)
        self.outputs.append({"pullRequest": {"url": self.pull.html_url, "title": self.pull.title}})

    def change_set(self, patch, base=None):
        patched = _sparse(unidiffPatch=patch, baseCommitId=self.base if base is None else base)
        return {"changeSet": {"source": self.request["sourceContext"]["source"], "gitPatch": patched}}

    def diff(self, files):
        with TemporaryDirectory(dir=self.jules.hub.folder) as folder:
            git(folder, "clone", "-q", "--shared", "--no-checkout", "--template=", self.repo.bare, ".")
            git(folder, "checkout", "-q", "--detach", self.base)
            for name in (name for name, content in files.items() if content is None):
                Path(folder, name).unlink()
            commit_files(Path(folder), {name: each for name, each in files.items() if each is not None})
            command = ["git", "diff-tree", "-p", "--binary", "-M", self.base, "HEAD"]
            return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.decode()

    def shown(self):
        echoed = {name: self.request.get(name) for name in ("title", "prompt", "sourceContext")}
        own = {"name": self.name, "id": self.id, "url": f"{self.jules.url}/session/{self.id}"}
        times = {"createTime": self.created, "updateTime": self.created}
        return _sparse(
            **own, **echoed, **times, state=self.state, archived=self.archived, outputs=self.outputs
        )


class FakeJules:
    """The fake Jules server."""

    def __init__(self, hub):
        self.hub, self.lock = hub, threading.RLock()
        self.key, self.key_file = f"dummy-{token_hex(16)}", hub.folder / "jules-key"
        self.key_file.write_text(self.key)
        self.sessions, self.foreign, self.requests, self._faults = [], [], [], []
        self.script = Session.work
        self.slots = 60
        self.unconnected = set()
        self.unlisted = False
        """While true, session listings leave out the sessions that idkmesh created."""
        self.unseen = 0
        """How many of the next reads of a session or its activities get a 404."""
        self.archive_ends = False
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"jules": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.base_url = f"{self.url}/v1alpha"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def settings(self, **keys):
        given = {
            "driver": "jules",
            "base_url": self.base_url,
            "secret": f"file:{self.key_file}",
            "poll": 0.05,
        }
        return given | keys

    def connection(self, name="jules", **keys):
        """A `[connections]` table for config.toml."""
        return toml_table(f"connections.{name}", **self.settings(**keys))

    def calls(self, pattern):
        return [call for call in self.requests if re.search(pattern, call.line)]

    def fail(self, pattern, code=503, times=1, message="The service is currently unavailable.", status=None):
        """The next calls whose `METHOD /path` matches get this error, and have no effect."""
        self._faults.append((pattern, iter(range(times)), Problem(code, message, status)))

    def lose_replies(self, pattern="^POST", times=1):
        """Matching calls take effect and get no reply."""
        self._faults.append((pattern, iter(range(times)), "lost"))

    def fix(self):
        self._faults.clear()

    def add_foreign(self, count, **request):
        """Ended sessions that somebody else made."""
        for _ in range(count):
            self.foreign.append(Session(self, {"prompt": "Something else"} | request))
            self.foreign[-1].state = "COMPLETED"

    def answer(self, call, key):
        """Status and body; None for a lost reply."""
        self.requests.append(call)
        hits = (f for wanted, left, f in self._faults if re.search(wanted, call.line) and next(left, -1) >= 0)
        fault = next(hits, None)
        try:
            if key != self.key:
                raise Problem(401, f"API key not valid: {key}")
            if isinstance(fault, Problem):
                raise fault
            reply = 200, self._route(call)
        except Problem as problem:
            reply = problem.code, problem.body
        return None if fault == "lost" else reply

    def _sources(self):
        return {f"sources/github/{n}": r for n, r in self.hub.repos.items() if n not in self.unconnected}

    def _route(self, call):
        if call.line == "GET /sources":
            listed = [
                {"name": name, "githubRepo": dict(zip(("owner", "repo"), repo.name.split("/"), strict=True))}
                for name, repo in self._sources().items()
            ]
            return _page(call, "sources", listed)
        if call.line == "POST /sessions":
            return self._create(call.body)
        if call.line == "GET /sessions":
            archived = call.query.get("filter") == "archived = true"
            listed = self.foreign + ([] if self.unlisted else self.sessions)
            return _page(call, "sessions", [each.shown() for each in listed if each.archived == archived])
        found = re.fullmatch(r"(\w+) /(sessions/\d+)(.*)", call.line)
        session = found and next(
            (each for each in self.sessions + self.foreign if each.name == found[2]), None
        )
        if session and found[1] == "GET" and self.unseen:
            self.unseen -= 1
        elif session:
            return self._session_request(session, f"{found[1]} {found[3]}".strip(), call)
        raise Problem(404)

    def _create(self, request):
        mode = request.get("automationMode", "AUTO_CREATE_PR")
        if set(request) - _FIELDS or not request.get("prompt") or mode != "AUTO_CREATE_PR":
            raise Problem(400, "Invalid JSON payload received.")
        repo = self._sources().get(request["sourceContext"]["source"])
        if not repo or not (session := Session(self, request, repo)).base:
            raise Problem(404)
        if sum(each.is_running and not each.archived for each in self.sessions) >= self.slots:
            raise Problem(400, "Precondition check failed.", "FAILED_PRECONDITION")
        self.sessions.append(session)
        if request.get("requirePlanApproval"):
            session.script = lambda session, then=self.script: session.plan("Read", "Change", then=then)
        return {name: session.shown()[name] for name in ("name", "id", "prompt", "sourceContext")}

    def _session_request(self, session, operation, call):
        match operation:
            case "GET":
                shown, script, session.script = session.shown(), session.script, None
                if script and not session.archived:
                    script(session)
                return shown
            case "GET /activities":
                after = re.fullmatch(r'create_time>"(.+)Z"', call.query.get("filter", 'create_time>"0Z"'))[1]
                return _page(call, "activities", [a for a in session.activities if a["createTime"] > after])
            case "POST :approvePlan" if not call.body:
                if session.state == "AWAITING_PLAN_APPROVAL":
                    session.hear()
            case "POST :sendMessage" if set(call.body) == {"prompt"}:
                session.hear(call.body["prompt"])
            case "POST :archive":
                session.archived, session.state = True, "PAUSED"
                if self.archive_ends:
                    session.fail("The session was archived.")
            case _:
                raise Problem(404)
        return {}


def _page(call, kind, items):
    first, size = int(call.query.get("pageToken", 0)), min(int(call.query.get("pageSize", 30)), 100)
    following = str(first + size) if len(items) > first + size else None
    return _sparse(**{kind: items[first : first + size]}, nextPageToken=following)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def _serve(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        line = f"{self.command} {url.path.removeprefix('/v1alpha')}"
        call = Call(line, dict(parse_qsl(url.query)), json.loads(body or "{}"))
        with self.jules.lock:
            reply = self.jules.answer(call, self.headers.get("X-Goog-Api-Key"))
            content = reply and json.dumps(reply[1]).encode()
        if reply:
            self.send_response(reply[0])
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(content))
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(content)

    do_GET = do_POST = _serve

    def log_message(self, *_):
        pass
