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
    """The service's live processes, by name."""
    presence = running(mesh.installation.home)
    named = {presence.keeper: "keeper", **dict.fromkeys(presence.workers, "worker")}
    if presence.temporal:
        named[presence.temporal.process] = "temporal"
    found = {named.get(part, "standby"): part.find() for part in (presence.keeper, *presence.parts)}
    return {name: process for name, process in found.items() if process}


def supervisors_of(mesh):
    """Each live supervisor's process, with its run's folder."""
    found = []
    for folder in map(RunFolder, mesh.installation.home.folder("runs").iterdir()):
        if folder.is_alive() and folder.fate.exists() and (pid := folder.started_or_never_will()):
            with suppress(psutil.NoSuchProcess):
                found.append((psutil.Process(pid), folder))
    return found


def every_process_of(mesh):
    """The service, the supervisors and everything beneath them, such as agents and checks."""
    found = []
    for root in (parts_of(mesh)["keeper"], *(process for process, _ in supervisors_of(mesh))):
        with suppress(psutil.NoSuchProcess):
            found += [root, *root.children(recursive=True)]
    return found
