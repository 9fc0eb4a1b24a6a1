"""Tells a webhook, once a wait, that a person is needed."""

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

# A hook that is new, or was long out of order, is not sent the whole backlog.
NEWS_FOR = timedelta(days=1)
SEND_SECONDS = 10
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 2, 300

log = logging.getLogger(__name__)


def message(d: Delegation, web: str | None) -> dict[str, object]:
    """In Slack's shape. Escaped and unformatted, a task's title can neither mention anyone nor hide a link."""
    title = html.escape(" ".join(d.request.work.title[:200].split()), quote=False).replace("@", "@\u200b")
    state = f"{d.state} ({d.reason})" if d.reason else d.state
    where = f"{web.rstrip('/')}/delegations/{d.id}" if web else f"idkmesh show {d.id}"
    text = f"{need_of(d.reason).wanted}: {title}\n{d.id} is {state}\n{where}"
    return {"text": text, "mrkdwn": False, "unfurl_links": False}


class Notifier:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._pause: float = FIRST_PAUSE_SECONDS

    async def tell_next(self, reference: str) -> None:
        ledger = self._installation.ledger
        if not (claim := await asyncio.to_thread(notices.claim_next, ledger, datetime.now(UTC) - NEWS_FOR)):
            return
        d = ledger.get(name := claim.delegation)
        is_news = d.state in NEEDS_A_PERSON and not self._still_asks_the_same(d, claim.last_told)
        if is_news and (refusal := await self._send(reference, d)):
            await asyncio.to_thread(notices.release, ledger, name)
            log.warning("The notification for %s will be sent again: %s", name, refusal)
            await asyncio.sleep(self._pause)
            self._pause = min(self._pause * 2, LONGEST_PAUSE_SECONDS)
        else:
            self._pause = FIRST_PAUSE_SECONDS

    def _still_asks_the_same(self, d: Delegation, told: datetime | None) -> bool:
        """A paused run is found again after a restart, which is no new wait."""
        if not (told and d.live_run and d.live_run.is_paused):
            return False
        since = [entry.event() for entry in self._installation.ledger.entries(d.id) if entry.at >= told]
        occasions = [event.paused.occasion for event in since if isinstance(event, RunPaused)]
        was_answered = any(isinstance(event, DecisionRecorded) for event in since)
        return len(occasions) > 1 and len(set(occasions)) == 1 and not was_answered

    async def _send(self, reference: str, d: Delegation) -> str | None:
        """Why it certainly did not arrive, in words without the address, which is a secret."""
        presence = read_service_info(self._installation.home)
        web = self._installation.live_registry.last_valid().config.service.web_url or (
            presence.web if presence else None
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
            return None  # Only the reply may be lost.
        return None if reply.is_success else f"the webhook answered {reply.status_code}"
