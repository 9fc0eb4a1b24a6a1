"""Adds the text that a search looks through, and fills it in from the stored titles."""

from alembic import op
from sqlalchemy import Column, String, Text, text

from idkmesh.store.search import text_of

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    table = op.create_table(
        "search_texts", Column("delegation", String, primary_key=True), Column("words", Text, nullable=False)
    )
    titles = op.get_bind().execute(text("SELECT id, title FROM delegations")).all()
    op.bulk_insert(table, [{"delegation": name, "words": text_of(name, title)} for name, title in titles])
