"""Arguments that several commands share."""

import re
from collections.abc import Mapping
from os.path import exists, isfile, realpath
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idkmesh.domain.errors import UsageError

if TYPE_CHECKING:
    from idkmesh.domain.work import WorkUnit


def _ids(incomplete: str) -> list[str]:
    from idkmesh.service.installation import Installation
    from idkmesh.store.summaries import summaries

    return [
        row["id"]
        for row in summaries(Installation().ledger.database, limit=500)
        if row["id"].startswith(incomplete)
    ]


Id = Annotated[
    str,
    typer.Argument(metavar="ID", help="A delegation's id, or a unique prefix of it.", autocompletion=_ids),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON on standard output.")]
Task = Annotated[str | None, typer.Argument(metavar="TEXT", help="The task.", show_default=False)]
TaskFile = Annotated[
    Path | None, typer.Option("--file", help="Read the task from a file; - is standard input.")
]
Issue = Annotated[
    str | None, typer.Option(metavar="N_OR_URL", help="Use this issue as the task.", show_default=False)
]
Base = Annotated[str | None, typer.Option(metavar="REF", help="Start from this commit instead of HEAD.")]
IncludeDirty = Annotated[
    bool, typer.Option("--include-dirty", help="Start from your uncommitted changes too.")
]
RunNumber = Annotated[int | None, typer.Option("--run", metavar="N", help="Only the Nth run.")]
RepositoryFilter = Annotated[
    str | None,
    typer.Option("--repository", metavar="PATH_OR_URL", help="Only this repository; `.` is the current one."),
]


def stored_name(repository: str) -> str:
    """The repository's name in the ledger: its URL or top folder. A deleted repository keeps its old path."""
    from idkmesh.domain.hosted import web_address

    if "://" in repository:
        return web_address(repository)
    folder = Path(realpath(repository))
    if not exists(folder):  # noqa: PTH110 - it never raises
        return str(folder)
    return str(next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder))


def known_repository(typed: str, names: Mapping[str, str]) -> str:
    """The repository that the user means by a path, a URL or its short name. `names` has those of the ledger."""
    from idkmesh.domain.text import escape_controls

    by_short_name = {name: repository for repository, name in names.items()}
    if (found := stored_name(typed)) not in names and typed.rstrip("/") in by_short_name:
        return by_short_name[typed.rstrip("/")]
    if found in names or "://" in found or exists(Path(found, ".git")):  # noqa: PTH110
        # Escape an unknown name, because the ledger's query would fail on characters that are not valid text.
        return found if found in names else escape_controls(found)
    choices = f" These have delegations: {', '.join(list(by_short_name)[:20])}." if names else ""
    raise UsageError(f"{typed} is not a repository. Give its folder or its web address.{choices}")


def task_from(text: str | None, file: Path | None) -> "WorkUnit":
    from idkmesh.domain.work import MAX_TASK_CHARACTERS, work_from
    from idkmesh.store.config import read_text

    if file is not None and text is None:
        return work_from(read_text(Path("/dev/stdin") if str(file) == "-" else file, MAX_TASK_CHARACTERS))
    if text is not None and file is None:
        # Refuse a task whose text is only an issue's URL or a file's name. The agent would get no description of
        # the work, and the run would still cost money.
        if re.fullmatch(r"https?://\S+/(issues|work_items)/\d+\S*", text):
            raise UsageError(f"That is only an issue's address. To use the issue, write --issue {text}")
        if re.fullmatch(r"\S+\.(md|txt|jsonl?)", text) and isfile(text):  # noqa: PTH113 - it never raises
            option = "--batch" if ".json" in Path(text).suffix else "--file"
            raise UsageError(f"That is only a file's name. To use the file's content, write {option} {text}")
        return work_from(text)
    raise UsageError('Give the task either as "TEXT" or with --file FILE.')
