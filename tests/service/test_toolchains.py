"""The sandbox's toolchains against the shell's."""

import os
import shutil
from pathlib import Path

import pytest

from idkmesh.domain.operator import OperatorConfig
from idkmesh.domain.project import ProjectPolicy
from idkmesh.execution.git import Repository
from idkmesh.execution.host import Host
from idkmesh.service.admin.toolchains import toolchain_faults
from idkmesh.store.home import Home
from tests.support.repos import make_repo, write_files

POLICY = ProjectPolicy.model_validate({"checks": {"tests": {"run": "npm test"}}})
MISE = shutil.which("mise")


def program(path, text):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{text}\n"})
    path.chmod(0o755)


async def faults(tmp_path, files, untracked=None, **options):
    repo = make_repo(tmp_path / "repo", {"a": "", **files})
    write_files(repo, untracked or {})
    host = Host(Home(tmp_path / "home"), OperatorConfig())
    return "".join(await toolchain_faults(host, await Repository.find(repo), POLICY, **options))


@pytest.mark.parametrize(
    ("files", "untracked", "fault"),
    [
        ({".node-version": "20.1.0"}, {}, ""),
        (
            {},
            {".node-version": "20.1.0"},
            "`node` is 20.1.0 in this shell, but 18.1.0 in the sandbox. Git does not",
        ),
        ({".node-version": "99.1.0"}, {}, "`node` does not start in the sandbox: 99.1.0 is not installed"),
        ({".nvmrc": "v22"}, {}, ".nvmrc asks for node 22, but the checks got 18.1.0"),
        ({".tool-versions": "ruby 3.4\nnodejs 22.1.0"}, {}, ".tool-versions asks for node 22"),
    ],
)
async def test_another_version_than_the_shells_is_a_fault(tmp_path, monkeypatch, files, untracked, fault):
    shim = tmp_path / ".nvm/versions/node/v18/bin/node"
    program(shim, 'v=$(cat .node-version 2>/dev/null || echo 18.1.0); [ $v != 99.1.0 ] && echo $v && exit\n'
            'echo $v is not installed; exit 1')  # fmt: skip
    monkeypatch.setenv("PATH", f"{shim.parent}:/usr/bin:/bin")
    found = await faults(tmp_path, files, untracked, with_pins=True)
    assert found.startswith(fault) and bool(found) == bool(fault)


@pytest.mark.skipif(not MISE, reason="needs mise")
@pytest.mark.parametrize(
    "on_path", ["shims", "installs/node/20.1.0/bin"], ids=["shims", "activated_elsewhere"]
)
async def test_mise_gives_the_sandbox_the_checkouts_version(tmp_path, monkeypatch, on_path):
    data = tmp_path / "user/.local/share/mise"
    for version in ("20.1.0", "22.1.0"):
        program(data / f"installs/node/{version}/bin/node", f"echo {version}")
    (data / "shims").mkdir()
    (data / "shims/node").symlink_to(MISE)
    monkeypatch.setenv("MISE_DATA_DIR", str(data))
    monkeypatch.setenv("MISE_TRUSTED_CONFIG_PATHS", str(tmp_path))
    monkeypatch.setenv(
        "PATH", os.pathsep.join([str(data / on_path), str(Path(MISE).parent), "/usr/bin", "/bin"])
    )
    found = await faults(
        tmp_path, {"mise.toml": '[tools]\nnode = "22.1.0"\n', ".nvmrc": "22"}, with_pins=True
    )
    assert "but 22.1.0 in the sandbox" in found if on_path != "shims" else not found
