"""Recognises a repository's forge from its git remote, and gives the steps to connect idkmesh to that forge."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from idkmesh.execution.git import Repository

_PROBE_SECONDS = 2
_REMOTE = re.compile(
    r"(?:(?P<scheme>https?)://(?:[^/]*@)?(?P<server>[\w.:\[\]-]+)/"
    r"|(?:[\w+]*ssh|git)://(?:[^/]*@)?(?P<ssh>[\w.-]+)(?::\d+)?/"
    r"|(?:[^/@:]+@)?(?P<scp>[\w.-]+):(?!//)/?)"
    r"(?P<path>[\w.-]+(?:/[\w.-]+)+)/?",
    re.A,
)


@dataclass(frozen=True)
class _Kind:
    """How to recognise one kind of forge, and what its connection needs."""

    title: str
    host_words: str
    """A regular expression that matches a part of the host's name."""
    ci_files: tuple[str, ...]
    public_host: str
    """The host for which `base_url` is left out."""
    api_path: str
    token: str


_KINDS: Mapping[str, _Kind] = {
    "github": _Kind(
        "GitHub",
        r"github|\.ghe\.com$",
        (),  # Other forges' repositories often have a .github folder too.
        "github.com",
        "/api/v3",
        "Create a fine-grained token for this repository, with write access to Contents, Issues, Pull requests "
        "and Commit statuses, and read access to Actions. Write access to Workflows is optional.",
    ),
    "gitlab": _Kind(
        "GitLab",
        "gitlab",
        (".gitlab-ci.yml", ".gitlab"),
        "gitlab.com",
        "/api/v4",
        "Create an access token with the scope api and the role Developer.",
    ),
    "gitea": _Kind(
        "Gitea or Forgejo",
        r"gitea|forgejo|^codeberg\.org$",
        (".gitea", ".forgejo"),
        "",
        "",
        "Make an account for idkmesh an administrator of the repository, since only those may see people's roles. "
        "Create a token for it with write:repository, write:issue, read:user and read:organization.",
    ),
}


@dataclass(frozen=True)
class ForgeSteps:
    """A repository's forge, and what the user must still do before a label starts work."""

    driver: str
    title: str
    repository: str
    steps: tuple[str, ...]

    def text(self) -> str:
        numbered = (f"{n}. {step}".replace("\n", "\n   ") for n, step in enumerate(self.steps, 1))
        return "\n".join((f"{self.repository} is on {self.title}. To work on its issues:", *numbered))


async def forge_steps(
    repository: Repository, connections: Mapping[str, Mapping[str, Any]]
) -> ForgeSteps | None:
    """The steps for the forge of `origin`, or else of the first remote. None if the forge is not recognised."""
    listed = await repository.git("config", "--get-regexp", r"^remote\..*\.url$", ok=(0, 1))
    remotes = dict(line.partition(" ")[::2] for line in listed.decode(errors="replace").splitlines())
    if not (
        remote := _REMOTE.fullmatch(remotes.get("remote.origin.url") or next(iter(remotes.values()), ""))
    ):
        return None
    server = (
        (remote["server"] or remote["ssh"] or remote["scp"]).lower().removeprefix("www.").removeprefix("ssh.")
    )
    site, path = f"{remote['scheme'] or 'https'}://{server}", remote["path"].removesuffix(".git")
    try:
        host = urlsplit(site).hostname or ""
    except ValueError:
        return None
    # Gitea and GitHub have no nested groups, so a longer path means that the server is under a path.
    prefix, name = re.split(r"(?=/[^/]+/[^/]+$)", f"/{path}")
    own = next(((key, table) for key, table in connections.items() if _is_at(table, host)), None)
    driver = (
        (own and own[1]["driver"])
        or next((key for key, kind in _KINDS.items() if re.search(kind.host_words, host)), None)
        or (remote["scheme"] and await _ask_server(site, prefix))
        or _by_ci_files(repository.root)
    )
    if not driver:
        return None
    if driver == "gitea":
        site, path = site + prefix, name.removeprefix("/")
    return ForgeSteps(driver, _KINDS[driver].title, path, _steps(driver, site, path, own))


def _is_at(connection: Mapping[str, Any], host: str) -> bool:
    """Whether a table of config.toml is a connection to a forge on that host."""
    if not (kind := _KINDS.get(str(connection.get("driver")))):
        return False
    url = str(connection.get("base_url", f"//{kind.public_host}"))
    return bool(re.search(rf"//(api\.)?{re.escape(host)}([:/]|$)", url, re.I))


def _by_ci_files(root: Path) -> str | None:
    return next(
        (key for key, kind in _KINDS.items() if any((root / f).exists() for f in kind.ci_files)), None
    )


async def _ask_server(site: str, prefix: str) -> str | None:
    """Recognise the server that git already uses over HTTP by its API's replies. No credential is sent."""
    import httpx

    signs = (
        ("gitea", f"{prefix}/api/v1/version", r'\{"version":|.*Only signed in user'),
        ("gitlab", "/api/v4/version", r'\{"message": ?"401 Unauthorized"'),
        ("github", "/api/v3/meta", r'(?s).*("installed_version"|docs\.github\.com)'),
    )
    is_remote = urlsplit(site).hostname not in ("localhost", "127.0.0.1", "::1")
    with suppress(httpx.HTTPError, httpx.InvalidURL, ValueError):
        async with httpx.AsyncClient(timeout=_PROBE_SECONDS, trust_env=is_remote) as client:
            for driver, path, pattern in signs:
                if re.match(pattern, (await client.get(site + path)).text[:2000]):
                    return driver
    return None


def _steps(driver: str, site: str, name: str, own: tuple[str, Mapping[str, Any]] | None) -> tuple[str, ...]:
    kind, variable = _KINDS[driver], f"{driver.upper()}_TOKEN"
    if not own:
        keys: dict[str, object] = {"driver": driver, "secret": f"env:{variable}", "repositories": [name]}
        if site.endswith(".ghe.com"):
            keys["base_url"] = site.replace("//", "//api.")
        elif urlsplit(site).hostname != kind.public_host:
            keys["base_url"] = site + kind.api_path
        table = "".join(f"\n  {key} = {json.dumps(value)}" for key, value in keys.items())
        connect = [
            kind.token,
            f"Export the token as {variable}, and add this to config.toml:\n  [connections.{driver}]{table}",
        ]
    elif re.search(rf'"{re.escape(name)}"', json.dumps(own[1].get("repositories"), default=str), re.I):
        connect = []
    else:
        connect = [f'Add "{name}" to `repositories` under [connections.{own[0]}] in config.toml.']
    return (
        *connect,
        "Push idkmesh.toml to the default branch.",
        f"Run `idkmesh doctor`, `idkmesh labels sync {name}` and `idkmesh up`.",
        f"Apply the label `{own[1].get('label', 'idkmesh') if own else 'idkmesh'}` to an issue.",
    )
