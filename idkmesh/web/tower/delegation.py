"""A delegation's page: its evidence, diff, attempts, logs and route, and the form to decide on it."""

from dataclasses import replace
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Form, Path, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Json

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.line_comments import ReviewComment
from idkmesh.domain.model import Digest
from idkmesh.domain.states import State
from idkmesh.domain.text import escape_controls
from idkmesh.policy.decision_table import RUN, Choice
from idkmesh.policy.lifecycle.steps import next_step
from idkmesh.presentation import plans
from idkmesh.presentation.choices import Choosable
from idkmesh.presentation.event_text import DOING, route_facts
from idkmesh.presentation.evidence import evidence_of
from idkmesh.presentation.next_commands import next_commands
from idkmesh.presentation.progress import progress_line
from idkmesh.presentation.runs import number_of, superseded
from idkmesh.service.admin.status import workflow_url
from idkmesh.service.auth import authorized_actions
from idkmesh.service.delegations import logs, views
from idkmesh.service.delegations.branches import branch_needs_other_host
from idkmesh.service.delegations.choices import choices_of, request_for_choice
from idkmesh.service.delegations.progress import progress_of
from idkmesh.service.delegations.watch import is_idle
from idkmesh.web import downloads
from idkmesh.web.authentication import Authenticated, AuthenticatedRequest
from idkmesh.web.problems import status_of
from idkmesh.web.thread_offload import in_thread, on_side_loop
from idkmesh.web.tower import timeline
from idkmesh.web.tower.base import page_router, redirect
from idkmesh.web.tower.diff_view import diff_to_show
from idkmesh.web.tower.plan_graph import drawing_of
from idkmesh.web.tower.rendering import page

router = page_router()

Number = Annotated[int, Path(ge=1)]


class DecisionForm(BaseModel, extra="allow"):
    """A submitted decision form. Its extra fields are the values of the choice's options."""

    choice: Choosable
    subject: Digest
    evidence: Digest
    text: str = ""
    comments: Json[tuple[ReviewComment, ...]] = ()


@router.get("/delegations/{name}")
@on_side_loop
async def show(
    visit: Authenticated,
    name: str,
    since: Annotated[int | None, Query(ge=0)] = None,
    run: Annotated[int | None, Query(ge=1)] = None,
) -> Response:
    """The diff is from run `since` to `run`, where 0 is the base. By default, it starts at the run last seen."""
    return await _page(visit, name, since=since, run=run)


@router.post("/delegations/{name}")
@on_side_loop
async def decide(visit: Authenticated, name: str, form: Annotated[DecisionForm, Form()]) -> Response:
    try:
        decision = request_for_choice(form.choice, form.subject, form.evidence, form.text, form.model_extra)
        decision = replace(decision, comments=form.comments)
        d = await authorized_actions.decide(visit.installation, visit.caller, name, decision)
    except IdkmeshError as error:
        return await _page(visit, name, status_of(error), refusal=str(error), typed=form)
    return redirect(visit, f"/delegations/{d.id}?sent={form.choice}")


async def _page(
    visit: AuthenticatedRequest,
    name: str,
    status: int = HTTPStatus.OK,
    since: int | None = None,
    run: int | None = None,
    **values: Any,
) -> Response:
    d, merge = await views.refreshed(visit.installation, visit.find(name))
    values = {"refusal": None, "typed": None, "merge": merge} | values
    shown = await diff_to_show(visit.installation, d, visit.caller.name, since, run)
    return await _render(visit, d, status, values | shown._asdict())


def _choices_for_run(choices: dict[Choosable, Choice], number: int) -> dict[Choosable, Choice]:
    return {name: choice for name, choice in choices.items() if choice.values.get(RUN.name) == str(number)}


@in_thread
def _render(visit: AuthenticatedRequest, d: Delegation, status: int, values: dict[str, Any]) -> Response:
    installation, evidence = visit.installation, evidence_of(d)
    entries = timeline.newest_entries(installation.ledger, d)
    return page(
        visit,
        "delegation.html",
        status,
        d=d,
        evidence=evidence,
        evidence_run=d.candidate_run and number_of(d, d.candidate_run),
        evidence_superseded=d.candidate_run and superseded(d, d.candidate_run),
        choices=choices_of(visit.caller, d, values["merge"]),
        choices_for_run=_choices_for_run,
        next_commands=next_commands,
        is_idle=is_idle(d),
        is_multi_host=installation.is_multi_host,
        branch_is_elsewhere=branch_needs_other_host(installation, d),
        doing=DOING.get(next_step(d), "working"),
        progress=_progress_lines(visit, d),
        bars=timeline.bars(d, evidence.attempts),
        moments=timeline.moments(d, entries),
        decided=timeline.last_decision(entries),
        route_facts=route_facts,
        plan=plans.plan_of(d),
        drawing_of=drawing_of,
        combined=plans.combined(d),
        rest=plans.without_clashes(d),
        temporal=workflow_url(installation, d.id),
        **values,
    )


def _progress_lines(visit: AuthenticatedRequest, d: Delegation) -> list[str]:
    return [progress_line(each) for each in progress_of(visit.installation, d)]


@router.get("/delegations/{name}/pulse")
@in_thread
def pulse(visit: Authenticated, name: str) -> Response:
    d = visit.find(name)
    return JSONResponse({"seq": d.seq, "evidence": d.evidence, "progress": _progress_lines(visit, d)})


@router.get("/delegations/{name}/runs/{number}/log")
@in_thread
def whole_log(visit: Authenticated, name: str, number: Number) -> Response:
    return downloads.log(visit.installation.artifacts, visit.installation.home, visit.find(name), number)


@router.get("/delegations/{name}/runs/{number}/tail")
@in_thread
def log_tail(visit: Authenticated, name: str, number: Number) -> Response:
    d = visit.find(name)
    run = views.numbered_run(d, number)
    text, is_cut = logs.tail(visit.installation.artifacts, visit.installation.home, run)
    # The log of a run on another host is stored only when the run is collected, so it may still change until then.
    is_final = not run.is_live and not (run is d.runs[-1] and d.state is State.WORKER_COMPLETED)
    return JSONResponse(
        {"text": escape_controls(text), "cut": is_cut, "live": run.is_live, "final": is_final}
    )
