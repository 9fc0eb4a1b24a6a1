"""Reading a file of tasks: one JSON object on each line, or one array as `gh issue list --json` prints it."""

import json
from pathlib import Path

from idkmesh.domain.errors import UsageError
from idkmesh.domain.work import WorkUnit, work_from
from idkmesh.store.config import read_text

MAX_BATCH_CHARACTERS = 200_000_000

_SHAPE = '{"title": "...", "body": "...", "labels": []}'


def read_batch(path: Path) -> list[WorkUnit]:
    text = read_text(path, MAX_BATCH_CHARACTERS)
    if text.lstrip().startswith("["):
        items = _parsed(text, f"{path}")
        assert isinstance(items, list)
        return [_task(item, f"{path}, task {number}") for number, item in enumerate(items, 1)]
    lines = (
        (f"{path}, line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip()
    )
    return [_task(_parsed(line, where), where) for where, line in lines]


def _parsed(text: str, where: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "it is too large or deep"
        raise UsageError(f"{where} is not JSON ({cause}). Give one object a line: {_SHAPE}") from None


def _task(fields: object, where: str) -> WorkUnit:
    if not isinstance(fields, dict):
        raise UsageError(f"{where} is not an object. Write it as {_SHAPE}")
    fields = {key.strip().lower(): value for key, value in fields.items()}
    title, labels = fields.get("title") or "", fields.get("labels") or []
    # Exports from GitLab, Jira and Linear call the body `description`.
    body = fields.get("body") or fields.get("description") or ""
    # Some exports, such as that of `gh issue list`, give each label as an object.
    names = (
        [each.get("name") if isinstance(each, dict) else each for each in labels]
        if isinstance(labels, list)
        else [None]
    )
    if not all(isinstance(text, str) for text in (title, body, *names)):
        raise UsageError(f"{where}: `title` and `body` must be text, and `labels` a list of text.")
    try:
        work = work_from(
            f"{' '.join(title.split())}\n{body}",
            tuple(str(name).encode(errors="replace").decode() for name in names),
        )
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    number = fields.get("number")
    return work.model_copy(update={"issue": number}) if type(number) is int else work
