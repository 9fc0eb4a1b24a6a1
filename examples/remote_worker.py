"""A remote worker for idkmesh, with only the standard library and git. See docs/remote-workers.md.

    IDKMESH_WORKER_TOKEN=... python3 remote_worker.py URL AGENT [ARGUMENT...]

The agent runs in a checkout, with the instruction on standard input. Neither it nor the repository's setup is
sandboxed here, so run this in a container or on a machine of its own.
"""

import hashlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit


class Refused(Exception):
    """The server refused a request. The exception's argument is the problem document from the reply."""


class End(Exception):
    """Ends the run early. The exception's arguments are the action and the fields of the final message."""


def call(path, body=None, *, until, save_to=None):
    """Repeat the identical request until the server answers, or until the Unix time `until`."""
    headers = {"Authorization": f"Bearer {TOKEN}"}
    if isinstance(body, dict):
        body, headers["Content-Type"] = json.dumps(body), "application/json"
    warned = False
    while True:
        server = (HTTPSConnection if URL.scheme == "https" else HTTPConnection)(URL.netloc, timeout=60)
        with suppress(OSError, HTTPException), closing(server):
            server.request("GET" if save_to else "POST", f"{URL.path}/worker/v1{path}", body, headers)
            reply = server.getresponse()
            if reply.status == 200 and save_to:
                with save_to.open("wb") as file:
                    shutil.copyfileobj(reply, file)
                if not reply.length:
                    return reply.headers
            elif reply.status < 300:
                return json.loads(reply.read() or "null")
            elif reply.status < 500:
                raise Refused(json.load(reply))
        if time.time() > until:
            raise Refused({"detail": "idkmesh did not answer within the recovery window"})
        if not warned:
            warned = True
            print(f"No answer from {URL.geturl()}; trying again.", file=sys.stderr)
        time.sleep(0.5)


class Run:
    """One claimed job: checks out its source, runs the agent and reports the result."""

    def __init__(self, job, folder):
        self.job, self.limits, self.folder, self.checkout = job, job["limits"], folder, folder / "checkout"
        self.token, self.sequence, self.acknowledged_at, self.stop = job["token"], 0, time.time(), None
        self.log = (folder / "log").open("ab")
        self.logged, self.tree, self.bundle = 0, None, None

    @property
    def until(self):
        """The end of the recovery window. idkmesh then assumes that this worker has stopped, so it must stop."""
        return self.acknowledged_at + self.limits["recovery_window_seconds"]

    def send(self, action, content=None, **fields):
        message = {**self.job["binding"], "token": self.token, "sequence": self.sequence + 1, **fields}
        path, sent = f"/dispatches/{message['dispatch']}/{action}", time.time()
        try:
            request = (path, message) if content is None else (f"{path}?{urlencode(message)}", content)
            receipt = call(*request, until=self.until)
        except Refused as refusal:
            if refusal.args[0].get("reason") != "lease_expired":
                raise
            self.send("reattach", nonce=secrets.token_hex(16))
            return self.send(action, content, **fields)
        self.token, self.sequence, self.acknowledged_at = receipt["token"], receipt["sequence"], sent
        self.stop = End("cancelled", {}) if receipt["cancel"] else self.stop
        return None

    def upload(self, kind, content):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self.send("upload", content, kind=kind, digest=digest)
        return digest

    def send_log(self):
        with (self.folder / "log").open("rb") as log:
            log.seek(self.logged)
            while self.logged < self.limits["log_bytes"] and (
                chunk := log.read(self.limits["log_chunk_bytes"])
            ):
                self.upload("log", chunk)
                self.logged += len(chunk)

    def git(self, *arguments, **env):
        command = ["git", "-c", "user.name=worker", "-c", "user.email=worker@localhost", *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.checkout, env=os.environ | env, stderr=self.log)

    def check_out(self):
        self.checkout.mkdir()
        hashing = "sha256" if len(self.job["source"]["commit"]) == 64 else "sha1"
        self.git("init", "-q", f"--object-format={hashing}")
        for download in filter(None, (self.job["source"], self.job["start_from"])):
            headers = call(download["path"], until=self.until, save_to=self.folder / "bundle")
            if shallow_commits := headers.get("Idkmesh-Shallow", "").split():
                (self.checkout / ".git/shallow").write_text(
                    "".join(f"{commit}\n" for commit in shallow_commits)
                )
            self.git("bundle", "unbundle", self.folder / "bundle")
            self.git("checkout", "-q", "-B", "work", download["commit"])
        for line in filter(None, (self.job["setup"], self.job["build"])):
            if self.execute(["sh", "-c", line]):
                raise End("fail", {"code": "sandbox_failure", "detail": "The repository's setup failed"})
        setup_outputs = self.git(
            "-c", "core.quotePath=false", "ls-files", "--others", "--directory"
        ).splitlines()
        (self.folder / "exclude").write_bytes(b"\n/".join([b"__pycache__", *setup_outputs]))
        shutil.copy2(self.checkout / ".git/index", self.folder / "index")
        self.tree = self.git("write-tree")

    def snapshot(self):
        """Upload the files if they changed. A separate git index is used, so that the agent's is untouched."""
        base, index = self.job["source"]["commit"], {"GIT_INDEX_FILE": str(self.folder / "index")}
        self.git("-c", f"core.excludesFile={self.folder / 'exclude'}", "add", "--all", **index)
        if (tree := self.git("write-tree", **index)) == self.tree:
            return False
        commit = self.git("commit-tree", "-p", base, "-m", "Work", tree.decode().strip())
        self.git("update-ref", "refs/result", commit.decode().strip())
        self.bundle = self.upload("bundle", self.git("bundle", "create", "-", f"{base}..refs/result"))
        self.tree = tree
        return True

    def execute(self, command, stdin=subprocess.DEVNULL):
        if self.stop:
            raise self.stop
        env = os.environ | self.job["env"] | {"IDKMESH_QUESTION": str(self.folder / "question")}
        env["IDKMESH_DUTY"] = self.job["duty"]
        streams = {"stdin": stdin, "stdout": self.log, "stderr": self.log}
        process = subprocess.Popen(command, cwd=self.checkout, env=env, start_new_session=True, **streams)
        checkpointed, size = time.time(), 0
        try:
            while not self.stop:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(min(self.limits["lease_seconds"] / 3, 2))
                self.send_log()
                self.send("heartbeat", progress=size < (size := os.fstat(self.log.fileno()).st_size))
                if self.tree and time.time() > checkpointed + self.limits["checkpoint_seconds"]:
                    checkpointed = time.time()
                    with suppress(subprocess.CalledProcessError):  # The agent may be changing files.
                        if self.snapshot():
                            self.send("checkpoint", bundle=self.bundle)
            raise self.stop
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def work(self):
        self.send("heartbeat")  # Start nothing until the server has accepted a message for this claim.
        self.check_out()
        (self.folder / "instruction").write_text(self.job["instruction_text"], encoding="utf-8")
        with (self.folder / "instruction").open() as instruction:
            code = self.execute(AGENT, instruction)
        self.snapshot()
        if (asked := self.folder / "question").exists() and (
            question := asked.read_text(errors="replace").strip()
        ):
            return "ask", {"question": question[:8000]}
        if code:
            return "fail", {"code": "agent_failed", "detail": f"The agent exited with code {code}"}
        return "complete", {"evidence": "the agent exited with code 0"}

    def finish(self):
        try:
            action, fields = self.work()
        except End as end:
            action, fields = end.args
            if action == "cancelled" and self.tree:  # The next run may continue from these files.
                with suppress(OSError, subprocess.CalledProcessError, Refused):
                    self.snapshot()
        except (OSError, subprocess.CalledProcessError) as error:
            action, fields = "fail", {"code": "tool_failure", "detail": str(error)[:8000]}
        except Refused as refusal:
            if refusal.args[0].get("status") != 413:
                raise
            action, fields = "fail", {"code": "agent_failed", "detail": "The change is too large to upload"}
        self.send_log()
        self.send(action, bundle=self.bundle, **fields)


def serve():
    run, stopping = None, False

    def stop(*_):
        nonlocal stopping
        if stopping or not run:
            sys.exit()
        run.stop = End("fail", {"code": "worker_lost", "detail": "The worker was told to stop"})
        stopping = True

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    while not stopping:
        try:
            if job := call("/claim?wait=25", {"nonce": secrets.token_hex(16)}, until=float("inf")):
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                    (run := Run(job, Path(folder))).finish()
        except Refused as refusal:
            print(refusal.args[0]["detail"], file=sys.stderr)
            if not run and refusal.args[0].get("reason") != "over":
                sys.exit(1)
        run = None


if __name__ == "__main__":
    if len(sys.argv) < 3 or "IDKMESH_WORKER_TOKEN" not in os.environ:
        sys.exit(__doc__)
    URL, AGENT, TOKEN = (
        urlsplit(sys.argv[1].rstrip("/")),
        sys.argv[2:],
        os.environ.pop("IDKMESH_WORKER_TOKEN"),
    )
    serve()
