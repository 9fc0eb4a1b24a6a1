"""The forge conformance suite, against the fake GitLab."""

import pytest

from tests.support.forge_conformance import ForgeConformance, ForgeFlow
from tests.support.gitlab_site import GitLabSite


@pytest.fixture
def site(hub):
    return GitLabSite(hub)


class TestGitLab(ForgeConformance):
    pass


class TestGitLabFlow(ForgeFlow):
    pass
