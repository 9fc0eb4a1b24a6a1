"""Sending what happened on a forge to the workflow as signed signals. Each command or review is handled once."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.events import Ignored
from idkmesh.domain.forge_events import ForgeEvent, ForgeMessage
from idkmesh.domain.reducer import MAX_IGNORED
from idkmesh.policy.forge.triggers import Trigger
from idkmesh.service.delegations import decisions
from idkmesh.service.delegations.decisions import DecisionRequest
from idkmesh.service.forge.sync import RepoSync
from idkmesh.store.keys import Identity


async def send_forge_event(
    sync: RepoSync, d: Delegation, event: ForgeEvent, key: str | None = None
) -> Delegation:
    installation = sync.installation
    with suppress(Refused):
        signal = installation.keys.sign(Identity.FORGE, ForgeMessage(delegation=d.id, fact=event), key)
        await decisions.deliver(installation, d, signal)
    return installation.ledger.get(d.id)


async def relay(
    sync: RepoSync, d: Delegation, trigger: Trigger, make_request: Callable[[], Awaitable[DecisionRequest]]
) -> Delegation:
    """Send a comment's command or a review to the workflow as a decision, or record why it was refused.

    `make_request` builds the decision, and raises `Refused` or `UsageError` if it is outdated or invalid.
    """
    installation, actor = sync.installation, await sync.actor(trigger.by, trigger.key)
    try:
        if not actor.roles:
            raise Refused("they have no write access to this repository")
        request = await decisions.prepare(installation, d, await make_request())
        signal = decisions.sign(installation, d, request, actor)
    except (Refused, UsageError) as refusal:
        if actor.roles or d.ignored < MAX_IGNORED:
            ignored = Ignored(
                kind=trigger.kind, why=str(refusal), nonce=trigger.key, excerpt=f"by {trigger.by}"
            )
            await installation.ledger.commit(d.id, lambda change: change.add(ignored))
    else:
        with suppress(Refused):
            await decisions.deliver(installation, d, signal)
    return installation.ledger.get(d.id)
