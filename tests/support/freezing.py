"""Freezing an installation's processes, as a hang or a sleeping machine does."""

from contextlib import contextmanager, suppress

import psutil

from idkmesh.execution.run_folder import RunFolder
from idkmesh.workers.embedded.service_info import running


@contextmanager
def frozen(*processes):
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def parts_of(mesh):
    """The service's live processes by name: "service supervisor", "worker", "temporal" and "fork server"."""
    service = running(mesh.installation.home)
    named = {service.keeper: "service supervisor", **dict.fromkeys(service.workers, "worker")}
    if service.temporal:
        named[service.temporal.process] = "temporal"
    found = {named.get(part, "fork server"): part.find() for part in (service.keeper, *service.parts)}
    return {name: process for name, process in found.items() if process}


def supervisors_of(mesh):
    """The process of each live run supervisor, with its run's folder."""
    found = []
    for folder in map(RunFolder, mesh.installation.home.folder("runs").iterdir()):
        if folder.is_alive() and folder.start_record.exists() and (pid := folder.pid_or_forbid_start()):
            with suppress(psutil.NoSuchProcess):
                found.append((psutil.Process(pid), folder))
    return found


def every_process_of(mesh):
    """The service, the supervisors and everything beneath them, such as agents and checks."""
    found = []
    for root in (*parts_of(mesh).values(), *(process for process, _ in supervisors_of(mesh))):
        with suppress(psutil.NoSuchProcess):
            found += [root, *root.children(recursive=True)]
    return list(dict.fromkeys(found))
