"""PostgreSQL and an S3 server (rclone's), installed from conda-forge and started on loopback."""

import asyncio
import os
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

import psycopg

from idkmesh.execution.programs import Pin, install_once
from tests.support.mesh import eventually

PINS = {
    "postgres": Pin("postgresql", "18.6", ""),
    "rclone": Pin("rclone", "1.73.3", ""),
    "nginx": Pin("nginx", "1.31.1", ""),
    "actionlint": Pin("actionlint", "1.7.12", ""),
    "shellcheck": Pin("shellcheck", "0.11.0", ""),
    "gitea": Pin("gitea", "1.25.5", ""),
}
# PostgreSQL refuses to run as root.
UNPRIVILEGED = {"user": "nobody"} if os.geteuid() == 0 else {}


def program(name):
    path = Path(
        tempfile.gettempdir(),
        f"idkmesh-test-programs-{os.geteuid()}",
        f"{name}-{PINS[name].version}",
        "bin",
        name,
    )
    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, install_once(PINS[name], path, False)).result()
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


@dataclass
class Servers:
    """The addresses and credentials of the running PostgreSQL and S3 servers."""

    postgres: str
    aws: dict

    def new_stores(self):
        """The keys of a `[cluster]` table, for an empty database and an empty part of the bucket."""
        name = f"test{token_hex(4)}"
        with psycopg.connect(f"{self.postgres}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return {"ledger": f"{self.postgres}/{name}", "artifacts": f"s3://tests/{name}"}

    def answer(self):
        with suppress(OSError, psycopg.OperationalError):
            psycopg.connect(f"{self.postgres}/postgres").close()
            socket.create_connection(("127.0.0.1", self.aws["AWS_ENDPOINT_URL"].rpartition(":")[2])).close()
            return True
        return False


@contextmanager
def started():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o777)
        ((buckets := folder / "buckets") / "tests").mkdir(parents=True)
        postgres, data, ports = program("postgres"), folder / "data", (free_port(), free_port())
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
        initdb = [
            postgres.with_name("initdb"),
            "-D",
            data,
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(initdb, check=True, **quiet, **UNPRIVILEGED)
        database = [postgres, "-D", data, "-h", "127.0.0.1", "-p", str(ports[0]), "-k", "", "-N", "300"]
        s3 = [
            program("rclone"),
            "serve",
            "s3",
            buckets,
            "--addr",
            f"127.0.0.1:{ports[1]}",
            "--auth-key",
            "dummy,dummy-secret",
        ]
        s3 += ["--config", os.devnull]
        for process in (
            subprocess.Popen(database, **quiet, **UNPRIVILEGED),
            subprocess.Popen(s3, env={}, **quiet),
        ):
            stack.callback(process.wait)
            stack.callback(process.send_signal, 2)
        aws = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports[1]}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        }
        servers = Servers(f"postgresql://test@127.0.0.1:{ports[0]}", aws)
        eventually(servers.answer)
        yield servers
