"""`init --github`: the workflows, their config and the key."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path
from urllib.parse import unquote, urlsplit

from idkmesh.domain.errors import UsageError
from idkmesh.domain.model import digest_of
from idkmesh.execution.git import Repository
from idkmesh.service.onboarding.initialise import Written, initialise, write_new_file
from idkmesh.store.config import read_text
from idkmesh.store.home import Home
from idkmesh.store.ledger_ref.key import VARIABLE, LedgerKey, new_secret
from idkmesh.util.files import write_once

# Files here are covered by the default `protected` setting, so a candidate cannot change them.
FOLDER = ".github/workflows"
CONFIG_FILE = f"{FOLDER}/idkmesh-config.toml"
# Allows no password, and no character that is special in YAML, an Actions expression or a shell.
_GIT_URL = r"https://[A-Za-z0-9.:-]+(/[A-Za-z0-9._~-]+)+(@[A-Za-z0-9._/-]+)?"


@dataclass(frozen=True)
class Checkout:
    """The user's local repository and the URLs of its remotes."""

    root: Path
    remotes: dict[str, str]

    @classmethod
    async def of(cls, repository: Repository) -> "Checkout":
        listed = await repository.git("config", "--get-regexp", r"^remote\..*\.url$", ok=(0, 1))
        rows = re.findall(r"^remote\.(.+?)\.url (.*)$", os.fsdecode(listed), re.M)
        return cls(repository.root, dict(rows))

    def has(self, repository: str) -> bool:
        """Whether a delegation's repository is this checkout or one of its remotes."""
        if repository.startswith("/"):
            return Path(repository) == self.root
        name = re.escape(urlsplit(repository).path.strip("/"))
        return any(re.search(rf"[:/]{name}(\.git)?/?$", url, re.I) for url in self.remotes.values())


@dataclass(frozen=True)
class Scaffold:
    """What `init --github` wrote."""

    files: list[Written]
    key_file: Path | None
    """None if the key is in the environment, or was made earlier."""
    notes: tuple[str, ...]


def _key_file(home: Home, checkout: Checkout | None) -> Path:
    """The path of this repository's ledger key.

    Each repository has its own key, because anyone who can write to a repository can read its Actions secrets.
    """
    return (
        home.folder("keys") / f"ledger-{digest_of(os.fsencode(checkout.root if checkout else ''))[-12:]}.key"
    )


def key_for(home: Home, checkout: Checkout | None, *, may_make: bool) -> tuple[LedgerKey, Path | None, bool]:
    """The key, its file and whether it is new."""
    if VARIABLE in os.environ:
        return LedgerKey(os.environ[VARIABLE], VARIABLE), None, False
    if is_new := not (file := _key_file(home, checkout)).exists():
        if not may_make:
            raise UsageError(f"This home has no key for that ref. Set {VARIABLE} to the key that wrote it.")
        write_once(file, f"{new_secret()}\n".encode())
    return LedgerKey(read_text(file, 1000), str(file)), file, is_new


async def _install_url(given: str | None) -> str:
    url = (given or await _own_origin() or "").removeprefix("git+")
    if not re.fullmatch(_GIT_URL, url):
        lead = "--from takes" if given else "The workflows install idkmesh from git. Give --from with"
        raise UsageError(f"{lead} an address such as https://HOST/OWNER/idkmesh@COMMIT, with no password.")
    return url


async def _own_origin() -> str | None:
    with suppress(KeyError, UsageError, metadata.PackageNotFoundError):
        direct = json.loads(metadata.distribution("idkmesh").read_text("direct_url.json") or "{}")
        if "vcs_info" in direct:
            url, commit = direct["url"], direct["vcs_info"]["commit_id"]
        else:
            repository = await Repository.find(Path(unquote(urlsplit(direct["url"]).path)))
            url, commit = (await Checkout.of(repository)).remotes["origin"], await repository.resolve()
        return re.sub(r"^(?:\w+://)?[^/@]*@([^:/]+)[:/]", r"https://\1/", url) + f"@{commit}"
    return None


async def scaffold(folder: Path, home: Home, origin: str | None, *, progress: bool = False) -> Scaffold:
    url = await _install_url(origin)
    project = await initialise(folder, home, progress=progress)
    checkout = await Checkout.of(await Repository.find(folder))
    config, public, key_file = checkout.root / CONFIG_FILE, "", None
    # An existing config means that a key is in use. A new key would make the stored ledger unreadable.
    if not config.exists():
        key, key_file, _ = key_for(home, checkout, may_make=True)
        public = key.public
    config.parent.mkdir(parents=True, exist_ok=True)
    files = [project.project_file]
    for template in sorted(resources.files(__package__).joinpath("templates").iterdir(), key=str):
        text = template.read_text(encoding="utf-8").replace("@URL@", url).replace("@PUBLIC@", public)
        files.append(write_new_file(config.parent / template.name, text))
    unchecked = f"{project.project_file.path.name} has no check, and nothing is verified without one. Add it."
    return Scaffold(files, key_file, () if project.policy.checks else (unchecked,))
