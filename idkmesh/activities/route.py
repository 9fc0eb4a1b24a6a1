"""Step 1: route."""

from temporalio import activity

from idkmesh.activities.control import ControlActivities
from idkmesh.domain.next_step import NextStep
from idkmesh.policy.lifecycle import intake


class RouteActivities(ControlActivities):
    @activity.defn
    async def route(self) -> NextStep:
        """For a delegation that is past this step, it only reads the ledger."""
        ceilings = self.registry.last_valid().config.ceilings
        return await self.transact_and_plan(
            lambda change: intake.route(change, ceilings, self.signer(change.delegation.start))
        )
