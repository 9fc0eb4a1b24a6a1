"""Candidates that arrive as a pull request, from a hosted agent or from a person's push."""

from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.protocol import Forge
from idkmesh.domain.candidate import Attestation, CandidateReference
from idkmesh.domain.forge_items import Pull
from idkmesh.domain.work import Source
from idkmesh.execution.bundles import store_bundle


def starting_branch(dispatch: str) -> str:
    """The branch that a hosted agent starts from. Deleting it closes the pull requests that target it."""
    return f"idkmesh-start/{dispatch}"


async def candidate_of(
    forge: Forge, source: Source, pull: Pull, producer: str
) -> tuple[CandidateReference, Attestation]:
    """Store the fetched head as a bundle on the source's base, because the verifier reads only bundles."""
    await Clone(forge).copy(pull.head_sha, source.base, forge.host.mirror(source))
    bundle, attested = await store_bundle(forge.host, source, pull.head_sha, producer)
    return bundle.model_copy(update={"type": "pull_request", "pull_request": pull.reference()}), attested
