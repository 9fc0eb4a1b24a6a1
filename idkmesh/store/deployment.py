"""The deployment id, which shows that a ledger, an artifact store and Temporal task queues belong together."""

import io
import secrets

from sqlalchemy import insert, select

from idkmesh.domain.errors import UsageError
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.ledger import Ledger
from idkmesh.store.schema import deployment

_MARKER = "deployment"


def artifact_store_id(artifacts: Artifacts) -> str | None:
    """The deployment id in the shared artifact store, if any.

    A host with no ledger learns the id this way.
    """
    marker = io.BytesIO()
    return (
        marker.getvalue().decode()
        if artifacts.bucket and artifacts.bucket.download(_MARKER, marker)
        else None
    )


def ledger_id(ledger: Ledger, artifacts: Artifacts) -> str:
    """The ledger's deployment id, created on first use.

    Raises `UsageError` if the artifact store belongs to another deployment.
    """
    with ledger.database.reading() as connection:
        known = connection.execute(select(deployment)).first()
    if not known:
        with ledger.database.writing() as connection:
            if not connection.execute(select(deployment)).first():
                name = f"idkmesh-{secrets.token_hex(4)}"
                _refuse_unless(artifact_store_id(artifacts) is None)
                connection.execute(insert(deployment), {"id": name, "is_shared": bool(artifacts.bucket)})
                if artifacts.bucket:
                    artifacts.bucket.upload(_MARKER, name.encode())
            known = connection.execute(select(deployment)).one()
    _refuse_unless(artifact_store_id(artifacts) == (known.id if known.is_shared else None))
    return str(known.id)


def _refuse_unless(they_match: bool) -> None:
    if not they_match:
        raise UsageError(
            "This ledger and this artifact store do not belong together. Give `ledger` and `artifacts` under [cluster] "
            "the values that the other hosts have, or start with a new, empty pair."
        )
