"""Translates the way in which a local agent's process ended into the result of its run."""

import re
from collections.abc import Mapping

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.jobs import Dispatch
from idkmesh.domain.observation import Asked, Completed, Ending, Failed
from idkmesh.execution.run_folder import ProcessExit
from idkmesh.policy.timeouts import past_deadline

_FAILURE_BY_STOP_REASON: Mapping[str, tuple[FailureCode, str]] = {
    "lease": (
        FailureCode.WORKER_LOST,
        "No worker came back within the recovery window, so the agent was stopped",
    ),
    "signal": (FailureCode.WORKER_LOST, "The run's supervisor was told to stop"),
    "full_disk": (FailureCode.WORKER_LOST, "The agent failed while the host's disk was full"),
    "companion": (FailureCode.TOOL_FAILURE, "The model gateway stopped the agent"),
    "memory": (FailureCode.AGENT_FAILED, "The agent passed its `memory` limit"),
    "processes": (FailureCode.AGENT_FAILED, "The agent passed its `processes` limit"),
    "disk": (FailureCode.AGENT_FAILED, "The agent passed its `disk` limit"),
}
_CANNOT_EXECUTE = (126, 127)
_CANNOT_OPEN_SCRIPT = re.compile(r"\S+: (0: [Cc]an(not|'t) open|can't open file) '?/(?!idkmesh/)")


def ending_of(dispatch: Dispatch, outcome: ProcessExit | None, question: str, output: str) -> Ending:
    if outcome is None:
        return Failed(code=FailureCode.WORKER_LOST, detail="The run's supervisor or its machine died")
    if outcome.error:
        return Failed(code=FailureCode.SANDBOX_FAILURE, detail=outcome.error)
    if outcome.stopped_by == "timeout":
        return Failed(code=FailureCode.TIMEOUT, detail=past_deadline(dispatch))
    if outcome.stopped_by:
        code, detail = _FAILURE_BY_STOP_REASON[outcome.stopped_by]
        return Failed(code=code, detail=detail, output=output)
    if question:
        return Asked(question=question)
    if outcome.code == 0:
        return Completed(evidence="The agent exited with code 0")
    last_line = output.strip().rpartition("\n")[2][:300]
    if outcome.code in _CANNOT_EXECUTE or _CANNOT_OPEN_SCRIPT.match(last_line):
        detail = f"A program could not be run ({last_line}). If it exists, add its folder to the connection's `read`"
        return Failed(code=FailureCode.TOOL_FAILURE, detail=detail, output=output)
    detail = f"The agent exited with code {outcome.code}" + (f": {last_line}" if last_line else "")
    return Failed(code=FailureCode.AGENT_FAILED, detail=detail, output=output)
