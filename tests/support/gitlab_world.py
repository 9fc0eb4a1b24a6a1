"""The fake GitLab's projects, issues, merge requests and pipelines, with methods for what people do.

The `by` argument names who acts.
"""

import re
from dataclasses import dataclass, field
from datetime import datetime
from secrets import token_hex

from tests.support.fake_forge import MAINTAINER, BareRepo, atomic
from tests.support.repos import git

GUEST, PLANNER, REPORTER, DEVELOPER, OWNER = 10, 15, 20, 30, 50
# GitLab looks for these words in the raw text, so a code block does not hide them.
_CLOSING = re.compile(
    r"\b(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?):? +"
    r"(?:issues? +)?(?:\S*#|\S+/issues/)(\d+)",
    re.I,
)
# Stricter than GitLab, which skips code blocks. What it takes for a code block has changed between versions.
_QUICK_ACTION = re.compile(
    r"^/(close|reopen|label|unlabel|title|confidential|merge|approve)(?: (.*))?$\n?", re.M | re.I
)


def closed_by(text):
    """The numbers of the issues that this text would close."""
    return {int(number) for number in _CLOSING.findall(text)}


@dataclass
class Note:
    """A comment or, with `system`, GitLab's record of a change."""

    issue: "Issue"
    id: int
    user: str
    body: str
    created_at: str
    updated_at: str
    system: bool = False
    internal: bool = False
    position: dict | None = None
    resolved: bool = False
    is_hidden: bool = False
    """True for a note that the token may not read, such as a mention from a private project."""

    def edit(self, body, by=None):
        with self.issue.hub.lock:
            self.updated_at = self.issue.touch("Note", by or self.user)
            self.body = self.issue.run_quick_actions(body, by or self.user)


@dataclass(eq=False, repr=False)
class Issue:
    """An issue."""

    repo: "Project"
    number: int
    id: int
    title: str
    body: str
    user: str
    created_at: str
    updated_at: str
    state: str = "opened"
    confidential: bool = False
    moved_to_id: int | None = None
    labels: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    label_events: list = field(default_factory=list)
    state_events: list = field(default_factory=list)
    kind, path = "Issue", "issues"

    @property
    def hub(self):
        return self.repo.hub

    @property
    def html_url(self):
        return f"{self.repo.html_url}/-/{self.path}/{self.number}"

    @property
    def comments(self):
        return [note for note in self.notes if not note.system]

    def touch(self, hook, by, *, saves=False):
        """Returns the time. Unless the record itself is saved, GitLab moves `updated_at` at most once a minute."""
        at = self.hub.tick(by)
        if (
            saves
            or (datetime.fromisoformat(at) - datetime.fromisoformat(self.updated_at)).total_seconds() > 60
        ):
            self.updated_at = at
        self.hub.announce(hook or self.kind, self.repo)
        return at

    def run_quick_actions(self, text, by):
        """Run the text's quick actions with the rights of `by`, and return the text without them."""
        text = text.replace("\r", "")
        for command, argument in _QUICK_ACTION.findall(text):
            command, is_merge_request = command.lower(), isinstance(self, MergeRequest)
            needed = DEVELOPER if is_merge_request else PLANNER
            if self.repo.level(by) < needed or (command in ("merge", "approve") and not is_merge_request):
                continue
            self.hub.quick_actions.append((by, command))
            if command in ("label", "unlabel"):
                getattr(self, command)(argument.strip('~"'), by)
            elif command == "title":
                self.edit(title=argument, by=by)
            elif command == "confidential":
                self.confidential = True
            else:
                getattr(self, command)(by)
        return _QUICK_ACTION.sub("", text).rstrip()

    def system_note(self, body, by, **more):
        at = self.hub.now()
        self.notes.append(Note(self, self.hub.new_id(), by, body, at, self.hub.now(), system=True, **more))

    def _label_event(self, action, name, by):
        at = self.touch(None, by)
        self.label_events.append(
            {"id": self.hub.new_id(), "user": by, "at": at, "action": action, "name": name}
        )

    @atomic
    def label(self, name, by=MAINTAINER):
        self.repo.ensure_label(name)
        if name not in self.labels:
            self.labels.append(name)
            self._label_event("add", name, by)

    @atomic
    def unlabel(self, name, by=MAINTAINER):
        if name in self.labels:
            self.labels.remove(name)
            self._label_event("remove", name, by)

    @atomic
    def edit(self, title=None, body=None, by=None):
        by = by or self.user
        self.touch(None, by, saves=True)
        if title not in (None, self.title):
            self.system_note(f"changed title from **{self.title}** to **{title}**", by)
            self.title = title
        if body is not None and (body := self.run_quick_actions(body, by)) != self.body:
            is_tick = body.count("- [x]") > self.body.count("- [x]")
            self.system_note(
                "marked the checklist item **a** as completed" if is_tick else "changed the description", by
            )
            self.body = body

    @atomic
    def comment(self, body, by=MAINTAINER, **more):
        """Returns the note, or None if it held only quick actions."""
        at = self.touch("Note", by)
        if body := self.run_quick_actions(body, by):
            self.notes.append(Note(self, self.hub.new_id(), by, body, at, self.hub.now(), **more))
        return self.notes[-1] if body else None

    def _set_state(self, state, by):
        self.state, at = "opened" if state == "reopened" else state, self.touch(None, by, saves=True)
        self.state_events.append({"id": self.hub.new_id(), "user": by, "at": at, "state": state})

    @atomic
    def close(self, by=MAINTAINER):
        if self.state == "opened":
            self._set_state("closed", by)

    @atomic
    def reopen(self, by=MAINTAINER):
        if self.state == "closed":
            self._set_state("reopened", by)

    @atomic
    def move(self, by=MAINTAINER):
        self.moved_to_id = self.hub.new_id()
        self.close(by)


@dataclass(eq=False, repr=False)
class MergeRequest(Issue):
    """A merge request."""

    head_repo: "Project | None" = None
    head_ref: str = ""
    base_ref: str = ""
    head_sha: str | None = None
    versions: list = field(default_factory=list)
    merged_by: str | None = None
    merge_commit: str | None = None
    kind, path = "Merge Request", "merge_requests"

    @property
    def draft(self):
        return self.title.lower().startswith(("draft:", "[draft]", "(draft)"))

    @property
    def closes(self):
        return closed_by(f"{self.title}\n{self.body}")

    @property
    def head_pipeline(self):
        """The pipeline that the merge request shows, and that "Pipelines must succeed" looks at."""
        refs = (self.head_ref, *(f"refs/merge-requests/{self.number}/{end}" for end in ("head", "merge")))
        return next((each for each in reversed(self.head_repo.pipelines) if each.ref in refs), None)

    def follow(self, by):
        """Update the merge request after a push to its source branch."""
        tip = self.head_repo and self.head_repo.tip(self.head_ref)
        if tip and tip != self.head_sha and self.state == "opened":
            git(
                self.repo.bare,
                "fetch",
                "-q",
                self.head_repo.bare,
                f"+{tip}:refs/merge-requests/{self.number}/head",
            )
            self.versions.append(
                {"id": self.hub.new_id(), "sha": tip, "at": self.touch(None, by, saves=True)}
            )
            if self.head_sha:
                self.system_note("added 1 commit", by)
            self.head_sha = tip

    @atomic
    def approve(self, by=MAINTAINER):
        self.touch(None, by)
        self.system_note("approved this merge request", by)

    @atomic
    def request_changes(self, body="", by=MAINTAINER, lines=()):
        """Submit a review. `lines` holds (path, line, words)."""
        for path, line, words in lines:
            place = {
                "old_path": path,
                "new_path": path,
                "old_line": None,
                "new_line": line,
                "line_range": None,
            }
            self.comment(words, by, position={"position_type": "text", "head_sha": self.head_sha, **place})
        self.comment(body, by)
        self.system_note("requested changes", by)

    def merged_result(self):
        """Write the commit that a merge would make, and return it."""
        bare, target = self.repo.bare, self.repo.tip(self.base_ref)
        tree = git(bare, "merge-tree", "--write-tree", target, self.head_sha)
        return git(
            bare, "commit-tree", tree, "-p", target, "-p", self.head_sha, "-m", f"Merge !{self.number}"
        )

    @atomic
    def merge(self, by=MAINTAINER):
        messages = git(self.repo.bare, "log", "--format=%B", f"{self.base_ref}..{self.head_sha}")
        self.merge_commit, self.merged_by = self.merged_result(), by
        git(self.repo.bare, "update-ref", f"refs/heads/{self.base_ref}", self.merge_commit)
        self._set_state("merged", by)
        for number in (self.closes | closed_by(messages)) & self.repo.issues.keys():
            self.repo.issues[number].close(by)


@dataclass
class Job:
    """A CI job, a trigger job (with `child`), or a status that was posted through the API (`is_external`)."""

    pipeline: "Pipeline" = field(repr=False)
    id: int
    name: str
    status: str
    created_at: str
    log: str = ""
    allow_failure: bool = False
    failure_reason: str = "script_failure"
    description: str | None = None
    target_url: str | None = None
    is_external: bool = False
    child: "Pipeline | None" = None
    is_retried: bool = False


@dataclass(eq=False)
class Pipeline:
    """A pipeline. `status_without_jobs` is `failed` for one whose configuration is invalid."""

    repo: "Project" = field(repr=False)
    id: int
    sha: str
    ref: str
    source: str
    status_without_jobs: str = "created"
    jobs: list = field(default_factory=list)

    @property
    def hub(self):
        return self.repo.hub

    @property
    def latest(self):
        return [job for job in self.jobs if not job.is_retried]

    @property
    def status(self):
        states = {"success" if job.allow_failure else job.status for job in self.latest}
        order = ("running", "pending", "failed", "canceled", "success", "skipped")
        return next((each for each in order if each in states), self.status_without_jobs)

    @atomic
    def job(self, name, status, **more):
        """Add a job. An earlier one of that name counts as retried."""
        for earlier in self.jobs:
            earlier.is_retried |= earlier.name == name
        self.jobs.append(Job(self, self.hub.new_id(), name, status, self.hub.now(), **more))
        self.hub.announce("Pipeline", self.repo)
        return self.jobs[-1]


class Project(BareRepo):
    """A project on the fake GitLab, backed by a bare git repository."""

    def __init__(self, hub, name, origin, parent=None):
        self.name, self.parent, self.id, self.old_names = name, parent, hub.new_id(), set()
        super().__init__(hub, origin, hub.folder / f"{self.id}.git", "refs/merge-requests")
        self.is_public, self.archived = True, False
        self.roles = {MAINTAINER: OWNER, hub.login: DEVELOPER}
        """Each member's access level."""
        self.issues, self.merge_requests, self.labels, self.uploads, self.pipelines = {}, {}, {}, {}, []
        hub.projects.append(self)

    @property
    def html_url(self):
        return f"{self.hub.url}/{self.name}"

    @property
    def clone_url(self):
        return f"{self.html_url}.git"

    def level(self, login):
        return self.roles.get(login, 0)

    def ensure_label(self, name, color="#6699cc", description=None):
        self.labels.setdefault(name, {"id": self.hub.new_id(), "color": color, "description": description})

    def _open(self, table, kind, title, body, by, **more):
        number, at = len(table) + 1, self.hub.tick(by)
        self.hub.user_id(by)
        made = table[number] = kind(self, number, self.hub.new_id(), title, "", by, at, at, **more)
        if kind is MergeRequest:
            made.follow(by)
        made.body = made.run_quick_actions(body, by)
        self.hub.announce(made.kind, self)
        return made

    @atomic
    def open_issue(self, title, body="", by="reporter", **more):
        return self._open(self.issues, Issue, title, body, by, **more)

    @atomic
    def open_pull(self, head, base="main", title="A change", body="", by=MAINTAINER, fork=None):
        ends = {"head_repo": fork or self, "head_ref": head, "base_ref": base}
        return self._open(self.merge_requests, MergeRequest, title, body, by, **ends)

    def pushed(self, by):
        for request in (self.parent or self).merge_requests.values():
            if request.head_repo is self:
                request.follow(by)

    @atomic
    def pipeline(self, sha, ref, source="push", **more):
        self.pipelines.append(Pipeline(self, self.hub.new_id(), sha, ref, source, **more))
        return self.pipelines[-1]

    @atomic
    def set_status(self, sha, state, name="ci", ref=None, pipeline_id=None, **more):
        """Post a status. It joins the commit's newest matching pipeline, or starts one. None if there is no ref."""
        for pipeline in reversed(self.pipelines):
            matches = (pipeline.sha, pipeline.ref, pipeline.id) == (
                sha,
                ref or pipeline.ref,
                pipeline_id or pipeline.id,
            )
            if matches and pipeline.source != "parent_pipeline":
                return pipeline.job(name, state, is_external=True, **more)
        branches = git(self.bare, "branch", "--format=%(refname:lstrip=2)", "--contains", sha).split()
        if not ref and not branches:
            return None
        return self.pipeline(sha, ref or branches[0], "external").job(name, state, is_external=True, **more)

    def upload(self, name, content):
        """Returns the address that GitLab puts in the Markdown."""
        self.uploads[secret := token_hex(16), name] = content
        return f"/uploads/{secret}/{name}"

    def fork(self, owner):
        return Project(self.hub, f"{owner}/{self.name.rpartition('/')[2]}", self.bare, parent=self)

    @atomic
    def rename(self, name):
        self.old_names.add(self.name.lower())
        self.name = name

    @atomic
    def delete(self):
        self.hub.projects.remove(self)
        for request in self.parent.merge_requests.values() if self.parent else ():
            if request.head_repo is self:
                request.head_repo = None
                request.close()
