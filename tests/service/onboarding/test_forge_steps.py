"""`init` recognises the forge of a repository. No remote here is asked anything, apart from a closed loopback port."""

import textwrap

import pytest

from idkmesh.connectors.registry import Registry
from idkmesh.execution.git import Repository
from idkmesh.service.onboarding.forge_steps import forge_steps
from idkmesh.store.home import Home
from tests.support.repos import git, make_repo


async def steps_for(folder, remote, files=None, connections=None):
    repo = make_repo(folder / "repo", files or {})
    git(repo, "remote", "add", "origin", remote)
    return await forge_steps(await Repository.find(repo), connections or {})


@pytest.mark.parametrize(
    ("remote", "files", "driver", "address"),
    [
        ("git@github.com:Octo/app.git", {}, "github", "https://github.com/octo/app"),
        ("ssh://git@acme.ghe.com/octo/app", {}, "github", "https://acme.ghe.com/octo/app"),
        ("ssh://git@codeberg.org:2222/a.b/app.git", {}, "gitea", "https://codeberg.org/a.b/app"),
        (
            "http://me:hidden@127.0.0.1:1/git/a/b.git",
            {".forgejo/x": ""},
            "gitea",
            "http://127.0.0.1:1/git/a/b",
        ),
    ],
)
async def test_the_printed_connection_loads_and_watches_the_repository(
    tmp_path, remote, files, driver, address
):
    found = await steps_for(tmp_path, remote, files)
    assert "hidden" not in found.text()
    (home := Home(tmp_path)).config_file.write_text(textwrap.dedent(found.steps[1].partition("\n")[2]))
    loaded = Registry.load(home).drivers[driver]
    assert [f"{loaded.web_url}/{name}" for name in loaded.repositories] == [address]


async def test_gitlab_keeps_its_nested_groups(tmp_path):
    found = await steps_for(tmp_path, "git@code.example.invalid:a/b/c.git", {".gitlab-ci.yml": ""})
    assert (found.driver, found.repository) == ("gitlab", "a/b/c")
    assert '"https://code.example.invalid/api/v4"' in found.text()


@pytest.mark.parametrize(("watched", "first"), [([], 'Add "a/b" to'), (["A/b"], "Push idkmesh.toml")])
async def test_steps_that_are_done_are_left_out(tmp_path, watched, first):
    own = {"driver": "gitea", "base_url": "http://127.0.0.1:1", "repositories": watched}
    found = await steps_for(tmp_path, "git@127.0.0.1:a/b.git", connections={"own": own})
    assert found.steps[0].startswith(first)


@pytest.mark.parametrize("remote", ["/srv/git/app.git", "../app", "git@127.0.0.1:a/b", "http://[/a/b"])
async def test_an_unknown_remote_gives_no_steps(tmp_path, remote):
    assert await steps_for(tmp_path, remote) is None
