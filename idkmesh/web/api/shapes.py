"""The API's request and response bodies. Delegations, routes and connections have the command line's JSON."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, StrictBool, create_model

from idkmesh.domain.acceptance import MAX_FILE_BYTES, MAX_FILES
from idkmesh.domain.attachments import MAX_ATTACHMENTS, Attachment
from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.codes import Action, Duty, FailureCode, Role, Tier
from idkmesh.domain.connection import Admission, ConnectionProfile, Fault, Load
from idkmesh.domain.errors import UsageError
from idkmesh.domain.evidence import VerificationResult
from idkmesh.domain.line_comments import MAX_COMMENTS, ReviewComment
from idkmesh.domain.merging import ExtraCommits
from idkmesh.domain.model import Digest, Dollars, Name
from idkmesh.domain.plans import MAX_PARTS, MAX_PLAN_CHARACTERS, Plan, PlanRequest
from idkmesh.domain.progress import CheckProgress
from idkmesh.domain.route import RoutingDecision
from idkmesh.domain.signed import MAX_NOTE_CHARACTERS
from idkmesh.domain.states import RunState, State
from idkmesh.domain.work import MAX_TASK_CHARACTERS, WorkUnit, work_from
from idkmesh.policy.decision_table import DECISIONS
from idkmesh.policy.plans.reading import read_plan
from idkmesh.presentation.evidence import Evidence
from idkmesh.presentation.plans import PlanView
from idkmesh.service.admin.health import ConnectionState
from idkmesh.service.auth.authorized_actions import TaskRequest
from idkmesh.service.delegations.decisions import DecisionRequest
from idkmesh.store.disabled import Disabling

Short = Annotated[str, Field(min_length=1, max_length=4096)]


class _Input(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Task(_Input):
    """A task's text and labels."""

    title: Annotated[
        str, Field(min_length=1, max_length=MAX_TASK_CHARACTERS, examples=["Fix the plural of box"])
    ]
    body: Annotated[str, Field(max_length=MAX_TASK_CHARACTERS)] = ""
    labels: Annotated[list[Annotated[str, Field(max_length=200)]], Field(max_length=100)] = []
    repository: Short | None = Field(default=None, description="One of the `repositories` of `/v1/me`.")
    ask: bool = Field(default=False, description="The text is a question. Nothing is changed.")

    def work(self) -> WorkUnit:
        work = work_from(f"{self.title}\n{self.body}", tuple(self.labels))
        return work.model_copy(update={"is_question": self.ask})


class TestFile(_Input):
    """An acceptance test file, which the agent never sees."""

    path: Short = Field(description="Where it runs, from the repository's root. The base must lack it.")
    content: Annotated[str, Field(max_length=MAX_FILE_BYTES)]


class AttachedFile(_Input):
    """A file for the agent, such as a screenshot or a log."""

    name: Short
    content: Base64Bytes


class PlacedTask(Task):
    """A task with the repository and base to work on. `repository` may be left out if the token has only one."""

    base: Short | None = Field(default=None, description="A branch, tag or commit. Default: HEAD.")
    connection: Name | None = Field(default=None, description="Use only this connection.")
    ignore_failing: bool = Field(default=False, description="Do not require what fails on the base to pass.")
    accept: list[TestFile] = Field(default=[], max_length=MAX_FILES, description="Tests that must pass.")
    attach: list[AttachedFile] = Field(default=[], max_length=MAX_ATTACHMENTS)
    plan: StrictBool | Plan | Annotated[str, Field(max_length=MAX_PLAN_CHARACTERS)] = Field(
        default=False,
        description="True has an agent propose steps. Your own plan, or checklist, starts at once.",
    )
    budget_usd: Dollars | None = Field(
        default=None, allow_inf_nan=False, description="The budget of the plan."
    )

    def _plan_request(self) -> PlanRequest | None:
        if self.plan is False:
            if self.budget_usd is not None:
                raise UsageError(
                    "`budget_usd` is for a plan. One task's budget is `spend_usd_max` in idkmesh.toml."
                )
            return None
        text = self.plan.model_dump_json(exclude_defaults=True) if isinstance(self.plan, Plan) else self.plan
        return PlanRequest(plan=None if text is True else read_plan(text).plan, budget_usd=self.budget_usd)

    def task_request(self) -> TaskRequest:
        return TaskRequest(
            plan=self._plan_request(),
            work=self.work(),
            repository=self.repository,
            base=self.base,
            connection=self.connection,
            ignore_failing=self.ignore_failing,
            accept=tuple((file.path, file.content) for file in self.accept),
            attach=tuple((file.name, file.content) for file in self.attach),
        )


class Combination(_Input):
    """The changes to merge and verify together."""

    delegations: list[Short] = Field(
        min_length=1, max_length=MAX_PARTS, description="Ids, or a batch's name."
    )
    again: bool = Field(default=False, description="Start anew even if these changes were combined before.")


class _Decision(_Input):
    action: str
    subject: Digest = Field(description="The delegation's `subject`, as you read it.")
    evidence_digest: Digest = Field(description="The delegation's `evidence_digest`, as you read it.")
    text: Annotated[str, Field(max_length=MAX_NOTE_CHARACTERS)] | None = Field(
        default=None, description="The revision, the answer, or the reason to reject or override."
    )
    comments: list[ReviewComment] = Field(
        default=[], max_length=MAX_COMMENTS, description="With `revise`: comments on lines of the diff."
    )

    def decision_request(self) -> DecisionRequest:
        """Convert the body to the service's type. Options that belong to another action are ignored."""
        action = Action(self.action)
        sent = {option.name: getattr(self, option.name) for option in DECISIONS[action].options}
        return DecisionRequest(
            action,
            subject=self.subject,
            evidence=self.evidence_digest,
            text=self.text,
            comments=tuple(self.comments),
            options={name: value for name, value in sent.items() if value is not None and value is not False},
        )


def decision_model() -> type[_Decision]:
    """The request body of a decision, with the actions and options of the decision table."""
    actions = tuple(action.value for action, spec in DECISIONS.items() if spec.verb)
    fields: dict[str, Any] = {"action": (Literal[actions], ...)}
    for action, spec in DECISIONS.items():
        for option in spec.options:
            description = f"With `{action}`: {option.help[0].lower()}{option.help[1:]}"
            kind, default = (bool, False) if option.kind is bool else (option.kind | None, None)
            fields[option.name] = (kind, Field(default=default, description=description))
    return create_model("Decision", __base__=_Decision, **fields)


if TYPE_CHECKING:
    Decision = _Decision
else:
    Decision = decision_model()


class NewMessage(_Input):
    """Words for the agent that is at work."""

    text: Annotated[str, Field(max_length=MAX_NOTE_CHARACTERS)]


class _Output(BaseModel):
    """Lists the fields that clients can rely on. A response may contain more."""

    model_config = ConfigDict(extra="allow")


class Resolution(_Output):
    """The route and admission that a task would get."""

    route: RoutingDecision
    admission: Admission
    reason: str | None = Field(description="Why it would be blocked, if it would.")
    writer: dict[str, Any] | None = Field(description="Who would write acceptance tests, and its allowance.")


class WorkUnitPreview(Resolution):
    """What creating a delegation would do: the task as it would be stored, its base, route and admission."""

    work_unit: WorkUnit
    base: str
    notices: list[str]


class Run(_Output):
    """One attempt at a task by an agent."""

    id: str
    connection: str
    duty: Duty
    state: RunState
    tier: Tier
    failure: FailureCode | None
    question: str | None
    resumes: str | None = Field(description="The earlier run whose conversation this run continued.")
    summary: str | None = Field(description="The agent's closing words. Nothing checks them.")
    candidate: CandidateReference | None
    verification: VerificationResult | None
    cost_usd: float


class Message(_Output):
    """What a person said with `tell`. `run` and `delivered_at` are null until an agent has received it."""

    number: int
    by: str
    text: str
    run: str | None
    delivered_at: datetime | None


class Delegation(_Output):
    """A task, with its state, runs and evidence."""

    id: str
    title: str
    state: State
    reason: str | None
    detail: str | None
    answer: str | None = Field(description="The agent's answer to a question, in the state `answered`.")
    attachments: list[Attachment]
    branch: str | None
    deleted_branch: str | None = Field(
        description="The approval's branch, if it is gone. `approve` makes it again."
    )
    commit_message: str | None = Field(description="The message that approving the candidate commits.")
    repository: str
    base: str
    route: RoutingDecision | None
    admission: Admission | None
    runs: list[Run]
    plan: PlanView | None
    combines: list[str] = Field(description="For a combination, the ids of its changes.")
    clashes: list[list[str]] = Field(description="For a failed combination, the changes that fail together.")
    handed_to: str | None = Field(description="In the state `finished`, the delegation that has its change.")
    progress: list[CheckProgress] = Field(description="The results so far, while checks run.")
    messages: list[Message]
    evidence: Evidence
    approval: dict[str, Any] | None
    subject: Digest
    evidence_digest: Digest
    merges_cleanly: bool | None
    merge_brings: ExtraCommits | None = Field(description="What a merge would bring besides the diff.")
    base_dropped: str | None = Field(description="Why approval is refused until `idkmesh refresh`.")
    cost_usd: float
    created_at: datetime


class Connection(ConnectionProfile):
    """A configured agent, model or forge, with its state, load and spend."""

    state: ConnectionState
    faults: list[Fault]
    load: Load
    disabled: Disabling | None = Field(description="Who switched it off, unless config.toml did.")
    spent_today_usd: float
    spent_30_days_usd: float


class Probe(_Output):
    """The result of testing one connection."""

    name: str
    ok: bool
    state: ConnectionState
    faults: list[Fault]
    detail: str


class Me(BaseModel):
    """The caller's name, roles and repositories."""

    name: str
    roles: list[Role]
    repositories: list[str]


class Link(BaseModel):
    """A single-use link that signs a browser in."""

    url: str
    expires_in_seconds: int
