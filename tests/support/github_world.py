"""The fake GitHub's repositories and issues, with methods for what people do.

The `by` argument names who acts.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.support.fake_forge import MAINTAINER, BareRepo, atomic
from tests.support.repos import git

_CLOSING = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?:#|GH-|\S+#|\S+/issues/)(\d+)", re.I
)


def closed_by(text):
    """The numbers of the issues that this text would close.

    Pass Markdown through `prose` first, since GitHub skips code.
    """
    return {int(number) for number in _CLOSING.findall(text)}


def prose(markdown):
    """The words that GitHub scans for mentions and closing keywords: all but code."""
    from markdown_it import MarkdownIt

    tokens = [each for block in MarkdownIt().parse(markdown) for each in block.children or [block]]
    return "".join(each.content or "\n" for each in tokens if each.type not in ("fence", "code_inline"))


@dataclass
class Comment:
    """A comment on an issue or pull request."""

    issue: "Issue"
    id: int
    user: str
    body: str
    created_at: str
    updated_at: str

    def edit(self, body, by=None):
        with self.issue.hub.lock:
            self.body, self.updated_at = body, self.issue.touch("issue_comment", "edited", by or self.user)


@dataclass
class Review:
    """A review of a pull request."""

    id: int
    user: str
    state: str
    body: str
    commit: str
    submitted_at: str
    lines: tuple = ()


@dataclass(eq=False, repr=False)
class Issue:
    """An issue or, if `head_ref` is set, a pull request."""

    repo: "Repo"
    number: int
    id: int
    title: str
    body: str
    user: str
    created_at: str
    updated_at: str
    state: str = "open"
    closed_at: str | None = None
    edited_at: str | None = None
    labels: list = field(default_factory=list)
    comments: list = field(default_factory=list)
    events: list = field(default_factory=list)
    head_repo: "Repo | None" = None
    head_ref: str | None = None
    head_sha: str | None = None
    base_ref: str | None = None
    base_sha: str | None = None
    draft: bool = False
    reviews: list = field(default_factory=list)
    merged_at: str | None = None
    merged_by: str | None = None
    merge_commit: str | None = None

    @property
    def hub(self):
        return self.repo.hub

    @property
    def html_url(self):
        return f"{self.repo.html_url}/{'pull' if self.head_ref else 'issues'}/{self.number}"

    def touch(self, hook, action, by):
        self.updated_at = self.hub.tick(by)
        self.hub.announce(hook or ("pull_request" if self.head_ref else "issues"), action, self, by)
        return self.updated_at

    def _event(self, kind, by, **more):
        at = self.touch(None, kind, by)
        self.events.append({"id": self.hub.new_id(), "event": kind, "actor": by, "created_at": at, **more})

    @atomic
    def label(self, name, by=MAINTAINER):
        name = self.repo.ensure_label(name)
        if name not in self.labels:
            self.labels.append(name)
            self._event("labeled", by, label={"name": name, "color": "ededed"})

    @atomic
    def unlabel(self, name, by=MAINTAINER):
        self.labels.remove(name)
        self._event("unlabeled", by, label={"name": name, "color": "ededed"})

    @atomic
    def edit(self, title=None, body=None, by=None):
        if title is not None and title != self.title:
            self._event("renamed", by or self.user, rename={"from": self.title, "to": title})
            self.title = title
        if body is not None:
            self.body, self.edited_at = body, self.touch(None, "edited", by or self.user)

    @atomic
    def comment(self, body, by=MAINTAINER):
        at = self.touch("issue_comment", "created", by)
        self.comments.append(made := Comment(self, self.hub.new_id(), by, body, at, at))
        return made

    @atomic
    def close(self, by=MAINTAINER):
        if self.state == "open":
            self._event("closed", by)
            self.state, self.closed_at = "closed", self.updated_at

    @atomic
    def review(self, state, body="", by=MAINTAINER, commit=None, lines=()):
        """`state` is APPROVED, CHANGES_REQUESTED or COMMENTED; `lines` holds (path, line, words)."""
        assert by != self.user or state == "COMMENTED", "authors cannot review their own pull request"
        at = self.touch("pull_request_review", "submitted", by)
        self.reviews.append(Review(self.hub.new_id(), by, state, body, commit or self.head_sha, at, lines))

    @atomic
    def merge(self, by=MAINTAINER, squash=False):
        bare, before = self.repo.bare, self.repo.tip(self.base_ref)
        tree = git(bare, "merge-tree", "--write-tree", before, self.head_sha)
        messages = git(bare, "log", "--format=%B", f"{before}..{self.head_sha}")
        parents = ("-p", before) if squash else ("-p", before, "-p", self.head_sha)
        self.merge_commit = git(bare, "commit-tree", tree, *parents, "-m", f"{self.title} (#{self.number})")
        git(bare, "update-ref", f"refs/heads/{self.base_ref}", self.merge_commit)
        self.close(by)
        self.merged_at, self.merged_by = self.closed_at, by
        for number in closed_by(f"{self.title}\n{prose(self.body)}\n{messages}") & self.repo.issues.keys():
            self.repo.issues[number].close(by)

    def follow(self, by):
        """Update the pull request after a push to its head branch."""
        tip = None if self.head_repo.deleted else self.head_repo.tip(self.head_ref)
        if tip and tip != self.head_sha and self.state == "open":
            git(self.repo.bare, "fetch", "-q", self.head_repo.bare, f"+{tip}:refs/pull/{self.number}/head")
            self.head_sha = tip
            self.touch(None, "synchronize", by)


class Repo(BareRepo):
    """A repository on the fake GitHub, backed by a bare git repository."""

    def __init__(self, hub, name, origin, parent=None):
        self.name, self.parent, self.id = name, parent, hub.new_id()
        self.owner, self.default_branch, self.deleted = name.split("/")[0], "main", False
        self.url, self.html_url = f"{hub.base_url}/repos/{name}", f"{hub.url}/{name}"
        self.clone_url, self.pushed_at = f"{self.html_url}.git", hub.now()
        super().__init__(hub, origin, hub.folder / f"{name}.git", "refs/pull")
        self.roles = {MAINTAINER: "admin", hub.login: "write"}
        """Each person's role: admin, maintain, write, triage or read. Everybody else has read."""
        self.issues, self.labels, self.lfs = {}, {}, {}
        self.statuses, self.check_runs = defaultdict(list), defaultdict(list)

    @property
    def pulls(self):
        return [each for each in self.issues.values() if each.head_ref]

    def ensure_label(self, name, color="ededed", description=""):
        name = next((known for known in self.labels if known.lower() == name.lower()), name)
        self.labels.setdefault(name, {"id": self.hub.new_id(), "color": color, "description": description})
        return name

    @atomic
    def delete_label(self, name):
        """Remove the label from every issue. As on GitHub, that does not change any issue's `updated_at`."""
        del self.labels[name]
        for issue in self.issues.values():
            issue.labels = [each for each in issue.labels if each != name]

    @atomic
    def open_issue(self, title, body="", by="reporter", **more):
        number, at = len(self.issues) + 1, self.hub.tick(by)
        made = self.issues[number] = Issue(self, number, self.hub.new_id(), title, body, by, at, at, **more)
        made.touch(None, "opened", by)
        return made

    @atomic
    def open_pull(self, head, base="main", title="A change", body="", by=MAINTAINER, fork=None, draft=False):
        ends = {"head_repo": fork or self, "head_ref": head, "base_ref": base, "base_sha": self.tip(base)}
        made = self.open_issue(title, body, by, draft=draft, **ends)
        made.follow(by)
        return made

    def pushed(self, by):
        self.pushed_at = self.hub.now()
        for pull in (self.parent or self).pulls:
            if pull.head_repo is self and pull.state == "open":
                pull.follow(by)

    def fork(self, owner):
        made = Repo(self.hub, f"{owner}/{self.name.split('/')[1]}", self.bare, parent=self)
        self.hub.repos[made.name] = made
        return made

    @atomic
    def rename(self, name):
        """Rename or transfer the repository. The former name redirects until another repository takes it."""
        hub = self.hub
        hub.former_names[self.name.lower()] = hub.repos[name] = hub.repos.pop(self.name)
        (bare := hub.folder / f"{name}.git").parent.mkdir(exist_ok=True)
        self.name, self.owner, self.bare = name, name.split("/")[0], self.bare.rename(bare)
        self.url, self.html_url = f"{hub.base_url}/repos/{name}", f"{hub.url}/{name}"
        self.clone_url = f"{self.html_url}.git"

    def delete(self):
        self.deleted = True
        del self.hub.repos[self.name]

    @atomic
    def set_status(self, sha, state, context="ci", description=None, target_url=None, by="ci[bot]"):
        words = {"state": state, "context": context, "description": description, "target_url": target_url}
        made = {"id": self.hub.new_id(), "creator": by, "created_at": self.hub.now(), **words}
        self.statuses[sha].append(made)
        self.hub.announce("status", None, self, by)
        return made

    @atomic
    def check_run(self, sha, conclusion, name="build", summary=None, annotations=(), log=None):
        """Add a check run. With no conclusion, it is in progress.

        With a `log`, it is a job of GitHub Actions. `annotations` holds (path, line, message).
        """
        made = {"id": self.hub.new_id(), "name": name, "conclusion": conclusion, "summary": summary}
        self.check_runs[sha].append(made | {"sha": sha, "annotations": annotations, "log": log})
        self.hub.announce("check_run", "completed", self, "ci[bot]")
