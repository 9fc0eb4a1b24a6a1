"""Posting to a webhook, once each time that a delegation starts to wait for a person."""

import asyncio
import html
import logging
from datetime import UTC, datetime, timedelta

import httpx

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.events import DecisionRecorded, RunPaused
from idkmesh.domain.states import NEEDS_A_PERSON
from idkmesh.presentation.choices import need_of
from idkmesh.service.installation import Installation
from idkmesh.store import notices, secrets
from idkmesh.workers.embedded.service_info import read_service_info

# A delegation that has waited longer than this is not announced, so that a new or repaired webhook does not receive
# the whole backlog.
MAX_AGE = timedelta(days=1)
SEND_SECONDS = 10
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 2, 300

log = logging.getLogger(__name__)


def message(d: Delegation, web: str | None) -> dict[str, object]:
    """The body to post, in Slack's format. The title is escaped, so it cannot mention anyone or hide a link."""
    title = html.escape(" ".join(d.request.work.title[:200].split()), quote=False).replace("@", "@\u200b")
    state = f"{d.state} ({d.reason})" if d.reason else d.state
    where = f"{web.rstrip('/')}/delegations/{d.id}" if web else f"idkmesh show {d.id}"
    text = f"{need_of(d.reason).wanted}: {title}\n{d.id} is {state}\n{where}"
    return {"text": text, "mrkdwn": False, "unfurl_links": False}


class Notifier:
    """Sends pending notifications one at a time, and backs off while the webhook fails."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._pause: float = FIRST_PAUSE_SECONDS

    async def send_next(self, reference: str) -> None:
        ledger = self._installation.ledger
        if not (claim := await asyncio.to_thread(notices.claim_next, ledger, datetime.now(UTC) - MAX_AGE)):
            return
        d = ledger.get(name := claim.delegation)
        should_notify = d.state in NEEDS_A_PERSON and not self._is_same_pause(d, claim.last_notified)
        if should_notify and (failure := await self._send(reference, d)):
            await asyncio.to_thread(notices.release, ledger, name)
            log.warning("The notification for %s will be sent again: %s", name, failure)
            await asyncio.sleep(self._pause)
            self._pause = min(self._pause * 2, LONGEST_PAUSE_SECONDS)
        else:
            self._pause = FIRST_PAUSE_SECONDS

    def _is_same_pause(self, d: Delegation, notified_at: datetime | None) -> bool:
        """Whether the run's pause was already notified. After a restart, the same pause is recorded a second time."""
        if not (notified_at and d.live_run and d.live_run.is_paused):
            return False
        since = [
            entry.event() for entry in self._installation.ledger.entries(d.id) if entry.at >= notified_at
        ]
        occasions = [event.paused.occasion for event in since if isinstance(event, RunPaused)]
        was_answered = any(isinstance(event, DecisionRecorded) for event in since)
        return len(occasions) > 1 and len(set(occasions)) == 1 and not was_answered

    async def _send(self, reference: str, d: Delegation) -> str | None:
        """Post the notification.

        Returns the reason if it certainly did not arrive, without the URL, which is a secret.
        """
        service = read_service_info(self._installation.home)
        web = self._installation.live_registry.last_valid().config.service.web_url or (
            service.web if service else None
        )
        try:
            async with httpx.AsyncClient(timeout=SEND_SECONDS) as client:
                reply = await client.post(await secrets.resolve(reference), json=message(d, web))
        except secrets.SecretUnavailable as error:
            return str(error)
        except (
            httpx.ConnectError,
            httpx.ConnectTimeout,
            httpx.ProxyError,
            httpx.UnsupportedProtocol,
            httpx.InvalidURL,
        ):
            return "the address in `notifications.webhook` cannot be reached"
        except httpx.HTTPError:
            return None  # The request may have arrived, so it is not sent again.
        return None if reply.is_success else f"the webhook answered {reply.status_code}"
