"""The operations behind the remote workers' API: claiming offers, reporting progress and uploading results."""

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from idkmesh.connectors.remote import tokens
from idkmesh.connectors.remote.folder import RemoteFolder, SourceBundle
from idkmesh.connectors.remote.offer_store import OfferStore, OfferStoreUnavailable
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.remote import Assignment, Claim, Holding, Note, Receipt, Upload
from idkmesh.domain.remote_offer import TICK_SECONDS, Offer, Stale
from idkmesh.execution.git import Mirror
from idkmesh.policy import remote_workers as rules
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.config import read_cluster
from idkmesh.store.home import Home
from idkmesh.store.ledger import Ledger

_POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


class WorkerService:
    """Serves remote workers. Each transaction checks the token, so revoking it also stops requests under way."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._offers = OfferStore(home)
        self._claimed = asyncio.Event()

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self._home, read_cluster(self._home))

    async def run_lease_clock(self) -> None:
        """Advance the clock that workers' leases expire by.

        Run this only while the API is reachable, so that no lease expires because this service was down.
        """
        while True:
            self._claimed.clear()
            try:
                if not await asyncio.to_thread(self._offers.tick):
                    await self._claimed.wait()
            except (OfferStoreUnavailable, UsageError, OSError) as error:
                log.warning("%s", error)
                await asyncio.sleep(10)
            await asyncio.sleep(TICK_SECONDS)

    def authenticate(self, token: str) -> None:
        with self._offers.reading() as transaction:
            tokens.bearer(transaction, token)

    def held(self, token: str, dispatch: str) -> Offer:
        with self._offers.reading() as transaction:
            return rules.held_by(transaction.offer(dispatch), tokens.bearer(transaction, token))

    def holdings(self, token: str) -> list[Holding]:
        with self._offers.reading() as transaction:
            worker = tokens.bearer(transaction, token)
            return [
                Holding(
                    binding=offer.binding, token=offer.token, sequence=offer.sequence, cancel=offer.cancel
                )
                for offer in transaction.at_work()
                if rules.is_held_by(offer, worker)
            ]

    async def claim(
        self, token: str, claim: Claim, seconds: float, hung_up: Callable[[], Awaitable[bool]]
    ) -> Assignment | None:
        deadline = time.monotonic() + seconds
        # Stop waiting when the worker disconnects. A run assigned to a worker that has gone would be stuck until
        # `recovery_window` has passed.
        while not await hung_up():
            if assignment := await asyncio.to_thread(self._claim, token, claim):
                self._claimed.set()
                return assignment
            if time.monotonic() >= deadline:
                break
            await asyncio.sleep(_POLL_SECONDS)
        return None

    def receive(self, token: str, dispatch: str, note: Note, content: Path | None = None) -> Receipt:
        if (held := self.held(token, dispatch)).cancel:
            self._close_if_settled(held)
        try:
            with self._offers.writing() as transaction:
                before = rules.held_by(transaction.offer(dispatch), tokens.bearer(transaction, token))
                offer, receipt = rules.receive(before, note, transaction.now)
                if offer is before:
                    return receipt
                if isinstance(note, Upload) and content:
                    offer = self._store_upload(offer, note, content, before.bundles)
                transaction.save(offer)
                return receipt
        except Stale as stale:
            self._record_refusal(before, note, stale)
            raise

    async def upload(self, token: str, dispatch: str, upload: Upload, body: AsyncIterable[bytes]) -> Receipt:
        digest, renewed = hashlib.sha256(), time.monotonic()
        with TemporaryDirectory(dir=self._home.folder("scratch")) as folder:
            content = Path(folder, "upload")
            with content.open("wb") as file:
                async for chunk in body:
                    digest.update(chunk)
                    await asyncio.to_thread(file.write, chunk)
                    if time.monotonic() - renewed > TICK_SECONDS:
                        await asyncio.to_thread(self._renew, token, dispatch, upload)
                        renewed = time.monotonic()
                file.flush()
                await asyncio.to_thread(os.fsync, file.fileno())
            if f"sha256:{digest.hexdigest()}" != upload.digest:
                raise UsageError(f"The body does not have the digest {upload.digest}. Send it again.")
            return await asyncio.to_thread(self.receive, token, dispatch, upload, content)

    async def source(self, token: str, dispatch: str) -> SourceBundle:
        assignment = await asyncio.to_thread(self._assignment, token, dispatch)
        mirror = Mirror(self._home.mirror_folder(assignment.project))
        return await self._folder(dispatch).source(mirror, assignment.source.commit)

    def start_from(self, token: str, dispatch: str) -> Path:
        rules.require_live(offer := self.held(token, dispatch))
        if not offer.start_from:
            raise Refused("This run starts from the base. Download only its source.", FailureCode.NOT_FOUND)
        return Artifacts.of(self._home, read_cluster(self._home)).path(offer.start_from)

    def _folder(self, dispatch: str) -> RemoteFolder:
        return RemoteFolder(self._home.run_folder(dispatch))

    def _assignment(self, token: str, dispatch: str) -> Assignment:
        with self._offers.reading() as transaction:
            rules.require_live(rules.held_by(transaction.offer(dispatch), tokens.bearer(transaction, token)))
            return transaction.assignment(dispatch)

    def _claim(self, token: str, claim: Claim) -> Assignment | None:
        # The ledger is read between two transactions of the offer store, so that a slow read does not block other
        # workers' heartbeats.
        checked = None
        while True:
            with self._offers.writing() as transaction:
                worker = tokens.bearer(transaction, token)
                if not (offer := transaction.offer_for(worker, claim)):
                    return None
                if offer.binding == checked:
                    transaction.save(rules.claimed(offer, worker, claim, transaction.now))
                    return transaction.assignment(offer.binding.dispatch)
            self._close_if_settled(offer)
            checked = offer.binding

    def _renew(self, token: str, dispatch: str, upload: Upload) -> None:
        with self._offers.writing() as transaction:
            offer = rules.held_by(transaction.offer(dispatch), tokens.bearer(transaction, token))
            transaction.save(rules.renew_during_upload(offer, upload, transaction.now))

    def _store_upload(self, offer: Offer, upload: Upload, content: Path, others: set[str]) -> Offer:
        """Move the upload into the run's folder, so that it is on disk before the transaction that names it commits."""
        folder = self._folder(offer.binding.dispatch)
        if upload.kind == "log":
            return offer.model_copy(update={"log_bytes": folder.append_log(content, offer)})
        folder.keep_bundle(content, upload.digest, others)
        return offer

    def _close_if_settled(self, offer: Offer) -> None:
        """Close an offer if the ledger says that its run has ended.

        This is needed because `idkmesh reconcile --stopped` ends a run without updating the offer.
        """
        runs = () if offer.ending else self._ledger.get(offer.binding.delegation).runs
        if any(run.id == offer.binding.run and not run.is_live for run in runs):
            self._offers.update(offer.binding.dispatch, rules.closed)

    def _record_refusal(self, offer: Offer, note: Note, stale: Stale) -> None:
        """Record a refused message in the delegation's history, once however often the worker repeats it."""
        fingerprint = note.fingerprint()
        if rules.remember_refusal(offer, fingerprint) is offer:
            return
        why = f"`{note.action}` from the worker {offer.worker} is refused as {stale.reason}: {stale}"
        excerpt = note.model_dump_json(exclude={"delegation", "dispatch", "implementation"})
        with self._ledger.transaction(offer.binding.delegation) as journal:
            journal.ignore(f"worker.{note.action}", why, excerpt)
        self._offers.update(offer.binding.dispatch, lambda offer: rules.remember_refusal(offer, fingerprint))
