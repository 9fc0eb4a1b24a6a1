"""A `[connections.NAME]` table with `driver = "remote"`."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import Field, HttpUrl

from idkmesh.connectors.protocol import Agent, AgentDriver, Driver
from idkmesh.domain.codes import Rejection
from idkmesh.domain.connection import ConnectionProfile, Fault

if TYPE_CHECKING:
    from idkmesh.execution.host import Host


class RemoteDriver(AgentDriver):
    """A connection whose runs are claimed over HTTP by remote workers."""

    base_url: HttpUrl | None = Field(default=None, description="Where its workers reach idkmesh.")

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        if self.secret:
            raise ValueError(f"it takes no `secret`. Remove it, and run `idkmesh tokens add {name} WORKER`.")
        profile = super().profile(name, others)
        families = profile.families.model_copy(update={"execution": "remote"})
        return profile.model_copy(update={"families": families})

    def agent(self, host: Host, others: Mapping[str, Driver]) -> Agent:
        from idkmesh.connectors.remote.agent import RemoteAgent

        return RemoteAgent(host)

    async def probe(self, host: Host, others: Mapping[str, Driver]) -> list[Fault]:
        from idkmesh.connectors.remote import tokens
        from idkmesh.connectors.remote.offer_store import OfferStore

        def connections_with_workers() -> set[str]:
            with OfferStore(host.home).reading() as transaction:
                return {holder.connection for holder in tokens.holders(transaction)}

        name = next(name for name, driver in others.items() if driver is self)
        if name in await asyncio.to_thread(connections_with_workers):
            return []
        detail = f"no worker has a token for it; run `idkmesh tokens add {name} WORKER`"
        return [Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail=detail)]
