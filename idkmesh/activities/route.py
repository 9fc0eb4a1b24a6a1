"""Step 1: route."""

from temporalio import activity

from idkmesh.activities.control import ControlActivities
from idkmesh.domain.next_step import NextStep
from idkmesh.policy.lifecycle import before_run


class RouteActivities(ControlActivities):
    """The activity that routes a new or revised task."""

    @activity.defn
    async def route(self) -> NextStep:
        """Route the task. For a delegation that is past this step, only read the ledger."""
        ceilings = self.registry.last_valid().config.ceilings
        return await self.transact_and_plan(
            lambda tx: before_run.route(tx, ceilings, self.signer(tx.delegation.start))
        )
