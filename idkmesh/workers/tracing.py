"""Reports a span for every activity.

Temporal's own interceptor is not used, because it copies error messages, which can quote agents, into spans.
"""

import time
from typing import Any

from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from idkmesh.telemetry import reporter


class _Traced(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info, began, error = activity.info(), time.time(), None
        try:
            return await super().execute_activity(input)
        except Exception as failure:
            error = type(failure).__name__
            raise
        finally:
            if report := reporter():
                facts: dict[str, str | int] = {"queue": info.task_queue, "attempt": info.attempt}
                report.span(
                    info.workflow_id or "", f"activity {info.activity_type}", began, facts=facts, error=error
                )


class _Tracing(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Traced(next)


def interceptors() -> list[Interceptor]:
    return [_Tracing()] if reporter() else []
