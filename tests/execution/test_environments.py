"""The operator's grants and indexes, from config.toml to a sandbox. Each test starts the servers that it uses."""

import json
import os
import re
import shutil
import socket
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.jobs import CheckJob
from idkmesh.domain.operator import OperatorConfig
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.work import Source
from idkmesh.execution.git import Repository
from idkmesh.execution.grants import RepositoryAccess, project_of
from idkmesh.execution.host import Host
from idkmesh.execution.proxy.addresses import is_local
from idkmesh.execution.proxy.settings import basic
from idkmesh.execution.workspaces import SetupFailed
from idkmesh.execution.workspaces.granted import secrets_in
from idkmesh.store.config import validated
from idkmesh.store.home import Home
from idkmesh.verification import check_base
from tests.support.indexes import PackageIndex
from tests.support.repos import commit_files, git, make_repo

PASSWORD, KEY = "pass-9c1d-77", 'k3y-"51<ab>-77'
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


@dataclass
class ConfiguredProject:
    """A repository with its config.toml (`config`) and idkmesh.toml (`policy`), which a test sets as text."""

    folder: Path
    config: str = ""
    policy: str = ""

    def __post_init__(self):
        self.root = make_repo(self.folder / "shop", {".env.example": "DB_PASSWORD=postgres\n", "app": "1"})
        self.log = self.folder / "log"

    def grant(self, text):
        self.config = f'[repositories."{self.root}"]\n{text}'

    def index(self, server, repository=None):
        (self.folder / "password").write_text(f"{PASSWORD}\n")
        self.config = (
            f'[indexes.corp]\nkind = "python"\nurl = "{server.url}/simple/"\nusername = "me"\n'
            f'secret = "file:{self.folder}/password"\nrepositories = ["{repository or self.root}"]\n'
        )

    async def job(self):
        self.host = Host(Home(self.folder / "home"), OperatorConfig(**tomllib.loads(self.config)))
        repository = await Repository.find(self.root)
        base = await repository.resolve()
        source = Source(repository=str(self.root), project=project_of(repository.git_dir), base=base)
        await self.host.mirror(source).import_commit(repository, base)
        return CheckJob(delegation="d", source=source, policy=ProjectPolicy(**tomllib.loads(self.policy)))

    async def prepare(self):
        job = await self.job()
        self.workspaces, base = await self.host.workspaces(job.source), job.source.base
        recipe = self.host.recipe(job.source, job.policy)
        await self.workspaces.prepare("run", base=base, commit=base, recipe=recipe, log=self.log)
        return self.workspaces.held_by("run")

    async def shell(self, workspace, line, **fields):
        self.log.unlink()
        await (await self.host.sandbox()).run(workspace.launch(["sh", "-c", line], log=self.log, **fields))
        return self.log.read_text()

    async def check(self):
        job = await self.job()
        return await check_base(self.host, job)

    def files_containing(self, secret):
        files = (path for path in (self.folder / "home").rglob("*") if path.is_file())
        return [path for path in files if secret.encode() in path.read_bytes()]


@pytest.fixture
def project(tmp_path):
    return ConfiguredProject(tmp_path)


@pytest.fixture
def dotenv(project):
    (project.root / ".env").write_text(f"\ufeffDB_PASSWORD=postgres\r\nAPI_KEY='{KEY}'\r\nHOST=localhost\r\n")
    project.grant('files = [".env"]')
    return project.root / ".env"


async def test_a_granted_file_is_there_after_setup_and_in_no_candidate_or_log(project, dotenv):
    project.policy = 'setup = "! test -e .env"\nbuild = "cat .env"'
    workspace = await project.prepare()
    assert KEY not in project.log.read_text()
    printed = await project.shell(
        workspace, "grep KEY .env; git status -s; git add -f .env; echo A=1 >> .env"
    )
    assert printed == "API_KEY='[redacted]'\n"
    await project.shell(workspace, "echo postgres on localhost > app")
    commit = await workspace.snapshot(message="m", author=None)
    mirror = project.host.mirror((await project.job()).source)
    assert [change.path for change in await mirror.changes(workspace.base, commit)] == ["app"]
    await project.workspaces.release("run")
    assert not project.files_containing("k3y-")


@pytest.mark.parametrize("line", ["mv .env settings", "grep KEY .env | cut -d= -f2 >> app"])
async def test_a_copy_of_a_granted_secret_is_never_stored(project, dotenv, line):
    workspace = await project.prepare()
    await project.shell(workspace, line)
    with pytest.raises(IdkmeshError, match="holds one of the run's secrets"):
        await workspace.snapshot(message="m", author=None)


async def test_a_test_report_keeps_no_granted_secret(project, dotenv):
    value = "$(sed -n 's/API_KEY=//p' .env | sed 's/</\\&lt;/; s/>/\\&gt;/')"
    report = f"<testsuite><testcase name='a'><failure>got {value}</failure></testcase></testsuite>"
    project.policy = "[checks.a]\nrun = " + json.dumps(f'echo "{report}" > $IDKMESH_REPORTS/a.xml')
    assert (await project.check()).failing_count == 1
    assert project.files_containing("got '[redacted]")
    assert not project.files_containing("k3y-")


async def test_a_grant_that_cannot_be_applied_says_why(project, dotenv, tmp_path):
    project.grant('files = ["missing"]')
    with pytest.raises(UsageError, match=r"Cannot read .*missing.*config\.toml"):
        await project.prepare()
    project.grant('files = ["app"]')
    with pytest.raises(UsageError, match="git tracks app"):
        await project.prepare()
    (tmp_path / "outside").mkdir()
    project.grant('files = { "conf/.env" = ".env" }')
    project.policy = f'setup = "ln -s {tmp_path}/outside conf"'
    with pytest.raises(UsageError, match=r"Cannot put conf/\.env"):
        await project.prepare()
    assert not list((tmp_path / "outside").iterdir())


def test_which_values_are_secrets():
    text = """# The shop's settings, 2 of them secret
export STRIPE_KEY = "sk_test" # a comment
DATABASE_URL=postgres://shop:p%40ssword@db/shop
REDIS_URL=redis://localhost:6379/0
DJANGO_SETTINGS_MODULE=shop.settings.test
A_VERY_LONG_NAME_2=
TIMEOUT=30
  "id": "7f3a9c1e5b2d4680",
MIIEvQIBADANBgkqhkiG9w0BAQEFAA==
"""
    assert secrets_in(text.encode()) - {text.strip()} == {
        *("sk_test", "postgres://shop:p%40ssword@db/shop", "p%40ssword", "p@ssword"),
        *("7f3a9c1e5b2d4680", "MIIEvQIBADANBgkqhkiG9w0BAQEFAA=="),
    }


@given(
    st.binary(max_size=200),
    st.from_regex(r"[A-Za-z0-9+/_-]{6,40}", fullmatch=True),
    st.sampled_from(["", '"', "'"]),
)
def test_a_named_secret_is_found_among_any_bytes(noise, value, quote):
    assert value in secrets_in(noise + f"\nMY_TOKEN={quote}{value}{quote}\r\n".encode() + noise)


async def test_a_base_check_result_is_reused_only_while_its_inputs_are_unchanged(
    project, dotenv, monkeypatch
):
    tool = project.folder / "tools/bin/node"
    tool.parent.mkdir(parents=True)
    tool.write_text("#!/bin/sh\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    project.policy = '[checks.a]\nrun = "true"\n'

    async def reused():
        return (await project.check()).checks[0].cached

    assert [await reused(), await reused()] == [False, True]
    dotenv.write_text("A=2\n")
    assert not await reused()
    project.policy += '[services.db]\nrun = "touch up"\nready = "test -e up"'
    assert not await reused()
    tool.write_text("#!/bin/sh\n# upgraded\n")
    assert [await reused(), await reused()] == [False, True]
    with PackageIndex() as server:
        project.grant(f"ports = [{server.server_port}]")
        assert [await reused(), await reused()] == [False, False]


@pytest.mark.parametrize("upgraded", ["bin/installer", "rustup/toolchains/stable/bin/rustc"])
async def test_an_upgraded_toolchain_runs_setup_again(project, monkeypatch, upgraded):
    tools = project.folder / "tools"
    for program in (tools / upgraded, tools / "bin/installer", tools / "bin/rustup"):
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text("#!/bin/sh\necho installing\n")
        program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}/bin:/usr/bin:/bin")
    monkeypatch.setenv("RUSTUP_HOME", f"{tools}/rustup")
    project.policy = 'setup = "installer"'
    await project.prepare()
    await project.prepare()
    (tools / upgraded).write_text("#!/bin/sh\necho installing anew\n")
    await project.prepare()
    assert project.log.read_text().count("installing") == 2


async def test_our_own_ports_cannot_be_granted(project):
    """Only the port numbers are validated. Nothing connects to these ports."""
    service_info = {
        "web": "http://127.0.0.1:5001",
        "temporal": {
            "address": "127.0.0.1:5002",
            "ui": "http://127.0.0.1:5003",
            "process": {"pid": os.getpid()},
        },
    }
    (Home(project.folder / "home").folder("service") / "presence.json").write_text(json.dumps(service_info))
    job, cluster = await project.job(), {"address": "localhost:5005", "ui": "http://localhost:5006/ui"}
    with socket.create_server(("127.0.0.1", 0)) as internal:
        for port in (7233, 8233, 5001, 5002, 5003, 5004, 5005, 5006, internal.getsockname()[1]):
            service = {"db": {"run": "a", "ready": "b", "ports": [port]}}
            for grants, services in (({str(project.root): {"ports": [port]}}, {}), ({}, service)):
                config = OperatorConfig(repositories=grants, service={"web_port": 5004}, cluster=cluster)
                with pytest.raises(UsageError, match=f"Port {port} is idkmesh's own"):
                    Host(project.host.home, config).recipe(job.source, ProjectPolicy(services=services))


def test_which_addresses_are_this_machine():
    local = ["127.0.0.2", "::1", "0.0.0.0", "::ffff:127.0.0.1", "192.0.2.7"]
    assert [each for each in (*local, "10.0.0.1") if is_local(each, ["192.0.2.7"])] == local


@needs_curl
async def test_listing_the_whole_loopback_does_not_open_our_own_port(project):
    with PackageIndex() as own_server:
        project.config = f'[grants]\nhosts = ["127.0.0.1"]\n[service]\nweb_port = {own_server.server_port}'
        project.policy = f"setup = \"curl -fsS --noproxy '' {own_server.url}/simple/\""
        with pytest.raises(SetupFailed, match="is idkmesh's own, and no setting opens it"):
            await project.prepare()
    assert not own_server.seen


async def test_a_grant_is_for_one_repository_with_all_its_work_trees(project, tmp_path):
    git(project.root, "worktree", "add", "--detach", tmp_path / "linked")
    project.grant("ports = [5432]\n[repositories.'https://forge.test/Us/Shop.git']\nports = [5433]")
    source = (await project.job()).source
    others = {
        (5432,): {"repository": str(tmp_path / "linked")},
        (5433,): {"repository": "https://forge.test/us/shop", "project": "hosted"},
        (): {"repository": f"{project.root}/nested", "project": "other"},
    }
    for ports, fields in others.items():
        assert RepositoryAccess.of(project.host.config, source.model_copy(update=fields)).ports == ports


@needs_curl
@pytest.mark.parametrize("sandbox", ["auto", "none"])
async def test_a_permitted_repository_reads_the_index_and_never_has_the_password(project, sandbox):
    with PackageIndex(basic("me", PASSWORD)) as server:
        project.index(server)
        project.config = f'sandbox = "{sandbox}"\n{project.config}'
        project.policy = (
            'setup = "curl -fsS ${UV_INDEX%% *} > got; curl -sX PUT ${PIP_EXTRA_INDEX_URL%% *}; env > env"'
        )
        workspace = await project.prepare()
    assert (workspace.checkout / "got").read_text() == "the index"
    assert server.seen == [("GET", "/simple/", server.needs), ("PUT", "/simple/", None)]
    assert not project.files_containing(PASSWORD) + project.files_containing(server.needs.split()[1])


@needs_curl
async def test_a_credential_does_not_open_another_repositorys_index_on_its_host(project):
    with PackageIndex(basic("me", PASSWORD)) as server:
        project.index(server)
        project.config += f'[indexes.theirs]\nkind = "python"\nurl = "{server.url}/theirs/simple"\n'
        project.config += 'repositories = ["/some/other"]'
        paths = ("/files/a.whl", "/theirs/simple/b/", "/theirs/files/b.whl")
        project.policy = f'setup = "curl -s {" ".join(server.url + path for path in paths)}"'
        await project.prepare()
    assert [sent for *_, sent in server.seen] == [server.needs, None, None]


@needs_curl
async def test_a_failed_setup_names_the_setting_that_would_fix_it(project):
    with PackageIndex(basic("me", "another")) as server:
        project.policy = f"setup = \"curl -fsS --noproxy '' {server.url}/simple/\""

        async def fails_with(words):
            with pytest.raises(IdkmeshError, match=re.escape(words)) as raised:
                await project.prepare()
            return str(raised.value)

        assert "refused 127.0.0.1" in await fails_with(f'[grants] hosts = ["127.0.0.1:{server.server_port}"]')
        project.index(server, repository="/some/other")
        assert "grants" not in await fails_with("add it to indexes.corp.repositories")
        project.policy, through_the_proxy = 'setup = "false"', project.policy
        await fails_with("If it needs the index `corp`, the operator can add this repository")
        assert not server.seen
        project.policy = through_the_proxy
        project.index(server)
        await fails_with("rejected its credential. Check indexes.corp.secret")
        (project.folder / "password").unlink()
        await fails_with("The index `corp` has no secret: Cannot read")
        project.config = '[ceilings]\nnetwork = "none"'
        project.policy = 'setup = "false"'
        await fails_with('`network = "none"` under [ceilings]')


@needs_curl
async def test_an_agent_may_reach_exactly_the_hosts_of_the_bases_setup(project):
    with PackageIndex() as server:
        fetch = f"curl -s --noproxy '' http://$host:{server.server_port}/simple/"
        project.config = '[grants]\nhosts = ["localhost", "127.0.0.1"]\n'
        project.policy = f'setup = "host=localhost; {fetch}"'
        await project.prepare()
        commit_files(project.root, {})
        workspace = await project.prepare()
        network = project.host.network_of_setup(workspace)
        printed = await project.shell(
            workspace, f"for host in localhost 127.0.0.1; do {fetch}; done", network=network
        )
    assert re.match("the index.*127.0.0.1 is not among the hosts", printed)
    closed = Host(project.host.home, OperatorConfig(ceilings={"network": "none"}))
    assert closed.network_of_setup(workspace) is None


INDEX = '[indexes.a]\nkind = "python"\nrepositories = ["*"]\nurl = '


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'{INDEX}"https://me:{PASSWORD}@index.test/"', "no password or query"),
        (f'{INDEX}"https://index.test:port/"', "indexes.a.url is not valid"),
        (f'{INDEX}"https://index.test/"\nsecret = "{PASSWORD}"', "give a reference"),
        (f'{INDEX}"https://index.test/"'.replace("python", "npm"), "say what it serves"),
        ('[repositories.shop]\nfiles = [".env"]', "whole path"),
        ('[repositories."/shop"]\nfiles = ["../.env"]', "from the top of the repository"),
        ('[repositories."/shop"]\nfiles = [".git/config"]', "from the top of the repository"),
        ('[repositories."/shop"]\nfiles = ".env"', "must be a list"),
        ('[repositories."/shop"]\nport = [5432]', "Did you mean `ports`"),
        ('[repositories."https://forge.test/a/b"]\nfiles = [".env"]', "has no folder here"),
    ],
)
def test_a_wrong_setting_gets_one_clear_error(text, words):
    with pytest.raises(UsageError, match=words) as raised:
        validated(OperatorConfig, tomllib.loads(text), Path("config.toml"))
    assert PASSWORD not in str(raised.value)
