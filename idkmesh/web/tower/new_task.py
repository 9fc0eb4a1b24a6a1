"""A new task. It is dispatched only as it was previewed."""

import secrets
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Form, Response
from pydantic import BaseModel

from idkmesh.domain.codes import Role
from idkmesh.domain.connection import Kind
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.work import work_from
from idkmesh.service import access, acts
from idkmesh.service.narrate import route_facts
from idkmesh.web.aside import in_thread, on_side_loop
from idkmesh.web.guard import Visit, Visiting
from idkmesh.web.problems import status_of
from idkmesh.web.tower.base import page_router, see
from idkmesh.web.tower.rendering import page

router = page_router()


class Draft(BaseModel):
    text: str = ""
    repository: str = ""
    base: str = ""
    connection: str = ""
    ignore_failing: bool = False
    again: bool = False
    once: str = ""
    """With `again`, what keeps a double click from delegating twice."""
    dispatch: str = ""
    """The identity of the request that was previewed."""

    def order(self) -> acts.Order:
        return acts.Order(
            work=work_from(self.text),
            repository=self.repository or None,
            base=self.base.strip() or None,
            connection=self.connection or None,
            ignore_failing=self.ignore_failing,
        )


@router.get("/new")
async def show_form(visit: Visiting) -> Response:
    return await _form(visit, Draft())


@router.post("/new")
@on_side_loop
async def preview_or_dispatch(visit: Visiting, draft: Annotated[Draft, Form()]) -> Response:
    try:
        order = draft.order()
        request, preview, notices = await acts.preview(visit.installation, visit.caller, order)
        if draft.dispatch == request.identity():
            key = f"{draft.once} {draft.dispatch}" if draft.again else None
            d, is_new = await acts.create(visit.installation, visit.caller, order, key=key)
            return see(visit, f"/delegations/{d.id}{'' if is_new or draft.again else '?existed'}")
    except IdkmeshError as error:
        return await _form(visit, draft, status_of(error), refusal=str(error))
    if draft.dispatch:
        notices.insert(0, "The task or its repository changed after the preview, so nothing was started.")
    may_dispatch = visit.caller.may(Role.DISPATCHER, under=request.policy)
    return await _form(
        visit, draft, request=request, preview=preview, notices=notices, may_dispatch=may_dispatch
    )


@in_thread
def _form(visit: Visit, draft: Draft, status: int = HTTPStatus.OK, **values: Any) -> Response:
    profiles = visit.installation.live_registry.last_valid().profiles
    return page(
        visit,
        "new.html",
        status,
        draft=draft,
        once=draft.once or secrets.token_hex(16),
        may_preview=visit.caller.may(*acts.PREVIEWERS),
        repositories=access.repositories_of(visit.installation, visit.caller),
        agents=[profile.name for profile in profiles if profile.kind is Kind.AGENT and profile.enabled],
        route_facts=route_facts,
        **{"preview": None, "refusal": None} | values,
    )
