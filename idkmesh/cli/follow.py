"""Live progress, on standard error, until a delegation comes to rest."""

import asyncio
from contextlib import nullcontext

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from idkmesh.cli.terminal import console, notice, say
from idkmesh.domain.delegation import Delegation
from idkmesh.policy.lifecycle.steps import next_step
from idkmesh.presentation.event_text import DOING, event_text
from idkmesh.service.delegations.watch import changes, is_idle
from idkmesh.service.installation import Installation
from idkmesh.workers.embedded.service_info import read_service_info


async def follow(
    installation: Installation, d: Delegation, timeout: float | None = None, after: int = 0
) -> Delegation:
    """The delegation at rest, or as it stands when the time is up."""
    errors = console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    spinner = Progress(*columns, console=errors, transient=True)
    task, watching = spinner.add_task(""), asyncio.create_task(_tell_when_down(installation))
    try:
        with spinner if errors.is_terminal else nullcontext():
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
    return d


async def _tell_when_down(installation: Installation) -> None:
    while installation.is_multi_host or read_service_info(installation.home):
        await asyncio.sleep(1)
    notice("The service was stopped. This goes on after `idkmesh up`; Ctrl-C detaches.")
