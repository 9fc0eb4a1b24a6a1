"""Real projects, each taken from `idkmesh init` to an approved branch, as a new user would."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from idkmesh.execution.proxy.settings import basic
from tests.support.indexes import PackageIndex
from tests.support.mesh import CHECK, FIX, toml_table
from tests.support.repos import commit_files, git, write_files

PASSWORD = "pass-9c1d-4e77"
pytestmark = pytest.mark.long


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def install(mesh, program):
    """Link one of this machine's tools into the user's PATH. Adding its whole folder could expose a real agent."""
    found = shutil.which(program)
    if "/shims/" in found:
        found = subprocess.check_output(["pyenv", "which", program], text=True).strip()
    link = mesh.folder / "user/.local/bin" / program
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(found)
    mesh.env["PATH"] = f"{link.parent}:{mesh.env['PATH']}"


def begin(mesh, files, *locking):
    """Commit a project with no idkmesh.toml, remove the home's config.toml, and run `init`."""
    for name in ("idkmesh.toml", "value.txt"):
        (mesh.repo / name).unlink()
    (mesh.home / "config.toml").unlink()
    write_files(mesh.repo, files)
    if locking:
        subprocess.run(locking, cwd=mesh.repo, check=True)
    commit_files(mesh.repo, {})
    mesh.cli("init")


def append(file, *tables):
    file.write_text("\n".join([file.read_text(), *tables]))


def approved(mesh, script):
    """Run an agent's script and approve the result. Returns the changed files, and what `show` printed."""
    append(mesh.home / "config.toml", mesh.agent(f"set -e; {script}"))
    done = mesh.run(task="Fix the total")
    assert [run["verification"]["verdict"] for run in done["runs"]] == ["passed"]
    shown = mesh.cli("show", done["id"]).stdout
    mesh.cli("approve", done["id"])
    return git(mesh.repo, "diff", "--name-only", "main", f"idkmesh/{done['id']}").split(), shown


def assert_nowhere(mesh, *secrets):
    mesh.cli("down")
    for file in (path for path in mesh.home.rglob("*") if path.is_file() and not path.is_symlink()):
        assert not any(secret.encode() in file.read_bytes() for secret in secrets), file


def python_project(*dependencies):
    return (
        f'[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.9"\n'
        f"dependencies = {json.dumps(dependencies)}\n"
        '[dependency-groups]\ndev = ["pytest"]\n'
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
    )


TOTAL_TEST = "import shop\n\ndef test_total():\n    assert shop.total([1, 2]) == 3\n"
DATABASE_TEST = """
import os, pg8000.native, shop

def test_total():
    database = pg8000.native.Connection("postgres", host=os.environ["PGHOST"])
    database.run("create table prices as values (1), (2)")
    assert shop.total(database) == 3
"""
POSTGRES = """
[env]
PGHOST = "127.0.0.1"

[services.postgres]
run = "initdb -D pgdata -U postgres --no-sync && postgres -D pgdata -c fsync=off"
ready = "pg_isready"
"""


@pytest.fixture(params=["debian", "conda"])
def postgres(request, mesh, tmp_path_factory):
    if request.param == "debian" and not any(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        pytest.skip("needs Debian's postgresql")
    if request.param == "conda":
        if not shutil.which("micromamba"):
            pytest.skip("needs micromamba")
        prefix = tmp_path_factory.mktemp("conda") / "env"
        subprocess.run(
            ["micromamba", "create", "-qyp", prefix, "-c", "conda-forge", "postgresql"], check=True
        )
        mesh.env["PATH"] = f"{prefix}/bin:{mesh.env['PATH']}"
        return f"{prefix}/bin/"
    return "/usr/lib/postgresql/"


@needs("uv")
def test_a_uv_project_whose_tests_use_postgresql(mesh, postgres):
    install(mesh, "uv")
    code = 'def total(database):\n    return database.run("select max(column1) from prices")[0][0]\n'
    files = {"pyproject.toml": python_project("pg8000"), "src/shop/__init__.py": code}
    begin(mesh, files | {"tests/test_shop.py": DATABASE_TEST}, "uv", "lock")
    append(mesh.repo / "idkmesh.toml", POSTGRES)
    fix = "sed -i s/max/sum/ src/shop/__init__.py"
    changed, shown = approved(mesh, f"realpath $(command -v initdb) | grep {postgres}; {fix}; uv run pytest")
    assert changed == ["src/shop/__init__.py"]
    assert "tests/test_shop.py::test_total" in shown


@needs("uv")
def test_an_agent_adds_a_dependency_and_the_verifier_installs_it(mesh):
    install(mesh, "uv")
    files = {"pyproject.toml": python_project(), "src/shop/__init__.py": "total = max\n"}
    begin(mesh, files | {"tests/test_shop.py": TOTAL_TEST}, "uv", "lock")
    append(mesh.repo / "idkmesh.toml", "[policy]\nadd_dependencies = true")
    script = (
        'echo "$TASK" | grep "may add a dependency"; uv add six; '
        "printf 'import six\\ntotal = sum\\n' > src/shop/__init__.py; uv run pytest"
    )
    assert approved(mesh, script)[0] == ["pyproject.toml", "src/shop/__init__.py", "uv.lock"]


def node_test(call):
    return (
        "const { test } = require('node:test');\nconst assert = require('node:assert');\n"
        f"test('total', () => assert.equal({call}, 3));\n"
    )


def package(name, **fields):
    return json.dumps({"name": name, "version": "1.0.0", "scripts": {"test": "node --test"}, **fields})


@needs("npm")
def test_a_pnpm_workspace(mesh):
    install(mesh, "node")
    install(mesh, "npm")
    files = {
        "package.json": json.dumps({"name": "top", "private": True}),
        "pnpm-workspace.yaml": "packages:\n  - packages/*\n",
        "packages/sums/package.json": package("sums", dependencies={"is-number": "7"}),
        "packages/sums/index.js": "exports.total = (a, b) => require('is-number')(a) && a * b;\n",
        "packages/sums/sums.test.js": node_test("require('./index').total(1, 2)"),
        "packages/shop/package.json": package("shop", dependencies={"sums": "workspace:*"}),
        "packages/shop/shop.test.js": node_test("require('sums').total(1, 2)"),
    }
    begin(mesh, files, "npx", "--yes", "pnpm@10", "install", "--lockfile-only")
    changed, shown = approved(mesh, "sed -i 's/a \\* b/a + b/' packages/sums/index.js; pnpm -r test")
    assert changed == ["packages/sums/index.js"]
    assert "shop.test.js" in shown


@needs("cargo")
def test_a_cargo_workspace(mesh):
    for program in filter(shutil.which, ("cargo", "rustc", "rustdoc", "rustup")):
        install(mesh, program)
    mesh.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    crate = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
    files = {
        "Cargo.toml": crate.format("shop") + '[workspace]\n[dependencies]\nsums = { path = "sums" }\n',
        "src/lib.rs": "pub use sums::total;\n",
        "tests/shop.rs": "#[test]\nfn totals() { assert_eq!(shop::total(1, 2), 3); }\n",
        "sums/Cargo.toml": crate.format("sums"),
        "sums/src/lib.rs": "pub fn total(a: u32, b: u32) -> u32 { a * b }\n",
    }
    begin(mesh, files, "cargo", "generate-lockfile", "--offline")
    changed, shown = approved(mesh, "sed -i 's/a \\* b/a + b/' sums/src/lib.rs; cargo test --offline")
    assert changed == ["sums/src/lib.rs"]
    assert "totals" in shown


# The agent searches every readable place. The password is split in two, so that it does not find its own script.
def search_for(*secrets):
    patterns = " ".join(f'-e "{secret[:4]}""{secret[4:]}"' for secret in secrets)
    places = "/idkmesh /tmp /etc /proc/[0-9]*/environ"
    return f"if grep -rlsF {patterns} {places} | grep .; then exit 1; fi"


@pytest.mark.parametrize("installer", ["pip", pytest.param("uv", marks=needs("uv"))])
def test_a_python_project_on_a_password_protected_index(mesh, installer):
    (mesh.folder / "user/bin").mkdir()
    (mesh.folder / "user/bin/python3").symlink_to(Path(sys.executable).resolve())
    mesh.env |= {"CORP_PASSWORD": PASSWORD, "PATH": f"{mesh.folder}/user/bin:{mesh.env['PATH']}"}
    if installer == "uv":
        install(mesh, "uv")
    with PackageIndex(basic("ci", PASSWORD)) as index:
        name = "six"  # pip also asks the public index, where `six` exists but has no `add`.
        index.publish_wheel(name, "add = sum\n")
        files = {"pyproject.toml": python_project(name), "src/shop/__init__.py": "total = max\n"}
        begin(mesh, files | {"tests/test_shop.py": TOTAL_TEST})
        keys = {
            "kind": "python",
            "url": f"{index.url}/simple",
            "username": "ci",
            "secret": "env:CORP_PASSWORD",
        }
        append(mesh.home / "config.toml", toml_table("indexes.corp", repositories=[str(mesh.repo)], **keys))
        secrets = (PASSWORD, index.needs.split()[1])
        script = f"{search_for(*secrets)}; echo 'from {name} import add as total' > src/shop/__init__.py"
        assert approved(mesh, script)[0] == ["src/shop/__init__.py"]
    assert_nowhere(mesh, *secrets)


@needs("npm")
@pytest.mark.parametrize("manager", ["npm@10.9.0", "pnpm@10.15.0"])
def test_a_node_project_on_a_token_protected_registry(mesh, manager):
    install(mesh, "node")
    install(mesh, "npm")
    mesh.env["CORP_TOKEN"] = PASSWORD
    with PackageIndex(f"Bearer {PASSWORD}") as index:
        index.publish_npm("@corp/sums", "module.exports = (a, b) => a + b;")
        files = {
            "package.json": package("shop", dependencies={"@corp/sums": "1"}, packageManager=manager),
            "index.js": "exports.total = Math.max;\n",
            "shop.test.js": node_test("require('./index').total(1, 2)"),
        }
        begin(mesh, files)
        keys = {"kind": "npm", "url": f"{index.url}/npm", "scopes": ["@corp"], "secret": "env:CORP_TOKEN"}
        append(mesh.home / "config.toml", toml_table("indexes.corp", repositories=[str(mesh.repo)], **keys))
        script = f"{search_for(PASSWORD)}; echo 'exports.total = require(\"@corp/sums\");' > index.js"
        assert approved(mesh, script)[0] == ["index.js"]
    assert_nowhere(mesh, PASSWORD)


@needs("curl")
def test_a_granted_file_and_port_are_named_in_the_evidence(mesh):
    (mesh.repo / ".env").write_text(f"API_KEY={PASSWORD}\n")
    with PackageIndex() as server:
        uses = f"cat .env && curl -fsS {server.url}/simple/"
        mesh.policy(f'[checks.value]\nrun = "{uses} && grep right value.txt"')
        mesh.configure(toml_table(f'repositories."{mesh.repo}"', files=[".env"], ports=[server.server_port]))
        changed, shown = approved(mesh, f"{uses}; {FIX}")
    assert changed == ["value.txt"]
    assert "the file .env" in shown
    assert f"port {server.server_port} of the host" in shown
    assert_nowhere(mesh, PASSWORD)


@pytest.mark.parametrize(("breaks_for", "runs"), [("base", 0), ("agent", 2), ("candidate", 1)])
def test_a_service_that_does_not_start_blocks_and_blames_nobody(mesh, breaks_for, runs):
    condition = {
        "base": "true",
        "agent": "test -e /idkmesh/exchange/instruction.md",
        "candidate": "grep -q right value.txt",
    }[breaks_for]
    run = f"if {condition}; then echo disk on fire; exit 9; fi; touch up"
    mesh.policy(CHECK + toml_table("services.db", run=run, ready="test -e up"))
    mesh.configure(mesh.agent(FIX))
    done = mesh.run(code=3)
    assert len(done["runs"]) == runs
    assert {each["failure"] for each in done["runs"]} <= {None, "sandbox_failure"}
    shown = mesh.cli("show", done["id"]).stdout
    assert "`db` did not start" in shown
    assert "disk on fire" in shown
