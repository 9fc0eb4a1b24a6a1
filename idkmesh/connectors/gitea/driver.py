"""The `gitea` connection."""

from __future__ import annotations

import hmac
from collections.abc import Mapping
from typing import TYPE_CHECKING

from idkmesh.connectors.forge.driver import ForgeDriver
from idkmesh.connectors.forge.settings import PATH_PART

if TYPE_CHECKING:
    from idkmesh.connectors.forge.protocol import BeforeWrite
    from idkmesh.connectors.gitea.forge import GiteaForge
    from idkmesh.connectors.gitea.tracker import GiteaTracker
    from idkmesh.connectors.protocol import Driver
    from idkmesh.execution.host import Host

_API = "/api/v1"


class GiteaDriver(ForgeDriver):
    """A connection to a Gitea or Forgejo server. `base_url` is the address of its website."""

    title = "Gitea"
    renames_labels_in_history = True
    name_pattern = f"{PATH_PART}/{PATH_PART}"
    page_size = ("limit", 50)

    @property
    def web_url(self) -> str:
        return self.base_url.removesuffix(_API).lower()

    @property
    def api_url(self) -> str:
        return self.base_url.removesuffix(_API) + _API

    def forge(self, host: Host, name: str, before_write: BeforeWrite | None = None) -> GiteaForge:
        from idkmesh.connectors.gitea.forge import GiteaForge

        return GiteaForge(host, self, name, before_write)

    def tracker(self, host: Host, name: str, before_write: BeforeWrite | None = None) -> GiteaTracker:
        return self.forge(host, name, before_write).tracker

    def is_signed_webhook(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        given = headers.get("x-gitea-signature") or headers.get("x-forgejo-signature", "")
        return hmac.compare_digest(
            hmac.digest(secret.encode(), body, "sha256").hex().encode(), given.encode()
        )

    def is_relevant_webhook(self, headers: Mapping[str, str]) -> bool:
        event = headers.get("x-gitea-event") or headers.get("x-forgejo-event", "")
        return event.startswith(("issue", "pull_request", "status", "action_run"))

    async def describe(self, host: Host, others: Mapping[str, Driver]) -> str:
        line = await super().describe(host, others)
        hidden = {
            team for name in self.repositories for team in await self.tracker(host, name).hidden_teams()
        }
        remedy = "add this account to each, and give its token read:organization"
        return (
            f"{line}; members of the teams {', '.join(sorted(hidden))} get no role: {remedy}"
            if hidden
            else line
        )
