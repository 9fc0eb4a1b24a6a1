"""A home with a remote connection, its HTTP server on loopback, and workers for it."""

import hashlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import uvicorn

from idkmesh.domain.events import Created
from idkmesh.domain.request import Request
from idkmesh.domain.signed import Signed, Start
from idkmesh.domain.work import WorkUnit
from idkmesh.service.auth import worker_tokens
from idkmesh.store.ledger import Ledger
from idkmesh.web.app import create_app
from tests.support.mesh import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "remote_worker.py"


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class WorkerApiServer:
    """The HTTP server of a home whose ledger has the delegation of `dispatch`."""

    def __init__(self, home, dispatch):
        self.home, self.port, self.ledger = home, 0, Ledger(home)
        home.config_file.write_text(
            '[connections.tested]\ndriver = "remote"\n[connections.other]\ndriver = "remote"'
        )
        request = Request(work=WorkUnit(title="Work", source=dispatch.source), policy=dispatch.policy)
        message = Start(delegation=dispatch.delegation, request=request.fingerprint())
        start = Signed[Start](message=message, key="", nonce="", signature="")
        self.ledger.create("key", Created(request=request, start=start))
        self._delegation = dispatch.delegation
        self.open()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def open(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        config = uvicorn.Config(
            create_app(self.home), log_config=None, ws="none", timeout_graceful_shutdown=1
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],))
        self._thread.start()

    def close(self):
        eventually(lambda: self._server.started)
        self._server.should_exit = True
        self._thread.join()

    def token(self, name="one", connection="tested"):
        return worker_tokens.add(self.home, connection, name).token

    def ignored(self):
        return [entry.data for entry in self.ledger.entries(self._delegation) if not entry.authoritative]


class Client:
    """A worker that sends exactly what a test tells it to."""

    def __init__(self, url, token):
        self.secret, self.token, self.sequence = token, 1, 0
        headers = {"Authorization": f"Bearer {token}"}
        # Plain HTTP, so no certificates need loading.
        self.http = httpx.Client(
            base_url=f"{url}/worker/v1", headers=headers, trust_env=False, verify=False, timeout=60
        )

    def claim(self, nonce=None, wait=0):
        reply = self.http.post(
            "/claim", params={"wait": wait}, json={"nonce": nonce or secrets.token_hex(16)}
        )
        if reply.status_code == 200:
            self.job = reply.json()
            self.path = f"/dispatches/{self.job['binding']['dispatch']}"
        return reply

    def note(self, **fields):
        return {**self.job["binding"], "token": self.token, "sequence": self.sequence + 1, **fields}

    def send(self, action, content=None, **fields):
        note = self.note(**fields)
        parts = {"json": note} if content is None else {"params": note, "content": content}
        reply = self.http.post(f"{self.path}/{action}", **parts)
        if reply.is_success and reply.json()["sequence"] > self.sequence:
            self.token, self.sequence = reply.json()["token"], reply.json()["sequence"]
        return reply

    def upload(self, content, kind="bundle"):
        self.send("upload", content, kind=kind, digest=digest(content)).raise_for_status()
        return digest(content)


class ExampleWorker:
    """Runs examples/remote_worker.py as a process."""

    def __init__(self, url, token, script, folder):
        """`script` is its agent, a shell line. Its checkouts go in `folder`."""
        env = {"PATH": os.environ["PATH"], "TMPDIR": str(folder), "IDKMESH_WORKER_TOKEN": token}
        command = [sys.executable, "-I", "-S", EXAMPLE, url, "sh", "-c", script]
        self.process = psutil.Popen(command, env=env, stdin=subprocess.DEVNULL)

    def agents(self):
        return self.process.children(recursive=True) if self.process.poll() is None else []

    def kill(self):
        """Kill the worker and its agent, as if their machine had died."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
        for process in (*self.agents(), self.process):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
