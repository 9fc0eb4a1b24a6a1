"""Reads a run's closing words, and the cause of its failure, from its transcript."""

from __future__ import annotations

from typing import TYPE_CHECKING

from idkmesh.connectors.gateway.driver import GatewayDriver
from idkmesh.connectors.gateway.record import RECORD_NAME, Record
from idkmesh.connectors.presets.transcripts import closing_words, transcript
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.observation import Ending, Failed
from idkmesh.execution.output import tail

if TYPE_CHECKING:
    from idkmesh.execution.run_folder import RunFolder

_LOG_BYTES = 256 * 1024
_OUTPUT_CHARACTERS = 4000


class TranscribedDriver(GatewayDriver):
    """A local driver whose log may hold JSON events, which `transcripts` can read."""

    @property
    def title(self) -> str:
        return "The agent"

    def closing_words(self, folder: RunFolder) -> str:
        return closing_words(self.driver, tail(folder.log, _LOG_BYTES).split("\n"))

    def ending(self, folder: RunFolder, by_exit: Ending) -> Ending:
        return super().ending(
            folder, self._explained(folder, by_exit) if isinstance(by_exit, Failed) else by_exit
        )

    def _explained(self, folder: RunFolder, failed: Failed) -> Failed:
        """Replace the raw JSON output with a readable transcript, and refine the failure code.

        A program that failed before it used its model is a tool failure, so that the model is not blamed.
        """
        log = tail(folder.log, _LOG_BYTES) if failed.output else ""
        lines = list(transcript(self.driver, log.split("\n")))
        output, outcome = "\n".join(lines).strip()[-_OUTPUT_CHARACTERS:], folder.outcome()
        if failed.code is not FailureCode.AGENT_FAILED or not outcome or not outcome.code:
            return failed.model_copy(update={"output": output})
        # An ACP agent's error reply explains more than whatever the agent printed while it was exiting.
        errors = transcript(
            self.driver, (line for line in log.split("\n") if line.startswith('{"acp": "error"'))
        )
        last_line = (" ".join(errors) or output.rpartition("\n")[2])[:300]
        detail = f"{self.title} exited with code {outcome.code}" + (last_line and f": {last_line}")
        if (folder.path / RECORD_NAME).exists():
            used_model = bool(Record.read(folder.path).charges)
        else:
            used_model = any(line.startswith("> ") for line in lines) or bool(self.closing_words(folder))
        return Failed(
            code=failed.code if used_model else FailureCode.TOOL_FAILURE, detail=detail, output=output
        )
