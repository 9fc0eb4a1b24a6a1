"""The `Agent` for remote runs. It communicates with the remote worker only through the offer store."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from types import UnionType

from idkmesh.connectors.remote.assignment import assignment_of, offer_of
from idkmesh.connectors.remote.folder import RemoteFolder
from idkmesh.connectors.remote.offer_store import OfferStore
from idkmesh.connectors.work import adopt, attest_log, closing_words, is_full_disk
from idkmesh.domain import observation as o
from idkmesh.domain.candidate import Attestation, CandidateReference
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.jobs import Dispatch
from idkmesh.domain.model import Model
from idkmesh.domain.remote import Assignment
from idkmesh.domain.remote_offer import Offer
from idkmesh.execution.bundles import load_bundle
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.host import Host
from idkmesh.policy import remote_workers as rules
from idkmesh.util.disk import locked
from idkmesh.util.files import write_durably

_POLL_SECONDS = 0.05
_OBSERVE_SECONDS = 1


class _Checkpoint(Model):
    """The most recently examined upload, and the most recent checkpoint that was valid."""

    upload: str | None = None
    looked_at: float = 0
    usable: CandidateReference | None = None


class RemoteAgent:
    """Offers a run to remote workers, and follows what the worker that claims the run reports."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._store = OfferStore(host.home)

    async def start(self, dispatch: Dispatch) -> o.Found:
        offer = offer_of(self._host, dispatch)
        try:
            assignment = await asyncio.to_thread(assignment_of, self._host, dispatch, offer)
        except IdkmeshError:
            # Raising `IdkmeshError` tells the caller that nothing started or will start. So call `find` first,
            # which records that this run may never be offered, unless a concurrent call has already offered it.
            if isinstance(found := await self.find(dispatch), o.Found):
                return found
            raise
        if not (await asyncio.to_thread(self._save_if_new, offer, assignment)).offered:
            raise IdkmeshError("The run was given up before it was offered.", FailureCode.WORKER_LOST)
        return _found(dispatch)

    async def find(self, dispatch: Dispatch) -> o.Found | o.Absent:
        return _found(dispatch) if (await self._offer_or_rule_out(dispatch)).offered else o.Absent()

    async def observe(self, dispatch: Dispatch) -> o.Observation:
        seen, offer = await self._watch(dispatch, _OBSERVE_SECONDS, o.Ending)
        if not isinstance(seen, o.Running) or not offer or not offer.files:
            return seen
        return seen.model_copy(update={"checkpoint": await self._checkpoint(dispatch, offer, offer.files)})

    async def cancel(self, dispatch: Dispatch) -> bool:
        await self._offer_or_rule_out(dispatch, rules.cancelling)
        # Wait at most one lease: a worker that is still alive reports within that time.
        seen, _ = await self._watch(dispatch, dispatch.policy.limits.lease, o.Ending | o.Silent)
        return isinstance(seen, o.Ending)

    async def collect(self, dispatch: Dispatch) -> o.Remains:
        offer = await self._offer_or_rule_out(dispatch, rules.closed)
        folder = self._folder(dispatch).path
        saved = folder / "remains.json"
        async with locked(folder):
            if not saved.exists():
                await _write(saved, await self._collect_once(dispatch, offer))
        return o.Remains.model_validate_json(saved.read_bytes())

    def _folder(self, dispatch: Dispatch) -> RemoteFolder:
        return RemoteFolder(self._host.home.run_folder(dispatch.id))

    def _save_if_new(self, offer: Offer, assignment: Assignment | None = None) -> Offer:
        """Save the offer unless the dispatch already has one. Returns the stored offer."""
        with self._store.writing() as transaction:
            return transaction.offer(offer.binding.dispatch) or transaction.save(offer, assignment)

    async def _offer_or_rule_out(
        self, dispatch: Dispatch, rule: Callable[[Offer], Offer] | None = None
    ) -> Offer:
        """Return the dispatch's offer after applying `rule`. If it has no offer, record that it may never get one."""
        offer = await asyncio.to_thread(self._save_if_new, rules.ruled_out(offer_of(self._host, dispatch)))
        return await asyncio.to_thread(self._store.update, dispatch.id, rule) if rule else offer

    async def _watch(
        self, dispatch: Dispatch, seconds: float, wanted: UnionType
    ) -> tuple[o.Observation, Offer | None]:
        deadline = time.monotonic() + seconds
        while True:
            seen, offer = await asyncio.to_thread(self._observe_now, dispatch)
            if isinstance(seen, wanted) or time.monotonic() >= deadline:
                return seen, offer
            await asyncio.sleep(_POLL_SECONDS)

    def _observe_now(self, dispatch: Dispatch) -> tuple[o.Observation, Offer | None]:
        with self._store.reading() as transaction:
            offer = transaction.offer(dispatch.id)
        if offer and offer.ending:
            # The worker counts as lost because its time ran out, which is not stored yet. Store that before
            # reporting it, so that a late message from the worker cannot revive the run.
            offer = self._store.update(dispatch.id, lambda offer: offer)
        if not offer:
            return o.Unknown(detail=f"{self._host.home.root} has no record of its offer"), None
        return rules.observe(offer, transaction.now, datetime.fromtimestamp(transaction.wall, UTC)), offer

    async def _checkpoint(self, dispatch: Dispatch, offer: Offer, upload: str) -> CandidateReference | None:
        folder = self._folder(dispatch)
        saved = folder.path / "checkpoint.json"
        async with locked(folder.path):
            last = _Checkpoint.model_validate_json(saved.read_bytes()) if saved.exists() else _Checkpoint()
            # Each checkpoint adds an artifact and an event, so accept them no more often than the policy allows.
            if upload == last.upload or abs(time.time() - last.looked_at) < offer.limits.checkpoint_seconds:
                return last.usable
            usable = last.usable
            with suppress(IdkmeshError):
                usable, _ = await self._adopt(dispatch, folder.bundle(upload))
            await _write(saved, _Checkpoint(upload=upload, looked_at=time.time(), usable=usable))
        return usable

    async def _adopt(
        self, dispatch: Dispatch, bundle: Path
    ) -> tuple[CandidateReference | None, tuple[Attestation, ...]]:
        source, earlier = dispatch.source, dispatch.start_from
        start = await load_bundle(self._host, source, earlier) if earlier else source.base
        limits = ChangeLimits.of(dispatch.policy.policy)
        files = await self._host.mirror(source).read_agents_bundle(bundle, source.base, start, limits)
        return await adopt(self._host, dispatch, files)

    async def _collect_once(self, dispatch: Dispatch, offer: Offer) -> o.Remains:
        folder, artifacts = self._folder(dispatch), await self._log(dispatch, offer)
        usage = offer.ending.usage if offer.ending else o.Usage()
        try:
            if offer.files:
                work, bundle = await self._adopt(dispatch, folder.bundle(offer.files))
            elif offer.start_from and offer.worker:
                unchanged = await asyncio.to_thread(self._host.artifacts.path, offer.start_from)
                work, bundle = await self._adopt(dispatch, unchanged)
            else:
                work, bundle = None, ()
        except IdkmeshError as error:
            if is_full_disk(error):
                raise
            refusal = o.Failed(code=error.code, detail=str(error))
            return o.Remains(refusal=refusal, artifacts=artifacts, usage=usage, began=True)
        return o.Remains(
            work=work,
            artifacts=(*artifacts, *bundle),
            usage=usage,
            summary=closing_words(dispatch, offer.summary),
            began=offer.worker is not None,
        )

    async def _log(self, dispatch: Dispatch, offer: Offer) -> tuple[Attestation, ...]:
        if not (log := self._folder(dispatch).log).exists():
            return ()
        result = offer.ending.kind if offer.ending else None
        return (await attest_log(self._host, dispatch, log, f"remote worker {offer.worker}", result),)


def _found(dispatch: Dispatch) -> o.Found:
    return o.Found(handle=f"offer:{dispatch.id}")


async def _write(path: Path, value: Model) -> None:
    await asyncio.to_thread(write_durably, path, value.model_dump_json().encode())
