"""The `gitlab` connection."""

from __future__ import annotations

import base64
import hmac
from collections.abc import Mapping
from typing import TYPE_CHECKING

from idkmesh.connectors.forge.driver import ForgeDriver
from idkmesh.connectors.forge.settings import NESTED_REPOSITORY
from idkmesh.connectors.models.drivers import BaseUrl

if TYPE_CHECKING:
    from idkmesh.connectors.forge.protocol import BeforeWrite
    from idkmesh.connectors.gitlab.forge import GitLabForge
    from idkmesh.connectors.gitlab.tracker import GitLabTracker
    from idkmesh.execution.host import Host

_API_PATH = "/api/v4"
_SIGNING_PREFIX = "whsec_"
_WEBHOOK_EVENTS = frozenset(("Issue Hook", "Note Hook", "Merge Request Hook", "Pipeline Hook", "Job Hook"))


class GitLabDriver(ForgeDriver):
    """A connection to GitLab.com or to a self-managed GitLab."""

    title = "GitLab"
    renames_labels_in_history = True
    name_pattern = NESTED_REPOSITORY
    update_lag_seconds = 60

    base_url: BaseUrl = f"https://gitlab.com{_API_PATH}"

    @property
    def api_url(self) -> str:
        """`base_url`, which may also be given as the website's address."""
        return self.base_url.removesuffix(_API_PATH) + _API_PATH

    @property
    def web_url(self) -> str:
        return self.base_url.removesuffix(_API_PATH).lower()

    def forge(self, host: Host, name: str, before_write: BeforeWrite | None = None) -> GitLabForge:
        from idkmesh.connectors.gitlab.forge import GitLabForge

        return GitLabForge(host, self, name, before_write)

    def tracker(self, host: Host, name: str, before_write: BeforeWrite | None = None) -> GitLabTracker:
        return self.forge(host, name, before_write).tracker

    def is_signed_webhook(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        """Check the HMAC if `secret` is one of GitLab's signing tokens, and otherwise the plain secret token."""
        if not secret.startswith(_SIGNING_PREFIX):
            return hmac.compare_digest(secret.encode(), headers.get("x-gitlab-token", "").encode())
        try:
            key = base64.b64decode(secret.removeprefix(_SIGNING_PREFIX), validate=True)
        except ValueError:
            return False
        signed = f"{headers.get('webhook-id', '')}.{headers.get('webhook-timestamp', '')}.".encode() + body
        expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
        sent = headers.get("webhook-signature", "").encode().split()
        return bool(key) and any(hmac.compare_digest(expected, each) for each in sent)

    def is_relevant_webhook(self, headers: Mapping[str, str]) -> bool:
        return headers.get("x-gitlab-event") in _WEBHOOK_EVENTS
