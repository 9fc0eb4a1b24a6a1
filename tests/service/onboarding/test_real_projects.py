"""`init`, then `check` in the real sandbox: green as it is, and red once a line is broken."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.service.onboarding import samples
from tests.support.repos import commit_files, git, make_repo

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


def provide(mesh, *programs):
    """Adds these programs, and no others, to the system's."""
    folder = mesh.folder / "bin"
    folder.mkdir()
    (folder / "python3").symlink_to(Path(sys.executable).resolve())
    for program in programs:
        if not (found := shutil.which(program)):
            pytest.skip(f"{program} is not installed")
        # Resolve version managers' shims, which would look for their settings in the test's empty home.
        for manager in ("pyenv", "rustup"):
            if shutil.which(manager):
                answer = subprocess.run([manager, "which", program], capture_output=True, text=True)
                found = answer.stdout.strip() if answer.returncode == 0 else found
        (folder / program).symlink_to(found)
    if bundle := os.environ.get("REQUESTS_CA_BUNDLE"):
        mesh.env["REQUESTS_CA_BUNDLE"] = bundle  # Poetry reads no other CA variable.
    mesh.env["PATH"] = f"{folder}:{mesh.env['PATH']}"


def prove(mesh, repo, right=samples.ANSWER, wrong=samples.WRONG):
    written = mesh.json("init", cwd=repo)["checks"]
    green = mesh.json("check", cwd=repo)
    suites = {check["name"] for check in green["checks"] if check["tests"] and check["tests"]["passed"]}
    assert suites and suites == {name for name, check in written.items() if not check["lint"]}
    assert green["broken_on_purpose"]["outcome"] == "failed"
    assert git(repo, "status", "--porcelain") == "?? idkmesh.toml"

    # This commit reuses setup's result. If setup had copied the code, the checks would wrongly stay green.
    holders = git(repo, "grep", "--files-with-matches", "--fixed-strings", right).splitlines()
    commit_files(repo, {path: (repo / path).read_text().replace(right, wrong) for path in holders})
    red = mesh.json("check", cwd=repo, code=1)
    assert {check["name"] for check in red["checks"] if check["tests"] and check["tests"]["failed"]} == suites


@pytest.mark.parametrize("programs", [(), ("uv",)], ids=["without_uv", "with_uv"])
@pytest.mark.parametrize("kind", samples.PYTHON)
def test_python(mesh, tmp_path, kind, programs):
    provide(mesh, *programs)
    prove(mesh, make_repo(tmp_path / kind, samples.PYTHON[kind]))


@pytest.mark.parametrize("kind", samples.NODE)
def test_node(mesh, tmp_path, kind):
    provide(mesh, "node", "npm")
    prove(mesh, make_repo(tmp_path / kind, samples.NODE[kind]))


@pytest.mark.parametrize(
    ("files", "programs"),
    [(samples.RUST, ("cargo", "rustc", "rustdoc")), (samples.GO, ("go",)), (samples.MIXED, ("node", "npm"))],
    ids=["cargo_workspace", "go", "mixed"],
)
def test_others(mesh, tmp_path, files, programs):
    provide(mesh, *programs)
    prove(mesh, make_repo(tmp_path / "project", files))


@pytest.mark.parametrize("kind", samples.BUILT)
def test_build_tools(mesh, tmp_path, kind):
    """These projects use the libraries of Debian's packages, so setup gets no network."""
    program, files = samples.BUILT[kind]
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    mesh.env["PATH"] += f":{Path(shutil.which(program)).parent}"
    mesh.configure('[ceilings]\nnetwork = "none"')
    prove(mesh, make_repo(tmp_path / kind, files))


@pytest.mark.parametrize(
    ("release", "programs", "right", "wrong"),
    [
        # pytest itself depends on iniconfig, whose version comes from git tags that this copy lacks.
        ("iniconfig==2.3.1", (), 'COMMENTCHARS = "#;"', 'COMMENTCHARS = "#"'),
        ("iniconfig==2.3.1", ("uv",), 'COMMENTCHARS = "#;"', 'COMMENTCHARS = "#"'),
        # The broken line is in C.
        ("markupsafe==3.0.2", (), "= 'l';", "= 'x';"),
        ("six==1.17.0", ("uv",), 'return s.encode("latin-1")', 'return s.encode("utf-16")'),
    ],
)
def test_third_party_source_distribution(mesh, tmp_path, release, programs, right, wrong):
    provide(mesh, *programs)
    download = ["-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", release.partition("=")[0]]
    subprocess.run([tmp_path / "bin" / "python3", *download, "--dest", tmp_path, release], check=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    prove(mesh, make_repo(next((tmp_path / "unpacked").iterdir()), {}), right, wrong)


@pytest.mark.parametrize(
    ("files", "programs", "agent"),
    [
        (samples.PYTHON["uv_workspace"], ("uv",), ".venv/bin/python -m pytest packages/calc"),
        (samples.PYTHON["compiled"], ("uv",), "true"),
        (samples.NODE["pnpm_workspace"], ("node", "npm"), "pnpm -r build && pnpm -r test"),
        (samples.RUST, ("cargo", "rustc", "rustdoc"), "cargo test --offline"),
    ],
    ids=["uv_workspace", "compiled", "pnpm_workspace", "cargo_workspace"],
)
def test_a_repair_is_verified_and_holds_nothing_that_setup_made(mesh, tmp_path, files, programs, agent):
    provide(mesh, *programs)
    (source,) = (path for path, text in files.items() if samples.ANSWER in text)
    repo = make_repo(tmp_path / "p", files | {source: files[source].replace(samples.ANSWER, samples.WRONG)})
    mesh.configure(mesh.agent(f"sed -i 's/{samples.WRONG}/{samples.ANSWER}/' {source} && {agent}"))
    mesh.cli("init", cwd=repo)
    done = mesh.run(cwd=repo)
    assert [run["verification"]["verdict"] for run in done["runs"]] == ["passed"]
    diff = mesh.cli("diff", done["id"], cwd=repo).stdout
    assert re.findall(r"(?m)^diff --git a/(\S+)", diff) == [source]
