"""Every error as problem+json (RFC 9457), with one of our stable codes."""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError

MEDIA_TYPE = "application/problem+json"

_STATUSES: Mapping[FailureCode, HTTPStatus] = {
    FailureCode.CONFIGURATION_ERROR: HTTPStatus.BAD_REQUEST,
    FailureCode.AUTHENTICATION_ERROR: HTTPStatus.UNAUTHORIZED,
    FailureCode.AUTHORIZATION_ERROR: HTTPStatus.FORBIDDEN,
    FailureCode.POLICY_DENIED: HTTPStatus.FORBIDDEN,
    FailureCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    FailureCode.CONFLICT: HTTPStatus.CONFLICT,
    FailureCode.PROVIDER_UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
    FailureCode.TIMEOUT: HTTPStatus.GATEWAY_TIMEOUT,
}
_ROUTER_MESSAGES = {
    "Not Found": "Nothing is at this path. /openapi.json lists the API's paths, and the Control Tower is at /.",
    "Method Not Allowed": "This path does not take that method. /openapi.json lists those that it takes.",
}


class Problem(BaseModel):
    """The body of an error response."""

    title: str
    status: int
    code: str = Field(json_schema_extra={"enum": [code.value for code in FailureCode]})
    detail: str = Field(description="The cause and the remedy.")
    reason: str | None = Field(default=None, description="Which kind of `conflict` it is.")


PROBLEMS: dict[int | str, dict[str, Any]] = {
    "default": {"description": "An error.", "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
}
"""The OpenAPI description of errors, for a router's `responses` argument."""


def problem(
    status: int,
    code: FailureCode,
    detail: str,
    *,
    reason: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> JSONResponse:
    body = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail, reason=reason)
    challenge = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    return JSONResponse(
        body.model_dump(mode="json", exclude_none=True), status, {**challenge, **(headers or {})}, MEDIA_TYPE
    )


def status_of(error: IdkmeshError) -> HTTPStatus:
    return _STATUSES.get(error.code, HTTPStatus.INTERNAL_SERVER_ERROR)


def _validation_message(error: RequestValidationError) -> str:
    """Names the invalid field. Its value is left out, since it may hold a secret."""
    fault = error.errors()[0]
    if fault["type"] == "json_invalid":
        return f"The body is not JSON from character {fault['loc'][-1]} on. Check its quotes and brackets."
    if fault["loc"] == ("body",):
        return "The body has to be a JSON object. Send one, with `Content-Type: application/json`."
    where = ascii(".".join(map(str, fault["loc"]))[:100])
    return f"{where}: {fault['msg']}. Send what /openapi.json describes."


def answer_errors_as_problems(
    app: FastAPI, page_for: Callable[[Request], Response | None] = lambda _: None
) -> None:
    """`page_for` may answer instead when no route has the request's path and method."""

    @app.exception_handler(IdkmeshError)
    async def idkmesh_error(_: Request, error: IdkmeshError) -> JSONResponse:
        return problem(status_of(error), error.code, str(error))

    @app.exception_handler(HTTPException)
    async def http_error(request: Request, error: HTTPException) -> Response:
        if error.detail in _ROUTER_MESSAGES and (page := page_for(request)):
            return page
        missing = error.status_code == HTTPStatus.NOT_FOUND
        code = FailureCode.NOT_FOUND if missing else FailureCode.CONFIGURATION_ERROR
        detail = _ROUTER_MESSAGES.get(error.detail, error.detail)
        return problem(error.status_code, code, detail, headers=error.headers)

    @app.exception_handler(RequestValidationError)
    async def validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        return problem(
            HTTPStatus.UNPROCESSABLE_ENTITY, FailureCode.CONFIGURATION_ERROR, _validation_message(error)
        )

    @app.exception_handler(Exception)
    async def unexpected_error(_: Request, error: Exception) -> JSONResponse:
        detail = f"idkmesh failed with {type(error).__name__}. Try again, and see the service's log."
        return problem(HTTPStatus.INTERNAL_SERVER_ERROR, FailureCode.PROVIDER_UNAVAILABLE, detail)
