"""A fault of the host is never the agent's failure, never a stored fact about the base, and never proof."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from idkmesh.domain.operator import Grants, OperatorConfig
from idkmesh.execution.host import Host
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.host_faults import HostState, Volume, host_fault
from idkmesh.verification import stored_bases
from tests.support.tls_proxy import tls_relay
from tests.verifier_cases.project import PYTEST, PYTHON, Project, grounds

MB = 1024**2
NO_SPACE = "OSError: [Errno 28] No space left on device"
UNRELATED = {"README": "Hello"}


def granting(project, **grants):
    read = (sys.prefix, sys.base_prefix, *grants.pop("read", ()))
    project.host = Host(project.host.home, OperatorConfig(grants=Grants(read=read, **grants)))
    return project


@pytest.fixture
def fault(tmp_path):
    """A file outside the repository. While it exists, the checks that look for it fail."""
    (tmp_path / "host").mkdir()
    return tmp_path / "host/fault"


def project_with(fault, tmp_path, check, files=None, **policy):
    return granting(Project.make(tmp_path, files or {"a": ""}, check, **policy), read=[str(fault.parent)])


@pytest.mark.parametrize(
    "failure",
    [
        f"echo '{NO_SPACE}'; exit 1",
        pytest.param("exit 1", marks=pytest.mark.long),
        pytest.param("kill -9 $$", marks=pytest.mark.long),
        pytest.param("sleep 60", marks=pytest.mark.long),
    ],
)
async def test_a_passing_fault_on_the_base_is_no_proof(tmp_path, fault, failure):
    checks = {"tests": {"run": f"if test -e {fault}; then {failure}; fi", "timeout": "5s"}}
    project = project_with(fault, tmp_path, None, checks=checks)
    fault.touch()
    assert (await project.baseline()).failing == ("tests",)
    fault.unlink()
    result = await project.verify(UNRELATED)
    assert (result.verdict, result.proof.checks.count) == ("passed", 0)
    after = await project.baseline()
    assert not after.failing and after.checks[0].cached


@pytest.mark.long
async def test_a_test_that_the_host_failed_is_not_listed_as_fixed(tmp_path, fault):
    test = f"import os\n\ndef test_host():\n    assert not os.path.exists('{fault}')\n"
    files = {"test_a.py": test + "\ndef test_work():\n    assert os.path.exists('done')\n"}
    project = project_with(fault, tmp_path, PYTEST, files)
    fault.touch()
    assert (await project.baseline()).failing_count == 2
    fault.unlink()
    result = await project.verify({"done": ""})
    assert (result.verdict, result.proof.fixed.first) == ("passed", ("test_a.py::test_work",))
    assert result.checks[0].fixed == 1


async def test_a_failure_of_the_base_is_run_again_until_it_is_confirmed(tmp_path, fault):
    project = project_with(fault, tmp_path, f"test -e done && ! test -e {fault}")
    for _ in range(2):
        assert not (await project.baseline()).checks[0].cached
        assert (await project.verify({"done": ""})).proof.checks.count == 1
    assert (await project.baseline()).checks[0].cached
    assert "base" not in [each.purpose for each in (await project.verify({"done": ""})).effort]


async def test_a_base_that_reports_a_fault_of_the_host_once_is_not_red(tmp_path):
    check = f"test -e seen || {{ touch seen; echo '{NO_SPACE}'; exit 1; }}"
    assert (await Project.make(tmp_path, {"a": ""}, check).baseline()).checks[0].passed


async def test_a_base_that_an_earlier_release_stored_is_run_again(tmp_path, monkeypatch):
    project = Project.make(tmp_path, {"a": ""}, "true")
    with monkeypatch.context() as released:
        released.setattr(stored_bases, "_FORMAT", 3)
        await project.baseline()
    (stored,) = project.host.home.folder("baselines").glob("*/*.json")
    stored.write_text(json.dumps({"exit_code": 1, "output": NO_SPACE}))
    result = await project.verify(UNRELATED)
    assert (result.verdict, result.proof.checks.count) == ("passed", 0)


async def test_a_fault_that_fails_the_base_too_is_not_the_candidates(tmp_path, fault):
    project = project_with(fault, tmp_path, f"! test -e {fault} && ! cat liar 2>/dev/null")
    await project.baseline()
    fault.touch()
    result = await project.verify(UNRELATED)
    assert (result.verdict, result.retryable, grounds(result)) == (
        "verifier_unavailable",
        False,
        ["unavailable"],
    )
    fault.unlink()
    assert (await project.verify(UNRELATED)).verdict == "passed"
    assert (await project.verify({"liar": NO_SPACE})).verdict == "failed"


@pytest.mark.long
async def test_a_check_that_is_killed_once_is_run_again(tmp_path):
    check = "if test -e kill-me; then test -e always || rm kill-me; kill -9 $$; fi"
    project = Project.make(tmp_path, {"a": ""}, check)
    assert (await project.verify({"kill-me": ""})).verdict == "passed"
    assert (await project.verify({"kill-me": "", "always": ""})).verdict == "failed"


@pytest.fixture
def index():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            known = self.path.strip("/") in ("old", "new")
            self.send_response(
                server.errors.get(self.path) or server.errors.get("*") or (200 if known else 404)
            )
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.errors = {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def project_that_installs_from(index, tmp_path, url=None, check="true", after_setup=""):
    url = url or f"http://127.0.0.1:{index.server_port}"
    install = f"import urllib.request as u\nfor name in open('needs'): u.urlopen('{url}/' + name.strip())"
    files = {"needs": "old\n", "install.py": install}
    project = Project.make(tmp_path, files, check, setup=f"{PYTHON} -S install.py{after_setup}")
    return granting(project, hosts=[url.partition("//")[2]])


@pytest.fixture(params=["http", pytest.param("https", marks=pytest.mark.long)])
def index_url(request, index, tmp_path, monkeypatch):
    """The address of `index`, set as the host's package index. It needs no credential."""
    (tls := tmp_path / "tls").mkdir()
    with tls_relay(tls, index.server_port) as port:
        url = f"{request.param}://localhost:{port if request.param == 'https' else index.server_port}"
        monkeypatch.setenv("PIP_INDEX_URL", url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tls / "relay.pem"))
        yield url


async def test_a_setup_that_hides_an_outage_is_not_cached_and_blames_nobody(tmp_path, index, index_url):
    hiding = " && touch ~/installed || true"
    project = project_that_installs_from(index, tmp_path, index_url, "test -e ~/installed", hiding)
    index.errors["*"] = 503
    assert "answered 503" in (await project.baseline()).cannot_run
    index.errors = {"/new": 503}
    assert (await project.baseline()).checks[0].passed
    assert (await project.verify({"needs": "old\nnew\n"})).verdict == "verifier_unavailable"
    index.errors = {}
    assert (await project.verify({"needs": "old\nnew\n"})).verdict == "passed"


async def test_an_index_that_is_down_is_not_the_candidates_fault(tmp_path, index):
    project = project_that_installs_from(index, tmp_path)
    assert (await project.baseline()).cannot_run is None
    index.errors["*"] = 503
    result = await project.verify({"needs": "old\nnew\n"})
    assert (result.verdict, result.retryable) == ("verifier_unavailable", False)
    assert "503" in result.fault
    index.errors.clear()
    assert (await project.verify({"needs": "old\nnew\n"})).verdict == "passed"


async def test_an_index_that_fails_only_for_the_new_package_is_not_the_candidates_fault(
    tmp_path, index, index_url
):
    project = project_that_installs_from(index, tmp_path, index_url)
    index.errors["/new"] = 503
    result = await project.verify({"needs": "old\nnew\n"})
    assert result.verdict == "verifier_unavailable" and "answered 503" in result.summary
    assert grounds(await project.verify({"needs": "absent\n"})) == ["setup_failed"]


@pytest.mark.long
async def test_a_package_that_does_not_exist_is_the_candidates_fault(tmp_path, index):
    project = project_that_installs_from(index, tmp_path)
    for edits in ({"needs": "absent\n"}, {"install.py": "raise SystemExit('503: connection refused')"}):
        assert grounds(await project.verify(edits)) == ["setup_failed"]
    index.shutdown()
    index.socket.close()
    assert (await project.verify({"needs": "new\n"})).verdict == "verifier_unavailable"


@pytest.fixture
def small_disk(tmp_path):
    (home := tmp_path / "home").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=48m", "test", home], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield home
    subprocess.run(["umount", "--lazy", home], check=True)


async def test_a_nearly_full_disk_is_neither_a_red_base_nor_a_failed_candidate(tmp_path, small_disk):
    check = "trap 'rm -f big' EXIT; head -c 12000000 /dev/zero > big && ! cat liar 2>/dev/null"
    project, ballast = Project.make(tmp_path, {"a": ""}, check), small_disk / "ballast"
    ballast.write_bytes(bytes(42 * MB))
    assert "Make room" in (await project.baseline()).cannot_run
    ballast.unlink()
    assert (await project.baseline()).checks[0].passed
    ballast.write_bytes(bytes(42 * MB))
    result = await project.verify(UNRELATED)
    assert result.verdict == "verifier_unavailable" and "Make room" in result.summary
    ballast.unlink()
    assert (await project.verify({"liar": NO_SPACE})).verdict == "failed"


ROOMY, TIGHT = Volume(50_000 * MB, 100_000 * MB), Volume(300 * MB, 100_000 * MB)


@pytest.mark.parametrize(
    "host, result, cause",
    [
        (HostState((ROOMY,)), {"exit_code": 1, "output": NO_SPACE}, None),
        (HostState((TIGHT,)), {"exit_code": 1, "output": "assert 1 == 2"}, None),
        (HostState((TIGHT,)), {"exit_code": 0, "output": NO_SPACE}, None),
        (HostState((TIGHT,)), {"exit_code": 1, "messages": {"a": NO_SPACE}}, "300 MB free"),
        (HostState((Volume(0, 100 * MB),)), {"exit_code": 0}, "0 MB free"),
        (HostState((Volume(0, 100 * MB),)), {"exit_code": None, "stopped_by": "disk"}, None),
        (HostState((Volume(90 * MB, 100 * MB, False),)), {"exit_code": 1}, "no inodes"),
        (HostState(ran_out_of_memory=True), {"exit_code": 137}, "out of memory"),
        (HostState(ran_out_of_memory=True), {"exit_code": 1}, None),
        (HostState(paused_seconds=50), {"exit_code": None, "stopped_by": "timeout", "seconds": 60}, "frozen"),
        (HostState(paused_seconds=3), {"exit_code": None, "stopped_by": "timeout", "seconds": 60}, None),
    ],
)
def test_only_a_measurement_puts_the_blame_on_the_host(host, result, cause):
    found = host_fault(host, CheckResult(**result))
    assert cause in found if cause else found is None
