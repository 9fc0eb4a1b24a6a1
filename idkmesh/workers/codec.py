"""The data converter of every Temporal client: payloads and failures are encrypted unless marked public."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes, PayloadCodec

from idkmesh.store.encryption import Cipher, DecryptionError
from idkmesh.workflows.names import PublicText

_ENCRYPTED = b"binary/idkmesh-encrypted"
_PUBLIC_MARK = "idkmesh-public"
# This message type stays unencrypted, because Temporal's Web UI reads it to show a workflow's signal names and
# current details.
_WORKFLOW_METADATA = b"temporal.api.sdk.v1.WorkflowMetadata"


class _MarkingConverter(PydanticPayloadConverter):
    """Marks the payload of each `PublicText` to stay unencrypted. The codec sees only bytes, so it cannot tell."""

    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        payloads = super().to_payloads(values)
        for value, payload in zip(values, payloads, strict=True):
            if isinstance(value, PublicText):
                payload.metadata[_PUBLIC_MARK] = b"true"
        return payloads


class EncryptingCodec(PayloadCodec):
    """Encrypts outgoing payloads. Incoming plain payloads, such as the Web UI's signals, pass unchanged."""

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._convert(self._encrypt, payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._convert(self._decrypt, payloads)

    async def _convert(
        self, convert: Callable[[Payload], Payload], payloads: Sequence[Payload]
    ) -> list[Payload]:
        converted = map(convert, payloads)
        return await asyncio.to_thread(list, converted) if self._cipher.may_block else list(converted)

    def _encrypt(self, payload: Payload) -> Payload:
        if _PUBLIC_MARK in payload.metadata or payload.metadata.get("messageType") == _WORKFLOW_METADATA:
            metadata = {name: value for name, value in payload.metadata.items() if name != _PUBLIC_MARK}
            return Payload(metadata=metadata, data=payload.data)
        return Payload(
            metadata={"encoding": _ENCRYPTED}, data=self._cipher.encrypt(payload.SerializeToString())
        )

    def _decrypt(self, payload: Payload) -> Payload:
        if payload.metadata.get("encoding") != _ENCRYPTED:
            return payload
        try:
            return Payload.FromString(self._cipher.decrypt(payload.data))
        except DecryptionError:
            # Return the payload still encrypted, because raising here would make the workflow stick for ever. The SDK
            # then drops the payload if it is a signal. If it is an activity's result, the workflow fails and is
            # restarted from the ledger.
            return payload


def data_converter(cipher: Cipher) -> DataConverter:
    return DataConverter(
        payload_converter_class=_MarkingConverter,
        payload_codec=EncryptingCodec(cipher),
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )
