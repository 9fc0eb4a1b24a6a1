"""A real Gitea server from conda-forge on loopback, and what people do there."""

import base64
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex

import httpx

from tests.support.forge_conformance import FILES, MAINTAINER, STRANGER, ForgeSite
from tests.support.mesh import eventually, toml_table
from tests.support.repos import git, make_repo
from tests.support.servers import UNPRIVILEGED, free_port, program

BOT = "mesh-bot"
SCOPES = ["write:repository", "write:issue", "read:user", "read:organization"]
_PASSWORD = "dummy-password"
_SETTINGS = """
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[cron.update_checker]
ENABLED = false
[webhook]
ALLOWED_HOST_LIST = loopback
[log]
LEVEL = Warn
"""


class Gitea:
    """The running server. `MAINTAINER` administers it."""

    def __init__(self, url, folder):
        self.url, self.folder, self.tokens = url, folder, {}
        self.http = httpx.Client(base_url=f"{url}/api/v1", timeout=120, trust_env=False)
        self.new_id = itertools.count(1).__next__

    def answers(self):
        with suppress(httpx.HTTPError):
            return self.http.get(f"{self.url}/api/healthz").is_success
        return False

    def add_token(self, login, scopes):
        content = {"name": token_hex(4), "scopes": scopes}
        reply = self.http.post(f"/users/{login}/tokens", json=content, auth=(login, _PASSWORD))
        return reply.raise_for_status().json()["sha1"]

    def add_user(self, login, scopes=("all",)):
        account = {"username": login, "email": f"{login}@example.invalid", "password": _PASSWORD}
        self.call("POST", "/admin/users", **account, must_change_password=False)
        self.tokens[login] = self.add_token(login, scopes)

    def signed(self, by=MAINTAINER):
        return {"Authorization": f"token {self.tokens[by]}"}

    def call(self, verb, path, /, by=MAINTAINER, **content):
        reply = self.http.request(verb, path, json=content or None, headers=self.signed(by))
        assert reply.is_success, f"{verb} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None


@contextmanager
def started():
    with ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        (settings := folder / "app.ini").write_text(_SETTINGS.format(folder=folder, port=port))
        if UNPRIVILEGED:  # Gitea refuses to run as root.
            for path in (folder, settings):
                shutil.chown(path, **UNPRIVILEGED)
        command = [program("gitea"), "--config", settings, "--work-path", folder]
        # A zone other than UTC, because Gitea gives times in the server's zone.
        env = {"PATH": os.defpath, "HOME": str(folder), "TZ": "Asia/Kolkata", "USER": "gitea"}
        log = stack.enter_context((folder / "output.log").open("w"))
        options = {"cwd": folder, "env": env, "stdout": log, "stderr": log, **UNPRIVILEGED}
        account = ["--username", MAINTAINER, "--password", _PASSWORD, "--email", "m@example.invalid"]
        for arguments in (["migrate"], ["admin", "user", "create", "--admin", *account]):
            assert not subprocess.run([*command, *arguments], **options).returncode, Path(
                log.name
            ).read_text()
        process = subprocess.Popen([*command, "web"], **options)
        stack.callback(process.wait)
        stack.callback(process.kill)
        server = Gitea(f"http://127.0.0.1:{port}", folder)
        stack.callback(server.http.close)
        eventually(server.answers, what=Path(log.name).read_text)
        server.tokens[MAINTAINER] = server.add_token(MAINTAINER, ["all"])
        server.add_user(STRANGER)
        server.add_user(BOT, SCOPES)
        yield server


class GiteaSite(ForgeSite):
    """A new repository on the real Gitea, which the bot administers. `origin` is a repository to copy."""

    driver, bot = "gitea", BOT

    def __init__(self, server, folder, *, origin=None, private=False, organisation=None):
        self.server, short = server, f"app{server.new_id()}"
        self.name = self.present_name = f"{organisation or MAINTAINER}/{short}"
        path = f"/orgs/{organisation}/repos" if organisation else "/user/repos"
        server.call("POST", path, name=short, private=private, default_branch="main")
        self.call("PUT", f"collaborators/{BOT}", permission="admin")
        if private:
            self.call("PUT", f"collaborators/{STRANGER}", permission="read")
        remote = server.url.replace("//", f"//{MAINTAINER}:{server.tokens[MAINTAINER]}@")
        origin = origin or make_repo(folder / short, FILES)
        git(origin, "push", "-q", f"{remote}/{self.name}.git", "HEAD:refs/heads/main")
        eventually(lambda: not self.call("GET", "")["empty"])
        self.token_file = folder / "gitea-token"
        self.token_file.write_text(server.tokens[BOT])

    def call(self, verb, path, /, **options):
        return self.server.call(verb, f"/repos/{self.present_name}/{path}".rstrip("/"), **options)

    def connection(self, **keys):
        given = {"driver": "gitea", "base_url": self.server.url, "secret": f"file:{self.token_file}"}
        return toml_table("connections.gitea", **given | keys)

    def next_second(self):
        time.sleep(1.01 - time.time() % 1)

    def open_issue(self, title, body="", by=STRANGER):
        return self.call("POST", "issues", by=by, title=title, body=body)["number"]

    def edit_issue(self, number, **title_or_body):
        self.call("PATCH", f"issues/{number}", **title_or_body)

    def close_issue(self, number):
        self.edit_issue(number, state="closed")

    def label(self, number, name):
        if name not in [each["name"] for each in self.call("GET", "labels?limit=50")]:
            self.call("POST", "labels", name=name, color="#ededed")
        self.call("POST", f"issues/{number}/labels", labels=[name])

    def comment(self, number, body, by=MAINTAINER):
        return self.call("POST", f"issues/{number}/comments", by=by, body=body)["id"]

    comment_on_pull = comment

    def edit_comment(self, number, comment, body):
        self.call("PATCH", f"issues/comments/{comment}", body=body)

    def comments(self, number):
        time.sleep(0.1)  # Tests call this in a loop, which would keep the server busy.
        return [each["body"] for each in self.call("GET", f"issues/{number}/comments")]

    def push(self, branch, files):
        is_new = branch not in [each["name"] for each in self.call("GET", "branches?limit=50")]
        changes = [
            {"operation": "upload", "path": path, "content": base64.b64encode(text.encode()).decode()}
            for path, text in files.items()
        ]
        where = {"branch": "main", "new_branch": branch} if is_new else {"branch": branch}
        return self.call("POST", "contents", files=changes, message="Change by hand", **where)["commit"][
            "sha"
        ]

    def _review(self, number, **content):
        """Review the branch's tip. The pull request's own head lags behind a push."""
        branch = self.call("GET", f"pulls/{number}")["head"]["ref"]
        tip = self.call("GET", f"branches/{branch}")["commit"]["id"]
        eventually(lambda: self.call("GET", f"git/refs/pull/{number}/head")[0]["object"]["sha"] == tip)
        self.call("POST", f"pulls/{number}/reviews", commit_id=tip, **content)

    def approve(self, number):
        self._review(number, event="APPROVED")

    def request_changes(self, number, body, path, line, remark):
        comments = [{"path": path, "new_position": line, "body": remark}]
        self._review(number, event="REQUEST_CHANGES", body=body, comments=comments)

    def set_status(self, commit, name, state, description=""):
        self.call("POST", f"statuses/{commit}", context=name, state=state, description=description)

    def merge(self, number):
        def merged():
            """Gitea answers 405 until it has checked the latest push for conflicts."""
            path = f"/repos/{self.present_name}/pulls/{number}/merge"
            self._refusal = self.server.http.post(path, json={"Do": "merge"}, headers=self.server.signed())
            return self._refusal.is_success or time.sleep(0.3)

        eventually(merged, what=lambda: self._refusal.text)

    def rename(self):
        self.present_name = self.call("PATCH", "", name=f"renamed{self.server.new_id()}")["full_name"]
