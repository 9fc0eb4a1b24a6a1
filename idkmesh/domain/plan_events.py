"""The events of plans and combinations. They are stored permanently, so types and field names must never change."""

from typing import Literal

from idkmesh.domain.model import Model
from idkmesh.domain.observation import Remains
from idkmesh.domain.plans import MergedParts, Plan, StepRecord


class PlanProposed(Model):
    """A plan waits for approval. `run` is the planner's run, or None if a person edited the plan."""

    type: Literal["plan.proposed"] = "plan.proposed"
    plan: Plan
    run: str | None = None
    remains: Remains = Remains()


class StepsStarted(Model):
    """The whole began to wait for its steps, or a step that had blocked it goes on."""

    type: Literal["plan.started"] = "plan.started"


class StepUpdated(Model):
    """A step's delegation was created, or has changed."""

    type: Literal["plan.step_updated"] = "plan.step_updated"
    record: StepRecord


class StepsFinished(Model):
    """Every step has a result, so the results can be merged."""

    type: Literal["plan.steps_finished"] = "plan.steps_finished"


class PartsMerged(Model):
    """The changes that the delegation builds on were merged. Its runs start from the result."""

    type: Literal["parts.merged"] = "parts.merged"
    merged: MergedParts


class ConflictsResolved(Model):
    """A step's run resolved the conflicts between the steps before it. The step's own work can now start."""

    type: Literal["parts.conflicts_resolved"] = "parts.conflicts_resolved"
    run: str


class HandedOver(Model):
    """The candidate became part of the delegation `to`: a step's whole, or an approved combination."""

    type: Literal["delegation.handed_over"] = "delegation.handed_over"
    to: str


PlanEvent = (
    PlanProposed | StepsStarted | StepUpdated | StepsFinished | PartsMerged | ConflictsResolved | HandedOver
)
