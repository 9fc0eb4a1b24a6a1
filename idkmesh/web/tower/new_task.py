"""The "New task" page. A task starts only if it still matches its preview."""

import secrets
from dataclasses import replace
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Form, Response
from pydantic import BaseModel, Field

from idkmesh.domain.attachments import MAX_ATTACHMENTS
from idkmesh.domain.codes import Role
from idkmesh.domain.connection import Kind
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.plans import PlanRequest
from idkmesh.domain.work import work_from
from idkmesh.presentation.event_text import route_facts
from idkmesh.service.auth import access, authorized_actions
from idkmesh.service.delegations import attachments
from idkmesh.store.artifacts import Artifacts
from idkmesh.web.authentication import Authenticated, AuthenticatedRequest
from idkmesh.web.problems import status_of
from idkmesh.web.thread_offload import in_thread, on_side_loop
from idkmesh.web.tower.base import page_router, redirect
from idkmesh.web.tower.rendering import page

router = page_router()


class Draft(BaseModel):
    """The fields of the "New task" form."""

    text: str = ""
    repository: str = ""
    base: str = ""
    connection: str = ""
    ignore_failing: bool = False
    accept_path: str = ""
    accept_text: str = ""
    ask: bool = False
    plan: bool = False
    attached: list[str] = Field(default=[], max_length=5 * MAX_ATTACHMENTS)
    """For each uploaded file, its receipt, a space and its name."""
    again: bool = False
    existed: bool = False
    """Whether the preview said that the task was already delegated."""
    once: str = ""
    """A random value for each form. If `again` is set, it goes in the idempotency key, so a double click runs once."""
    dispatch: str = ""
    """The previewed request's `identity()`, a space, and the connection that the preview said would run the task."""

    def task_request(self, artifacts: Artifacts) -> authorized_actions.TaskRequest:
        # A browser sends every line break of a text area as CRLF.
        test = (self.accept_path.strip(), self.accept_text.replace("\r\n", "\n"))
        uploads = (entry.partition(" ") for entry in self.attached)
        return authorized_actions.TaskRequest(
            work=work_from(self.text).model_copy(update={"is_question": self.ask}),
            attach=tuple(attachments.uploaded(artifacts, name, receipt) for receipt, _, name in uploads),
            repository=self.repository or None,
            base=self.base.strip() or None,
            plan=PlanRequest() if self.plan else None,
            connection=self.connection or None,
            ignore_failing=self.ignore_failing,
            accept=(test,) if "".join(test).strip() else (),
        )


@router.get("/new")
async def show_form(visit: Authenticated) -> Response:
    return await _form(visit, Draft())


@router.post("/new")
@on_side_loop
async def preview_or_dispatch(visit: Authenticated, draft: Annotated[Draft, Form()]) -> Response:
    try:
        task = draft.task_request(visit.installation.artifacts)
        request, preview, notices = await authorized_actions.preview(visit.installation, visit.caller, task)
        identity, _, promised = draft.dispatch.partition(" ")
        if identity == request.identity():
            key = f"{draft.once} {identity}" if draft.again else None
            # Start only if the previewed connection would still be chosen. A repeated click is also accepted,
            # because the first click's run may have taken that connection's last slot.
            if promised in ("", preview.admission.selected) or authorized_actions.is_delegated(
                visit.installation.ledger, visit.caller, request, key
            ):
                task = replace(task, first_connection=promised or None)
                d, _ = await authorized_actions.create(visit.installation, visit.caller, task, key=key)
                return redirect(
                    visit, f"/delegations/{d.id}?sent=task{'&existed' * (draft.existed and not key)}"
                )
            notices.insert(0, f"{promised} would no longer take this task, so nothing was started.")
        elif identity:
            notices.insert(0, "The task or its repository changed after the preview, so nothing was started.")
    except IdkmeshError as error:
        return await _form(visit, draft, status_of(error), refusal=str(error))
    may_dispatch = visit.caller.may(Role.DISPATCHER, under=request.policy)
    existed = not draft.again and authorized_actions.is_delegated(
        visit.installation.ledger, visit.caller, request, None
    )
    return await _form(
        visit,
        draft,
        request=request,
        preview=preview,
        notices=notices,
        may_dispatch=may_dispatch,
        existed=existed,
    )


@router.post("/new/attachments")
async def upload_attachment(visit: Authenticated, name: str) -> Response:
    visit.caller.require(*authorized_actions.PREVIEWERS)
    file = name, await visit.request.body()
    try:
        receipt = await in_thread(attachments.keep_upload)(visit.installation.artifacts, file)
    except UsageError as error:
        return Response(str(error), HTTPStatus.UNPROCESSABLE_ENTITY, media_type="text/plain")
    return await in_thread(page)(visit, "attached.html", HTTPStatus.CREATED, entry=f"{receipt} {name}")


@in_thread
def _form(visit: AuthenticatedRequest, draft: Draft, status: int = HTTPStatus.OK, **values: Any) -> Response:
    profiles = visit.installation.live_registry.last_valid().profiles
    return page(
        visit,
        "new.html",
        status,
        draft=draft,
        once=draft.once or secrets.token_hex(16),
        repositories=access.repositories_of(visit.installation.home, visit.installation.ledger, visit.caller),
        agents=[profile.name for profile in profiles if profile.kind is Kind.AGENT and profile.enabled],
        route_facts=route_facts,
        **{"preview": None, "refusal": None} | values,
    )
