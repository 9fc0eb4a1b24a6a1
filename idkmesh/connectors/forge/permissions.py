"""Proving what a connection's credential may do in a repository, before an agent is paid. Nothing is changed."""

from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.protocol import Forge
from idkmesh.domain.codes import Rejection
from idkmesh.domain.connection import Fault
from idkmesh.domain.forge_items import Purpose


async def permission_faults(forge: Forge, purposes: tuple[Purpose, ...]) -> list[Fault]:
    """One fault that names each permission which is missing for those purposes, or no fault."""
    missing = await forge.missing_permissions(purposes)
    if "publish" in purposes and not await Clone(forge).may_push(forge.push_repository):
        missing = [f"write access to the contents of {forge.push_repository}", *missing]
    if not missing:
        return []
    # Drop the cached credential, so that the next try reads a replaced secret or asks for a new App token.
    forge.forget_credentials()
    detail = (
        f"The {forge.driver.title} credential cannot do all that idkmesh needs in {forge.name}. It lacks "
        f"{'; '.join(missing)}. Grant that, or give the connection another credential."
    )
    return [Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail=detail)]
