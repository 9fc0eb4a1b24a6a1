"""Errors that reach a person. Each message names the cause and the remedy."""

from idkmesh.domain.codes import FailureCode


class IdkmeshError(Exception):
    """An expected error.

    The CLI and API show its message without a traceback; activities record it as a failure.
    """

    exit_code = 1
    retry_after_seconds: float | None = None

    def __init__(self, message: str, code: FailureCode) -> None:
        super().__init__(message)
        self.code = code


class UsageError(IdkmeshError):
    """Wrong usage or configuration."""

    exit_code = 2

    def __init__(self, message: str, code: FailureCode = FailureCode.CONFIGURATION_ERROR) -> None:
        super().__init__(message, code)


class Refused(IdkmeshError):
    """A well-formed request that the present state or policy does not allow."""

    def __init__(self, message: str, code: FailureCode = FailureCode.POLICY_DENIED) -> None:
        super().__init__(message, code)
