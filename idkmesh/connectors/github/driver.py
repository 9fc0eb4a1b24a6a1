"""The `github` connection."""

from __future__ import annotations

import hmac
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from idkmesh.connectors.forge.driver import ForgeDriver
from idkmesh.connectors.github.settings import GitHubSettings
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.connection import ConnectionProfile

if TYPE_CHECKING:
    from idkmesh.connectors.forge.protocol import BeforeWrite
    from idkmesh.connectors.github.forge import GitHubForge
    from idkmesh.connectors.github.tracker import GitHubTracker
    from idkmesh.execution.host import Host

_WEBHOOK_EVENTS = frozenset(
    ("issues", "issue_comment", "pull_request", "pull_request_review", "status", "check_run", "check_suite")
)


class GitHubDriver(GitHubSettings, ForgeDriver):
    """A connection to github.com or to a GitHub Enterprise server."""

    def forge(self, host: Host, name: str, before_write: BeforeWrite | None = None) -> GitHubForge:
        from idkmesh.connectors.github.forge import GitHubForge

        return GitHubForge(host, self, name, before_write)

    def tracker(self, host: Host, name: str, before_write: BeforeWrite | None = None) -> GitHubTracker:
        return self.forge(host, name, before_write).tracker

    def is_signed_webhook(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        expected = f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"
        return hmac.compare_digest(expected.encode(), headers.get("x-hub-signature-256", "").encode())

    def is_relevant_webhook(self, headers: Mapping[str, str]) -> bool:
        return headers.get("x-github-event") in _WEBHOOK_EVENTS

    async def confirmed_name(self, host: Host, url: str) -> str | None:
        from idkmesh.connectors.github import addresses

        return await addresses.confirmed_name(host, self, url)

    async def describe(self, host: Host, others: Mapping[str, Driver]) -> str:
        from idkmesh.connectors.github.client import LASTS_AN_HOUR

        described = await super().describe(host, others)
        return (
            f"{described}. {LASTS_AN_HOUR}"
            if await self.forge(host, "").client.has_expiring_token()
            else described
        )

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        profile = super().profile(name, others)
        if urlsplit(self.base_url).hostname in ("github.com", "www.github.com"):
            raise ValueError("`base_url` is the API's address. For github.com, leave it out.")
        return profile


def github_connections(drivers: Mapping[str, Driver]) -> dict[str, GitHubDriver]:
    return {name: each for name, each in drivers.items() if isinstance(each, GitHubDriver) and each.enabled}
