"""Asks a server for its list of models. The request is never billed, so it serves as a health probe."""

import asyncio
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import httpx

from idkmesh.connectors.models.failures import TEMPORARY_FAILURES, model_error_of, outage
from idkmesh.connectors.models.loose_json import at, count, items, parsed, text
from idkmesh.connectors.models.upstream import Upstream
from idkmesh.domain.codes import FailureCode, Rejection
from idkmesh.domain.connection import Fault

_TIMEOUT_SECONDS = 5
_NAMES_SHOWN = 5
_WINDOW_FIELDS = ("context_length", "max_model_len", "max_input_tokens", "inputTokenLimit")


@dataclass(frozen=True)
class ModelList:
    """A server's answer to a request for its models."""

    models: tuple[Any, ...] = ()
    unavailable: str | None = None
    key_refused: bool = False
    is_down: bool = False

    def outage_faults(self) -> list[Fault]:
        detail = f"{self.unavailable}. Check the server and `base_url`"
        return (
            [Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail=detail, outage=True)] if self.is_down else []
        )

    def about(self, name: str) -> str:
        """Describe the named model as the server lists it, for `connections probe`."""
        if self.unavailable:
            return self.unavailable
        named = {(text(m, "id") or text(m, "name")).removeprefix("models/"): m for m in self.models}
        model = named.get(name) or named.get(f"{name}:latest")
        if not model:
            return f"not in the server's list, which has {', '.join(list(named)[:_NAMES_SHOWN]) or 'nothing'}"
        window = max(count(at(model, "meta"), "n_ctx"), *(count(model, key) for key in _WINDOW_FIELDS))
        facts = (
            text(model, "display_name") or text(model, "displayName"),
            text(model, "owned_by") and f"from {text(model, 'owned_by')}",
            f"{window:,} tokens of context" if window else "",
        )
        return ", ".join(("listed", *filter(None, facts)))


async def listing(upstream: Upstream, path: str) -> ModelList:
    try:
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            await asyncio.to_thread(upstream.client) as client,
            client.stream("GET", upstream.base_url + path, headers=upstream.headers) as response,
        ):
            body = await upstream.body(response)
    except (httpx.HTTPError, TimeoutError) as error:
        return ModelList(unavailable=outage(upstream.cause(error)).detail, is_down=True)
    if response.is_success:
        document = parsed(body)
        return ModelList(tuple(items(document, "data") or items(document, "models")))
    failure = model_error_of(response.status_code, response.headers, body)
    # Do not treat an error about the key's scope as a refused key. A restricted key may be allowed to use a model
    # but not to list models.
    if failure.code is FailureCode.AUTHENTICATION_ERROR and b"scope" not in body:
        return ModelList(unavailable=failure.detail, key_refused=True)
    is_failing = failure.code in TEMPORARY_FAILURES or failure.code is FailureCode.QUOTA_EXHAUSTED
    if is_failing and response.status_code != HTTPStatus.NOT_IMPLEMENTED:
        return ModelList(unavailable=f"{upstream.base_url}: {failure.detail}", is_down=True)
    return ModelList(unavailable=f"it gives no list of models (HTTP {response.status_code})")
