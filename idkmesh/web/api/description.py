"""/openapi.json, for whoever has an API token or a remote worker's token."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from idkmesh.domain.remote import WORKER_TOKEN_PREFIX
from idkmesh.service.auth import access
from idkmesh.service.remote_workers import WorkerService
from idkmesh.web.authentication import SECURITY_HEADERS, bearer_token, installation_of
from idkmesh.web.thread_offload import in_thread

router = APIRouter(include_in_schema=False)


@router.get("/openapi.json")
@in_thread
def describe(request: Request) -> JSONResponse:
    installation, token = installation_of(request), bearer_token(request)
    if token.startswith(WORKER_TOKEN_PREFIX):
        WorkerService(installation.home).authenticate(token)
    else:
        access.bearer_of(installation.home, token)
    return JSONResponse(request.app.openapi(), headers=SECURITY_HEADERS)
