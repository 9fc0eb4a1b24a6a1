"""Delegations and their artifacts as files on the ref: one folder each, with hashed names."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from pydantic import ValidationError

from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.service.github_actions.ref import Ref
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.ledger_ref.records import TOO_NEW, Record

# GitHub refuses a whole push if one file has 100 MB.
MAX_ARTIFACT_BYTES = 90 * 1000**2
_EVENTS = "events"

log = logging.getLogger(__name__)


def folder_of(ref: Ref, record: Record) -> str:
    return ref.key.file_name(record.entries[0].delegation)


def _path(ref: Ref, record: Record, digest: str | None = None) -> str:
    return f"{folder_of(ref, record)}/{ref.key.file_name(digest) if digest else _EVENTS}"


async def _records(ref: Ref, folders: Iterable[str] | None) -> AsyncIterator[Record]:
    paths = ref.paths if folders is None else ref.paths & {f"{folder}/{_EVENTS}" for folder in folders}
    async for content in ref.load(path for path in paths if path.endswith(f"/{_EVENTS}")):
        try:
            yield Record.model_validate_json(content)
        except ValidationError:
            raise UsageError(TOO_NEW) from None


async def records(ref: Ref, folders: Iterable[str] | None = None) -> list[Record]:
    """The delegations stored on the ref, or in these folders of it, oldest first."""
    return sorted(
        [record async for record in _records(ref, folders)], key=lambda record: record.entries[0].at
    )


async def take_artifacts(ref: Ref, wanted: Iterable[Record], artifacts: Artifacts) -> None:
    paths = {_path(ref, record, digest) for record in wanted for digest in record.for_transfer}
    async for content in ref.load(paths & ref.paths):
        await asyncio.to_thread(artifacts.put, content)


async def put(ref: Ref, changed: Iterable[Record], artifacts: Artifacts) -> None:
    files: dict[str, bytes | Path] = {}
    wanted: set[str] = set()
    for record in changed:
        files[_path(ref, record)] = record.model_dump_json().encode()
        for digest in record.for_transfer:
            wanted.add(path := _path(ref, record, digest))
            if path not in ref.paths and (file := await asyncio.to_thread(_sendable, artifacts, digest)):
                files[path] = file
    folders = {path.partition("/")[0] for path in files}
    outdated = (path for path in ref.paths - wanted - files.keys() if path.partition("/")[0] in folders)
    if files:
        await ref.stage(files, outdated)


def _sendable(artifacts: Artifacts, digest: str) -> Path | None:
    """The artifact's path, or None if it is damaged or too large. The events are then pushed without it."""
    try:
        if (file := artifacts.path(digest)).stat().st_size <= MAX_ARTIFACT_BYTES:
            return file
        log.warning("The artifact %s is over 90 MB, and stays off the ref.", digest)
    except IdkmeshError as error:
        log.warning("%s", error)
    return None
