"""The forge conformance suite, against the fake GitHub."""

import pytest

from tests.support.forge_conformance import (
    FILES,
    MAINTAINER,
    STRANGER,
    ForgeConformance,
    ForgeFlow,
    ForgeSite,
)


class GitHubSite(ForgeSite):
    """A repository on the fake GitHub."""

    driver, name, follows_renames = "github", "octo/app", False

    def __init__(self, hub):
        self.hub, self.bot, self.repo = hub, hub.login, hub.create(self.name, FILES)
        self.connection, self.push = hub.connection, self.repo.push

    def next_second(self):
        self.hub.tick(MAINTAINER)

    def open_issue(self, title, body="", by=STRANGER):
        return self.repo.open_issue(title, body, by).number

    def edit_issue(self, number, **title_or_body):
        self.repo.issues[number].edit(**title_or_body)

    def close_issue(self, number):
        self.repo.issues[number].close()

    def label(self, number, name):
        self.repo.issues[number].label(name)

    def comment(self, number, body, by=MAINTAINER):
        return self.repo.issues[number].comment(body, by).id

    comment_on_pull = comment

    def edit_comment(self, number, comment, body):
        next(each for each in self.repo.issues[number].comments if each.id == comment).edit(body)

    def comments(self, number):
        with self.hub.lock:
            return [each.body for each in self.repo.issues[number].comments]

    def approve(self, number):
        self.repo.issues[number].review("APPROVED")

    def request_changes(self, number, body, path, line, remark):
        self.repo.issues[number].review("CHANGES_REQUESTED", body, lines=[(path, line, remark)])

    def set_status(self, commit, name, state, description=""):
        self.repo.set_status(commit, state, name, description)

    def merge(self, number):
        self.repo.issues[number].merge()


@pytest.fixture
def site(hub):
    return GitHubSite(hub)


class TestGitHub(ForgeConformance):
    pass


class TestGitHubFlow(ForgeFlow):
    pass
