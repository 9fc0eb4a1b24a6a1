"""The forge conformance suite, against a real Gitea."""

import pytest

from tests.support.forge_conformance import ForgeConformance, ForgeFlow

pytestmark = [pytest.mark.long, pytest.mark.ci]


class TestGitea(ForgeConformance):
    pass


class TestGiteaFlow(ForgeFlow):
    pass
