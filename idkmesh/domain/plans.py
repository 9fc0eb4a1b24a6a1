"""Plans, which split a task into steps, and the parts from which several changes are merged into one.

The delegation that holds a plan is called the whole. Each step is a delegation of its own.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from pydantic import Field

from idkmesh.domain.candidate import CandidateReference, DiffSummary
from idkmesh.domain.codes import Action
from idkmesh.domain.connection import Families
from idkmesh.domain.evidence import Concern
from idkmesh.domain.model import Commit, Dollars, Model
from idkmesh.domain.states import ENDED_STATES, State

MAX_STEPS = 20
MAX_PARTS = 100
MAX_PLAN_CHARACTERS = 60_000
STEP_PREFIX = "step-"


class PlanStep(Model):
    """One step of a plan. Its text only describes work, like a task's."""

    key: str
    title: str
    body: str = ""
    done: str = Field(default="", description="What counts as done.")
    after: tuple[str, ...] = Field(default=(), description="The keys of the steps that it builds on.")


class Plan(Model):
    """Steps, each listed after all the steps that it builds on."""

    steps: tuple[PlanStep, ...]


class PlanRequest(Model):
    """Asks for a task to be done in steps."""

    plan: Plan | None = Field(default=None, description="The person's own plan. None asks an agent for one.")
    budget_usd: Dollars | None = None


class Part(Model):
    """A change that is merged with others: a step's result, or the candidate of a delegation that is combined."""

    key: str
    title: str
    after: tuple[str, ...] = Field(default=(), description="The parts whose changes `work` already contains.")
    base: Commit = Field(description="The commit that the bundle of `work` needs.")
    work: CandidateReference
    families: Families = Field(
        description="Those of the agent that made it, which a reviewer must not share."
    )
    resolution: CandidateReference | None = Field(
        default=None, description="The merge of the parts in `after`, if an agent had to resolve conflicts."
    )


class MergedParts(Model):
    """The merge of some parts. `conflicts` lists the files of `work` that have conflict markers."""

    parts: tuple[Part, ...]
    work: CandidateReference
    conflicts: tuple[str, ...] = ()
    is_resolved: bool = Field(default=False, description="`work` is an agent's resolution of the conflicts.")

    @property
    def has_open_conflicts(self) -> bool:
        return bool(self.conflicts) and not self.is_resolved


class StepLink(Model):
    """What a step's delegation takes over from the whole."""

    whole: str
    key: str
    context: str = Field(
        description="The whole task and the plan, for the agent. It does not affect routing."
    )
    external_processing: bool = True
    closes: tuple[str, ...] = Field(
        default=(), description="For the last step, the task's phrases such as `Fixes #1`."
    )
    accepted: tuple[Concern, ...] = Field(
        default=(), description="The verifier's doubts about earlier steps, which a person has accepted."
    )


class StepRecord(Model):
    """The whole's copy of the state of one step's delegation."""

    key: str
    delegation: str
    state: State
    reason: str | None = None
    detail: str | None = None
    actions: tuple[Action, ...] = Field(default=(), description="Decisions that the whole can pass on to it.")
    connection: str | None = None
    runs: int = 0
    cost_usd: float = 0
    reserved_usd: float = 0
    is_live: bool = Field(default=False, description="Whether its agent may be running.")
    is_stopping: bool = False
    is_replaced: bool = Field(
        default=False, description="The plan no longer uses it, but its cost still counts."
    )
    # The fields below are set once the step has finished.
    part: Part | None = None
    summary: str = ""
    diff: DiffSummary | None = None
    rewritten_tests: tuple[str, ...] = ()
    accepted: tuple[Concern, ...] = ()
    accepted_by: str | None = Field(
        default=None, description="Who took the result although it is unverified."
    )
    opened_gates: tuple[str, ...] = ()

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED_STATES and not self.reason

    @property
    def is_active(self) -> bool:
        """Whether the step goes on without a person."""
        return self.state not in (*ENDED_STATES, State.BLOCKED)


class PlanProgress(Model):
    """The whole's plan, and how far its steps have come."""

    plan: Plan | None = None
    needs_planner: bool = False
    planner_run: str | None = Field(default=None, description="The last run that returned a plan.")
    is_approved: bool = False
    budget_usd: float | None = Field(default=None, description="None means the task's `spend_usd_max`.")
    records: tuple[StepRecord, ...] = ()

    @property
    def steps(self) -> tuple[PlanStep, ...]:
        return self.plan.steps if self.plan else ()

    @property
    def current(self) -> dict[str, StepRecord]:
        """The record of each step that has started, by key."""
        return {record.key: record for record in self.records if not record.is_replaced}

    @property
    def parts(self) -> tuple[Part, ...]:
        """The results of the finished steps, in the plan's order."""
        current = self.current
        return tuple(part for s in self.steps if s.key in current and (part := current[s.key].part))

    @property
    def is_complete(self) -> bool:
        return self.is_approved and len(self.parts) == len(self.steps)

    @property
    def is_stopping(self) -> bool:
        return any(record.is_stopping for record in self.records)

    @property
    def cost_usd(self) -> float:
        return sum(record.cost_usd for record in self.records)


Node = TypeVar("Node", PlanStep, Part)


def with_ancestors(nodes: Sequence[Node], keys: Iterable[str]) -> tuple[Node, ...]:
    """The nodes with these keys and all that they build on, in their given order."""
    wanted = set(keys)
    for node in reversed(nodes):
        if node.key in wanted:
            wanted.update(node.after)
    return tuple(node for node in nodes if node.key in wanted)


def with_descendants(nodes: Sequence[Node], keys: Iterable[str]) -> set[str]:
    """These keys, and the keys of all nodes that build on them."""
    found = set(keys)
    for node in nodes:
        if found.intersection(node.after):
            found.add(node.key)
    return found


def tips_of(parts: Sequence[Part]) -> tuple[Part, ...]:
    """The parts that no other part contains. Merging only these gives the merge of all."""
    contained = {key for part in parts for key in part.after}
    return tuple(part for part in parts if part.key not in contained)
