"""Feeds duplicated, late and reordered messages to the lease rules and both state machines."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from idkmesh.domain import events as e
from idkmesh.domain import observation as o
from idkmesh.domain.codes import Action, FailureCode, Verdict
from idkmesh.domain.next_step import Step
from idkmesh.domain.reducer import Journal, apply
from idkmesh.domain.states import LEASED_STATES, NEEDS_A_PERSON, RunState, State
from idkmesh.policy.lifecycle import before_run, lease
from idkmesh.policy.lifecycle.steps import next_step
from idkmesh.presentation.choices import choices
from idkmesh.presentation.next_commands import next_commands
from tests.support.lifecycle import DIGEST, NOW, PERSON, DelegationDriver, bundle, profile

FOUND, COMPLETED = o.Found(handle="handle"), o.Completed(evidence="exit code 0")
RUNNING = o.Running(started_at=NOW, progress_at=NOW)
OVERDUE, ASKED = o.Overdue(code=FailureCode.TIMEOUT, detail="Too long"), o.Asked(question="Which?")
PAUSED = o.Paused(question="Which?", occasion="first", since=NOW)
OBSERVATIONS = st.one_of(
    st.sampled_from([FOUND, COMPLETED]),
    st.sampled_from([PAUSED, PAUSED.model_copy(update={"occasion": "second"})]),
    st.sampled_from(
        [o.Absent(), o.Unknown(detail="No reply"), o.Silent(), o.Waiting(), RUNNING, OVERDUE, ASKED]
    ),
    st.builds(o.Failed, code=st.sampled_from(FailureCode), detail=st.just("It went wrong")),
    st.just(RUNNING.model_copy(update={"checkpoint": bundle("half")})),
)
PRESENTED = {State.VERIFIED, State.AWAITING_HUMAN_DECISION}


class DelegationMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.process = DelegationDriver(
            profile("small"), profile("other"), policy={"limits": {"max_runs": 20}}
        )
        self.d, self.journal = self.process.d, self.process.journal
        self.in_flight = []
        # The test's own record of the runs whose completion arrived under their current lease.
        self.completed = set()
        self.passed = set()
        self.sent = []
        self.process.start()

    @rule()
    def control_takes_its_step(self):
        match next_step(self.d):
            case Step.ROUTE | Step.ADMIT:
                self.process.admit()
            case Step.DISPATCH:
                before_run.dispatch(self.journal, DIGEST, ())
            case Step.ANSWER:
                self.control_sends_an_answer()
            case Step.PRESENT:
                self.process.present()
            case Step.PUBLISH:
                self.journal.add(e.BranchCreated(branch="branch", commit="0" * 40))

    @rule(news=OBSERVATIONS, at_once=st.booleans())
    def a_worker_reports(self, news, at_once):
        run = self.d.runs[-1]
        self.in_flight.append(
            report := o.Report(delegation=self.d.id, run=run.id, token=run.token, news=news)
        )
        if at_once:
            self.deliver(report)

    @rule(action=st.sampled_from(Action), flag=st.booleans(), at_once=st.booleans())
    def a_person_signs(self, action, flag, at_once):
        self.in_flight.append(signal := self.process.signal(action, text=f"at {self.d.seq}", stopped=flag))
        if at_once:
            self.deliver(signal)

    @precondition(lambda self: self.in_flight)
    @rule(data=st.data())
    def any_message_arrives_again_or_late(self, data):
        self.deliver(data.draw(st.sampled_from(self.in_flight)))

    @precondition(lambda self: self.in_flight)
    @rule(data=st.data())
    def a_stranger_sends_a_signal(self, data):
        signal, turn = self.process.signal(data.draw(st.sampled_from(Action)), text="words"), self.d.turn
        self.process.deliver(signal, signer=None)
        assert self.d.turn == turn

    @precondition(lambda self: self.d.reason == "question_pending")
    @rule()
    def a_person_answers(self):
        self.in_flight.append(signal := self.process.signal(Action.ANSWER, text=f"answer {self.d.seq}"))
        self.deliver(signal)

    @rule()
    def control_sends_an_answer(self):
        if lease.send_answer(self.journal):
            assert not self.d.cancelling and self.d.live_run.state not in LEASED_STATES
            self.sent.append(self.d.live_run.pause.answer)

    @rule(late=st.integers(0, 2))
    def a_lease_runs_out(self, late):
        lease.expire_lease(self.journal, self.d.turn - late)

    @rule(data=st.data())
    def discovery_answers_for_any_run(self, data):
        self.process.discover(data.draw(st.sampled_from(self.d.runs[-2:])).id)

    @rule(data=st.data(), verdict=st.sampled_from(Verdict))
    def the_verifier_answers_for_any_run(self, data, verdict):
        run = data.draw(st.sampled_from(self.d.runs[-2:]))
        if verdict is Verdict.PASSED:
            self.passed.add(run.id)
        self.process.judge(verdict, candidate=bundle(run.id).digest)

    def deliver(self, message):
        if not isinstance(message, o.Report):
            return self.process.deliver(message, PERSON)
        run = self.d.run(message.run)
        stale, turn = message.token != run.token or not run.is_live, self.d.turn
        if message.news == COMPLETED and not stale and run.state in LEASED_STATES:
            self.completed.add(run.id)
        lease.accept(self.journal, message, self.process.connections)
        assert not stale or self.d.turn == turn
        return None

    @invariant()
    def nothing_succeeds_without_an_accepted_result(self):
        assert {run.id for run in self.d.runs if run.state is RunState.SUCCEEDED} == self.completed
        assert all(run.id in self.completed for run in self.d.runs if run.candidate)
        if self.d.state in PRESENTED or self.d.approval:
            assert self.d.candidate_run.id in self.passed and self.d.candidate_run.is_verified

    @invariant()
    def one_run_is_live_and_it_holds_the_slot(self):
        assert all(not run.is_live for run in self.d.runs[:-1])
        assert bool(self.d.reservation) == (bool(self.d.live_run) or self.d.state is State.ADMITTED)
        assert len({run.dispatch.id for run in self.d.runs}) == len(self.d.runs)
        assert self.d.is_open or not self.d.live_run

    @invariant()
    def a_paused_run_waits_for_a_person_and_each_answer_is_sent_once(self):
        assert len(set(self.sent)) == len(self.sent)
        if (run := self.d.runs[-1]).is_paused:
            assert self.d.reservation and not run.pause.until
            assert run.pause.answer or (self.d.state, self.d.reason) == (State.BLOCKED, "question_pending")

    @invariant()
    def every_wait_offers_a_choice_and_commands_match_the_pages(self):
        offered = choices(self.d)
        assert offered or self.d.state not in NEEDS_A_PERSON
        suggested = {does for _, does in next_commands(self.d)}
        assert all(choice.does in suggested for choice in offered.values())

    def teardown(self):
        first, *rest = self.journal.events
        rebuilt = Journal.begin(first, NOW).delegation
        for event in rest:
            apply(rebuilt, event, NOW)
        assert rebuilt == self.d


TestDelegationMachine = DelegationMachine.TestCase
TestDelegationMachine.settings = settings(max_examples=120, stateful_step_count=60)


def test_every_run_state_is_reachable():
    paths = [
        [
            RUNNING.model_copy(update={"checkpoint": bundle("half")}),
            o.Silent(),
            o.Unknown(detail="No reply"),
            FOUND,
            COMPLETED,
        ],
        [RUNNING, OVERDUE, o.Absent()],
        [o.Failed(code=FailureCode.AGENT_FAILED, detail="It died")],
        [ASKED],
    ]
    seen = set()
    for path in paths:
        process = DelegationDriver()
        process.admit()
        before_run.dispatch(process.journal, DIGEST, ())
        for news in (o.Waiting(), FOUND, *path):
            process.report(news)
            seen.add(process.d.runs[0].state)
        process.decide(Action.CANCEL)
        seen.add(process.d.runs[0].state)
    assert seen == set(RunState)
