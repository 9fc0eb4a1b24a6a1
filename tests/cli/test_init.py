"""`idkmesh init` as a person runs it."""

import os
import stat

import pytest

from idkmesh.connectors.registry import Registry
from idkmesh.store.home import Home
from tests.service.onboarding.samples import HATCH, PROJECT, SRC
from tests.support.repos import git, make_repo, write_files


@pytest.fixture
def fresh(mesh, tmp_path):
    """An installation that has no home yet."""
    mesh.home = tmp_path / "new" / "home"
    mesh.env["IDKMESH_HOME"] = str(mesh.home)
    return mesh


def test_init_from_a_subfolder_writes_both_files_and_names_the_next_command(fresh, tmp_path):
    saved_on_windows = "\ufeff" + (PROJECT + HATCH + "[dependency-groups]\ntest = []\n").replace("\n", "\r\n")
    repo = make_repo(tmp_path / "my project", SRC | {"pyproject.toml": saved_on_windows})
    write_files(repo, {"uv.lock": "not committed, so no checkout has it"})

    shown = fresh.cli("init", cwd=repo / "src").stdout

    assert "--group test" in shown and "uv sync" not in shown and "passed a test launch" in shown
    assert shown.partition("\nNext\n")[2].split()[:2] == ["idkmesh", "check"]
    assert git(repo, "status", "--porcelain").splitlines() == ["?? idkmesh.toml", "?? uv.lock"]
    config = fresh.home / "config.toml"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (fresh.home, config)] == [0o700, 0o600]
    with config.open("a") as file:
        file.write('[ceilings]\nspend_usd_max = 1\n[connections.x]\ndriver = "command"\ncommand = ["true"]\n')
    assert list(Registry.load(Home(fresh.home)).drivers) == ["x"]


def test_a_key_becomes_a_reference_and_is_never_copied(fresh):
    key = {"ANTHROPIC_API_KEY": "dummy-key-for-a-test", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}
    done = fresh.json("init", env=key)
    text = (fresh.home / "config.toml").read_text()
    assert "env:ANTHROPIC_API_KEY" in text and "dummy-key" not in text + str(done)
    assert done["connections"] == list(Registry.load(Home(fresh.home)).drivers) != []


def test_files_that_are_there_are_kept_even_when_they_are_invalid(mesh):
    mesh.policy("mine")
    mesh.configure("mine too")
    done = mesh.json("init")
    assert not done["project_file"]["created"] and not done["operator_file"]["created"]
    assert (mesh.repo / "idkmesh.toml").read_text() == "mine"
    assert (mesh.home / "config.toml").read_text() == "mine too"
    assert ["is not valid TOML" in note for note in done["notes"]] == [True, True]


def test_links_and_pipes_in_the_project_are_neither_read_nor_written_through(fresh, tmp_path):
    repo = make_repo(
        tmp_path / "odd", {"package.json": "", "go.mod": "", "Makefile": "", "setup.py": b"\xff"}
    )
    write_files(tmp_path, {"outside": "test:\n\ttrue\n"})
    for name in ("Makefile", "package.json"):
        (repo / name).unlink()
    (repo / "Makefile").symlink_to(tmp_path / "outside")
    os.mkfifo(repo / "package.json")
    done = fresh.json("init", cwd=repo)
    assert done["checks"] == {}
    assert [note.split()[0] for note in done["notes"][:3]] == ["Makefile", "package.json", "setup.py"]

    (repo / "idkmesh.toml").unlink()
    (repo / "idkmesh.toml").symlink_to(tmp_path / "elsewhere")
    assert not fresh.json("init", cwd=repo)["project_file"]["created"]
    assert not (tmp_path / "elsewhere").exists()


def test_a_sandbox_that_cannot_start_gets_its_remedy_and_the_files_are_still_written(fresh, tmp_path):
    write_files(
        tmp_path,
        {"bin/bwrap": "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n", "new/a/test_a.py": ""},
    )
    (tmp_path / "bin/bwrap").chmod(0o755)
    git(tmp_path / "new/a", "init", "--quiet")
    done = fresh.json("init", cwd=tmp_path / "new/a", env={"IDKMESH_BWRAP": f"{tmp_path}/bin/bwrap"})
    assert not done["sandbox"]["works"] and "No permissions" in done["sandbox"]["remedy"]
    assert done["next"] == "idkmesh doctor"
    assert done["project_file"]["created"] and "pytest" in done["checks"]["tests"]["run"]


def test_init_outside_a_repository_writes_nothing(fresh, tmp_path):
    assert "git init" in fresh.cli("init", cwd=tmp_path, code=2).stderr
    assert not fresh.home.exists() and not (tmp_path / "idkmesh.toml").exists()


def test_init_explains_how_to_use_a_key_that_was_exported_after_the_first_init(fresh):
    (fresh.cues / "claude").symlink_to("/bin/false")
    fresh.env["PATH"] = f"{fresh.cues}:{fresh.env['PATH']}"
    assert "`idkmesh init` again" in fresh.json("init")["notes"][-1]
    fresh.env |= {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}
    assert f"delete {fresh.home}/config.toml" in fresh.json("init")["notes"][-1]
    (fresh.home / "config.toml").write_text("[ceilings]\nspend_usd_max = 1")
    assert 'driver = "claude-code"' in fresh.json("init")["notes"][-1]
