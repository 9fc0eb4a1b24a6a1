"""A fake GitLab on loopback, with real bare repositories behind it.

    with FakeGitLab(tmp_path / "gitlab") as hub:
        project = hub.create("group/team/app", {"value.txt": "wrong\\n"})
        mesh.configure(hub.connection(repositories=["group/team/app"]))
        project.open_issue("Fix the value").label("idkmesh")

People act through the objects of gitlab_world.py, and programs through the routes of gitlab_routes.py.
"""

import base64
import hmac
import json
import time
import uuid
from datetime import UTC, datetime
from secrets import token_hex
from urllib.parse import unquote, urlencode

from tests.support.fake_forge import ErrorReply, FakeForge
from tests.support.gitlab_routes import ROUTES, not_found
from tests.support.gitlab_world import DEVELOPER, MAINTAINER, Project

__all__ = ["MAINTAINER", "FakeGitLab"]


class FakeGitLab(FakeForge):
    """The fake GitLab's server: its REST API, git over HTTP and webhooks."""

    driver, api_path = "gitlab", "/api/v4"

    def __init__(self, folder):
        super().__init__(folder, f"glpat-{token_hex(10)}")
        self.scopes = ["api"]
        """The scopes of every token."""
        self.projects, self.blocked, self.quick_actions = [], set(), []
        """`quick_actions` lists each one that ran, as (user, command)."""
        self._clock, self._limited_until = 0.0, 0.0

    def create(self, name, content):
        return Project(self, name, self.origin(name, content))

    def limit(self, seconds):
        """Refuse every API call for that long."""
        self._limited_until = time.time() + seconds

    def now(self):
        """The time, in milliseconds as GitLab gives it. No two calls return the same time."""
        self._clock = max(self._clock + 0.002, time.time())
        return (
            datetime.fromtimestamp(self._clock, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        )

    def pass_time(self, seconds):
        self._clock = max(self._clock, time.time()) + seconds

    def tick(self, by):
        """Advance the clock by a second for a person's action. It may run ahead of real time."""
        self.pass_time(by != self.login)
        return self.now()

    def announce(self, event, project):
        body = json.dumps({"object_kind": event.lower().replace(" ", "_"), "project": {"id": project.id}})
        self.send_webhook(f"{event} Hook", body.encode())

    def webhook_headers(self, event, body, secret, number):
        name, at = str(uuid.UUID(int=number)), str(int(time.time()))
        headers = {"X-Gitlab-Event": event, "webhook-id": name, "webhook-timestamp": at}
        if not secret.startswith("whsec_"):
            return headers | {"X-Gitlab-Token": secret}
        digest = hmac.digest(base64.b64decode(secret[6:]), f"{name}.{at}.".encode() + body, "sha256")
        return headers | {"webhook-signature": f"v1,{base64.b64encode(digest).decode()}"}

    def problem(self, status, words):
        return ErrorReply(status, {"message": f"{status} {'Unauthorized' if status == 401 else words}"})

    def find(self, id_or_name, login):
        """The project, and whether `id_or_name` is a name that it no longer has."""
        wanted = id_or_name.lower()
        present = [each for each in self.projects if wanted in (str(each.id), each.name.lower())]
        for project in present or [each for each in self.projects if wanted in each.old_names]:
            if project.is_public or login in project.roles:
                return project, not present
        raise not_found("Project")

    def api(self, call, headers):
        if (wait := self._limited_until - time.time()) > 0:
            return 429, {"Retry-After": str(int(wait) + 1), "Content-Type": "text/plain"}, b"Retry later\n"
        if not {"api", *["read_api"] * (call.method == "GET")} & set(self.scopes):
            words = "The request requires higher privileges than provided by the access token."
            raise ErrorReply(403, {"error": "insufficient_scope", "error_description": words, "scope": "api"})
        for method, pattern, template, answer in ROUTES:
            if method == call.method and (match := pattern.fullmatch(call.path.removeprefix(self.api_path))):
                call.template, parts = template, list(map(unquote, match.groups()))
                if template.startswith("/projects/"):
                    call.repo, has_moved = self.find(parts.pop(0), call.login)
                    if has_moved:
                        return self._redirect(call, match[1])
                    if call.repo.archived and method != "GET":
                        raise self.problem(403, "Forbidden")
                reply = answer(call, *parts)
                if isinstance(reply, bytes):
                    return 200, {"Content-Type": "application/octet-stream"}, reply
                status, reply = (
                    reply if isinstance(reply, tuple) else (201 if method == "POST" else 200, reply)
                )
                call.reply, reply_headers = self._page(call, reply)
                return status, reply_headers, json.dumps(call.reply).encode()
        raise ErrorReply(404, {"error": "404 Not Found"})

    def _redirect(self, call, old_name):
        if call.method != "GET":
            raise ErrorReply(405, {"message": "Non GET methods are not allowed for moved projects"})
        path = call.path.replace(old_name, str(call.repo.id), 1)
        return 301, {"Location": f"{self.url}{path}?{urlencode(call.query)}"}, b""

    def _page(self, call, reply):
        """One page of a list. None stands for an item that the caller may not see, which still takes up a place."""
        if not isinstance(reply, list):
            return reply, {}
        size, page = min(int(call.query.get("per_page", 20)), 100), int(call.query.get("page", 1))
        headers = {"X-Total": len(reply), "X-Page": page, "X-Next-Page": ""}
        if len(reply) > page * size:
            following = f"<{self.url}{call.path}?{urlencode(call.query | {'page': page + 1})}>"
            headers |= {"X-Next-Page": page + 1, "Link": f'{following}; rel="next"'}
        return list(filter(None, reply[(page - 1) * size : page * size])), headers

    def git(self, call, headers):
        name, _, rest = call.path[1:].partition(".git/")
        project, has_moved = self.find(name, call.login)
        if has_moved:
            return 301, {"Location": f"{project.clone_url}/{rest}?{urlencode(call.query)}"}, b""
        if "git-receive-pack" in (rest, call.query.get("service")):
            may_push = project.level(call.login) >= DEVELOPER and {"api", "write_repository"} & set(
                self.scopes
            )
            if not may_push or project.archived:
                return (
                    403,
                    {"Content-Type": "text/plain"},
                    b"You are not allowed to push code to this project.",
                )
        return self.serve_git(call, headers, project, rest)
