"""Reads config.toml and idkmesh.toml. Errors name the file, the key and the remedy."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from idkmesh.domain.cluster import Cluster
from idkmesh.domain.errors import UsageError
from idkmesh.domain.project import PROJECT_FILE, ProjectPolicy
from idkmesh.store.home import Home

if TYPE_CHECKING:
    from idkmesh.domain.operator import OperatorConfig

MAX_CONFIG_BYTES = 512 * 1024

ModelT = TypeVar("ModelT", bound=BaseModel)


def read_text(path: Path, max_bytes: int) -> str:
    """Read a user's text file, which may have a byte order mark and any line endings."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > max_bytes:
        raise UsageError(f"{path} has more than {max_bytes:,} characters, which is the limit. Shorten it.")
    return text


def read_operator_config(path: Path) -> "OperatorConfig":
    from idkmesh.domain.operator import OperatorConfig  # `list` and `show` read only `[cluster]`.

    return validated(OperatorConfig, _table(path), path)


def read_cluster(home: Home) -> Cluster | None:
    """Read only `[cluster]`, so that the ledger still opens if config.toml has a mistake elsewhere."""
    try:
        table = _table(home.config_file).get("cluster")
    except UsageError:
        if (home.root / "artifacts").is_dir():
            return None
        raise
    return None if table is None else validated(Cluster, table, home.config_file, "cluster")


def read_project_policy(repository: Path) -> ProjectPolicy:
    path = repository / PROJECT_FILE
    return validated(ProjectPolicy, _table(path), path)


def validated(model: type[ModelT], table: Mapping[str, Any], path: Path, *under: str) -> ModelT:
    try:
        return model.model_validate(table)
    except ValidationError as error:
        from idkmesh.store.config_errors import described

        # Report an unknown key before any other error, because it is often a misspelling of a key that is missing.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise UsageError(f"{path}: {described(model, fault, under)}") from None


def _table(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    text = read_text(path, MAX_CONFIG_BYTES)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        from idkmesh.store.config_errors import syntax_remedy

        raise UsageError(f"{path} is not valid TOML: {error}. {syntax_remedy(text, error)}") from None
    except RecursionError:
        raise UsageError(f"{path} nests its values too deeply. Flatten them.") from None
