"""Adds the parent of a child delegation, such as a writer of acceptance tests."""

from alembic import op
from sqlalchemy import Column, String

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("delegations", Column("parent", String))
    op.create_index("ix_delegations_parent", "delegations", ["parent"])
