"""Measures the host's free disk, memory kills and pauses while a command runs."""

import asyncio
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.host_faults import HostState, Volume, host_fault

_SAMPLE_SECONDS = 0.1


class HostFault(Exception):
    """A problem on the host made a check's result meaningless. The message gives the cause and the remedy."""


class HostMonitor:
    """Measures the host during a command, and raises `HostFault` if a problem on the host invalidates the result."""

    def __init__(self, *folders: Path) -> None:
        self._folders: Sequence[Path] = folders
        self._least: dict[Path, Volume] = {}
        self._sampled_at, self._longest_pause = time.monotonic(), 0.0
        self._memory_kills = _memory_kills()

    @contextmanager
    def sampling(self) -> Iterator[None]:
        async def keep_sampling() -> None:
            while True:
                await asyncio.sleep(_SAMPLE_SECONDS)
                self._sample()

        self._sample()
        task = asyncio.create_task(keep_sampling())
        try:
            yield
        finally:
            task.cancel()

    def raise_if_at_fault(self, result: CheckResult) -> None:
        self._sample()
        state = HostState(
            tuple(self._least.values()), self._longest_pause, _memory_kills() > self._memory_kills
        )
        if cause := host_fault(state, result):
            raise HostFault(cause)

    def _sample(self) -> None:
        before, self._sampled_at = self._sampled_at, time.monotonic()
        self._longest_pause = max(self._longest_pause, self._sampled_at - before)
        for folder in self._folders:
            with suppress(OSError):
                # Some file systems report no size or no count of inodes.
                if (disk := os.statvfs(folder)).f_blocks:
                    size = disk.f_frsize
                    now = Volume(
                        disk.f_bavail * size, disk.f_blocks * size, disk.f_favail > 0 or not disk.f_files
                    )
                    self._least[folder] = min(now, self._least.get(folder, now), key=_room)


def _room(volume: Volume) -> tuple[bool, int]:
    return volume.has_free_inodes, volume.free_bytes


def _memory_kills() -> int:
    """How many processes Linux has killed for lack of memory since it started; 0 on other systems."""
    with suppress(OSError):
        if found := re.search(rb"\noom_kill (\d+)", Path("/proc/vmstat").read_bytes()):
            return int(found[1])
    return 0
