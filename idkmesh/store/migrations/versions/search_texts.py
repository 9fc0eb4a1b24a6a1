"""Adds the text that a search looks through, and fills it in from the stored tasks."""

import json

from alembic import op
from sqlalchemy import Column, String, Text, text

from idkmesh.store.search import text_of

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    table = op.create_table(
        "search_texts", Column("delegation", String, primary_key=True), Column("words", Text, nullable=False)
    )
    rows = []
    for name, snapshot in op.get_bind().execute(text("SELECT id, snapshot FROM delegations")):
        work = json.loads(snapshot)["request"]["work"]
        rows.append(
            {"delegation": name, "words": text_of(name, f"{work['title']}\n\n{work.get('body', '')}")}
        )
    op.bulk_insert(table, rows)
