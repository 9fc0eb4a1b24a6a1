"""The activity that publishes on a forge. It sends heartbeats, since a push or LFS upload can take hours."""

import asyncio
from datetime import datetime

from temporalio import activity

from idkmesh.activities.control import ControlActivities
from idkmesh.activities.worker import HEARTBEAT_SECONDS
from idkmesh.policy.lifecycle import pull_requests


class PublishActivities(ControlActivities):
    """The activity that publishes a candidate.

    It is the only control activity that is not a local activity.
    """

    @activity.defn
    async def publish_to_forge(self) -> datetime | None:
        """Make one attempt. After a temporary fault, returns when to try again.

        It needs no signed job, because it takes no input and does only what the ledger says is due.
        """
        from idkmesh.activities.publish_steps import (
            publish,
        )  # Imported late: most installations have no forge.

        heartbeats = asyncio.create_task(_send_heartbeats())
        try:
            d = await self.read()
            return await publish(self, d) if pull_requests.needs_publishing(d) else None
        finally:
            heartbeats.cancel()


async def _send_heartbeats() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()
