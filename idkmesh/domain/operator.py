"""config.toml: what an operator controls."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from idkmesh.domain.cluster import Cluster
from idkmesh.domain.codes import Role
from idkmesh.domain.model import Bytes, Dollars, Model, Name, Port, Seconds, SecretReference, SizeLimit

SandboxKind = str
"""`auto`, or a name in the table of sandbox backends, against which `Host` checks it."""
EVERY_REPOSITORY = "*"


class Ceilings(Model):
    spend_usd_max: Dollars = 5
    spend_usd_max_per_day: Dollars | None = None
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


def _repository(name: str) -> str:
    if not name.isprintable() or not name.startswith(("/", "~/", "https://", "http://")):
        raise ValueError('name a repository by its whole path, such as "~/src/shop", or by its web address')
    return name


def _in_checkout(path: str) -> str:
    path = path.removeprefix("./")
    if not path.isprintable() or {"", ".", "..", ".git", "~"} & set(path.lower().split("/")):
        raise ValueError('give the path of a file from the top of the repository, such as ".env"')
    return path


def _by_path(files: object) -> object:
    if isinstance(files, list | tuple) and all(isinstance(each, str) for each in files):
        return {each: each for each in files}
    if not isinstance(files, dict):
        raise ValueError('it must be a list, such as [".env"]')
    return files


def _index_address(url: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%+@:/-]*)?", url, re.ASCII):
        raise ValueError("give an http:// or https:// address with no password or query; use `secret`")
    if not urlsplit(url).hostname or urlsplit(url).port == 0:
        raise ValueError("give an address with a host, and a port from 1 to 65535")
    return url


RepositoryName = Annotated[str, AfterValidator(_repository)]
Text = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]


class RepositoryGrants(Model):
    """What one repository's agents and checks get of this machine."""

    files: Annotated[dict[Annotated[str, AfterValidator(_in_checkout)], Text], BeforeValidator(_by_path)] = (
        Field(default={}, description="From the path in the checkout to the file on this machine.")
    )
    ports: tuple[Port, ...] = ()


def _with_their_files(repositories: dict[str, RepositoryGrants]) -> dict[str, RepositoryGrants]:
    for name, grants in repositories.items():
        if "://" in name and not all(each.startswith(("/", "~/")) for each in grants.files.values()):
            raise ValueError('a web address has no folder here, so write `files = { ".env" = "~/shop.env" }`')
    return repositories


class PackageIndex(Model):
    kind: Literal["python", "npm"]
    url: Annotated[str, AfterValidator(_index_address)]
    repositories: tuple[
        Annotated[str, AfterValidator(lambda name: name if name == EVERY_REPOSITORY else _repository(name))],
        ...,
    ]
    secret: SecretReference | None = None
    username: Text | None = None
    default: bool = Field(default=False, description="It takes the place of the public index.")
    scopes: tuple[Annotated[str, Field(pattern=r"^@[a-z0-9][\w.-]*$")], ...] = ()

    @model_validator(mode="after")
    def _is_used(self) -> Self:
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
    temporal: str | None = Field(default=None, description="A `temporal` program to use instead of ours.")
    verifier_slots: Annotated[int, Field(ge=1)] = 2
    recovery_window: Seconds = 30 * 60
    web_host: str = "127.0.0.1"
    web_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    web_url: Annotated[str, Field(pattern=r"^https?://[A-Za-z0-9.:\[\]-]+/?$")] | None = Field(
        default=None, description="Where browsers reach the service, if that is through a proxy."
    )


class Notifications(Model):
    webhook: SecretReference | None = None


class TrustedKey(Model):
    public: Annotated[str, Field(pattern=r"^ed25519:[0-9a-f]{64}$")]
    roles: frozenset[Role]


class OperatorConfig(Model):
    sandbox: SandboxKind = "auto"
    ceilings: Ceilings = Ceilings()
    grants: Grants = Grants()
    repositories: Annotated[dict[RepositoryName, RepositoryGrants], AfterValidator(_with_their_files)] = {}
    indexes: dict[Name, PackageIndex] = {}
    service: ServiceSettings = ServiceSettings()
    cluster: Cluster | None = None
    notifications: Notifications = Notifications()
    keys: dict[Name, TrustedKey] = {}
    connections: dict[Name, dict[str, Any]] = Field(default={}, description="Each driver reads its own.")

    @property
    def is_multi_host(self) -> bool:
        """Whether workers may be on other hosts, with other disks and other secrets."""
        return bool(self.cluster and self.cluster.artifacts)


def lowest(ceiling: float | None, wish: float | None) -> float | None:
    """A repository can lower a ceiling and never raise it."""
    return min((limit for limit in (ceiling, wish) if limit is not None), default=None)
