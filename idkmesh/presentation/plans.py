"""A plan or a combination as the terminal, the API, the pages and forges show it."""

from collections.abc import Iterator, Sequence

from pydantic import Field

from idkmesh.domain import plan_events as p
from idkmesh.domain.candidate import DiffSummary
from idkmesh.domain.codes import BlockReason, FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import counted
from idkmesh.domain.model import Model
from idkmesh.domain.plans import Part, PlanStep, StepRecord, with_descendants
from idkmesh.domain.run import Run
from idkmesh.domain.states import State
from idkmesh.domain.text import dollars

NOT_STARTED = "not_started"
_WORDS: dict[str, str] = {State.WAITING_FOR_AGENT: "agent at work", State.VERIFICATION_PENDING: "verifying"}
_STYLES = {
    State.FINISHED: "green",
    State.BLOCKED: "yellow",
    State.CANCELLED: "yellow",
    State.REJECTED: "yellow",
}
_TOO_BIG = (BlockReason.TOO_BROAD, FailureCode.TIMEOUT, FailureCode.WINDOW_EXHAUSTED)


class StepView(Model):
    """One step of a plan, with its state and evidence. Its text may come from an agent."""

    key: str
    title: str
    body: str = ""
    done: str = ""
    after: tuple[str, ...] = ()
    delegation: str | None = Field(default=None, description="The step's delegation, once it has started.")
    state: str = Field(default=NOT_STARTED, description="`not_started`, or the state of its delegation.")
    reason: str | None = None
    connection: str | None = None
    runs: int = 0
    cost_usd: float = 0
    summary: str = Field(default="", description="The verifier's summary, once the step has finished.")
    accepted_by: str | None = Field(
        default=None, description="Who took the result although it is unverified."
    )
    is_verified: bool = False
    diff: DiffSummary | None = Field(default=None, description="What the step itself changed.")

    @property
    def status(self) -> str:
        if self.state == State.FINISHED:
            return "verified" if self.is_verified else "accepted unverified"
        words = _WORDS.get(self.state, self.state.replace("_", " "))
        return f"{words} ({self.reason})" if self.reason else words

    @property
    def facts(self) -> str:
        """Who worked on the step, at what cost, and the size of its change."""
        runs = self.runs and f"{counted(self.runs, 'run')} on {self.connection}, {dollars(self.cost_usd)}"
        size = self.diff and f"{counted(self.diff.files, 'file')} +{self.diff.added} -{self.diff.deleted}"
        return ", ".join(str(each) for each in (runs, size) if each)


class PlanView(Model):
    """A plan's steps, each after those that it builds on, and their common budget."""

    steps: tuple[StepView, ...]
    is_approved: bool
    budget_usd: float | None = Field(description="None until the task is routed.")
    cost_usd: float

    @property
    def headline(self) -> str:
        finished = sum(step.state == State.FINISHED for step in self.steps)
        steps = (
            f"{finished} of " * self.is_approved
            + counted(len(self.steps), "step")
            + " done" * self.is_approved
        )
        budget = "" if self.budget_usd is None else f" of {dollars(self.budget_usd)}"
        return f"{steps}, {dollars(self.cost_usd)}{budget} spent"


def plan_of(d: Delegation) -> PlanView | None:
    if not (progress := d.plan_progress) or not progress.plan:
        return None
    current = progress.current
    return PlanView(
        steps=tuple(_step(step, current.get(step.key)) for step in progress.steps),
        is_approved=progress.is_approved,
        budget_usd=d.plan_budget_usd if d.route else progress.budget_usd,
        cost_usd=d.cost_usd,
    )


def _step(step: PlanStep, record: StepRecord | None) -> StepView:
    if not record:
        return StepView(**dict(step))
    shared = {name: value for name, value in record if name in StepView.model_fields}
    if step.after and record.summary:
        shared["summary"] = f"Together with the steps before it: {record.summary}"
    return StepView(**dict(step) | shared, is_verified=record.part is not None and not record.accepted)


def is_offered(d: Delegation) -> bool:
    """Whether the task has turned out to be too big for one run, so that a plan is the likeliest next step."""
    return d.reason in _TOO_BIG and not d.plan_progress


def graph_rows(steps: Sequence[StepView]) -> list[str]:
    """A row of line-drawing characters for each step, which joins the step to those that it builds on."""
    last_use = {key: number for number, step in enumerate(steps) for key in step.after}
    lanes: list[str | None] = []
    rows = []
    for number, step in enumerate(steps):
        joined = [lanes.index(key) for key in step.after]
        ending = [lane for lane in joined if last_use[str(lanes[lane])] == number]
        if not ending and None not in lanes:
            lanes.append(None)
        own = min(ending) if ending else lanes.index(None)
        first, last = min([own, *joined]), max([own, *joined])
        row = ""
        for lane, key in enumerate(lanes):
            if lane == own:
                sign = "●"
            elif lane in joined:
                sign = ("╰┴╯" if lane in ending else "├┼┤")[(lane > first) + (lane == last)]
            else:
                sign = "│" if key else "─" if first < lane < last else " "
            row += sign + ("─" if first <= lane < last else " ")
        rows.append(row)
        lanes = [None if lane in ending else key for lane, key in enumerate(lanes)]
        lanes[own] = step.key if step.key in last_use else None
    return [row.ljust(2 * len(lanes))[:-1] for row in rows]


def combined(d: Delegation) -> tuple[Part, ...]:
    """The changes of a combination."""
    return () if d.request.step else d.request.parts


def clashes_of(d: Delegation) -> tuple[tuple[str, ...], ...]:
    run = d.candidate_run
    return run.verification.clashes if run and run.verification else ()


def without_clashes(d: Delegation) -> list[str]:
    """The ids of a failed combination's changes that are in no clash, and build on none that is."""
    dropped = with_descendants(combined(d), (key for clash in clashes_of(d) for key in clash))
    return [part.key for part in combined(d) if dropped and part.key not in dropped]


def notes(d: Delegation, run: Run) -> Iterator[tuple[str, tuple[str, ...]]]:
    """What a reviewer of `run` must know about the plan or combination, as summaries with their lines."""
    titles = {part.key: part.title for part in d.request.parts}
    for clash in clashes_of(d):
        summary = "These changes fail together" if len(clash) > 1 else "This change fails on this base"
        yield summary, tuple(f"{key}: {titles[key]}" for key in clash)
    if d.request.step and titles:
        yield (
            "Its checks and proof cover the earlier steps too, and its diff does not",
            tuple(titles.values()),
        )
    result = run.verification
    if (
        d.plan_progress
        and result
        and result.proof
        and all(each.purpose != "candidate" for each in result.effort)
    ):
        yield "The checks ran on exactly these files in the last step, and that run counts for the whole", ()
    records = d.plan_progress.current.values() if d.plan_progress else ()
    rewritten = [f"{path}, in step {record.key}" for record in records for path in record.rewritten_tests]
    rewritten += run.manifest.rewritten_tests if run.manifest else ()
    if rewritten:
        yield (
            "Lines were changed or removed in tests that an earlier part of this change wrote",
            tuple(rewritten),
        )
    if taken := [f"{record.key}, by {record.accepted_by}" for record in records if record.accepted_by]:
        yield "Steps that were accepted although they are not verified", tuple(taken)


def event_line(event: p.PlanEvent) -> tuple[str, str]:
    match event:
        case p.PlanProposed():
            return f"{'The planner proposes' if event.run else 'The plan now has'} {_size(event)}", ""
        case p.StepsStarted():
            return "Its steps are under way", ""
        case p.StepUpdated(record=record):
            step = _step(PlanStep(key=record.key, title=""), record)
            line = f"Step {step.key}: {step.status}" + f"; {step.facts}" * bool(step.facts)
            starts_a_run = record.state is State.WAITING_FOR_AGENT and record.is_live
            advice = f"; see `idkmesh show {record.delegation}`" * (record.state is State.BLOCKED)
            return line + advice, _STYLES.get(record.state, "" if starts_a_run else "dim")
        case p.StepsFinished():
            return "Every step is done", "dim"
        case p.PartsMerged(merged=merged):
            conflicts = f"; an agent resolves conflicts in {', '.join(merged.conflicts)}" * bool(
                merged.conflicts
            )
            return f"Merged {counted(len(merged.parts), 'change')}{conflicts}", "yellow" if conflicts else ""
        case p.ConflictsResolved():
            return "The conflicts between the earlier steps are resolved", "green"
        case p.HandedOver():
            return f"Its change is now part of {event.to}", "green"


def _size(event: p.PlanProposed) -> str:
    return counted(len(event.plan.steps), "step")
