import asyncio
import shutil
from dataclasses import replace

import pytest

from idkmesh.execution.sandbox import Network, working_sandbox
from idkmesh.execution.workspaces import Recipe, SetupFailed

INSTALL = "echo setup ran; mkdir env; cp deps/lock env/installed; ln -s ./installed env/link; echo 1 > ~/tool"


@pytest.fixture
async def project(project):
    await project.commit({"deps/lock": "v1", "app": "base"})
    project.recipe = Recipe(setup=INSTALL, setup_inputs=("deps/",), build="cp app built")
    return project


async def test_concurrent_callers_run_setup_once_and_each_builds(project):
    workspaces = await asyncio.gather(*(project.prepare(holder=str(n)) for n in range(3)))
    assert project.times_logged("setup ran") == 1
    for workspace in workspaces:
        assert await project.shell(
            workspace, "git status -s; cat env/link built ~/tool; readlink env/link"
        ) == ("v1base1\n./installed")


async def test_setup_runs_again_only_when_its_line_environment_or_inputs_change(project):
    await project.prepare()
    await project.commit({"app": "moved"})
    candidate = await project.candidate("printf candidate > app")
    assert ((await project.prepare(candidate)).checkout / "built").read_text() == "candidate"
    assert project.times_logged("setup ran") == 1
    await project.commit({"deps/lock": "v2"})
    assert ((await project.prepare()).checkout / "env/installed").read_text() == "v2"
    for change in ({"env": {"A": "1"}}, {"setup": f"{INSTALL}; true"}):
        project.recipe = replace(project.recipe, **change)
        await project.prepare()
    assert project.times_logged("setup ran") == 4


async def test_with_no_inputs_declared_the_checks_never_see_the_bases_install(project):
    project.recipe = Recipe(setup="cp app ~/installed")
    candidate = await project.candidate("printf candidate > app")
    assert ((await project.prepare(candidate)).home / "installed").read_text() == "candidate"
    assert ((await project.prepare()).home / "installed").read_text() == "base"


@pytest.mark.parametrize("path", ["app", "env/installed", "env", "made/below"])
async def test_a_stored_result_never_hides_a_candidates_file(project, path):
    setup = "echo setup ran; printf + >> app; mkdir -p env || true; touch env/installed || true; touch made"
    project.recipe = Recipe(setup=setup, setup_inputs=("deps/",))
    workspace = await project.prepare(await project.mirror.graft(project.base, {path: b"mine"}))
    assert (workspace.checkout / path).read_text().startswith("mine")
    assert project.times_logged("setup ran") == 2


async def test_a_candidates_files_are_newer_than_what_setup_compiled(project):
    project.recipe = Recipe(setup="cp app compiled", setup_inputs=("deps/",))
    checkout = (await project.prepare(await project.mirror.graft(project.base, {"app": b"edit"}))).checkout
    assert int((checkout / "app").stat().st_mtime) > int((checkout / "compiled").stat().st_mtime)


async def test_a_candidates_own_setup_serves_that_commit_alone(project):
    candidate = await project.candidate("printf v2 > deps/lock")
    for _ in range(2):
        assert ((await project.prepare(candidate)).checkout / "env/installed").read_text() == "v2"
    assert project.times_logged("setup ran") == 2
    assert ((await project.prepare()).checkout / "env/installed").read_text() == "v1"
    await project.prepare(await project.mirror.graft(candidate, {"app": b"other"}))
    project.base = candidate
    await project.prepare()
    assert project.times_logged("setup ran") == 4


async def test_a_candidates_setup_starts_from_the_bases_downloads_and_cannot_alter_them(project):
    files = "~/.cache/pip/wheel ~/.cache/uv/sdists-v9/path/own ~/.local/installed"
    setup = (
        f"for f in {files}; do mkdir -p $(dirname $f); cat deps/lock >> $f; done; mkdir -p ~/.npm/_cacache"
    )
    project.recipe = Recipe(setup=f"{setup}; [ -e ~/.npm/_cacache/x ] || cp deps/lock ~/.npm/_cacache/x")
    candidate = await project.mirror.graft(project.base, {"deps/lock": b"v2"})
    show = f"for f in {files} ~/.npm/_cacache/x; do cat $f; echo; done"
    for holder in ("first", "from the store"):
        own = await project.prepare(candidate, holder)
        assert (await project.shell(own, show)).split() == ["v1v2", "v2", "v2", "v1"]
    assert (await project.shell(await project.prepare(), show)).split() == ["v1"] * 4


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
async def test_a_candidates_setup_reaches_only_the_bases_hosts_and_build_reaches_none(project):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        fetch = f"curl -fsS --noproxy '' http://$(cat deps/lock):{port}/"
        network = Network(allow_hosts=("localhost", "127.0.0.1"))
        project.recipe = Recipe(setup=fetch, build=f"! {fetch}", network=network)
        await project.commit({"deps/lock": "localhost"})
        await project.prepare(await project.mirror.graft(project.base, {"app": b"edit"}))
        candidate = await project.mirror.graft(project.base, {"deps/lock": b"127.0.0.1"})
        with pytest.raises(
            SetupFailed, match=r"127\.0\.0\.1.*the hosts that the base's setup reached"
        ) as failed:
            await project.prepare(candidate)
        assert failed.value.commit == candidate
        await project.commit({"deps/lock": "127.0.0.1"})
        await project.prepare()


@pytest.mark.parametrize("step", ["setup", "build"])
async def test_a_failing_step_reports_its_output_and_keeps_nothing(project, step):
    project.recipe = replace(project.recipe, **{step: "echo attempt; touch junk; printf 'why\\377'; exit 3"})
    for _ in range(2):
        with pytest.raises(SetupFailed, match=f"`{step}` exited with code 3") as failed:
            await project.prepare()
        assert (failed.value.step, failed.value.output) == (step, "attempt\nwhy\ufffd")
        assert project.workspaces.held_by("run") is None
    project.recipe = Recipe()
    assert project.contents((await project.prepare(holder="next")).checkout) == project.contents(project.root)


async def test_a_step_that_hangs_is_stopped(project):
    project.recipe = Recipe(setup="sleep 1000", timeout_seconds=0.1)
    with pytest.raises(SetupFailed, match="timeout limit"):
        await project.prepare()


async def test_odd_things_that_setup_leaves_are_the_same_in_every_checkout(project):
    project.recipe = Recipe(
        setup="mkdir -p ~/go/mod empty; echo 1 > ~/go/mod/f; chmod 0 ~/go/mod/f; chmod 555 ~/go/mod; "
        "mkfifo pipe; rm -r deps; ln -s /usr deps; git init -q nested; git config core.bare true"
    )
    first, second = await project.prepare(holder="first"), await project.prepare(holder="second")
    assert project.contents(first.checkout) == project.contents(second.checkout)
    assert project.contents(first.home) == project.contents(second.home)
    assert await project.shell(first, "cat ~/go/mod/f; git config core.bare") == "1\nfalse"
    assert await second.snapshot(message="m", author=None) is None


async def test_without_fixed_paths_a_setup_result_is_reused_only_in_its_own_slot(project):
    project.sandbox = await working_sandbox("none")
    project.recipe = Recipe(setup="echo setup ran; pwd > where")
    for holder in ("first", "second", "first"):
        checkout = (await project.prepare(holder=holder)).checkout
        assert (checkout / "where").read_text() == f"{checkout}\n"
    assert project.times_logged("setup ran") == 2
