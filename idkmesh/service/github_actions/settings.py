"""A job's settings: its environment variables, and the operator's config from the default branch."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.settings import REPOSITORY
from idkmesh.connectors.github.driver import GitHubDriver, github_connections
from idkmesh.connectors.local.driver import LocalDriver
from idkmesh.connectors.registry import Registry
from idkmesh.domain.errors import UsageError
from idkmesh.domain.operator import OperatorConfig
from idkmesh.execution.host import Host
from idkmesh.service.github_actions.scaffold import CONFIG_FILE
from idkmesh.service.installation import Installation
from idkmesh.store.ledger_ref.key import VARIABLE, LedgerKey
from idkmesh.store.secrets import SecretUnavailable, resolve
from idkmesh.util.files import write_durably

_TOKEN = "GITHUB_TOKEN"
_REMEDIES = {
    VARIABLE: "Store the key that `idkmesh init --github` made as an Actions secret of that name",
    _TOKEN: "Give it `${{ github.token }}` under the step's `env`",
}


def _variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        remedy = _REMEDIES.get(name, "This command is for the workflows that `idkmesh init --github` writes")
        raise UsageError(f"{name} is not set. {remedy}.")
    return value


@dataclass(frozen=True)
class Settings:
    """The repository, token and ledger key that GitHub Actions passes to a job."""

    repository: str
    github: GitHubDriver
    key: LedgerKey
    secrets: tuple[str, ...] = field(repr=False)

    @classmethod
    def from_environment(cls) -> "Settings":
        name, address = _variable("GITHUB_REPOSITORY").lower(), _variable("GITHUB_API_URL")
        try:
            if not re.fullmatch(REPOSITORY, name):
                raise ValueError
            github = GitHubDriver(driver="github", secret=f"env:{_TOKEN}", base_url=address)
            github.profile("github", {})
        except ValueError:
            raise UsageError("GITHUB_REPOSITORY must be OWNER/NAME, and GITHUB_API_URL its API.") from None
        token, secret = _variable(_TOKEN), _variable(VARIABLE)
        del os.environ[VARIABLE]  # Now no child process inherits the key, and no `env:` secret can read it.
        return cls(name, github, LedgerKey(secret, VARIABLE), (token, secret))

    async def configure(self, installation: Installation) -> str:
        """Fetch, install and check the config. Returns the name of its GitHub connection."""
        home = installation.home
        clone = Clone(self.github.forge(Host(home, OperatorConfig()), self.repository))
        branch, commit = await clone.default_branch()
        if not (content := await clone.read(commit, CONFIG_FILE)):
            raise UsageError(f"{branch} has no {CONFIG_FILE}. Run `idkmesh init --github`, and push it.")
        self.key.install_keys(home)
        write_durably(home.config_file, content)
        try:
            await self._require_usable(registry := installation.registry)
            for name, driver in github_connections(registry.drivers).items():
                if driver.web_url == self.github.web_url:
                    return name
            raise UsageError(f'It needs a `github` connection with `base_url = "{self.github.base_url}"`.')
        except UsageError as error:
            message = str(error).removeprefix(f"{home.config_file}: ").replace(str(home.config_file), "It")
            raise UsageError(f"{CONFIG_FILE} on {branch}: {message}") from None

    async def _require_usable(self, registry: Registry) -> None:
        config = registry.config
        # Refuse a key that the config does not list. With the wrong key the ledger would look empty, and hosted
        # runs would be started again.
        if self.key.public not in (key.public for key in config.keys.values()):
            raise UsageError(
                f"[keys] does not list {VARIABLE}, whose public half is {self.key.public}. "
                "Store the right key as that secret."
            )
        if config.cluster:
            raise UsageError("A job cannot join a cluster. Remove [cluster].")
        for name, driver in registry.drivers.items():
            if driver.driver == "remote":
                raise UsageError(f"No remote worker can reach a job. Remove connections.{name}.")
            if isinstance(driver, LocalDriver):
                await self._require_secrets_hidden(name, driver, registry)
        if config.sandbox == "none":
            raise UsageError("Without a sandbox, checks could read the job's secrets. Remove `sandbox`.")

    async def _require_secrets_hidden(self, name: str, driver: LocalDriver, registry: Registry) -> None:
        if driver.sandbox == "none":
            raise UsageError(f"The agent could read the job's secrets. Remove connections.{name}.sandbox.")
        # Skip this check if a secret is missing. Admission reports the missing secret later.
        with suppress(SecretUnavailable):
            resolved = {each: await resolve(each) for each in driver.secrets(registry.drivers)}
            if set(driver.exposed(resolved)) & set(self.secrets):
                raise UsageError(f"The job's token and key never enter the sandbox. Fix connections.{name}.")


def issue_of_the_event() -> int:
    with suppress(ValueError, TypeError, KeyError):
        return int(json.loads(Path(_variable("GITHUB_EVENT_PATH")).read_bytes())["issue"]["number"])
    raise UsageError("The job's event has no issue. Run --preview only `on: issues`.")
