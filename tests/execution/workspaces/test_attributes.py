"""A candidate holds what the user's own `git add` would have stored, wherever it was made."""

import os

import pytest

from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.git import lfs
from idkmesh.execution.git.commit_checks import apply_attributes
from idkmesh.execution.workspaces import Recipe
from tests.support.repos import git, write_files

RULES = """*.auto text=auto
*.text text
*.bat eol=crlf
*.lf eol=lf
*.raw -text
*.id ident
*.u16 working-tree-encoding=UTF-16LE eol=crlf
"""
LEFT = {
    **{f"new.{kind}": b"a\r\nb\n" for kind in ("auto", "text", "bat", "lf", "raw", "plain")},
    **{f"legacy.{kind}": b"a\r\nb\r\n" for kind in ("auto", "text", "plain")},
    "binary.auto": b"\0\r\n",
    "deep/new.id": b"$Id: 1234 $\n",
    "new.u16": "h\r\n".encode("utf-16-le"),
    "old.u16": "x\r\ny\r\n".encode("utf-16-le"),
}


@pytest.fixture(autouse=True)
def no_user_config(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


async def set_rules(project, where, rules):
    if where == "core.attributesFile":
        write_files(project.folder, {"attributes": rules})
        git(project.root, "config", where, project.folder / "attributes")
    else:
        write_files(project.root, {where: rules})
    await project.commit({})


@pytest.mark.parametrize(
    ("where", "autocrlf"),
    [(".gitattributes", "false"), (".git/info/attributes", "true"), ("core.attributesFile", "input")],
)
async def test_the_candidate_is_what_git_add_stores(project, where, autocrlf):
    await project.commit({"legacy.auto": "a\r\n", "legacy.text": "a\r\n", "legacy.plain": "a\r\n"})
    await project.prepare()
    git(project.root, "config", "core.autocrlf", autocrlf)
    write_files(project.root, {"old.u16": "x\r\n".encode("utf-16-le")})
    await set_rules(project, where, RULES)
    write_files(project.root, LEFT)
    git(project.root, "add", "--all")
    expected = git(project.root, "write-tree")

    workspace = await project.prepare()
    assert (workspace.checkout / "old.u16").read_bytes() == "x\r\n".encode("utf-16-le")
    write_files(workspace.checkout, LEFT)
    local = await workspace.snapshot(message="m", author=None)
    assert await project.mirror.tree_of(local) == expected
    made_without_git = await project.mirror.graft(project.base, LEFT)
    objects = project.mirror.objects
    assert (
        await project.mirror.tree_of(await apply_attributes(objects, project.base, made_without_git))
        == expected
    )
    assert await apply_attributes(objects, project.base, local) == local


async def test_outside_attributes_hide_nothing_from_the_diff(project):
    await project.commit({"a": "1\n"})
    await set_rules(project, ".git/info/attributes", "a binary")
    (change,) = await project.mirror.changes(project.base, await project.candidate("echo 2 > a"))
    assert (change.binary, change.added) == (False, 1)


async def test_a_file_in_the_wrong_encoding_is_refused(project):
    await project.commit({".gitattributes": "*.u16 working-tree-encoding=UTF-16"})
    with pytest.raises(IdkmeshError, match=r"`git add` refuses.*new\.u16"):
        await project.candidate("echo abc > new.u16")


async def test_content_at_an_lfs_path_becomes_a_pointer(project):
    await project.commit({"a": ""})
    await set_rules(project, ".git/info/attributes", "*.bin filter=lfs -text")
    foreign = await project.mirror.graft(project.base, {"new.bin": b"large\n"})
    for commit in (
        await apply_attributes(project.mirror.objects, project.base, foreign),
        await project.candidate("echo large > new.bin"),
    ):
        assert lfs.Pointer.parse((await project.changed(commit))["new.bin"]).size == 6
        assert ((await project.prepare(commit)).checkout / "new.bin").read_text() == "large\n"


@pytest.mark.parametrize(
    ("where", "files"),
    [
        (".gitattributes", {"vault/new": b"plain"}),
        (".gitattributes", {"vault/old": b"plain", ".gitattributes": b""}),
        (".gitattributes", {"vault/new": b"plain", "vault/.gitattributes": b"* -filter"}),
        (".gitattributes", {"other/new": b"plain", "other/.gitattributes": b"new filter=git-crypt"}),
        (".git/info/attributes", {"vault/new": b"plain"}),
    ],
)
async def test_a_changed_path_with_a_filter_is_refused(project, where, files):
    await project.commit({"vault/old": "cipher"})
    await set_rules(project, where, "[attr]secret filter=git-crypt\nvault/** secret")
    workspace, reason = await project.prepare(), rf"{next(iter(files))} \(filter=git-crypt\)"
    write_files(workspace.checkout, files)
    with pytest.raises(IdkmeshError, match=reason):
        await workspace.snapshot(message="m", author=None)
    with pytest.raises(IdkmeshError, match=reason):
        await apply_attributes(
            project.mirror.objects, project.base, await project.mirror.graft(project.base, files)
        )


async def test_filtered_paths_may_be_touched_or_removed_but_not_filtered_later(project):
    await project.commit({".gitattributes": "vault/** filter=x", "vault/a": "1", "vault/b": "2"})
    first = await project.candidate("touch vault/a; rm vault/b; echo 1 > key")
    assert await project.changed(first) == {"vault/b": None, "key": b"1\n"}
    with pytest.raises(IdkmeshError, match=r"key \(filter=x\)"):
        await project.candidate("echo 'key filter=x' > .gitattributes", first)


async def test_what_is_left_out_is_named(project):
    await project.commit({".gitignore": "*.env\ndist/\n", "a": "1"})
    project.recipe = Recipe(
        setup="mkdir -p node_modules/x; echo 1 > node_modules/x/i.js", build="echo 1 > out"
    )
    left_out = []
    await project.candidate(
        """echo 2 > a; touch local.env hunter22.env; mkdir dist empty .venv __pycache__; (cd dist; touch 1 2 3 4 5 6)
        touch __pycache__/a.pyc .venv/x; git init -q nested; touch nested/kept; mkfifo pipe
        echo patched > node_modules/x/i.js; echo 2 > out""",
        left_out=left_out,
        forbidden=["hunter22"],
    )
    assert left_out == [
        ".venv (dependencies or a cache)",
        "a name that holds a secret (ignored by .gitignore)",
        "dist/ (6 paths, ignored by .gitignore)",
        "empty (an empty folder)",
        "local.env (ignored by .gitignore)",
        "nested/.git (a nested repository's own data)",
        "node_modules/x/i.js (dependencies or a cache)",
        "out (made by setup or build)",
        "pipe (a pipe, socket or device)",
    ]
    await project.candidate("echo 2 > a; git commit -qam work", left_out=(nothing := []))
    assert nothing == []
