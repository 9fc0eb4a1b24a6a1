"""The I/O of `idkmesh init`: reading the repository, writing the config files and testing the sandbox."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from idkmesh.connectors.presets.autodetect import detect_connections
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.operator import OperatorConfig
from idkmesh.domain.project import PROJECT_FILE, ProjectPolicy
from idkmesh.execution.git import Repository
from idkmesh.execution.git.process import split_records
from idkmesh.execution.host import Host
from idkmesh.execution.proxy.host_settings import host_settings
from idkmesh.execution.sandbox import working_sandbox
from idkmesh.service.admin.toolchains import toolchain_faults
from idkmesh.service.onboarding.detect import Proposal, detect
from idkmesh.service.onboarding.files import Files
from idkmesh.service.onboarding.forge_steps import ForgeSteps, forge_steps
from idkmesh.service.onboarding.plan import Context
from idkmesh.service.onboarding.templates import operator_file, project_file
from idkmesh.store.config import read_operator_config, read_project_policy, read_text
from idkmesh.store.home import Home
from idkmesh.util.aio import gather_or_cancel
from idkmesh.util.files import write_once

MAX_FILE_CHARACTERS = 20_000_000

T = TypeVar("T")


@dataclass(frozen=True)
class Written:
    """A config file that `init` wrote or found."""

    path: Path
    created: bool
    """False if the file already existed and was left unchanged."""


@dataclass(frozen=True)
class Onboarding:
    """What `init` found and wrote, for the command to print."""

    project_file: Written
    operator_file: Written
    found: tuple[str, ...]
    policy: ProjectPolicy
    connections: tuple[str, ...]
    sandbox: str | None
    sandbox_remedy: str | None
    notes: tuple[str, ...]
    forge: ForgeSteps | None = None


async def initialise(folder: Path, home: Home, *, progress: bool = False) -> Onboarding:
    repository = await Repository.find(folder)
    proposal, agents = await _proposal(repository), detect_connections(os.environ, Path.home())
    operator = _write_operator_file(home, operator_file(agents.toml))
    project = write_new_file(repository.root / PROJECT_FILE, project_file(proposal))
    notes = list(proposal.notes if project.created else ())
    policy = _loaded(read_project_policy, repository.root, notes) or ProjectPolicy()
    config = _loaded(read_operator_config, operator.path, notes)
    if operator.created or (config and not config.connections):
        notes += agents.notes
        if agents.toml and not operator.created:
            is_untouched = operator.path.read_bytes() == operator_file("").encode()
            notes.append(
                f"To use that, delete {operator.path}, which has no settings yet, and run `idkmesh init` again."
                if is_untouched
                else f"To use that, add this to {operator.path}:\n\n{agents.toml}"
            )
    config = config or OperatorConfig()
    try:
        sandbox, remedy = (await working_sandbox(config.sandbox, progress)).name, None
    except IdkmeshError as error:
        sandbox, remedy = None, str(error)
    else:
        notes += await toolchain_faults(Host(home, config), repository, policy)
    return Onboarding(
        project,
        operator,
        proposal.projects,
        policy,
        tuple(config.connections),
        sandbox,
        remedy,
        tuple(notes),
        await forge_steps(repository, config.connections),
    )


def _loaded(read: Callable[[Path], T], path: Path, notes: list[str]) -> T | None:
    """Read a config file. An error in it becomes a note, so that the rest of `init` still runs."""
    try:
        return read(path)
    except UsageError as error:
        notes.append(str(error))
        return None


async def _proposal(repository: Repository) -> Proposal:
    """Detect from tracked files, since only those reach a checkout. If none is tracked yet, use untracked files."""
    git = repository.git
    tracked, tag = await gather_or_cancel(
        git("ls-files", "-z"), git("describe", "--tags", "--abbrev=0", "--match=*[0-9].[0-9]*", ok=(0, 128))
    )
    paths = split_records(tracked or await git("ls-files", "-z", "--others", "--exclude-standard"))
    settings = host_settings(os.environ, Path.home()).env
    # An extra index counts only if it is a URL. A local folder of wheels is just a cache, and uv can do without it.
    more_indexes = "http" in settings.get("PIP_EXTRA_INDEX_URL", "")
    context = Context(
        has=lambda program: shutil.which(program) is not None,
        pip_has_own_index=more_indexes or "PIP_INDEX_URL" in settings or "PIP_NO_INDEX" in settings,
        has_version_tag=bool(tag),
    )
    return detect(Files.of(paths, lambda path: _read(repository.root, path)), context)


def _read(root: Path, path: str) -> str:
    file = Path(os.path.realpath(root / path))
    if not file.is_relative_to(root) or not os.path.isfile(file):  # noqa: PTH113 - it never raises
        raise ValueError("not a plain file of the repository")
    try:
        return read_text(file, MAX_FILE_CHARACTERS)
    except UsageError as error:
        raise ValueError(str(error)) from None


def write_new_file(path: Path, text: str) -> Written:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return Written(path, created=False)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Make its folder writable.") from None
    return Written(path, created=True)


def _write_operator_file(home: Home, text: str) -> Written:
    path, content = home.config_file, text.encode()
    if os.path.lexists(path):
        return Written(path, created=False)
    home.folder(".")
    try:
        return Written(path, created=write_once(path, content) == content)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Set IDKMESH_HOME to a folder that you can write."
        ) from None
