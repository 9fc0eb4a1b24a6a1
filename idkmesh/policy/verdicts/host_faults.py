"""Decides whether the host, and not the code, caused a failure. Output alone never decides; measurements do."""

import re
from dataclasses import dataclass

from idkmesh.policy.verdicts.check_results import CheckResult

_MIB = 1024**2
_FULL_BYTES = _MIB
_NEARLY_FULL_BYTES = 1024 * _MIB
_NEARLY_FULL_SHARE = 0.2
_SIGKILL = 137
_KILLED = (129, 130, _SIGKILL, 143)
_SHORTEST_PAUSE_SECONDS = 2

_NO_SPACE = re.compile(r"(?i)no space left|ENOSPC|quota exceeded|disk (is )?full|not enough (disk )?space")
_OTHER_TROUBLE = re.compile(
    r"(?i)cannot allocate|out of memory|MemoryError|ENOMEM|\bkilled\b|SIGKILL|SIGTERM|code 1(37|43)\b"
    r"|timed out|TimeoutE|stopped at its|too many open files|temporarily unavailable|input/output error"
    r"|connection (refused|reset)|ECONN(REFUSED|RESET)|network is unreachable|name resolution"
)


@dataclass(frozen=True)
class Volume:
    """The lowest free space that a file system had while a command ran."""

    free_bytes: int
    total_bytes: int
    has_free_inodes: bool = True

    @property
    def is_full(self) -> bool:
        return self.free_bytes < _FULL_BYTES or not self.has_free_inodes

    @property
    def is_nearly_full(self) -> bool:
        return self.free_bytes < min(_NEARLY_FULL_BYTES, self.total_bytes * _NEARLY_FULL_SHARE)


@dataclass(frozen=True)
class HostState:
    """What idkmesh measured of the host while a command ran."""

    volumes: tuple[Volume, ...] = ()
    paused_seconds: float = 0
    """The longest time for which idkmesh itself did not run."""
    ran_out_of_memory: bool = False


def host_fault(host: HostState, result: CheckResult) -> str | None:
    """The cause and the remedy, if the measurements show that this result says nothing about the code."""
    failed = result.exit_code != 0 or result.red("")
    lacked_space = failed and _NO_SPACE.search(_printed(result))
    for volume in host.volumes if result.stopped_by != "disk" else ():
        # A full disk also truncates reports, so even a passing run cannot be read.
        if volume.is_full or (volume.is_nearly_full and lacked_space):
            left = f"{volume.free_bytes // _MIB} MB" if volume.has_free_inodes else "no inodes"
            return f"The disk that holds idkmesh's home had {left} free. Make room, for example with `idkmesh gc`."
    if host.ran_out_of_memory and result.exit_code == _SIGKILL:
        return "The host ran out of memory and killed the command. Free some memory."
    long_pause = host.paused_seconds > max(_SHORTEST_PAUSE_SECONDS, result.seconds / 4)
    if result.stopped_by == "timeout" and long_pause:
        return (
            f"The host was suspended or frozen for {host.paused_seconds:.0f} s of the command's time limit."
        )
    return None


def was_killed(result: CheckResult) -> bool:
    """Whether the command ended by a signal that usually comes from outside."""
    return result.exit_code in _KILLED


def hints_at_host(result: CheckResult) -> bool:
    """Whether the output suggests that the host caused the failure.

    The code under test can fake such output, so it only justifies another run.
    """
    printed = _printed(result)
    return bool(
        result.stopped_by or was_killed(result) or _NO_SPACE.search(printed) or _OTHER_TROUBLE.search(printed)
    )


def _printed(result: CheckResult) -> str:
    return "\n".join((result.output, *result.messages.values()))
