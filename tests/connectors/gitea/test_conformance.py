"""The forge conformance suite, against a real Gitea."""

import pytest

from tests.support.forge_conformance import ForgeConformance, ForgeFlow

pytestmark = [pytest.mark.long, pytest.mark.ci]


class TestGitea(ForgeConformance):
    async def test_a_pull_request_that_another_account_opened_is_found(self, site, forge):
        site.push("topic", {"a": "b"})
        made = site.call("POST", "pulls", head="topic", base="main", title="With the earlier token")
        assert (await forge.pull_from(site.name, "topic")).number == made["number"]


class TestGiteaFlow(ForgeFlow):
    pass
