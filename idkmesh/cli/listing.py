"""`list`."""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer
from pydantic_core import to_json

from idkmesh.cli.options import Json, RepositoryFilter, known_repository
from idkmesh.cli.terminal import STATE_STYLES, console, one_line, say
from idkmesh.domain.errors import UsageError
from idkmesh.domain.states import State
from idkmesh.domain.text import dollars, format_duration

DEFAULT_LIMIT = 30


def list_all(
    needs_me: Annotated[
        bool,
        typer.Option("--needs-me", help="Only those that wait for a person, grouped by the action needed."),
    ] = False,
    state: Annotated[
        list[State] | None, typer.Option("--state", metavar="STATE", help="Only this state; may be repeated.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, max=10**9, metavar="N", help=f"The newest N. Default: {DEFAULT_LIMIT}; with --json, all."
        ),
    ] = None,
    repository: RepositoryFilter = None,
    search: Annotated[
        str | None, typer.Option(metavar="WORDS", help="Only those with all these words in the task or id.")
    ] = None,
    json: Json = False,
) -> None:
    """List delegations, newest first."""
    from idkmesh.presentation.repositories import short_names
    from idkmesh.service.installation import Installation
    from idkmesh.store.database import Database
    from idkmesh.store.summaries import repositories, summaries

    if needs_me and state:
        raise UsageError("--needs-me chooses the states itself. Drop --state.")
    max_rows = limit or (None if json or needs_me else DEFAULT_LIMIT)
    installation = Installation()
    database = Database.of(installation.home, installation.cluster)
    names = short_names(repositories(database)) if repository or not json else {}
    found = summaries(
        database,
        state or (),
        max_rows and max_rows + 1,
        only_waiting=needs_me,
        repository=repository and known_repository(repository, names),
        words=search,
    )
    rows = found[:max_rows]
    if needs_me:
        from idkmesh.presentation.choices import WANTED_ORDER, need_of

        rows = [row | {"wanted": need_of(row["reason"]).wanted} for row in reversed(rows)]
        rows.sort(key=lambda row: WANTED_ORDER.index(row["wanted"]))
    if json:
        # Pydantic's encoder is twice as fast as `json`.
        print(to_json(rows, ensure_ascii=True).decode(), flush=True)
    elif not rows and (repository or search or state):
        say("No delegation matches. `idkmesh list` shows every one.")
    elif not rows:
        say("Nothing waits for you." if needs_me else 'No delegations. Start one with `idkmesh run "TASK"`.')
    elif needs_me:
        for wanted in dict.fromkeys(row["wanted"] for row in rows):
            say(wanted, "bold")
            _print([row for row in rows if row["wanted"] == wanted], names, header=False)
            say("")
        say("Go through them with `idkmesh review`.")
    else:
        _print(rows, names, header=True)
    if len(found) > len(rows) and not json:
        say(f"These are the newest {max_rows}; --limit shows more.", "dim")


def _print(rows: list[dict[str, Any]], names: dict[str, str], *, header: bool) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table(
        "id",
        "state",
        "proof",
        "for",
        "tier",
        "connection",
        "cost",
        "repository",
        "task",
        box=None,
        pad_edge=False,
        show_header=header,
    )
    table.columns[0].no_wrap = table.columns[1].no_wrap = table.columns[2].no_wrap = True
    table.columns[-2].overflow = "fold"
    for row in rows:
        waited = format_duration((datetime.now(UTC) - datetime.fromisoformat(row["since"])).total_seconds())
        status = Text(
            f"{row['state']} ({row['reason']})" if row["reason"] else row["state"],
            STATE_STYLES.get(row["state"], ""),
        )
        task = Text(one_line(row["title"], 60), no_wrap=True)
        proof = Text(row["proof"] or "")
        if row["proof"] == "none":
            proof = Text("no proof", "yellow")
            status.style = "yellow" if row["state"] == State.AWAITING_HUMAN_DECISION else status.style
        table.add_row(
            *(row["id"], status, proof, waited, row["tier"], row["connection"], dollars(row["cost_usd"])),
            Text(one_line(names.get(row["repository"], row["repository"]))),
            task,
        )
    console().print(table)
