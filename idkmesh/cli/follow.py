"""Showing a delegation's progress on standard error until it ends or needs a person."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import nullcontext

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from idkmesh.cli.terminal import console, notice, say
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.next_step import Step
from idkmesh.policy.lifecycle.steps import next_step
from idkmesh.presentation.event_text import DOING, event_text
from idkmesh.presentation.progress import progress_line
from idkmesh.service.delegations.progress import progress_of
from idkmesh.service.delegations.watch import changes, is_idle
from idkmesh.service.installation import Installation
from idkmesh.workers.embedded.service_info import read_service_info

_LOG_SECONDS = 30


async def follow(
    installation: Installation, d: Delegation, timeout: float | None = None, after: int = 0
) -> Delegation:
    """Print progress, and return the delegation when it becomes idle or the time-out passes."""
    stderr_console = console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    spinner = Progress(*columns, console=stderr_console, transient=True)
    task, watching = spinner.add_task(""), asyncio.create_task(_warn_if_service_stops(installation))

    def show(text: str) -> None:
        if stderr_console.is_terminal:
            spinner.update(task, description=text)
        else:
            say(f"  {text}", stderr=True)

    # Report less often when the output is not a terminal, because each report is then a new line.
    pause = 1 if stderr_console.is_terminal else _LOG_SECONDS
    reporting = asyncio.create_task(_report_progress(installation, lambda: d, show, pause))
    try:
        with spinner if stderr_console.is_terminal else nullcontext():
            async with asyncio.timeout(timeout):
                async for d, entries in changes(installation, d.id, after):  # noqa: B020
                    for line, style in (event_text(d, entry.event()) for entry in entries):
                        if style != "dim":
                            say(f"  {line}", style, stderr=True)
                    if is_idle(d):
                        break
                    spinner.reset(task, description=DOING.get(next_step(d), "working"))
    except TimeoutError:
        pass
    except asyncio.CancelledError:
        notice(
            f"Detached; the work goes on. Follow it with `idkmesh wait {d.id}`, or `idkmesh cancel {d.id}`."
        )
        raise
    finally:
        watching.cancel()
        reporting.cancel()
    return d


async def _report_progress(
    installation: Installation, current: Callable[[], Delegation], show: Callable[[str], None], pause: float
) -> None:
    offered, shown_at = None, -math.inf
    while True:
        await asyncio.sleep(1)
        d = current()
        if not (running := [each for each in progress_of(installation, d) if each.is_running]):
            continue
        is_verifying = next_step(d) is Step.VERIFY
        if is_verifying and offered != d.subject:
            offered = d.subject
            say(f"  Read the change meanwhile: idkmesh diff {d.id}", stderr=True)
        if time.monotonic() - shown_at >= pause:
            shown_at = time.monotonic()
            first = next((each for each in running if each.purpose == "candidate"), running[0])
            doing = "" if is_verifying else f"{DOING.get(next_step(d), 'working')}; "
            show(doing + progress_line(first))


async def _warn_if_service_stops(installation: Installation) -> None:
    while installation.is_multi_host or read_service_info(installation.home):
        await asyncio.sleep(1)
    notice("The service was stopped. The delegation continues after `idkmesh up`; Ctrl-C detaches.")
