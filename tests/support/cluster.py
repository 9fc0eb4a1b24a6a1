"""A test cluster: hosts with separate homes, which share only Temporal and the stores."""

import asyncio
import os
import signal
import subprocess
from contextlib import contextmanager
from unittest.mock import patch

import psutil

from idkmesh.execution.programs import pinned
from idkmesh.service.installation import Installation
from idkmesh.store.keys import Identity
from tests.support.mesh import Mesh, toml_table
from tests.support.servers import free_port

# For each role, the key that the other hosts must trust, and the roles to give that key.
ENROLMENT = {
    "control": (Identity.CONTROL, ["dispatcher"]),
    "connector": (Identity.CONNECTOR, ["worker"]),
    "verifier": (Identity.VERIFIER, ["verifier"]),
    "person": (Identity.OWNER, ["dispatcher", "reviewer"]),
}


@contextmanager
def stock_temporal(folder, *options, **env):
    """Run a plain Temporal dev server, without idkmesh's search attributes. Yields its address."""
    program, port = asyncio.run(pinned("temporal")), str(free_port())
    command = [
        program,
        "server",
        "start-dev",
        "--ip",
        "127.0.0.1",
        "--port",
        port,
        "--headless",
        "--log-level",
        "error",
    ]
    command += ["--db-filename", folder / f"temporal-{port}.db", *options]
    with subprocess.Popen(
        command, env={"HOME": str(folder), **env}, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert any("Server:" in line for line in server.stdout)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


class Cluster:
    """Several worker hosts and one user's machine, each with its own home."""

    def __init__(self, folder, address, stores, env, roles):
        """`roles` maps each host to its roles.

        `person` is a machine with no worker, and the only one with the repository.
        """
        self.roles, self.processes = roles, {}
        self.person = Mesh(folder / "person")
        self.hosts = {name: Mesh(folder / name) for name in roles}
        self.settings = stores | {"address": address}
        for mesh in (self.person, *self.hosts.values()):
            mesh.env |= env

    def configure(self, agent):
        everyone = {**self.hosts, "person": self.person}
        roles = {**self.roles, "person": ["person"]}
        for name, mesh in everyone.items():
            # Only control hosts and the user's machine get the ledger's address.
            knows_ledger = {"control", "person"} & set(roles[name])
            settings = {key: value for key, value in self.settings.items() if key != "ledger" or knows_ledger}
            trusted = [
                toml_table(f"keys.{other}-{role}", public=peer.installation.keys.public[key], roles=granted)
                for other, peer in everyone.items()
                for role, (key, granted) in ENROLMENT.items()
                if role in roles[other] and other != name
            ]
            mesh.configure(
                toml_table("cluster", **settings),
                toml_table("service", recovery_window="4s"),
                *trusted,
                agent,
            )
        self.person.installation = Installation(self.person.installation.home)
        assert self.person.installation.deployment

    def start(self, *names):
        for name in names or self.hosts:
            mesh, roles = self.hosts[name], [f"--role={role}" for role in self.roles[name]]
            with (mesh.home / "worker.log").open("a") as log:
                self.processes[name] = mesh.spawn("worker", *roles, cwd=mesh.folder, stdout=log, stderr=log)

    def host_of(self, run):
        return next(
            name
            for name, mesh in self.hosts.items()
            if mesh.installation.keys.host == run.dispatch.binding.host
        )

    def kill(self, name):
        """Kill the host's worker and its agents' supervisors, as if the machine had died."""
        self.processes[name].kill()
        self.processes[name].wait()
        self.hosts[name].stop_agents()

    def freeze(self, name):
        psutil.Process(self.processes[name].pid).send_signal(signal.SIGSTOP)

    def thaw(self, name):
        psutil.Process(self.processes[name].pid).send_signal(signal.SIGCONT)

    def logs(self):
        return "\n".join(
            log.read_text()[-2000:] for mesh in self.hosts.values() for log in mesh.home.glob("worker.log")
        )


@contextmanager
def cluster(folder, stores, env, roles, *server_options):
    with stock_temporal(folder, *server_options) as address, patch.dict(os.environ, env):
        made = Cluster(folder, address, stores, env, roles)
        made.person.service_log = made.logs
        try:
            yield made
        finally:
            for name in made.processes:
                made.kill(name)
