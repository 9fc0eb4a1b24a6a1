"""The rules of the remote worker protocol: how each message changes an offer.

`now` is on the `Uptime` clock.
"""

from datetime import datetime, timedelta

from idkmesh.domain import observation as o
from idkmesh.domain import remote as m
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.remote_offer import Forged, Offer, Reason, Stale, Worker
from idkmesh.domain.text import format_duration

RECEIPTS_KEPT = 32
# A limit for each dispatch, so that one worker cannot use up the delegation's limit on ignored messages.
REFUSALS_KEPT = 32

NEVER_OFFERED = o.Failed(code=FailureCode.WORKER_LOST, detail="The run was never offered to a worker")
CANCELLED = o.Failed(code=FailureCode.CANCELLED, detail="It was cancelled")


def _with(offer: Offer, **changes: object) -> Offer:
    return offer.model_copy(update=changes)


def ruled_out(offer: Offer) -> Offer:
    return _with(offer, offered=False, ending=NEVER_OFFERED)


def claimed(offer: Offer, worker: Worker, claim: m.Claim, now: float) -> Offer:
    """Give an open offer to the worker. A repeat of the same claim gets the offer unchanged."""
    if offer.is_open:
        times = dict.fromkeys(("claimed_at", "heard_at", "progress_at"), now)
        return _with(offer, worker=worker.name, claim=claim.nonce, token=1, **times)
    # Refuse the repeat if the run has ended, or the worker would start work that is recorded as stopped.
    require_live(offer)
    return offer


def expire_if_lost(offer: Offer, now: float) -> Offer:
    """End the offer if its worker was silent for the whole recovery window.

    Call this before any other rule.
    """
    if offer.lost_at is None or now < offer.lost_at:
        return offer
    window = format_duration(offer.limits.recovery_window_seconds)
    detail = f"The worker {offer.worker} was silent for the whole recovery window of {window}"
    return _with(offer, ending=o.Failed(code=FailureCode.WORKER_LOST, detail=detail))


def cancelling(offer: Offer) -> Offer:
    return closed(offer) if offer.is_open else _with(offer, cancel=True)


def closed(offer: Offer) -> Offer:
    """End the offer as cancelled, without waiting for its worker, unless it has already ended."""
    return _with(offer, ending=offer.ending or CANCELLED)


def observe(offer: Offer, now: float, wall: datetime) -> o.Observation:
    if offer.ending:
        return offer.ending
    if offer.is_open:
        return o.Waiting()
    if now > offer.silent_at:
        return o.Silent()
    # Convert from uptime to wall time. Both times move later by our downtime, so the run's limits do not
    # count it.
    return o.Running(
        started_at=wall - timedelta(seconds=now - offer.claimed_at),
        progress_at=wall - timedelta(seconds=now - offer.progress_at),
    )


def is_held_by(offer: Offer, worker: Worker) -> bool:
    return (offer.connection, offer.worker) == (worker.connection, worker.name)


def held_by(offer: Offer | None, worker: Worker) -> Offer:
    if not offer or not is_held_by(offer, worker):
        raise Forged
    return offer


def require_live(offer: Offer) -> None:
    if offer.ending:
        raise Stale(Reason.OVER, f"The run {offer.binding.run} is over. Stop its work, and claim another.")


def receive(offer: Offer, note: m.Note, now: float) -> tuple[Offer, m.Receipt]:
    """Apply a worker's message, or raise `Forged` or `Stale`.

    An exact duplicate gets its first receipt and changes nothing.
    """
    if not note.is_about(offer.binding):
        raise Forged
    fingerprint = note.fingerprint()
    if receipt := dict(offer.receipts).get(fingerprint):
        return offer, receipt
    _require_current_and_in_order(offer, note, now)
    offer = _apply_message(offer, note, now)
    receipt = m.Receipt(token=offer.token, sequence=note.sequence, cancel=offer.cancel)
    receipts = (*offer.receipts, (fingerprint, receipt))[-RECEIPTS_KEPT:]
    return _with(offer, sequence=note.sequence, heard_at=now, receipts=receipts), receipt


def renew_during_upload(offer: Offer, upload: m.Upload, now: float) -> Offer:
    """Renew the lease while a valid upload's bytes arrive, because a worker cannot send heartbeats during an
    upload.
    """
    try:
        accepted, _ = receive(offer, upload, now)
    except Stale:
        return offer
    return _with(offer, heard_at=accepted.heard_at)


def remember_refusal(offer: Offer, fingerprint: str) -> Offer:
    """Remember a refused message.

    Returns the same object if the message is already known or the limit is reached.
    """
    if fingerprint in offer.noted or len(offer.noted) >= REFUSALS_KEPT:
        return offer
    return _with(offer, noted=(*offer.noted, fingerprint))


def _require_current_and_in_order(offer: Offer, note: m.Note, now: float) -> None:
    require_live(offer)
    if note.token != offer.token:
        raise Stale(
            Reason.STALE_TOKEN,
            f"It holds the fencing token {note.token}, and the present one is {offer.token}. Stop its work.",
        )
    if note.sequence != offer.sequence + 1:
        altered = any(receipt.sequence == note.sequence for _, receipt in offer.receipts)
        raise Stale(
            Reason.ALTERED_DUPLICATE if altered else Reason.OUT_OF_ORDER,
            f"It has the sequence number {note.sequence}, and the next is {offer.sequence + 1}. "
            "Send one message at a time, and repeat it unchanged until it is answered.",
        )
    if now > offer.silent_at and not isinstance(note, m.Reattach):
        raise Stale(
            Reason.LEASE_EXPIRED, "Its lease has run out. Re-attach, then send it with the new token."
        )


def _apply_message(offer: Offer, note: m.Note, now: float) -> Offer:
    if isinstance(note, m.Checkpoint | m.FinalMessage) and note.bundle and note.bundle not in offer.bundles:
        raise Stale(
            Reason.UNKNOWN_BUNDLE,
            "Its bundle is neither the last one uploaded nor the last checkpoint. Upload it first.",
        )
    match note:
        case m.Reattach():
            return _with(offer, token=offer.token + 1)
        case m.Heartbeat(progress=True) | m.Upload(kind="log"):
            return _with(offer, progress_at=now)
        case m.Upload():
            return _with(offer, uploaded=note.digest)
        case m.Checkpoint() if note.bundle != offer.files:
            return _with(offer, files=note.bundle, progress_at=now)
        case m.Cancelled() if not offer.cancel:
            raise Stale(Reason.NOT_CANCELLED, "Nobody has cancelled the run. To give it up, send `fail`.")
        case m.FinalMessage():
            files = note.bundle if isinstance(note, m.Complete) else note.bundle or offer.files
            usage = o.Usage(**dict(note.usage))
            ending = _ending(offer, note).model_copy(update={"usage": usage})
            return _with(offer, files=files, ending=ending, summary=note.summary)
    return offer


def _ending(offer: Offer, note: m.FinalMessage) -> o.Ending:
    match note:
        case m.Complete():
            said = f": {note.evidence}" if note.evidence else ""
            return o.Completed(evidence=f"The worker {offer.worker} says that it is done{said}")
        case m.Ask():
            return o.Asked(question=note.question)
        case m.Fail():
            return o.Failed(
                code=FailureCode(note.code),
                detail=f"The worker {offer.worker} says: {note.detail}",
                output=note.output,
                retry_after_seconds=note.retry_after_seconds,
            )
    return CANCELLED
