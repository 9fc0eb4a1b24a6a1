"""The service: `up`, `down`, `status`, `drain` and `worker`."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from idkmesh.cli.options import Json
from idkmesh.cli.terminal import print_json, say
from idkmesh.domain.task_queues import WorkerRole

if TYPE_CHECKING:
    from idkmesh.service.installation import Installation
    from idkmesh.store.home import Home
    from idkmesh.workers.embedded.preloader import Preloader

_WEB_DELAY_SECONDS = 8


def up(
    foreground: Annotated[bool, typer.Option("--foreground", help="Stay attached, and log here.")] = False,
    json: Json = False,
) -> None:
    """Start the service. Other commands start it themselves when they need it."""
    import asyncio

    from idkmesh.service.installation import Installation

    if foreground:
        return supervise()
    installation = Installation()
    installation.live_registry.current()
    asyncio.run(installation.up())
    return _report(installation, json)


def supervise(preloader: "Preloader | None" = None) -> None:
    """Be the service's supervisor until the service is stopped."""
    import asyncio

    from idkmesh.service.installation import Installation
    from idkmesh.store.disk_space import require_free_space
    from idkmesh.workers.embedded.lifecycle import fetch_programs
    from idkmesh.workers.embedded.supervisor import ServiceSupervisor

    installation = Installation()
    require_free_space(installation.home.root)

    async def serve() -> None:
        config = installation.live_registry.last_valid().config
        temporal = await fetch_programs(config)
        await ServiceSupervisor(installation.home, config.service, temporal, preloader).serve()

    _start_logging()
    asyncio.run(serve())


def down(json: Json = False) -> None:
    """Stop the service. Open delegations continue when it next starts."""
    import asyncio

    from idkmesh.service.installation import Installation
    from idkmesh.workers.embedded.lifecycle import stop

    installation = Installation()
    asyncio.run(stop(installation.home))
    _report(installation, json)


def status(json: Json = False) -> None:
    """Say whether the service runs, and where."""
    from idkmesh.service.installation import Installation

    _report(Installation(), json)


def drain(
    off: Annotated[bool, typer.Option("--off", help="Dispatch again.")] = False, json: Json = False
) -> None:
    """Dispatch nothing new. Running work finishes, and new tasks queue."""
    from idkmesh.service.installation import Installation

    installation = Installation()
    installation.ledger.set_draining(not off)
    _report(installation, json)


def worker(
    role: Annotated[
        list[WorkerRole] | None, typer.Option(help="May be repeated. Default: all three.")
    ] = None,
    web_socket: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run a worker in the foreground: for a cluster, or one more for this home's service."""
    import asyncio

    from idkmesh.service.background.worker import work
    from idkmesh.service.installation import Installation
    from idkmesh.store.home import Home

    home = Home.from_environment()
    installation = Installation(home if web_socket is None else Home(home.root, may_be_made=False))

    async def serve() -> None:
        if web_socket is None:
            installation.live_registry.current()
            if not installation.cluster:
                await installation.up()
        extra_tasks = [] if web_socket is None else [_serve_web(installation.home, web_socket)]
        await work(installation, set(role or WorkerRole), *extra_tasks)
        # Exit without waiting for running activities. The next worker retries them, and waiting would only delay
        # that.
        sys.stderr.flush()
        os._exit(0)

    _start_logging()
    asyncio.run(serve())


async def _serve_web(home: "Home", descriptor: int) -> None:
    import asyncio
    from importlib import import_module

    os.set_inheritable(descriptor, False)
    # Importing the web framework would slow the first delegation, so wait for a request or for a few seconds. Until
    # the import is done, requests queue on the socket.
    loop, requested = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, requested.set)
    with suppress(TimeoutError):
        await asyncio.wait_for(requested.wait(), _WEB_DELAY_SECONDS)
    loop.remove_reader(descriptor)
    server = await asyncio.to_thread(import_module, "idkmesh.web.server")
    await server.serve(home, descriptor)


def _start_logging() -> None:
    import logging

    logging.basicConfig(format="%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s")


def _report(installation: "Installation", json: bool) -> None:
    from idkmesh.service.admin.status import status_of
    from idkmesh.workers.embedded.service_info import OUTDATED

    found: dict[str, Any] = status_of(installation)
    if json:
        return print_json(found)
    condition = "running, but not healthy" if found["faults"] else "running"
    say(f"The service is {condition if found['running'] else 'not running'}.", "bold")
    if temporal := found["temporal"]:
        say(f"  Temporal   {temporal['address']}" + (f", Web UI {temporal['ui']}" if temporal["ui"] else ""))
    if found["running"]:
        say(f"  HTTP       {found['web']}\n  Log        {found['log']}")
    say(
        f"  Home       {found['home']}\n  Open       {found['open']}, of which {found['at_work']} hold a slot"
    )
    for fault in found["faults"]:
        say(fault, "red")
    if found["outdated"]:
        say(OUTDATED, "yellow")
    if found["draining"]:
        say("The service is draining: nothing new is dispatched until `idkmesh drain --off`.", "yellow")
    if found["at_work"] and not found["running"]:
        say("Running agents continue for the recovery window. `idkmesh up` reattaches to them.", "yellow")
    return None
