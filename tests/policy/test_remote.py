"""The remote worker protocol's rules, under a network that repeats, delays, reorders and alters messages."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from idkmesh.domain import observation as o
from idkmesh.domain import remote as m
from idkmesh.domain.model import digest_of
from idkmesh.domain.remote_offer import TICK_SECONDS, Forged, Offer, Reason, Stale, Uptime, Worker
from idkmesh.policy import remote_workers as rules

LEASE, WINDOW = 10, 30
WALL = datetime(2027, 1, 1, tzinfo=UTC)
BINDING = m.Binding(delegation="work", run="work-r1", dispatch="work-r1-0", implementation="remote")
WORKER, CLAIM = Worker(connection="farm", name="one"), m.Claim(nonce="n" * 16)
A, B = digest_of(b"a"), digest_of(b"b")
OPEN = Offer(
    binding=BINDING,
    connection="farm",
    limits=m.WorkerLimits(
        lease_seconds=LEASE,
        recovery_window_seconds=WINDOW,
        progress_seconds=60,
        timeout_seconds=600,
        checkpoint_seconds=1,
        bundle_bytes=100,
        log_bytes=100,
    ),
)
HELD = rules.claimed(OPEN, WORKER, CLAIM, 0)

MESSAGES = (
    (m.Heartbeat, {}),
    (m.Heartbeat, {"progress": True}),
    (m.Reattach, {"nonce": "a" * 16}),
    (m.Reattach, {"nonce": "b" * 16}),
    (m.Upload, {"kind": "bundle", "digest": A}),
    (m.Upload, {"kind": "bundle", "digest": B}),
    (m.Checkpoint, {"bundle": A}),
    (m.Complete, {"bundle": A}),
    (m.Complete, {"bundle": None}),
    (m.Fail, {"code": "agent_failed", "detail": "no"}),
    (m.Ask, {"question": "why?"}),
    (m.Cancelled, {}),
)
CORRUPTIONS = st.none() | st.sampled_from(
    (("token", -1), ("token", 1), ("sequence", -1), ("sequence", 1), ("run", "x"))
)


def corrupted(message, corruption):
    return (
        message.model_copy(update={corruption[0]: getattr(message, corruption[0]) + corruption[1]})
        if corruption
        else message
    )


def note(shape, offer, **fields):
    return shape(**{**dict(BINDING), "token": offer.token, "sequence": offer.sequence + 1, **fields})


def after(offer, shape, now=0, **fields):
    return rules.receive(offer, note(shape, offer, **fields), now)[0]


class UnreliableNetwork(RuleBasedStateMachine):
    """Tracks the expected token, sequence number and lease separately, and checks the rules against them."""

    @initialize()
    def claim(self):
        self.offer, self.now, self.sent, self.accepted = HELD, 0, [], {}
        self.token, self.heard, self.completed, self.ending = 1, 0, False, None

    @rule(template=st.sampled_from(MESSAGES), corruption=CORRUPTIONS, at_once=st.booleans())
    def send(self, template, corruption, at_once):
        shape, fields = template
        self.sent.append(corrupted(note(shape, self.offer, **fields), corruption))
        if at_once:
            self.deliver(self.sent[-1])

    @precondition(lambda self: self.sent)
    @rule(data=st.data(), corruption=CORRUPTIONS)
    def arrive_late_or_again(self, data, corruption):
        self.deliver(corrupted(data.draw(st.sampled_from(self.sent)), corruption))

    @rule(seconds=st.sampled_from((1, 1, LEASE, LEASE + 1, WINDOW)))
    def pass_time(self, seconds):
        self.now += seconds
        self.offer = rules.expire_if_lost(self.offer, self.now)

    @rule()
    def cancel(self):
        self.offer = rules.cancelling(self.offer)

    def deliver(self, message):
        key = (type(message), message.model_dump_json())
        try:
            offer, receipt = rules.receive(self.offer, message, self.now)
        except (Stale, Forged):
            assert key not in self.accepted or len(self.accepted) > rules.RECEIPTS_KEPT
            return
        if key in self.accepted:
            assert (offer, receipt) == (self.offer, self.accepted[key])
            return
        assert not self.ending
        assert (message.run, message.token, message.sequence) == (
            "work-r1",
            self.token,
            len(self.accepted) + 1,
        )
        assert self.now - self.heard <= LEASE or isinstance(message, m.Reattach)
        self.offer, self.heard, self.accepted[key] = offer, self.now, receipt
        self.token += isinstance(message, m.Reattach)
        self.completed = isinstance(message, m.Complete)
        assert not self.completed or offer.files == message.bundle

    @invariant()
    def only_an_accepted_completion_completes(self):
        assert isinstance(rules.observe(self.offer, self.now, WALL), o.Completed) == self.completed

    @invariant()
    def an_ending_is_final(self):
        assert self.ending in (None, self.offer.ending)
        self.ending = self.offer.ending

    @invariant()
    def a_silent_worker_is_never_seen_running(self):
        silence = self.now - self.heard
        assert silence <= LEASE or not isinstance(rules.observe(self.offer, self.now, WALL), o.Running)
        assert silence < LEASE + WINDOW or self.offer.ending


TestUnreliableNetwork = UnreliableNetwork.TestCase
TestUnreliableNetwork.settings = settings(max_examples=150, stateful_step_count=20)


@pytest.mark.parametrize(
    ("shape", "fields", "now", "reason"),
    [
        (m.Heartbeat, {"token": 2}, 0, Reason.STALE_TOKEN),
        (m.Heartbeat, {"sequence": 3}, 0, Reason.OUT_OF_ORDER),
        (m.Heartbeat, {"sequence": 1, "progress": True}, 0, Reason.ALTERED_DUPLICATE),
        (m.Cancelled, {"sequence": 1}, 0, Reason.ALTERED_DUPLICATE),
        (m.Complete, {"bundle": None}, LEASE + 1, Reason.LEASE_EXPIRED),
        (m.Complete, {"bundle": A}, 0, Reason.UNKNOWN_BUNDLE),
        (m.Cancelled, {}, 0, Reason.NOT_CANCELLED),
        (m.Reattach, {"nonce": "a" * 16}, LEASE + WINDOW, Reason.OVER),
    ],
)
def test_a_refusal_names_its_reason(shape, fields, now, reason):
    with pytest.raises(Stale) as refusal:
        after(rules.expire_if_lost(after(HELD, m.Heartbeat), now), shape, now, **fields)
    assert refusal.value.reason is reason


def test_a_plain_heartbeat_renews_the_lease_but_is_not_progress():
    offer = after(after(HELD, m.Heartbeat, 3, progress=True), m.Heartbeat, 8)
    assert rules.observe(offer, 15, WALL) == o.Running(
        started_at=WALL - timedelta(seconds=15), progress_at=WALL - timedelta(seconds=12)
    )


def test_only_a_valid_upload_renews_the_lease():
    upload = note(m.Upload, HELD, kind="bundle", digest=A)
    assert rules.renew_during_upload(HELD, upload, 9) == HELD.model_copy(update={"heard_at": 9})
    assert rules.renew_during_upload(HELD, upload, LEASE + 1) == HELD
    done, _ = rules.receive(HELD, upload, 1)
    assert rules.renew_during_upload(done, upload, 9) == done


def test_failure_leaves_the_last_checkpoint_but_completion_never_does():
    offer = after(after(HELD, m.Upload, kind="bundle", digest=A), m.Checkpoint, bundle=A)
    assert after(offer, m.Fail, code="timeout", detail="slow").files == A
    assert after(offer, m.Complete, bundle=None).files is None


def test_a_long_run_keeps_a_bounded_state():
    offer = HELD
    for number in range(100):
        offer = rules.remember_refusal(after(offer, m.Heartbeat), digest_of(bytes([number])))
    assert (len(offer.receipts), len(offer.noted)) == (rules.RECEIPTS_KEPT, rules.REFUSALS_KEPT)


@given(st.floats(-1e9, 1e9))
def test_an_outage_of_any_length_costs_a_worker_two_ticks_at_most(outage):
    assert 7 <= Uptime(seconds=7, ticked_at=1000).at(1000 + outage) <= 7 + 2 * TICK_SECONDS
