"""Reports spans, metrics and logs.

They hold only ids, codes, counts and times, never text from users, agents or errors.
"""

import hashlib
import time
from collections.abc import Mapping
from datetime import datetime

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import NonRecordingSpan, SpanContext, StatusCode, TraceFlags

from idkmesh.domain import events as e
from idkmesh.domain.reducer import Journal
from idkmesh.domain.states import State
from idkmesh.telemetry.providers import providers, root_ids

Facts = Mapping[str, str | int | float | None]

_STATE_BUCKETS = (0.1, 1, 10, 60, 300, 1800, 3600, 4 * 3600, 86_400, 7 * 86_400)


def _ids(delegation: str) -> tuple[int, int]:
    """The trace id and root span id.

    They are derived from the delegation's id, so all processes report to the same trace.
    """
    digest = hashlib.sha256(delegation.encode()).digest()
    return int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])


def _attributes(facts: Facts) -> dict[str, str | int | float]:
    return {
        name if "." in name else f"idkmesh.{name}": str(value) if isinstance(value, str) else value
        for name, value in facts.items()
        if value is not None
    }


class Reporter:
    """Sends the telemetry of delegations to OpenTelemetry."""

    def __init__(self) -> None:
        self._providers = traces, metrics, logs = providers()
        self._sampler = traces.sampler
        self._tracer, self._logger, meter = (
            traces.get_tracer("idkmesh"),
            logs.get_logger("idkmesh"),
            metrics.get_meter("idkmesh"),
        )
        self._events = meter.create_counter("idkmesh.events", "{event}", "Events stored, by type")
        self._runs = meter.create_counter("idkmesh.runs", "{run}", "Runs ended, by state and failure")
        self._verdicts = meter.create_counter("idkmesh.verdicts", "{verdict}", "Verdicts given")
        self._cost = meter.create_counter("idkmesh.cost", "USD", "What runs and reviews cost")
        self._tokens = meter.create_counter("idkmesh.tokens", "{token}", "Model tokens used")
        self._state_durations = meter.create_histogram(
            "idkmesh.state.duration",
            "s",
            "Time spent in a state",
            explicit_bucket_boundaries_advisory=_STATE_BUCKETS,
        )

    def root(self, delegation: str, began: float) -> None:
        token = root_ids.set(_ids(delegation))
        try:
            attributes = _attributes({"delegation": delegation})
            self._tracer.start_span(
                "delegate", Context(), attributes=attributes, start_time=int(began * 1e9)
            ).end()
        finally:
            root_ids.reset(token)

    def span(
        self,
        delegation: str,
        name: str,
        began: float,
        ended: float | None = None,
        facts: Facts | None = None,
        error: str | None = None,
    ) -> None:
        """Report a finished span.

        The span is created only now, from its start and end times, so it can cover weeks and begin in another
        process.
        """
        attributes = _attributes({"delegation": delegation, **(facts or {}), "error.type": error})
        span = self._tracer.start_span(
            name, self._context(delegation), attributes=attributes, start_time=int(began * 1e9)
        )
        if error:
            span.set_status(StatusCode.ERROR)
        span.end(int((ended or time.time()) * 1e9))

    def committed(self, journal: Journal, previous_state: State, since: datetime) -> None:
        d = journal.delegation
        if d.since != since:
            self.span(
                d.id,
                f"workflow {previous_state}",
                since.timestamp(),
                d.since.timestamp(),
                {"next_state": d.state, "reason": d.reason},
            )
            self._state_durations.record(
                (d.since - since).total_seconds(), _attributes({"state": previous_state})
            )
        for seq, event in enumerate(journal.events, d.seq - len(journal.events) + 1):
            run = (
                event.dispatch.run
                if isinstance(event, e.Dispatched | e.Submitted)
                else getattr(event, "run", None)
            )
            self._events.add(1, _attributes({"event": event.type}))
            self._logger.emit(
                timestamp=int(journal.now.timestamp() * 1e9),
                context=self._context(d.id),
                severity_number=SeverityNumber.WARN
                if isinstance(event, e.Blocked | e.Ignored)
                else SeverityNumber.INFO,
                body=event.type,
                attributes=_attributes(
                    {"delegation": d.id, "seq": seq, "run": run, "state": d.state, "reason": d.reason}
                ),
            )
            self._count(journal, event)

    def flush(self) -> None:
        for provider in self._providers:
            provider.force_flush()

    def _count(self, journal: Journal, event: e.Event) -> None:
        if not isinstance(event, e.AgentCompleted | e.RunEnded | e.VerificationCompleted | e.ReviewCompleted):
            return
        run = journal.delegation.run(event.run)
        labels: Facts = {"connection": run.connection, "tier": run.tier}
        if isinstance(event, e.VerificationCompleted):
            self._verdicts.add(1, _attributes({**labels, "verdict": event.result.verdict}))
            return
        if isinstance(event, e.ReviewCompleted):
            labels, usage = {**labels, "connection": event.review.reviewer}, event.review.usage
        else:
            usage = event.usage
            self._runs.add(1, _attributes({**labels, "state": run.state, "failure": run.failure}))
        self._cost.add(usage.cost_usd, _attributes(labels))
        for direction, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            self._tokens.add(tokens, _attributes({**labels, "direction": direction}))

    def _context(self, delegation: str) -> Context:
        trace_id, span_id = _ids(delegation)
        sampled = (
            self._sampler.should_sample(Context(), trace_id, "delegate").decision
            is Decision.RECORD_AND_SAMPLE
        )
        flags = TraceFlags(TraceFlags.SAMPLED if sampled else TraceFlags.DEFAULT)
        return trace.set_span_in_context(
            NonRecordingSpan(SpanContext(trace_id, span_id, True, flags)), Context()
        )
