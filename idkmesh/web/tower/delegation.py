"""A delegation's page: its evidence, diff, attempts, logs and route, and the form to decide on it."""

from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Form, Path, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.model import Digest
from idkmesh.domain.states import State
from idkmesh.domain.text import escape_controls
from idkmesh.policy.lifecycle.steps import next_step
from idkmesh.presentation.choices import Choosable
from idkmesh.presentation.event_text import DOING, route_facts
from idkmesh.presentation.evidence import evidence_of
from idkmesh.presentation.next_commands import next_commands
from idkmesh.service.admin.status import workflow_url
from idkmesh.service.auth import authorized_actions
from idkmesh.service.delegations import logs, views
from idkmesh.service.delegations.branches import branch_needs_other_host
from idkmesh.service.delegations.choices import choices_of, request_for_choice
from idkmesh.service.delegations.watch import is_idle
from idkmesh.web import downloads
from idkmesh.web.authentication import Authenticated, AuthenticatedRequest
from idkmesh.web.problems import status_of
from idkmesh.web.thread_offload import in_thread, on_side_loop
from idkmesh.web.tower import timeline
from idkmesh.web.tower.base import page_router, redirect
from idkmesh.web.tower.diff_view import FILES_A_PAGE, DiffView
from idkmesh.web.tower.rendering import page

router = page_router()

Index = Annotated[int, Path(ge=0)]
Number = Annotated[int, Path(ge=1)]


class DecisionForm(BaseModel, extra="allow"):
    """A submitted decision form. Its extra fields are the values of the choice's options."""

    choice: Choosable
    subject: Digest
    evidence: Digest
    text: str = ""


@router.get("/delegations/{name}")
@on_side_loop
async def show(visit: Authenticated, name: str, files: Annotated[int, Query(ge=0)] = 0) -> Response:
    return await _page(visit, name, first_file=files)


@router.post("/delegations/{name}")
@on_side_loop
async def decide(visit: Authenticated, name: str, form: Annotated[DecisionForm, Form()]) -> Response:
    try:
        decision = request_for_choice(form.choice, form.subject, form.evidence, form.text, form.model_extra)
        d = await authorized_actions.decide(visit.installation, visit.caller, name, decision)
    except IdkmeshError as error:
        return await _page(visit, name, status_of(error), refusal=str(error), typed=form)
    return redirect(visit, f"/delegations/{d.id}?sent={form.choice}")


async def _page(
    visit: AuthenticatedRequest, name: str, status: int = HTTPStatus.OK, **values: Any
) -> Response:
    d, merge = await views.refreshed(visit.installation, visit.find(name))
    values = {"first_file": 0, "refusal": None, "typed": None, "merge": merge} | values
    return await _render(visit, d, status, values)


@in_thread
def _render(visit: AuthenticatedRequest, d: Delegation, status: int, values: dict[str, Any]) -> Response:
    installation, evidence = visit.installation, evidence_of(d)
    try:
        change, damage = DiffView.of(installation, d, None) if evidence.diff else None, None
    except IdkmeshError as error:
        change, damage = None, str(error)
    entries = timeline.newest_entries(installation, d)
    return page(
        visit,
        "delegation.html",
        status,
        d=d,
        evidence=evidence,
        change=change,
        damage=damage,
        files_a_page=FILES_A_PAGE,
        choices=choices_of(visit.caller, d),
        next_commands=next_commands,
        is_idle=is_idle(d),
        is_multi_host=installation.is_multi_host,
        branch_is_elsewhere=branch_needs_other_host(installation, d),
        doing=DOING.get(next_step(d), "working"),
        bars=timeline.bars(d, evidence.attempts),
        moments=timeline.moments(d, entries),
        decided=timeline.last_decision(entries),
        route_facts=route_facts,
        temporal=workflow_url(installation, d.id),
        **values,
    )


@router.get("/delegations/{name}/pulse")
@in_thread
def pulse(visit: Authenticated, name: str) -> Response:
    d = visit.find(name)
    return JSONResponse({"seq": d.seq, "evidence": d.evidence})


@router.get("/delegations/{name}/runs/{number}/diff/{file}/{piece}")
@in_thread
def show_piece(visit: Authenticated, name: str, number: Number, file: Index, piece: Index) -> Response:
    d = visit.find(name)
    change = DiffView.of(visit.installation, d, number)
    shown, part = change.piece(file, piece)
    return page(visit, "piece.html", d=d, change=change, file=shown, index=file, piece=part)


@router.get("/delegations/{name}/runs/{number}/diff")
@in_thread
def whole_diff(visit: Authenticated, name: str, number: Number) -> Response:
    return downloads.diff(visit.installation, visit.find(name), number)


@router.get("/delegations/{name}/runs/{number}/log")
@in_thread
def whole_log(visit: Authenticated, name: str, number: Number) -> Response:
    return downloads.log(visit.installation, visit.find(name), number)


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
