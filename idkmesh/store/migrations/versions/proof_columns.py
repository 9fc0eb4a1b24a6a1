"""Adds the proof of each run and delegation, and fills it in from the stored snapshots."""

from alembic import op
from pydantic import ValidationError
from sqlalchemy import Column, String, text

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.run_outcome import proof_of

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("delegations", "runs"):
        op.add_column(table, Column("proof", String))
    connection = op.get_bind()
    for name in connection.scalars(text("SELECT id FROM delegations")).all():
        snapshot = connection.scalar(text("SELECT snapshot FROM delegations WHERE id = :id"), {"id": name})
        try:
            d = Delegation.model_validate_json(snapshot)
        except ValidationError:
            continue  # Skip a damaged record, so that the others open. `ledger verify` reports it.
        rows = [("delegations", name, d.candidate_run), *(("runs", run.id, run) for run in d.runs)]
        for table, key, run in rows:
            if proof := proof_of(d, run):
                update = text(f"UPDATE {table} SET proof = :proof WHERE id = :id")
                connection.execute(update, {"proof": proof.value, "id": key})
