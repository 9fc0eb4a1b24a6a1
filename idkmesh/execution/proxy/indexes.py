"""Merges the private package indexes from config.toml into the package settings that were read from the host."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.proxy.settings import SETTINGS_FOLDER, Credential, HostSettings, basic
from idkmesh.execution.proxy.urls import Origin
from idkmesh.store import secrets

_TOKEN_USER = "__token__"
_VARIABLES = {
    # The variables for pip and uv. The key is True for an index that replaces the public one, and False for an
    # additional index.
    True: ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"),
    False: ("PIP_EXTRA_INDEX_URL", "UV_INDEX"),
}


@dataclass(frozen=True, kw_only=True)
class Index:
    """A private package index from `[indexes]` in config.toml."""

    name: str
    kind: str
    url: str
    secret: str | None = None
    """A reference such as `env:NAME`, not the secret itself."""
    username: str | None = None
    default: bool = False
    scopes: Sequence[str] = ()

    @property
    def origin(self) -> Origin:
        return Origin.of(self.url)


def with_indexes(indexes: Sequence[Index], settings: HostSettings) -> HostSettings:
    """A copy of `settings` that points package managers at `indexes`, whether or not the sandbox has a network."""
    settings = deepcopy(settings)
    for index in reversed(indexes):
        url = settings.url_tokens.hide(index.url)
        if index.kind == "python":
            for name in _VARIABLES[index.default]:
                others = "" if index.default else settings.env.get(name, "")
                settings.env[name] = f"{url} {others}".strip()
            continue
        url = f"{url.rstrip('/')}/"
        keys = [f"{scope}:registry" for scope in index.scopes] + ["registry"] * index.default
        # In an npmrc, the last line for a key wins.
        settings.files["npmrc"] = settings.files.get("npmrc", "") + "".join(f"{key}={url}\n" for key in keys)
        settings.env["npm_config_userconfig"] = f"{SETTINGS_FOLDER}/npmrc"
    return settings


def empty_credentials_for(withheld: Sequence[Index], settings: HostSettings) -> list[Credential]:
    """Make an empty credential for each index that this repository may not use.

    The proxy picks the credential with the longest matching path, so the empty one stops it from sending another
    credential for the same server to that index.
    """
    origins = {each.origin for each in settings.credentials} | settings.url_tokens.origins
    # Work on a copy, so that the proxy never gets the tokens of these indexes.
    tokens = deepcopy(settings.url_tokens)
    return [Credential.of(tokens.hide(index.url), "") for index in withheld if index.origin in origins]


async def credentials_of(indexes: Sequence[Index], settings: HostSettings) -> list[Credential]:
    found = []
    for index in indexes:
        if not index.secret:
            continue
        try:
            secret = await secrets.resolve(index.secret)
            if not (secret.isprintable() and (index.username or secret.isascii())):
                raise secrets.SecretUnavailable(f"{index.secret} holds more than one line of text. Fix it.")
        except IdkmeshError as error:
            raise IdkmeshError(f"The index `{index.name}` has no secret: {error}", error.code) from None
        is_bearer = index.kind == "npm" and not index.username
        header = f"Bearer {secret}" if is_bearer else basic(index.username or _TOKEN_USER, secret)
        url = settings.url_tokens.hide(index.url)
        found.append(Credential.of(url, header, f"indexes.{index.name}.secret in config.toml"))
    return found
