"""config.toml: what an operator controls."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from idkmesh.domain.cluster import Cluster
from idkmesh.domain.codes import Role
from idkmesh.domain.model import Bytes, Dollars, Model, Name, Port, Seconds, SecretReference, SizeLimit

SandboxKind = str
"""`auto`, or the name of a sandbox backend. `Host` checks the name against the table of backends."""
EVERY_REPOSITORY = "*"


class Ceilings(Model):
    """The operator's upper limits on money and resources. A repository can only lower them."""

    spend_usd_max: Dollars = 5
    spend_usd_max_per_day: Dollars | None = None
    mcp_usd_per_day: Dollars | None = None
    external_processing: bool = True
    network: Literal["public", "none"] = "public"
    memory: SizeLimit = 8 * 1024**3
    processes: Annotated[int, Field(ge=1)] = 2048
    disk: SizeLimit = 20 * 1024**3
    output: Bytes = 16 * 1024**2


class Grants(Model):
    """What setup, agents and checks may reach beyond the defaults."""

    hosts: tuple[str, ...] = ()
    read: tuple[str, ...] = ()


def _checked_repository(name: str) -> str:
    if not name.isprintable() or not name.startswith(("/", "~/", "https://", "http://")):
        raise ValueError('name a repository by its whole path, such as "~/src/shop", or by its web address')
    return name


def _in_checkout(path: str) -> str:
    path = path.removeprefix("./")
    if not path.isprintable() or {"", ".", "..", ".git", "~"} & set(path.lower().split("/")):
        raise ValueError('give the path of a file from the top of the repository, such as ".env"')
    return path


def _files_by_path(files: object) -> object:
    if isinstance(files, list | tuple) and all(isinstance(each, str) for each in files):
        return {each: each for each in files}
    if not isinstance(files, dict):
        raise ValueError('it must be a list, such as [".env"]')
    return files


def _checked_index_address(url: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%+@:/-]*)?", url, re.ASCII):
        raise ValueError("give an http:// or https:// address with no password or query; use `secret`")
    if not urlsplit(url).hostname or urlsplit(url).port == 0:
        raise ValueError("give an address with a host, and a port from 1 to 65535")
    return url


RepositoryName = Annotated[str, AfterValidator(_checked_repository)]
Text = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]


class RepositoryGrants(Model):
    """The host files and ports that one repository's agents and checks may use."""

    files: Annotated[
        dict[Annotated[str, AfterValidator(_in_checkout)], Text], BeforeValidator(_files_by_path)
    ] = Field(default={}, description="From the path in the checkout to the file on this machine.")
    ports: tuple[Port, ...] = ()


def _require_absolute_files_for_urls(
    repositories: dict[str, RepositoryGrants],
) -> dict[str, RepositoryGrants]:
    for name, grants in repositories.items():
        if "://" in name and not all(each.startswith(("/", "~/")) for each in grants.files.values()):
            raise ValueError('a web address has no folder here, so write `files = { ".env" = "~/shop.env" }`')
    return repositories


class PackageIndex(Model):
    """A private Python or npm index, and the repositories that may use it."""

    kind: Literal["python", "npm"]
    url: Annotated[str, AfterValidator(_checked_index_address)]
    repositories: tuple[
        Annotated[
            str, AfterValidator(lambda name: name if name == EVERY_REPOSITORY else _checked_repository(name))
        ],
        ...,
    ]
    secret: SecretReference | None = None
    username: Text | None = None
    default: bool = Field(default=False, description="Whether this index replaces the public one.")
    scopes: tuple[Annotated[str, Field(pattern=r"^@[a-z0-9][\w.-]*$")], ...] = ()

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.kind == "npm" and not (self.scopes or self.default):
            raise ValueError(
                'say what it serves: `scopes = ["@corp"]`, or `default = true` for every package'
            )
        if self.kind == "python" and self.scopes:
            raise ValueError("only an npm index has `scopes`; remove them")
        if self.username and not self.secret:
            raise ValueError("it has a `username` and no `secret`; add one")
        return self


class ServiceSettings(Model):
    """The `[service]` table: settings of the background service and its web server."""

    temporal: str | None = Field(default=None, description="A `temporal` program to use instead of ours.")
    verifier_slots: Annotated[int, Field(ge=1)] = 2
    recovery_window: Seconds = 30 * 60
    web_host: str = "127.0.0.1"
    web_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    web_url: Annotated[str, Field(pattern=r"^https?://[A-Za-z0-9.:\[\]-]+/?$")] | None = Field(
        default=None, description="Where browsers reach the service, if that is through a proxy."
    )


class Notifications(Model):
    """The `[notifications]` table: where to report that a delegation needs a person."""

    webhook: SecretReference | None = None


class TrustedKey(Model):
    """A public key whose signatures are accepted, and the roles that it holds."""

    public: Annotated[str, Field(pattern=r"^ed25519:[0-9a-f]{64}$")]
    roles: frozenset[Role]


class OperatorConfig(Model):
    """The whole of config.toml."""

    sandbox: SandboxKind = "auto"
    ceilings: Ceilings = Ceilings()
    grants: Grants = Grants()
    repositories: Annotated[
        dict[RepositoryName, RepositoryGrants], AfterValidator(_require_absolute_files_for_urls)
    ] = {}
    indexes: dict[Name, PackageIndex] = {}
    service: ServiceSettings = ServiceSettings()
    cluster: Cluster | None = None
    notifications: Notifications = Notifications()
    keys: dict[Name, TrustedKey] = {}
    connections: dict[Name, dict[str, Any]] = Field(
        default={}, description="Each table is validated by its driver."
    )

    @property
    def is_multi_host(self) -> bool:
        """Whether workers may be on other hosts, with other disks and other secrets."""
        return bool(self.cluster and self.cluster.artifacts)


def lowest(ceiling: float | None, requested: float | None) -> float | None:
    """The lower of the operator's ceiling and the repository's limit, or None if neither is set."""
    return min((limit for limit in (ceiling, requested) if limit is not None), default=None)
