"""One delegation: its evidence, change, attempts, logs and route, and the decision on it."""

from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Form, Path, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.model import Digest
from idkmesh.domain.states import State
from idkmesh.domain.text import inert
from idkmesh.policy.choices import Choosable
from idkmesh.policy.evidence import evidence_of
from idkmesh.policy.process.steps import next_step
from idkmesh.policy.prompts import next_commands
from idkmesh.service import acts, logs, views
from idkmesh.service.branches import is_owed_elsewhere
from idkmesh.service.choices import choices_of, wish_for
from idkmesh.service.following import is_at_rest
from idkmesh.service.narrate import DOING, route_facts
from idkmesh.service.status import workflow_url
from idkmesh.web import downloads
from idkmesh.web.aside import in_thread, on_side_loop
from idkmesh.web.guard import Visit, Visiting
from idkmesh.web.problems import status_of
from idkmesh.web.tower import timeline
from idkmesh.web.tower.base import page_router, see
from idkmesh.web.tower.change import FILES_A_PAGE, Change
from idkmesh.web.tower.rendering import page

router = page_router()

Index = Annotated[int, Path(ge=0)]
Number = Annotated[int, Path(ge=1)]


class Decided(BaseModel, extra="allow"):
    """A submitted decision form. Its extra fields are the values of the choice's options."""

    choice: Choosable
    subject: Digest
    evidence: Digest
    text: str = ""


@router.get("/delegations/{name}")
@on_side_loop
async def show(visit: Visiting, name: str, files: Annotated[int, Query(ge=0)] = 0) -> Response:
    return await _page(visit, name, first_file=files)


@router.post("/delegations/{name}")
@on_side_loop
async def decide(visit: Visiting, name: str, form: Annotated[Decided, Form()]) -> Response:
    try:
        wish = wish_for(form.choice, form.subject, form.evidence, form.text, form.model_extra)
        d = await acts.decide(visit.installation, visit.caller, name, wish)
    except IdkmeshError as error:
        return await _page(visit, name, status_of(error), refusal=str(error), typed=form)
    return see(visit, f"/delegations/{d.id}")


async def _page(visit: Visit, name: str, status: int = HTTPStatus.OK, **values: Any) -> Response:
    d, merge = await views.refreshed(visit.installation, visit.find(name))
    values = {"first_file": 0, "refusal": None, "typed": None, "merge": merge} | values
    return await _render(visit, d, status, values)


@in_thread
def _render(visit: Visit, d: Delegation, status: int, values: dict[str, Any]) -> Response:
    installation, evidence = visit.installation, evidence_of(d)
    try:
        change, damage = Change.of(installation, d, None) if evidence.diff else None, None
    except IdkmeshError as error:
        change, damage = None, str(error)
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
        at_rest=is_at_rest(d),
        is_spread=installation.is_spread,
        branch_is_elsewhere=is_owed_elsewhere(installation, d),
        doing=DOING.get(next_step(d), "working"),
        bars=timeline.bars(d, evidence.attempts),
        moments=timeline.moments(installation, d),
        route_facts=route_facts,
        temporal=workflow_url(installation, d.id),
        **values,
    )


@router.get("/delegations/{name}/pulse")
@in_thread
def pulse(visit: Visiting, name: str) -> Response:
    d = visit.find(name)
    return JSONResponse({"seq": d.seq, "evidence": d.evidence})


@router.get("/delegations/{name}/runs/{number}/diff/{file}/{piece}")
@in_thread
def show_piece(visit: Visiting, name: str, number: Number, file: Index, piece: Index) -> Response:
    d = visit.find(name)
    change = Change.of(visit.installation, d, number)
    shown, part = change.piece(file, piece)
    return page(visit, "piece.html", d=d, change=change, file=shown, index=file, piece=part)


@router.get("/delegations/{name}/runs/{number}/diff")
@in_thread
def whole_diff(visit: Visiting, name: str, number: Number) -> Response:
    return downloads.diff(visit.installation, visit.find(name), number)


@router.get("/delegations/{name}/runs/{number}/log")
@in_thread
def whole_log(visit: Visiting, name: str, number: Number) -> Response:
    return downloads.log(visit.installation, visit.find(name), number)


@router.get("/delegations/{name}/runs/{number}/tail")
@in_thread
def log_tail(visit: Visiting, name: str, number: Number) -> Response:
    d = visit.find(name)
    run = views.numbered_run(d, number)
    text, is_cut = logs.tail(visit.installation.artifacts, visit.installation.home, run)
    # Another host's log is stored only when its run is collected.
    is_final = not run.is_live and not (run is d.runs[-1] and d.state is State.WORKER_COMPLETED)
    return JSONResponse({"text": inert(text), "cut": is_cut, "live": run.is_live, "final": is_final})
