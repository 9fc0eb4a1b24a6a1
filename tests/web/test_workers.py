"""The worker protocol over real HTTP, against the real remote driver."""

import asyncio
import json
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest

from idkmesh.connectors.conformance import new_dispatch
from idkmesh.connectors.remote.agent import RemoteAgent
from idkmesh.connectors.remote.offer_store import OfferStore
from idkmesh.domain import observation as o
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.operator import OperatorConfig
from idkmesh.domain.project import ProjectPolicy
from idkmesh.execution.host import Host
from idkmesh.policy.remote_workers import REFUSALS_KEPT
from idkmesh.service.auth import worker_tokens
from idkmesh.store.home import Home
from tests.support.mesh import eventually
from tests.support.remote import Client, ExampleWorker, WorkerApiServer, digest
from tests.support.repos import commit_files, git, make_repo

POLICY = ProjectPolicy.model_validate(
    {"checks": {"tests": {"run": "true"}}, "limits": {"output": 300}, "policy": {"max_change_size": 1000}}
)


class RemoteRun:
    """One dispatch to the remote driver, with the worker API served on loopback."""

    def __init__(self, folder):
        self.folder, self.repo = folder, make_repo(folder / "repo", {"a.txt": "a\n"})
        self.host = Host(Home(folder / "home"), OperatorConfig())
        self.dispatch = new_dispatch(self.host, self.repo, "remote", POLICY)
        self.server = WorkerApiServer(self.host.home, self.dispatch)

    def agent(self, method, **changes):
        return asyncio.run(getattr(RemoteAgent(self.host), method)(self.dispatch.model_copy(update=changes)))

    def worker(self, name="one", connection="tested"):
        return Client(self.server.url, self.server.token(name, connection))

    def claimed(self, **changes):
        self.agent("start", **changes)
        worker = self.worker()
        worker.claim().raise_for_status()
        return worker

    def bundle(self, files, since=None):
        commit_files(self.repo, files, "by the worker")
        git(
            self.repo, "bundle", "create", self.folder / "made", f"{since or self.dispatch.source.base}..main"
        )
        return (self.folder / "made").read_bytes()

    def pass_time(self, seconds):
        with OfferStore(self.host.home).writing() as transaction:
            transaction.database.execute("UPDATE uptime SET seconds = seconds + ?", [seconds])

    def uptime(self):
        with OfferStore(self.host.home).reading() as transaction:
            return transaction.now

    def run_example(self, script, **changes):
        self.agent("start", **changes)
        worker = ExampleWorker(self.server.url, self.server.token("example"), script, self.folder)
        try:
            while not isinstance(seen := self.agent("observe", **changes), o.Ending):
                pass
            return seen, self.agent("collect", **changes)
        finally:
            worker.kill()

    def files_of(self, work):
        return asyncio.run(self.host.mirror(self.dispatch.source).list_files(work.commit))


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.setattr("idkmesh.connectors.remote.agent._OBSERVE_SECONDS", 0.01)
    remote = RemoteRun(tmp_path)
    yield remote
    remote.server.close()


def problem(reply):
    assert reply.headers["content-type"] == "application/problem+json"
    return reply.status_code, reply.json().get("reason") or reply.json()["code"]


def answer_without_the_body(remote, path, token, length=10**9):
    """The status of the response that arrives before any of the request's body is sent."""
    with closing(HTTPConnection("127.0.0.1", remote.server.port, timeout=30)) as server:
        headers = {"Authorization": f"Bearer {token}", "Content-Length": str(length)}
        server.request("POST", f"/worker/v1{path}", headers=headers)
        return server.getresponse().status


def test_a_worker_goes_from_claim_to_a_result_of_one_commit(remote):
    remote.agent("start")
    assert remote.agent("observe") == o.Waiting()
    worker = remote.worker()
    job = worker.claim().json()
    assert job["instruction"]["words"] in job["instruction_text"] and job["checks"]["tests"]["run"] == "true"
    assert str(remote.folder) not in json.dumps(job)
    first = worker.upload(remote.bundle({"b.txt": "b"}))
    worker.send("checkpoint", bundle=first).raise_for_status()
    checkpoint = remote.agent("observe").checkpoint
    assert remote.files_of(checkpoint) == ["a.txt", "b.txt"]
    last = worker.upload(remote.bundle({"c.txt": "c"}))
    worker.send("checkpoint", bundle=last).raise_for_status()
    assert remote.agent("observe").checkpoint == checkpoint, "it came sooner than the policy allows"
    worker.upload(b"working\n", "log")
    worker.send("complete", bundle=last, usage={"input_tokens": 7}).raise_for_status()

    assert remote.agent("observe").usage == o.Usage(input_tokens=7)
    remains = remote.agent("collect")
    assert remains.work.tree == git(remote.repo, "rev-parse", "main^{tree}")
    assert [each.kind for each in remains.artifacts] == ["log", "bundle"]
    git(remote.repo, "bundle", "unbundle", remote.host.artifacts.path(remains.work.digest))
    made = git(remote.repo, "log", "--format=%s", f"{remote.dispatch.source.base}..{remains.work.commit}")
    assert made == "Do the work"
    assert not remote.server.ignored()


def test_one_of_many_waiting_workers_gets_the_offer_and_only_of_its_own_connection(remote):
    workers = [remote.worker("other", "other"), *map(remote.worker, "abcd")]
    with ThreadPoolExecutor(5) as pool:
        waiting = [pool.submit(worker.claim, wait=0.3) for worker in workers]
        remote.agent("start")
    statuses = [reply.result().status_code for reply in waiting] + [workers[1].claim().status_code]
    assert statuses[0] == 204 and statuses.count(200) == 1


def test_a_worker_that_hung_up_is_given_nothing(remote):
    worker, body = remote.worker(), json.dumps({"nonce": "n" * 16})
    with closing(HTTPConnection("127.0.0.1", remote.server.port)) as server:
        headers = {"Authorization": f"Bearer {worker.secret}", "Content-Type": "application/json"}
        server.request("POST", "/worker/v1/claim?wait=30", body, headers)
        server.sock.shutdown(socket.SHUT_WR)
        assert server.sock.recv(1) == b""
    time.sleep(0.2)
    remote.agent("start")
    time.sleep(0.3)
    assert remote.agent("observe") == o.Waiting()


def test_a_lost_reply_is_given_again_also_after_a_restart(remote):
    remote.agent("start")
    remote.agent("start", id="second")
    worker = remote.worker()
    job = worker.claim("n" * 16).json()
    logged = worker.send("upload", b"once\n", kind="log", digest=digest(b"once\n")).json()
    remote.server.close()
    remote.server.open()
    assert worker.claim("n" * 16).json() == job
    assert worker.send("upload", b"once\n", kind="log", digest=digest(b"once\n"), sequence=1).json() == logged
    assert (remote.host.home.run_folder(remote.dispatch.id) / "log").read_bytes() == b"once\n"
    done = worker.send("complete", bundle=None).json()
    assert worker.send("complete", bundle=None, sequence=2).json() == done
    assert problem(worker.claim("n" * 16)) == (409, "over")
    assert remote.agent("observe", id="second") == o.Waiting()
    assert not remote.server.ignored()


def test_stale_messages_are_kept_without_authority_and_within_bounds(remote):
    worker = remote.claimed()
    worker.send("heartbeat").raise_for_status()
    assert problem(worker.send("complete", bundle=None, sequence=1)) == (409, "altered_duplicate")
    assert problem(worker.send("complete", bundle=None, sequence=9)) == (409, "out_of_order")
    worker.send("reattach", nonce="n" * 16).raise_for_status()
    for _ in range(3):
        assert problem(worker.send("complete", bundle=None, token=1)) == (409, "stale_token")
    assert [entry["kind"] for entry in remote.server.ignored()] == ["worker.complete"] * 3
    for sequence in range(10, 10 + REFUSALS_KEPT):
        worker.send("heartbeat", sequence=sequence)
    assert len(remote.server.ignored()) == REFUSALS_KEPT
    assert isinstance(remote.agent("observe"), o.Running)


def test_forged_messages_are_refused_unread_and_leave_nothing(remote):
    worker = remote.claimed()
    strangers = [remote.worker("two").secret, remote.worker("one", "other").secret]
    for action in ("complete", "upload"):
        assert answer_without_the_body(remote, f"{worker.path}/{action}", "wrong") == 401
        assert answer_without_the_body(remote, f"/dispatches/unknown/{action}", worker.secret) == 404
        for stranger in strangers:
            assert answer_without_the_body(remote, f"{worker.path}/{action}", stranger) == 404
    assert Client(remote.server.url, strangers[0]).http.get(f"{worker.path}/source").status_code == 404
    for field in worker.job["binding"]:
        assert problem(worker.send("complete", bundle=None, **{field: "else"})) == (404, "not_found")
    worker_tokens.revoke(remote.host.home, "tested", "one")
    assert problem(worker.send("complete", bundle=None)) == (401, "authentication_error")
    assert problem(worker.claim()) == (401, "authentication_error")
    assert not remote.server.ignored()
    assert isinstance(remote.agent("observe"), o.Running)

    renewed = remote.worker("one")
    [holding] = renewed.http.get("/dispatches").json()
    assert (holding["binding"], holding["token"], holding["sequence"]) == (worker.job["binding"], 1, 0)
    assert Client(remote.server.url, strangers[0]).http.get("/dispatches").json() == []


def test_bad_bodies_are_refused_and_spend_no_sequence_number(remote):
    worker = remote.claimed()
    upload = f"{worker.path}/upload?{urlencode(worker.note(kind='bundle', digest=digest(b'')))}"
    for path in ("/claim", f"{worker.path}/complete", upload):
        assert answer_without_the_body(remote, path, worker.secret, 2 * 1024**2) == 413
        assert problem(worker.http.post(path, content=iter([bytes(2 * 1024**2)])))[0] == 413
    assert problem(worker.send("upload", b"a", kind="bundle", digest=digest(b"b")))[0] == 400
    for fields in (
        {"code": "verification_failed"},
        {"detail": " "},
        {"usage": {"cost_usd": 9}},
        {"usage": {"requests": -1}},
        {"retry_after_seconds": 1e9},
    ):
        assert problem(worker.send("fail", **{"code": "timeout", "detail": "slow", **fields}))[0] == 422
    surrogate = json.dumps(worker.note(question="\ud800"))
    for body in ("", "{", "[" * 100_000, "[]", b"\xff", surrogate):
        reply = worker.http.post(
            f"{worker.path}/ask", content=body, headers={"Content-Type": "application/json"}
        )
        assert problem(reply)[0] in (400, 422)
    assert worker.send("heartbeat").json()["sequence"] == 1
    assert not remote.server.ignored() and not list(remote.host.home.folder("scratch").iterdir())


def test_a_silent_worker_reattaches_until_the_recovery_window_ends(remote):
    worker = remote.claimed()
    remote.pass_time(61)
    assert remote.agent("observe") == o.Silent()
    assert problem(worker.send("complete", bundle=None)) == (409, "lease_expired")
    assert worker.send("reattach", nonce="a" * 16).json()["token"] == 2
    assert isinstance(remote.agent("observe"), o.Running)
    worker.send("checkpoint", bundle=worker.upload(remote.bundle({"b.txt": "b"})))
    remote.pass_time(61 + 30 * 60)
    assert remote.agent("observe").code is FailureCode.WORKER_LOST
    assert problem(worker.send("reattach", nonce="b" * 16)) == (409, "over")
    assert remote.files_of(remote.agent("collect").work) == ["a.txt", "b.txt"]


def test_a_slow_upload_keeps_the_lease_and_stops_at_a_revocation(remote):
    worker, offers = remote.claimed(), OfferStore(remote.host.home)

    def slowly():
        for _ in range(2):
            remote.pass_time(40)
            due = remote.uptime()
            while offers.offer(remote.dispatch.id).heard_at < due:
                time.sleep(0.05)
                yield b"x"
        worker_tokens.revoke(remote.host.home, "tested", "one")
        time.sleep(0.3)
        yield b"x"

    assert problem(worker.send("upload", slowly(), kind="bundle", digest=digest(b"")))[0] == 401
    assert isinstance(remote.agent("observe"), o.Running)


def test_leases_expire_only_while_the_server_is_reachable(remote):
    remote.claimed()
    claimed_at = remote.uptime()
    eventually(lambda: remote.uptime() > claimed_at + 0.6)
    remote.server.close()
    time.sleep(0.6)
    stood_at, before = remote.uptime(), remote.agent("observe")
    time.sleep(0.1)
    assert remote.uptime() == stood_at
    assert remote.agent("observe").progress_at > before.progress_at
    remote.server.open()
    eventually(lambda: remote.uptime() > stood_at + 0.6)


def test_cancellation_is_proven_by_withdrawal_or_the_whole_window(remote):
    remote.agent("start", id="unclaimed")
    assert remote.agent("cancel", id="unclaimed")
    worker = remote.claimed()
    assert worker.job["binding"]["dispatch"] == remote.dispatch.id
    remote.pass_time(61)
    assert not remote.agent("cancel")
    assert worker.send("reattach", nonce="a" * 16).json()["cancel"]
    remote.pass_time(61 + 30 * 60)
    assert remote.agent("cancel")


def test_work_that_was_looked_up_or_cancelled_before_its_start_is_never_offered(remote):
    assert remote.agent("find") == o.Absent()
    assert remote.agent("cancel", id="second") and remote.agent("find", id="second") == o.Absent()
    assert remote.worker().claim().status_code == 204


def test_after_gc_a_late_message_is_kept_and_nothing_is_offered_again(remote):
    worker = remote.claimed()
    worker.send("fail", code="rate_limited", detail="busy", retry_after_seconds=5).raise_for_status()
    assert remote.agent("observe").retry_after_seconds == 5
    remote.agent("collect")
    for name in ("runs", "artifacts"):
        shutil.rmtree(remote.host.home.folder(name))
    assert isinstance(remote.agent("start"), o.Found)
    assert worker.claim().status_code == 204
    assert problem(worker.send("upload", b"late", kind="log", digest=digest(b"late"))) == (409, "over")
    assert problem(worker.http.get(f"{worker.path}/source")) == (409, "over")
    assert [entry["kind"] for entry in remote.server.ignored()] == ["worker.upload"]
    assert not list(remote.host.home.folder("runs").iterdir())


@pytest.mark.parametrize("fault", ["not a bundle", "cut short", "another history"])
def test_an_unusable_result_is_a_refusal(remote, fault):
    worker = remote.claimed()
    if fault == "another history":
        git(make_repo(remote.folder / "else", {"z": "z"}), "bundle", "create", remote.folder / "made", "main")
        content = (remote.folder / "made").read_bytes()
    else:
        content = remote.bundle({"b.txt": "b"})[:-30] if fault == "cut short" else b"words"
    worker.send("checkpoint", bundle=worker.upload(content)).raise_for_status()
    assert remote.agent("observe").checkpoint is None
    worker.send("complete", bundle=digest(content)).raise_for_status()
    remains = remote.agent("collect")
    assert remains.work is None and remains.refusal.code is FailureCode.RESULT_NORMALIZATION_ERROR


def test_a_worker_can_neither_fill_the_disk_nor_leave_its_token_there(remote):
    worker, folder = remote.claimed(), remote.host.home.run_folder(remote.dispatch.id)
    worker.upload(b"\xff " + worker.secret.encode() + b"\n", "log")
    for number in range(6):
        worker.upload(b"x" * 100, "log")
        worker.upload(bytes([number]))
    log = (folder / "log").read_bytes()
    assert log.startswith(b"\xff [redacted]\nxxx") and log.endswith(b"left out ...]\n") and len(log) == 300
    assert len(list((folder / "uploads").iterdir())) == 2
    worker.send("ask", question=worker.secret, sequence=99)
    worker.send("ask", question=f"Is {worker.secret} mine?").raise_for_status()
    assert remote.agent("observe").question == "Is [redacted] mine?"
    stored = (path.read_bytes() for path in remote.host.home.root.rglob("*") if path.is_file())
    assert not any(worker.secret.encode() in content for content in stored)


def test_the_example_goes_on_from_earlier_work_and_leaves_out_what_setup_made(remote):
    worker = remote.claimed()
    worker.send("complete", bundle=worker.upload(remote.bundle({"b.txt": "b"})))
    earlier = remote.agent("collect").work
    policy = POLICY.model_copy(update={"setup": "mkdir .venv && touch .venv/lib"})
    script = 'test -f .venv/lib && test -z "$IDKMESH_WORKER_TOKEN" && grep "Do the work" >c.txt && rm a.txt'
    ending, remains = remote.run_example(script, id="second", start_from=earlier, policy=policy)
    assert isinstance(ending, o.Completed) and remote.files_of(remains.work) == ["b.txt", "c.txt"]

    remote.agent("start", id="third", start_from=earlier)
    worker.claim()
    worker.send("complete", bundle=None, sequence=1).raise_for_status()
    assert remote.agent("collect", id="third", start_from=earlier).work.tree == earlier.tree


@pytest.mark.parametrize("kind", ["shallow", "sha256"])
def test_the_example_works_on_an_unusual_repository(remote, kind):
    if kind == "shallow":
        commit_files(remote.repo, {"a.txt": "newer"})
        git(remote.folder, "clone", "--depth=1", remote.repo.as_uri(), kind)
    else:
        make_repo(remote.folder / kind, {"a.txt": "a"}, "--object-format=sha256")
    shutil.rmtree(remote.host.home.folder("repos"))
    remote.dispatch = new_dispatch(remote.host, remote.folder / kind, "remote", POLICY)
    ending, remains = remote.run_example(
        "git log >b.txt && git add . && git -c user.name=a -c user.email=a commit -m b"
    )
    assert isinstance(ending, o.Completed) and remote.files_of(remains.work) == ["a.txt", "b.txt"]


def test_the_openapi_document_is_whole_and_no_page_loads_assets(remote):
    http = remote.worker().http
    document = http.get(f"{remote.server.url}/openapi.json").json()
    operations = [each for path in document["paths"].values() for each in path.values()]
    ours = [each for each in operations if each["operationId"].startswith("worker_")]
    assert len(ours) == 12
    assert all(each["security"] and "application/problem+json" in json.dumps(each) for each in ours)
    assert "HTTPValidationError" not in json.dumps(ours)
    for page in ("docs", "redoc"):
        assert problem(http.get(f"{remote.server.url}/{page}")) == (404, "not_found")
