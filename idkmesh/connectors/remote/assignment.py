"""Builds the offer and the assignment for a remote worker. Neither contains a local path or a secret."""

from idkmesh.domain.jobs import Dispatch, Instruction
from idkmesh.domain.remote import Assignment, Binding, Download, WorkerLimits
from idkmesh.domain.remote_offer import Offer
from idkmesh.execution.git.bundles import SIZE_LIMIT
from idkmesh.execution.host import Host
from idkmesh.policy.instruction import as_text


def offer_of(host: Host, dispatch: Dispatch) -> Offer:
    limits = dispatch.policy.limits
    # The upload limit is above `max_change_size`, so that an oversized change arrives and gets the verifier's
    # explanation.
    bundle_bytes = min(2 * dispatch.policy.policy.max_change_size + 1024**2, SIZE_LIMIT)
    return Offer(
        binding=Binding(
            delegation=dispatch.delegation,
            run=dispatch.run,
            dispatch=dispatch.id,
            implementation=dispatch.implementation,
        ),
        connection=dispatch.connection,
        start_from=dispatch.start_from.digest if dispatch.start_from else None,
        limits=WorkerLimits(
            lease_seconds=limits.lease,
            recovery_window_seconds=host.config.service.recovery_window,
            progress_seconds=limits.progress,
            timeout_seconds=limits.timeout,
            checkpoint_seconds=min(limits.checkpoint, limits.progress / 3),
            bundle_bytes=bundle_bytes,
            log_bytes=host.recipe(dispatch.source, dispatch.policy).limits.output_bytes,
        ),
    )


def assignment_of(host: Host, dispatch: Dispatch, offer: Offer) -> Assignment:
    instruction = Instruction.model_validate_json(host.artifacts.read(dispatch.instruction))
    path, earlier, policy = f"/dispatches/{dispatch.id}", dispatch.start_from, dispatch.policy
    if earlier:
        host.artifacts.path(earlier.digest)  # Raises for a damaged bundle, before any worker claims the run.
    return Assignment(
        binding=offer.binding,
        duty=dispatch.duty,
        title=dispatch.title,
        instruction=instruction,
        instruction_text=as_text(instruction),
        project=dispatch.source.project,
        source=Download(path=f"{path}/source", commit=dispatch.source.base),
        start_from=Download(path=f"{path}/start-from", commit=earlier.commit) if earlier else None,
        setup=policy.setup,
        build=policy.build,
        env=policy.env,
        checks=policy.checks,
        limits=offer.limits,
    )
