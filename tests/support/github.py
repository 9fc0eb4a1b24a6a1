"""A fake GitHub on loopback, laid out like Enterprise Server, with real bare repositories behind it.

    with FakeGitHub(tmp_path / "github") as hub:
        repo = hub.create("octo/app", {"value.txt": "wrong\\n"})   # or the path of a repository to copy
        mesh.configure(hub.connection(repositories=["octo/app"]))
        repo.open_issue("Fix the value").label("idkmesh")

People act through the objects of github_world.py. Programs use `hub.base_url` and `repo.clone_url`, with
`hub.token`. `hub.requests` lists their calls; `fail`, `lose_replies`, `limit` and `denied` make things go wrong.
"""

import hashlib
import hmac
import json
import re
import time
import uuid
from contextlib import suppress
from secrets import token_hex
from urllib.parse import urlencode

import jwt

from tests.support import github_access as access
from tests.support import github_shapes as shapes
from tests.support.fake_forge import MAINTAINER, FakeForge
from tests.support.github_routes import ROUTES, Problem, Raw
from tests.support.github_world import Repo

__all__ = ["MAINTAINER", "FakeGitHub"]


class FakeGitHub(FakeForge):
    """The fake GitHub's server: its REST API, git over HTTP, LFS and webhooks."""

    driver, api_path, problem = "github", "/api/v3", Problem
    public_paths = ("/user-attachments/", "/storage/")
    app_id, app_slug = 7, "mesh-app"

    def __init__(self, folder):
        super().__init__(folder, f"ghp_{token_hex(18)}")
        self.app_key = None
        """The App's public key, once a test has made one."""
        self.denied = set()
        """The permissions that every token lacks. See github_access.py."""
        self.former_names, self.files, self.redirects = {}, {}, {}
        self.repos, self._limit, self._clock, self._behind = {}, None, 0, 0

    def create(self, name, content):
        self.former_names.pop(name.lower(), None)
        self.repos[name] = Repo(self, name, self.origin(name, content))
        return self.repos[name]

    def limit(self, seconds, secondary=False):
        """Refuse every API call for that long."""
        self._limit = (time.time() + seconds, secondary)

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

    def now(self):
        self._clock = max(self._clock, int(time.time()) - self._behind)
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._clock))

    def run_behind(self, seconds):
        """Set the clock this far behind real time."""
        self._clock, self._behind = 0, seconds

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
            repository = shapes.repository(getattr(subject, "repo", subject))
            payload = {"action": action, "repository": repository, "sender": shapes.user(self, by)}
            self.send_webhook(event, json.dumps(payload).encode())

    def webhook_headers(self, event, body, secret, number):
        return {
            "X-GitHub-Event": event,
            "X-GitHub-Delivery": str(uuid.UUID(int=number)),
            "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest(),
        }

    def login_of(self, credential):
        if self.app_key and credential.startswith("ey"):
            with suppress(jwt.PyJWTError):
                return jwt.decode(credential, self.app_key, ["RS256"])["iss"] == str(self.app_id) and "app"
        return self.tokens.get(credential)

    def api(self, call, headers):
        if call.path.startswith(self.public_paths):
            return self._file(call)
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

    def git(self, call, headers):
        name, _, rest = call.path[1:].partition(".git/")
        if moved := self.former_names.get(name.lower()):
            return 301, {"Location": f"{moved.clone_url}/{rest}?{urlencode(call.query)}"}, b""
        repo = self.find(name)
        if rest.startswith("info/lfs/"):
            return self._lfs(call, repo, rest.rpartition("/")[2])
        status, reply_headers, body = self.serve_git(call, headers, repo, rest, access.git_environment(call))
        return status, reply_headers, access.in_githubs_words(body) if rest == "git-receive-pack" else body
