import shutil
import threading

import pytest

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.git import GitUser, Mirror
from idkmesh.execution.workspaces import Recipe
from tests.support.repos import add_submodule, fingerprint, git, make_repo, track_with_lfs, write_files


async def test_every_kind_of_change_reaches_the_branch_exactly(project):
    await project.commit(
        {"old": "same\n" * 9, "gone": "x", "run.sh": "", "dir/a": "a", "file": "f", "lf": "a\n"}
    )
    workspace = await project.prepare()
    await project.shell(
        workspace,
        r"""mv old 'new é name'; rm gone; chmod +x run.sh; ln -s ../outside link; printf '\0\377' > binary
        printf 'a\r\nb\r\n' > lf; rm -r dir file; echo d > dir; mkdir file; echo f > file/inner
        touch "$(printf 'caf\351')" "$(printf 'two\nlines')" ':(glob)*' '"quoted\' ./-dash""",
    )
    author = GitUser("Tést <x>\n", "test@example.invalid")
    commit = await workspace.snapshot(message="Fix it\n\nBecause.", author=author)
    assert await workspace.snapshot(message="Fix it\n\nBecause.", author=author) == commit
    await project.mirror.create_branch(project.repository, "fix", commit)
    git(project.root, "switch", "fix")
    assert project.contents(project.root) == project.contents(workspace.checkout)
    assert git(project.root, "log", "-1", "--format=%an|%P|%B") == f"Tést x|{project.base}|Fix it\n\nBecause."


async def test_the_candidate_is_the_final_files_whatever_the_agent_did_in_git(project):
    await project.commit({"a": "1", ".gitignore": "*.log\n"})
    commit = await project.candidate(
        """echo 2 > a; git commit -am one; git commit --amend -m two; git switch -c other
        echo b > b; git add b; git commit -m three; echo c > c; echo x > run.log
        git update-index --assume-unchanged a
        git init -q nested; echo n > nested/n; echo c >> .git/info/exclude; mkfifo pipe"""
    )
    assert await project.changed(commit) == {"a": b"2\n", "b": b"b\n", "c": b"c\n", "nested/n": b"n\n"}


async def test_no_change_is_no_candidate(project):
    await project.commit({"a": "1\n", "b/c": "2"})
    assert await project.candidate("true") is None
    assert await project.candidate("echo 2 > a; echo 1 > a; touch b/c; mkdir empty; rm -rf .git") is None


async def test_a_revision_is_one_commit_on_the_base(project):
    await project.commit({"a": "1", "kept.log": "1", ".gitignore": ""})
    first = await project.candidate("echo 2 > b; rm kept.log; echo '*.log' > .gitignore")
    second = await project.candidate("echo 3 > c; git checkout HEAD^ -- kept.log", first)
    assert await project.changed(second) == {".gitignore": b"*.log\n", "b": b"2\n", "c": b"3\n"}
    await project.mirror.create_branch(project.repository, "fix", second)
    assert git(project.root, "rev-parse", "fix^") == project.base
    assert await project.candidate("git reset --hard HEAD^", first) is None


async def test_nothing_that_the_agent_configures_runs_outside(project, tmp_path, monkeypatch):
    await project.commit({"a": "1"})
    before, run = fingerprint(project.root), f"touch {tmp_path}/ran; cat"
    write_files(tmp_path, {"user/.gitconfig": f'[filter "x"]\nclean = "{run}"\nsmudge = "{run}"\n'})
    write_files(tmp_path, {"user/.config/git/ignore": "b\n"})
    workspace = await project.prepare()
    await project.shell(
        workspace,
        f"""git init -q nested; echo 'a filter=x eol=crlf' > .gitattributes; echo '#' > .gitignore; echo 2 > b
        for repo in . nested; do
          git -C $repo config user.name x; git -C $repo config core.fsmonitor '{run}'
          git -C $repo config filter.x.clean '{run}'; git -C $repo config filter.x.smudge '{run}'
        done
        echo '{run}' > .git/hooks/post-index-change; chmod +x .git/hooks/*""",
    )
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(project.root / ".git/index"))
    commit = await workspace.snapshot(message="m", author=None)
    assert "b" in await project.changed(commit)
    await project.prepare(commit)
    assert not (tmp_path / "ran").exists()
    assert fingerprint(project.root) == before


async def test_caches_are_left_out_unless_tracked(project):
    await project.commit({"vendor/node_modules/lib.js": "1", "src/a.py": ""})
    commit = await project.candidate(
        """mkdir -p src/__pycache__ .venv node_modules/x a.egg-info env/bin target .pytest_cache
        touch src/__pycache__/a.pyc .venv/x node_modules/x/i.js a.egg-info/x .pytest_cache/x .coverage
        touch env/pyvenv.cfg env/bin/python target/CACHEDIR.TAG target/app
        touch vendor/node_modules/new.js; echo 2 > vendor/node_modules/lib.js"""
    )
    assert set(await project.changed(commit)) == {"vendor/node_modules/lib.js", "vendor/node_modules/new.js"}


async def test_what_setup_and_build_made_is_left_out_and_the_agents_work_is_not(project):
    await project.commit({"lock": "1\n", "generated": "1\n", "edited": "1\n", "dropped": ""})
    build = "echo built > generated; echo 1 > out.o; rm -f dropped"
    project.recipe = Recipe(
        setup="mkdir docs; echo 1 > docs/api; echo 2 >> lock; echo 2 >> edited", build=build
    )
    commit = await project.candidate(
        f"{build}; touch lock; echo 3 >> edited; echo 2 > docs/api; echo 1 > docs/guide"
    )
    expected = {"docs/api": b"2\n", "docs/guide": b"1\n", "edited": b"1\n2\n3\n"}
    assert await project.changed(commit) == expected


async def test_a_file_that_setup_made_is_included_only_if_the_agent_edited_its_text(project):
    await project.commit({".gitignore": "ignored\n"})
    names = "edited touched ignored db.sqlite Cargo.lock run.log node_modules/a.js rebuilt"
    setup = f"mkdir node_modules; for f in {names}; do echo 1 > $f; done"
    project.recipe = Recipe(setup=setup, build="echo 2 > rebuilt")
    use = f"for f in {names}; do echo 3 > $f; done; echo 1 > touched; printf '\\0' > db.sqlite"
    assert await project.changed(await project.candidate(use)) == {"edited": b"3\n"}


@pytest.mark.parametrize("line", ["echo key=hunter22 >> a", "touch hunter22.txt", "ln -s hunter22 link"])
async def test_a_secret_is_never_stored(project, line):
    await project.commit({"a": "1"})
    before = fingerprint(project.mirror.objects.private)
    with pytest.raises(IdkmeshError) as refused:
        await project.candidate(f"touch other; {line}", forbidden=["", "hunter22"])
    assert refused.value.code is FailureCode.POLICY_DENIED
    assert "hunter22" not in str(refused.value)
    assert fingerprint(project.mirror.objects.private) == before
    assert not fingerprint(project.mirror.objects.scratch_root)


async def test_a_secret_that_the_base_already_holds_does_not_refuse_the_change(project):
    await project.commit({"a": "hunter22"})
    assert await project.candidate("touch a b", forbidden=["hunter22"])


@pytest.mark.parametrize("part", ["checkout", "checkout/", "."])
async def test_a_deleted_checkout_is_a_sandbox_failure(project, part):
    await project.commit({"a": "1"})
    workspace = await project.prepare()
    shutil.rmtree(workspace.checkout.parent / part)
    if part.endswith("/"):
        workspace.checkout.mkdir()
    with pytest.raises(IdkmeshError, match="deleted") as failed:
        await workspace.snapshot(message="m", author=None)
    assert failed.value.code is FailureCode.SANDBOX_FAILURE
    assert ((await project.prepare()).checkout / "a").read_text() == "1"


async def test_a_late_snapshot_never_takes_the_next_runs_files(project):
    await project.commit({"a": "1"})
    late = await project.prepare()
    await project.workspaces.release("run")
    assert (await project.prepare(holder="next")).checkout == late.checkout
    with pytest.raises(IdkmeshError, match="deleted"):
        await late.snapshot(message="m", author=None)


async def test_a_checkpoint_follows_no_link_while_the_agent_moves_things(project, tmp_path):
    await project.commit({"a": "1"})
    write_files(tmp_path, {"outside/key": "private"})
    workspace, stop = await project.prepare(), threading.Event()
    write_files(workspace.checkout, {"real/key": "harmless"})
    (workspace.checkout / "link").symlink_to(tmp_path / "outside")

    def swap():
        while not stop.is_set():
            for name in ("real", "link"):
                moved = (workspace.checkout / name).rename(workspace.checkout / "here")
                stop.wait(0.0002)
                moved.rename(workspace.checkout / name)

    agent = threading.Thread(target=swap)
    agent.start()
    try:
        for _ in range(25):
            await workspace.snapshot(message="m", author=None, forbidden=["private"])
    finally:
        stop.set()
        agent.join()
    assert set(await project.changed(await workspace.snapshot(message="m", author=None))) == {
        "link",
        "real/key",
    }


async def test_submodules_are_real_and_edits_in_them_are_not_lost_silently(project, tmp_path):
    library = make_repo(tmp_path / "library", {"lib.py": "1\n"})
    add_submodule(library, make_repo(tmp_path / "inner", {"deep.py": "2\n"}), "inner")
    add_submodule(make_repo(project.root, {"a": "1"}), library, "vendor/lib")
    await project.commit({})
    workspace = await project.prepare()
    assert await project.shell(workspace, "git status -s; cat vendor/lib/lib.py vendor/lib/inner/*") == "1\n2"
    commit = await project.candidate(
        "echo 2 > a; cd vendor/lib; touch lib.py; mkdir __pycache__; touch __pycache__/x"
    )
    assert await project.changed(commit) == {"a": b"2\n"}
    for edit in ("echo 2 > vendor/lib/lib.py", "touch vendor/lib/new", "rm vendor/lib/inner/deep.py"):
        with pytest.raises(IdkmeshError, match="inside the submodule vendor/lib"):
            await project.candidate(edit)
    assert await project.changed(await project.candidate("rm -rf vendor")) == {"vendor/lib": None}


async def test_a_submodule_appears_once_the_user_has_it(project, tmp_path):
    origin = make_repo(tmp_path / "origin", {"a": "1"})
    add_submodule(origin, make_repo(tmp_path / "library", {"lib.py": "1"}), "lib")
    git(tmp_path, "clone", origin, project.root)
    await project.commit({})
    assert await project.changed(await project.candidate("test -z $(ls lib); echo 2 > a")) == {"a": b"2\n"}
    git(project.root, "-c", "protocol.file.allow=always", "submodule", "update", "--init")
    await project.mirror.import_commit(project.repository, project.base)
    assert ((await project.prepare()).checkout / "lib/lib.py").read_text() == "1"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_lfs_files_are_real_and_an_edit_reaches_the_users_store(project):
    track_with_lfs(make_repo(project.root, {}), {"edited.bin": "one\n", "kept.bin": "kept\n"})
    await project.commit({})
    workspace = await project.prepare()
    assert await project.shell(workspace, "git status -s; cat *.bin") == "one\nkept"
    commit = await project.candidate("touch kept.bin; echo two > edited.bin")
    (path, pointer), *others = (await project.changed(commit)).items()
    assert (path, pointer[:23], others) == ("edited.bin", b"version https://git-lfs", [])
    bundle = project.folder / "bundle"
    await project.mirror.write_bundle(project.base, commit, bundle)
    git(project.root, "bundle", "verify", bundle)
    project.mirror = Mirror(project.folder / "another host")
    await project.mirror.import_commit(project.repository, project.base)
    assert await project.mirror.read_bundle(bundle, project.base) == commit
    assert ((await project.prepare(commit)).checkout / "edited.bin").read_text() == "two\n"
    await project.mirror.create_branch(project.repository, "fix", commit)
    git(project.root, "switch", "fix")
    assert (project.root / "edited.bin").read_text() == "two\n"
