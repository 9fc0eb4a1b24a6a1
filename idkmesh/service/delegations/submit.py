"""Storing a request under its idempotency key, and starting its workflow."""

import asyncio
import re
import secrets
import time
import unicodedata
from collections.abc import Mapping

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import UsageError
from idkmesh.domain.events import Created
from idkmesh.domain.model import canonical, digest_of
from idkmesh.domain.request import Request
from idkmesh.domain.signed import Start
from idkmesh.service.delegations.tasks import PinnedSource, import_base
from idkmesh.service.installation import Installation
from idkmesh.store.keys import Identity, Signer, principal_of
from idkmesh.store.mcp_budget import MCP_KEY_PREFIX
from idkmesh.telemetry import reporter
from idkmesh.util.aio import gather_or_cancel
from idkmesh.workers import start_pipe
from idkmesh.workers.embedded.service_info import running

_STOP_WORDS = frozenset("a an and for in is it of on please so that the to with".split())  # noqa: SIM905
# Importing the database library would slow the thread that spawns the service, so that import waits this long.
_HEAD_START_SECONDS = 0.02


def _new_id(title: str) -> str:
    plain = unicodedata.normalize("NFKD", title[:200]).encode("ascii", "ignore").decode().lower()
    words = [word[:12] for word in re.findall(r"[a-z0-9]+", plain) if word not in _STOP_WORDS]
    return "-".join((*(words[:3] or ["task"]), secrets.token_hex(3)))


def key_for(request: Request, key: str | None, again: bool) -> str:
    if key is not None and (again or not key.strip()):
        raise UsageError(
            "--key must have some text, and cannot go with --again. Give a new key for new work."
        )
    origin = MCP_KEY_PREFIX * request.through_mcp
    if again:
        return f"{origin}again:{secrets.token_hex(16)}"
    return origin + (f"key:{digest_of(canonical(key))}" if key else f"content:{request.identity()}")


async def submit(
    installation: Installation,
    request: Request,
    pinned: PinnedSource,
    *,
    key: str | None = None,
    again: bool = False,
    signer: Signer = Identity.OWNER,
) -> tuple[Delegation, bool]:
    """Store the request and start its workflow. Returns the delegation, and whether it is new.

    If this process dies after the request is stored, the reconciler starts the workflow.
    """
    return (await submit_all(installation, {key_for(request, key, again): request}, pinned, signer))[0]


async def submit_all(
    installation: Installation,
    requests: Mapping[str, Request],
    pinned: PinnedSource,
    signer: Signer = Identity.OWNER,
) -> list[tuple[Delegation, bool]]:
    """Submit many requests, given by idempotency key. All are stored before any workflow is started."""
    began = time.time()
    await gather_or_cancel(_start_service(installation), import_base(installation, pinned))
    return await store_and_start(installation, requests, signer, began)


async def store_and_start(
    installation: Installation, requests: Mapping[str, Request], signer: Signer, began: float
) -> list[tuple[Delegation, bool]]:
    """Like `submit_all`, once the service runs and the mirror has the base."""
    stored = [_store(installation, key, request, signer) for key, request in requests.items()]
    for delegation, is_new in stored:
        if is_new and (report := reporter()):
            report.root(delegation.id, began)
        # The local service's worker starts every missing workflow when it comes up, so it need not hear the request.
        is_heard = not is_new or start_pipe.request_start(installation.home, delegation.id)
        if not (is_heard or _worker_is_starting(installation)):
            await (await installation.temporal()).start(delegation)
    return stored


async def _start_service(installation: Installation) -> None:
    """Start the service if it is down, and open the ledger while the service starts."""

    async def open_ledger() -> None:
        await asyncio.sleep(_HEAD_START_SECONDS)
        await asyncio.to_thread(lambda: installation.deployment)

    if installation.cluster or running(installation.home):
        await installation.ensure_workers()
    else:
        await gather_or_cancel(installation.ensure_workers(), open_ledger())


def _worker_is_starting(installation: Installation) -> bool:
    service = None if installation.cluster else running(installation.home)
    return bool(service and service.workers)


def _store(installation: Installation, key: str, request: Request, signer: Signer) -> tuple[Delegation, bool]:
    keys, ledger = installation.keys, installation.ledger
    while ledger.has(name := _new_id(request.work.title)):
        pass
    start = keys.sign(signer, Start(delegation=name, request=request.fingerprint()))
    created = Created(request=request, start=start, by=principal_of(signer).name)
    return ledger.create(key, created)
