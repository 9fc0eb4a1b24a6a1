"""The forge conformance suite, against the fake GitHub."""

import pytest

from tests.support.fake_site import FakeSite
from tests.support.forge_conformance import (
    MAINTAINER,
    ForgeConformance,
    ForgeFlow,
)


class GitHubSite(FakeSite):
    """A repository on the fake GitHub."""

    driver, name, follows_renames = "github", "octo/app", False

    def next_second(self):
        self.hub.tick(MAINTAINER)

    comment_on_pull = FakeSite.comment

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
