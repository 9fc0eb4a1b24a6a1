"""What the operator's config allows one repository: files, ports and package indexes."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from idkmesh.domain.errors import UsageError
from idkmesh.domain.hosted import web_address
from idkmesh.domain.model import digest_of
from idkmesh.domain.operator import EVERY_REPOSITORY, OperatorConfig
from idkmesh.domain.work import Source
from idkmesh.execution.proxy.indexes import Index
from idkmesh.execution.proxy.own_ports import OwnPorts


@dataclass(frozen=True)
class RepositoryAccess:
    """The files, ports and package indexes that config.toml grants to one repository."""

    files: dict[str, Path]
    ports: tuple[int, ...]
    indexes: tuple[Index, ...]
    withheld: tuple[Index, ...]
    """The indexes that config.toml grants only to other repositories."""

    @classmethod
    def of(cls, config: OperatorConfig, source: Source) -> "RepositoryAccess":
        grants = {name: each for name, each in config.repositories.items() if _refers_to(name, source)}
        indexes: dict[bool, list[Index]] = {True: [], False: []}
        for name, index in config.indexes.items():
            permitted = any(
                each == EVERY_REPOSITORY or _refers_to(each, source) for each in index.repositories
            )
            indexes[permitted].append(Index(name=name, **index.model_dump(exclude={"repositories"})))
        return cls(
            files={
                path: Path(os.path.expanduser(name), os.path.expanduser(origin))  # noqa: PTH111 - never raises
                for name, each in grants.items()
                for path, origin in each.files.items()
            },
            ports=tuple(sorted({port for each in grants.values() for port in each.ports})),
            indexes=tuple(indexes[True]),
            withheld=tuple(indexes[False]),
        )


def refuse_own_ports(ports: Iterable[int], own: OwnPorts, setting: str) -> None:
    """Refuse to give a sandbox access to any of idkmesh's own ports."""
    for port in ports:
        if port in own:
            raise UsageError(
                f"Port {port} is idkmesh's own, and whoever reaches it can act as you. "
                f"Remove it from {setting}."
            )


def _refers_to(name: str, source: Source) -> bool:
    """Whether a name in config.toml means this repository. A folder matches all of its work trees."""
    if source.hosted or "://" in name:
        return web_address(name) == web_address(source.repository)
    folder = os.path.realpath(os.path.expanduser(name))  # noqa: PTH111
    git_dir = os.path.realpath(f"{folder}/.git")
    return folder == os.path.realpath(source.repository) or project_of(git_dir) == source.project


def project_of(git_dir: str | Path) -> str:
    """The project id of a local repository, which is derived from the path of its git directory."""
    return digest_of(os.fsencode(git_dir))[-16:]
