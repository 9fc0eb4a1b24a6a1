"""What a user asked for. It is stored when a delegation starts, and never changes."""

from pydantic import Field

from idkmesh.domain.acceptance import AcceptanceTests
from idkmesh.domain.codes import Duty
from idkmesh.domain.model import Model, canonical, digest_of
from idkmesh.domain.plans import Part, PlanRequest, StepLink
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.work import WorkUnit


class Race(Model):
    """One of several delegations that try the same task at once, and share its budget."""

    id: str
    size: int


class Parent(Model):
    """The delegation that a child delegation works for, with the connections and money that the child may use."""

    id: str
    connections: tuple[str, ...]
    allowance_usd: float


class Inherited(Model):
    """What a step takes over from its whole, or a combination from its changes."""

    opened_gates: tuple[str, ...] = ()
    written_tests: AcceptanceTests | None = None
    shown_cases: tuple[str, ...] = ()


class Request(Model):
    """What a user asked for: the task, the project's policy and the options of `run`."""

    work: WorkUnit
    policy: ProjectPolicy
    connection: str | None = None
    first_connection: str | None = Field(
        default=None, description="The connection that a preview named. Only the first run must use it."
    )
    ignore_failing: bool = False
    batch: str | None = None
    race: Race | None = None
    after: str | None = Field(
        default=None, description="The delegation whose approved result this builds on."
    )
    acceptance: AcceptanceTests | None = Field(default=None, description="The person's own tests.")
    through_mcp: bool = Field(default=False, description="Its cost counts against `mcp_usd_per_day`.")
    duty: Duty = Duty.CHANGE
    parent: Parent | None = None
    plan: PlanRequest | None = None
    step: StepLink | None = None
    parts: tuple[Part, ...] = Field(default=(), description="The earlier steps, or the changes to combine.")
    inherited: Inherited = Inherited()

    @property
    def works_for(self) -> str | None:
        """The id of the delegation that this one is a test writer or a step of."""
        return self.parent.id if self.parent else self.step.whole if self.step else None

    @property
    def shared_budget(self) -> str | None:
        """The batch or plan whose budget this delegation shares with others."""
        return self.batch or (self.step.whole if self.step else None)

    @property
    def group(self) -> str | None:
        return self.race.id if self.race else self.batch

    def identity(self) -> str:
        """A digest for finding duplicates: equal for the same repository, base commit, task, policy and
        options.
        """
        incidental = {
            "work": {"source": {"repository", "branch", "author", "hosted", "uncommitted", "folder"}}
        }
        plain = self.model_copy(update={"work": self.work.normalized(), "first_connection": None})
        return digest_of(canonical(plain.model_dump(mode="json", exclude_defaults=True, exclude=incidental)))
