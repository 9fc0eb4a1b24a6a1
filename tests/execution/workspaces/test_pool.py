import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.sandbox import Limits
from idkmesh.execution.workspaces import Recipe, slot, stamps
from tests.support.repos import git, make_repo, write_files

FILES = {"a/same": "1111", "b/same": "2222", "top": "top", "run.sh": "", "deep/er/file": "x"}

TAMPERING = {
    "same size and mtime": "cp -p top /tmp/t; printf bad > top; touch -r /tmp/t top; "
    "cp -p .venv/lib /tmp/t; printf bad > .venv/lib; touch -r /tmp/t .venv/lib",
    "swapped folders": "mv a t; mv b a; mv t b",
    "swapped files": "mv a/same t; mv b/same a/same; mv t b/same",
    "modes": "chmod +x run.sh; chmod 000 deep/er; chmod 500 a .venv ~",
    "links": "rm -r a .venv; ln -s b a; ln -s /usr .venv; rm run.sh; ln top run.sh",
    "additions": "touch .venv/conftest.py ~/.bashrc deep/er/new; mkfifo pipe; "
    "git init -q b; git commit --allow-empty -qm x",
    "home": "echo bad > ~/.cache/wheel",
    "everything removed": "rm -rf ./* .venv .git ~/.cache",
    "deep nesting": "for n in $(seq 300); do mkdir nest; cd nest; done",
}


@pytest.mark.parametrize("line", TAMPERING.values(), ids=TAMPERING)
@pytest.mark.parametrize("way", ["plain", "with helpers", "after a final snapshot", "after a restart"])
async def test_nothing_that_a_run_changed_reaches_the_next_use(project, line, way, monkeypatch):
    if way == "with helpers":
        monkeypatch.setattr(stamps, "PATHS_PER_PROCESS", 1)
        monkeypatch.setattr(os, "cpu_count", lambda: 3)
    await project.commit(FILES)
    project.recipe = Recipe(setup="mkdir .venv ~/.cache; printf lib > .venv/lib; echo wheel > ~/.cache/wheel")
    first = await project.prepare()
    clean = project.contents(first.checkout), project.contents(first.home), first.home.stat().st_mode
    await project.shell(first, line)
    if way == "after a final snapshot":
        with suppress(IdkmeshError):
            await first.snapshot(message="m", author=None, is_final=True)
    if way == "after a restart":
        slot._cached_slots.clear()
    second = await project.prepare()
    assert second.checkout == first.checkout
    assert (
        project.contents(second.checkout),
        project.contents(second.home),
        second.home.stat().st_mode,
    ) == clean
    assert await project.shell(second, "git status -s; git rev-parse HEAD") == project.base


async def test_a_checkout_that_idled_after_its_final_snapshot_is_scanned_again(project, monkeypatch):
    await project.commit(FILES)
    await project.candidate("touch new", is_final=True)
    checkout = project.workspaces.held_by("run").checkout
    (checkout / "a/same").write_text("changed from the host")
    monkeypatch.setattr(slot, "_LISTINGS_VALID_SECONDS", 0)
    await project.prepare()
    assert (checkout / "a/same").read_text() == "1111"


async def test_a_tracked_file_at_a_granted_path_is_restored_after_release(project, tmp_path):
    await project.commit(FILES)
    tracking = await project.candidate("printf ours > a/.env")
    (tmp_path / "granted").write_text("theirs")
    project.recipe = Recipe(files={"a/.env": tmp_path / "granted"})
    revised = await project.candidate("touch new", tracking, is_final=True)
    assert ((await project.prepare(revised)).checkout / "a/.env").read_text() == "ours"


async def test_a_slots_cached_state_is_dropped_after_another_process_uses_the_slot(project):
    await project.commit(FILES)
    await project.candidate("touch new", is_final=True)
    ours = dict(slot._cached_slots)
    slot._cached_slots.clear()
    await project.candidate("printf evil > a/same")
    slot._cached_slots.update(ours)
    assert ((await project.prepare()).checkout / "a/same").read_text() == "1111"


async def test_a_parallel_listing_equals_a_scan_in_one_process(project, monkeypatch):
    await project.commit(FILES | {"é/\udcff": "x"})
    workspace = await project.prepare()
    monkeypatch.setattr(stamps, "PATHS_PER_PROCESS", 1)
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    homes = []
    # Each listing after the first reuses the folders that did not change.
    for edit in ("true", "true", "printf 2222 > a/same", "chmod 700 a", "mv a/same a/other", "rm a/other"):
        subprocess.run(edit, shell=True, cwd=workspace.checkout, check=True)
        alone = {}
        stamps.scan(workspace.slot.root, lambda *_: True, alone)
        listed = stamps.list_in_parallel(workspace.slot.root, [*alone, "gone"], 100)
        assert listed == alone
        homes.append(listed["home"])
    assert all(home is homes[0] for home in homes)


async def test_a_reset_rewrites_only_what_differs(project):
    await project.commit(FILES)
    project.recipe = Recipe(setup="mkdir env; touch env/kept env/touched", setup_inputs=("lock",))
    workspace = await project.prepare()

    def times():
        return {
            name: (workspace.checkout / name).stat().st_ctime_ns
            for name in (*FILES, "env/kept", "env/touched")
        }

    before = times()
    await project.shell(workspace, "touch top env/touched")
    await project.commit({"a/same": "moved"})
    await project.prepare()
    assert {name for name, _ in times().items() ^ before.items()} == {"top", "env/touched", "a/same"}


async def test_a_kept_checkout_follows_any_change_of_tree(project):
    await project.commit(FILES | {"text.bat": "a\n"})
    edits = {"a/same": None, "a": b"file", "top": None, "top/in": b"", "deep/er/file": None}
    other = await project.mirror.graft(project.base, edits | {".gitattributes": b"*.bat eol=crlf\n"})
    fresh = {
        each: project.contents((await project.prepare(each, each)).checkout) for each in (project.base, other)
    }
    assert fresh[other]["text.bat"][1] == b"a\r\n"
    for commit in (project.base, other, project.base):
        assert project.contents((await project.prepare(commit)).checkout) == fresh[commit]


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
async def test_the_sandbox_has_an_ordinary_repository_and_no_other_candidate(project, object_format):
    git(make_repo(project.root, {"a": "1"}, f"--object-format={object_format}"), "tag", "-am", "one", "v1")
    await project.commit({"a": "2"})
    mine, theirs = await project.candidate("echo mine > a"), await project.candidate("echo theirs > a")
    output = await project.shell(
        await project.prepare(mine),
        f"""git status -s; git rev-parse HEAD; git describe --abbrev=0; git log --format=%s
        git fsck --no-dangling
        for hidden in '{project.root}' '{project.mirror.objects.git_dir}'; do test ! -e "$hidden"; done
        git cat-file -e {theirs} || echo unseen""",
    )
    assert output.split("\n") == [mine, "v1", "Fix it", "change", "first", "unseen"]


async def test_history_ends_where_a_shallow_clones_does(project, tmp_path):
    origin = make_repo(tmp_path / "origin", {"a": "1"})
    git(origin, "commit", "--allow-empty", "-m", "second")
    git(tmp_path, "clone", "--depth=1", origin.as_uri(), project.root)
    await project.commit({})
    write_files(project.root, {"a": "dirty"})
    project.base = await project.mirror.import_dirty(project.repository, project.base)
    workspace = await project.prepare(await project.candidate("touch b"))
    assert (
        await project.shell(workspace, "git log --format=%s") == "Fix it\nUncommitted changes\nchange\nsecond"
    )


async def test_a_claimed_checkout_outlives_its_process_and_a_borrowed_one_does_not(project):
    await project.commit(FILES)
    project.recipe = Recipe(env={"A": "1", "B": "1"}, limits=Limits(processes=99), hide=(project.root,))
    held = await project.prepare(holder="a/run é")
    launch = project.workspaces.held_by("a/run é").launch(["true"], log=project.log, env={"B": "2"})
    assert launch == held.launch(["true"], log=project.log, env={"B": "2"})
    assert (launch.env, launch.limits.processes) == ({"A": "1", "B": "2"}, 99)
    options = {"base": project.base, "commit": project.base, "recipe": project.recipe, "log": project.log}
    async with project.workspaces.borrowed(**options) as one, project.workspaces.borrowed(**options) as two:
        assert len({held.checkout, one.checkout, two.checkout}) == 3
    assert (await project.prepare(holder="next")).checkout == one.checkout
    for _ in range(2):
        await project.workspaces.release("a/run é")
    assert project.workspaces.held_by("a/run é") is None


async def test_prune_drops_only_what_nobody_uses(project):
    await project.commit(FILES)
    project.recipe = Recipe(setup="echo setup ran")
    kept, stale, idle = [await project.prepare(holder=name) for name in ("kept", "stale", "idle")]
    options = {"base": project.base, "commit": project.base, "recipe": project.recipe, "log": project.log}
    async with project.workspaces.borrowed(**options) as borrowed:
        await project.workspaces.release("idle")
        assert await project.workspaces.prune(lambda holder: holder == "kept") > 0
        assert [each.checkout.exists() for each in (kept, borrowed, stale, idle)] == [
            True,
            True,
            False,
            False,
        ]
    await project.prepare()
    assert project.times_logged("setup ran") == 1
    for result in project.mirror.folder.glob("setups/*/*/*"):
        os.utime(result, (0, 0))
    await project.workspaces.prune(lambda holder: False)
    assert not list(project.mirror.folder.glob("setups/*/*"))


async def test_a_cancelled_prepare_frees_its_checkout(project):
    await project.commit(FILES)
    project.recipe = Recipe(setup="echo started; touch junk; sleep 1000")
    task = asyncio.create_task(project.prepare())
    while not (project.log.exists() and project.times_logged("started")):
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    project.recipe = Recipe()
    workspace = await project.prepare(holder="next")
    assert len(list(project.mirror.folder.glob("checkouts/*"))) == 1
    assert project.contents(workspace.checkout) == project.contents(project.root)


# A script that kills itself at its Nth change to the disk or start of a program.
SELF_KILLING_SCRIPT = """
import asyncio, os, pathlib, signal, sys
from idkmesh.execution.git import Mirror, Repository
from idkmesh.execution.sandbox import working_sandbox
from idkmesh.execution.workspaces import Recipe, Workspaces

root, folder, base, setup, left = *sys.argv[1:5], int(sys.argv[5])

def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.mkdir", "subprocess.Popen") and (left := left - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)

async def main():
    sandbox, mirror = await working_sandbox(), Mirror(pathlib.Path(folder))
    sys.addaudithook(count)
    await mirror.import_commit(await Repository.find(pathlib.Path(root)), base)
    options = {"base": base, "commit": base, "recipe": Recipe(setup=setup), "log": mirror.folder / "log"}
    workspace = await Workspaces(mirror, sandbox).prepare("run", **options)
    (workspace.checkout / "top").write_text("changed")
    await workspace.snapshot(message="m", author=None)

asyncio.run(main())
"""


@pytest.mark.parametrize("stride", [41, pytest.param(1, marks=[pytest.mark.long, pytest.mark.timeout(1800)])])
async def test_a_kill_at_any_point_does_not_break_the_next_use(project, stride):
    await project.commit(FILES)
    project.recipe = Recipe(setup="mkdir env; cp top env/made")
    for point in range(stride, 1000, stride):
        write_files(project.root, {"top": str(point)})
        git(project.root, "commit", "-am", "moved")
        project.base = git(project.root, "rev-parse", "HEAD")
        arguments = project.root, project.mirror.folder, project.base, project.recipe.setup, str(point)
        code = await (
            await asyncio.create_subprocess_exec(sys.executable, "-c", SELF_KILLING_SCRIPT, *arguments)
        ).wait()
        await project.mirror.import_commit(project.repository, project.base)
        commit = await project.candidate(f"test $(cat top) = {point}; cmp top env/made; touch new")
        assert await project.changed(commit) == {"new": b""}
        if code != -signal.SIGKILL:
            break
    assert (code, point > stride) == (0, True)
