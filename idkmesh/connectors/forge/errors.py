"""The errors that forge drivers raise. `forge` is the forge's name as people write it."""

import errno
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError

T = TypeVar("T")

_MEANINGS: Mapping[int, tuple[FailureCode, str]] = {
    401: (FailureCode.AUTHENTICATION_ERROR, "Give the connection a token or App key that is valid."),
    403: (FailureCode.AUTHORIZATION_ERROR, "Grant the permissions that docs/{page}.md lists."),
    404: (FailureCode.NOT_FOUND, "Check the name, and that the token or App may see it."),
    410: (FailureCode.NOT_FOUND, "It was deleted."),
}


class Unavailable(IdkmeshError):
    """The call may work later, but not before `until`. A write that got no reply may have taken effect."""

    def __init__(
        self, message: str, until: float | None = None, code: FailureCode = FailureCode.PROVIDER_UNAVAILABLE
    ) -> None:
        super().__init__(message, code)
        self.until = datetime.fromtimestamp(until, UTC) if until else None


class RateLimited(Unavailable):
    """The forge accepts no request from this credential before `until`."""

    def __init__(self, forge: str, until: float) -> None:
        message = f"{forge}'s rate limit is reached. Try again in {max(until - time.time(), 1):.0f} s."
        super().__init__(message, until, FailureCode.RATE_LIMITED)


class MalformedReply(Unavailable):
    """The forge reported success, but its reply lacks a field that we need or has one of the wrong type."""


class Rejected(IdkmeshError):
    """The forge understood the request and refused it, so nothing has changed."""

    def __init__(self, forge: str, request: str, status: int, reason: str) -> None:
        code, remedy = _MEANINGS.get(status, (FailureCode.CONFLICT, "Fix that, then try again."))
        remedy = remedy.format(page=forge.lower())
        super().__init__(f"{forge} answered {request} with {status}: {reason.rstrip('.')}. {remedy}", code)
        self.status, self.reason = status, reason

    @property
    def is_unsupported(self) -> bool:
        """Whether the server lacks the endpoint, or does not offer it to this credential."""
        return self.status in (403, 404, 405, 501)


def is_temporary(error: IdkmeshError) -> bool:
    """Whether the forge, the ledger or the disk is at fault, so that the same work may succeed later."""
    is_outage = isinstance(error, Unavailable) or error.code is FailureCode.PROVIDER_UNAVAILABLE
    return is_outage or os.strerror(errno.ENOSPC) in str(error)


def http_error(forge: str, request: str, status: int, body: str) -> IdkmeshError:
    """The error for a reply with that status, quoting the `message` and `errors` of a JSON body."""
    if status >= 500 and status != 501:
        return Unavailable(f"{forge} answered {request} with {status}. Try again later.")
    reason = "no reason given"
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        reply = json.loads(body)
        reason = reply.get("message") or reply.get("error_description") or reply["error"]
        details = (each.get("message") or each["code"] for each in reply.get("errors") or ())
        reason = ": ".join((reason, *details))
    return Rejected(forge, request, status, str(reason)[:300])


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def parse_reply(forge: str, request: str, shape: type[T], reply: object) -> T:
    """Validate a decoded JSON reply. The error names the field and quotes no value, which could be a token."""
    try:
        parsed: T = _adapter(shape).validate_python(reply)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(part for part in first["loc"] if isinstance(part, str))
        if not field:
            problem = "is not the expected kind of JSON"
        elif first["type"] == "missing":
            problem = f"lacks the field `{field}`"
        else:
            problem = f"has an unexpected value in `{field}`"
        raise MalformedReply(
            f"{forge}'s reply to {request} {problem}. Check that `base_url` is the address of "
            f"{forge}'s API and that no gateway changes its replies, then try again."
        ) from None
    return parsed
