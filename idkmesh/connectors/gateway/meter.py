"""Enforces a run's spending allowance, and ends the run when the model server keeps failing."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count

from idkmesh.connectors.gateway.record import Recorder
from idkmesh.connectors.gateway.requests import Denied
from idkmesh.connectors.models.failures import PERMANENT_FAILURES, ModelError
from idkmesh.connectors.models.usage import Charge
from idkmesh.domain.codes import FailureCode

_DENIALS_RECORDED = 100


class SpendMeter:
    """Tracks the cost of one run's requests, and sets `halted` when the run must stop."""

    def __init__(self, recorder: Recorder, allowance_usd: float | None, max_outage_seconds: float) -> None:
        self.halted = asyncio.Event()
        self._recorder = recorder
        self._allowance = float("inf") if allowance_usd is None else allowance_usd
        self._max_outage_seconds = max_outage_seconds
        self._spent = 0.0
        self._highest_cost = 0.0
        self._in_flight: dict[int, float] = {}
        self._settled = asyncio.Event()
        self._numbers = count(1)
        self._denials = count(1)
        self._failing_since: float | None = None

    async def open(self, estimate: Charge) -> int:
        """Reserve a request's estimated cost, and return the request's number.

        When the run has nearly spent its allowance, a request waits until the earlier ones have finished.
        """
        while self._in_flight and self._spent + sum(self._in_flight.values()) >= self._allowance:
            await self._next_settlement()
        # Refuse this request if earlier ones have used up the allowance. The reply that went over the allowance was
        # still delivered, because it might have been the last one that the agent needed.
        if round(self._spent, 9) >= self._allowance:
            detail = f"The agent spent ${self._spent:.2f} of the ${self._allowance:.2f} that it was allowed"
            self._halt(ModelError(FailureCode.BUDGET_EXHAUSTED, detail))
        if self.halted.is_set():
            raise Denied(402, "This run has been stopped.")
        number = next(self._numbers)
        # Log an estimated cost now. If this process dies before `settle` logs the real cost, the estimate is
        # charged.
        reserved = replace(estimate, cost_usd=max(estimate.cost_usd, self._highest_cost))
        try:
            self._recorder.write("sent", number, reserved)
        except OSError as error:
            self._halt(ModelError(FailureCode.SANDBOX_FAILURE, f"Spending cannot be recorded: {error}"))
            raise Denied(507, "The gateway cannot keep its record.") from None
        self._in_flight[number] = reserved.cost_usd
        return number

    def settle(self, number: int, charge: Charge, failure: ModelError | None, *, answered: bool) -> None:
        """Replace a request's reservation with its actual charge, and halt the run if its failure is permanent."""
        reserved = self._in_flight.pop(number)
        if charge.estimated and (failure or not answered):  # The reply was cut off, so its cost is unknown.
            charge = replace(charge, cost_usd=max(charge.cost_usd, reserved))
        self._spent += charge.cost_usd
        self._highest_cost = max(self._highest_cost, charge.cost_usd)
        self._settled.set()
        with suppress(OSError):
            self._recorder.write("answered" if answered else "abandoned", number, charge, failure)
        if not failure:
            self._failing_since = None
            return
        self._failing_since = self._failing_since or time.monotonic()
        failing_for = time.monotonic() - self._failing_since + (failure.retry_after_seconds or 0)
        # Stop the run only for a permanent failure or a long outage. During a short outage the agent retries by
        # itself and keeps its conversation, which a new run would lose.
        if failure.code in PERMANENT_FAILURES or failing_for >= self._max_outage_seconds:
            self._halt(failure)

    def record_denial(self, denied: Denied) -> None:
        """Record a request that the gateway refused."""
        if next(self._denials) <= _DENIALS_RECORDED:
            with suppress(OSError):
                self._recorder.write(
                    "denied", failure=ModelError(FailureCode.CONFIGURATION_ERROR, str(denied))
                )

    async def all_settled(self) -> None:
        while self._in_flight:
            await self._next_settlement()

    async def _next_settlement(self) -> None:
        self._settled.clear()
        await self._settled.wait()

    def _halt(self, failure: ModelError) -> None:
        if not self.halted.is_set():
            self.halted.set()
            with suppress(OSError):
                self._recorder.write("halted", failure=failure)
