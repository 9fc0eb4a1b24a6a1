"""Limits on memory, processes and disk, enforced by sampling, which needs neither root nor cgroups."""

import asyncio
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from idkmesh.execution.sandbox.launch import Limits, StopReason

if TYPE_CHECKING:
    import psutil

SAMPLE_SECONDS = 0.25
REST_PER_WORK = 50
"""The pause after a sample, as a multiple of its CPU time. Sampling then takes about 2% of a core."""
MAX_REST_SECONDS = 2.0
WALK_SECONDS = 60.0


class ResourceMonitor:
    """Samples one launch's use of memory, processes and disk against its limits."""

    def __init__(self, limits: Limits, scratch: Path, folders: Sequence[Path]) -> None:
        """`scratch` must be new: its ctime gives the start time on the file system's own clock."""
        self._limits = limits
        self._folders = [scratch, *folders]
        self._started_ns = scratch.stat().st_ctime_ns
        self._volumes = {folder.stat().st_dev: folder for folder in self._folders}.values()
        self._used = [shutil.disk_usage(volume).used for volume in self._volumes]
        self._written_upper_bound = 0
        self._walked = time.monotonic()

    async def exceeded(self, root_pid: int) -> StopReason:
        """Returns when the processes beneath `root_pid` pass a limit."""
        rest = SAMPLE_SECONDS
        while True:
            await asyncio.sleep(rest)
            reason, cost = await asyncio.to_thread(self._timed_sample, root_pid)
            if reason:
                return reason
            rest = min(max(SAMPLE_SECONDS, cost * REST_PER_WORK), MAX_REST_SECONDS)

    def _timed_sample(self, root_pid: int) -> tuple[StopReason | None, float]:
        import psutil

        began = time.thread_time()
        try:
            processes = psutil.Process(root_pid).children(recursive=True)
        except psutil.Error:
            processes = []
        return self._sample(processes), time.thread_time() - began

    def _sample(self, processes: Sequence["psutil.Process"]) -> StopReason | None:
        if len(processes) > self._limits.processes:
            return "processes"
        # RSS is cheap but counts shared pages in every process, so confirm an excess with PSS.
        if all(sum(_memory(processes, exact)) > self._limits.memory_bytes for exact in (False, True)):
            return "memory"
        return "disk" if self.disk_exceeded([process.pid for process in processes]) else None

    def disk_exceeded(self, pids: Sequence[int] = ()) -> bool:
        """Whether the command has written more than its disk limit.

        Adding up the files is slow, so that is done only once a minute, or when the file systems have grown enough
        that the limit may have been passed.
        """
        with suppress(OSError):  # A folder may be deleted under the command.
            before, self._used = self._used, [shutil.disk_usage(volume).used for volume in self._volumes]
            self._written_upper_bound += sum(
                max(0, now - then) for now, then in zip(self._used, before, strict=True)
            )
        if (
            self._written_upper_bound <= self._limits.disk_bytes
            and time.monotonic() - self._walked < WALK_SECONDS
        ):
            return False
        written, saw_all = self._written(pids)
        self._written_upper_bound = written if saw_all else max(written, self._written_upper_bound)
        self._walked = time.monotonic()
        return self._written_upper_bound > self._limits.disk_bytes

    def _written(self, pids: Sequence[int]) -> tuple[int, bool]:
        """The size of the files written since the start, and whether every folder could be read."""
        sizes = {(file.st_dev, file.st_ino): file.st_blocks * 512 for file in _deleted_but_open(pids)}
        saw_all = True
        waiting = [str(folder) for folder in self._folders]
        while waiting:
            try:
                for entry in list(os.scandir(waiting.pop())):
                    with suppress(FileNotFoundError):
                        file = entry.stat(follow_symlinks=False)
                        if file.st_ctime_ns > self._started_ns:
                            sizes[file.st_dev, file.st_ino] = file.st_blocks * 512
                        if entry.is_dir(follow_symlinks=False):
                            waiting.append(entry.path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                saw_all = False
        return sum(sizes.values()), saw_all


def _memory(processes: Sequence["psutil.Process"], exact: bool) -> Iterator[int]:
    import psutil

    for process in processes:
        size = 0
        with suppress(psutil.Error):
            size = process.memory_info().rss
            if exact:
                size = getattr(process.memory_full_info(), "pss", size)
        yield size


def _deleted_but_open(pids: Sequence[int]) -> Iterator[os.stat_result]:
    for pid in pids:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if (file := descriptor.stat()).st_nlink == 0:
                        yield file
