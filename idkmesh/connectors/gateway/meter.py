"""Holds a run to its allowance, and ends it when going on is pointless."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count

from idkmesh.connectors.gateway.record import Recorder
from idkmesh.connectors.gateway.requests import Denied
from idkmesh.connectors.models.failures import LASTING, ModelError
from idkmesh.connectors.models.usage import Charge
from idkmesh.domain.codes import FailureCode

_DENIALS_RECORDED = 100


class SpendMeter:
    def __init__(self, recorder: Recorder, allowance_usd: float | None, patience_seconds: float) -> None:
        self.halted = asyncio.Event()
        self._recorder = recorder
        self._allowance = float("inf") if allowance_usd is None else allowance_usd
        self._patience = patience_seconds
        self._spent = 0.0
        self._dearest = 0.0
        self._in_flight: dict[int, float] = {}
        self._settled = asyncio.Event()
        self._numbers = count(1)
        self._denials = count(1)
        self._failing_since: float | None = None

    async def open(self, estimate: Charge) -> int:
        """The number of a request that may leave. Near the allowance they leave one at a time."""
        while self._in_flight and self._spent + sum(self._in_flight.values()) >= self._allowance:
            await self._next_settlement()
        # The reply that crosses the line is delivered: it may be the last that the agent needs.
        if round(self._spent, 9) >= self._allowance:
            detail = f"The agent spent ${self._spent:.2f} of the ${self._allowance:.2f} that it was allowed"
            self._halt(ModelError(FailureCode.BUDGET_EXHAUSTED, detail))
        if self.halted.is_set():
            raise Denied(402, "This run has been stopped.")
        number = next(self._numbers)
        # If the supervisor dies before `settle`, this record is what the request is charged.
        reserved = replace(estimate, cost_usd=max(estimate.cost_usd, self._dearest))
        try:
            self._recorder.write("sent", number, reserved)
        except OSError as error:
            self._halt(ModelError(FailureCode.SANDBOX_FAILURE, f"Spending cannot be recorded: {error}"))
            raise Denied(507, "The gateway cannot keep its record.") from None
        self._in_flight[number] = reserved.cost_usd
        return number

    def settle(self, number: int, charge: Charge, trouble: ModelError | None, *, answered: bool) -> None:
        reserved = self._in_flight.pop(number)
        if charge.estimated and (trouble or not answered):  # It was cut off, so its cost is unknown.
            charge = replace(charge, cost_usd=max(charge.cost_usd, reserved))
        self._spent += charge.cost_usd
        self._dearest = max(self._dearest, charge.cost_usd)
        self._settled.set()
        with suppress(OSError):
            self._recorder.write("answered" if answered else "abandoned", number, charge, trouble)
        if not trouble:
            self._failing_since = None
            return
        self._failing_since = self._failing_since or time.monotonic()
        failing_for = time.monotonic() - self._failing_since + (trouble.retry_after_seconds or 0)
        # An agent's own retries keep its context, so a short outage is left to them.
        if trouble.code in LASTING or failing_for >= self._patience:
            self._halt(trouble)

    def note(self, denied: Denied) -> None:
        if next(self._denials) <= _DENIALS_RECORDED:
            with suppress(OSError):
                self._recorder.write(
                    "denied", trouble=ModelError(FailureCode.CONFIGURATION_ERROR, str(denied))
                )

    async def all_settled(self) -> None:
        while self._in_flight:
            await self._next_settlement()

    async def _next_settlement(self) -> None:
        self._settled.clear()
        await self._settled.wait()

    def _halt(self, trouble: ModelError) -> None:
        if not self.halted.is_set():
            self.halted.set()
            with suppress(OSError):
                self._recorder.write("halted", trouble=trouble)
