"""Refuses changes to paths with a git filter. idkmesh runs no filter program, so it would store the wrong content."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.git.conversion import Conversion
from idkmesh.execution.git.entries import ATTRIBUTES, SYMLINK, id_of, mode_of
from idkmesh.execution.git.listing import Listing, attributes
from idkmesh.execution.git.names import is_repository_path, parents, printable
from idkmesh.execution.git.objects import Objects

Rules = dict[str, bytes]
"""The content of `.gitattributes` files, by path."""

_HARMLESS_FILTERS = ("lfs", "set", "unset")
_PATHS_NAMED = 5
_RULES_CACHE_SIZE = 256
_rules_cache: dict[str, bytes] = {}


def rule_files(paths: Iterable[str]) -> set[str]:
    """The paths at which a `.gitattributes` file would apply to any of `paths`."""
    nearest = {path.rpartition("/")[0] for path in paths} - {""}
    return {ATTRIBUTES, *(f"{folder}/{ATTRIBUTES}" for each in nearest for folder in (each, *parents(each)))}


async def rules_in(objects: Objects, listing: Listing, paths: Iterable[str]) -> Rules:
    entries = {name: listing.files.get(name) for name in rule_files(paths)}
    ids = {name: id_of(entry) for name, entry in entries.items() if entry and mode_of(entry) != SYMLINK}
    texts = {each: _rules_cache[each] for each in ids.values() if each in _rules_cache}
    texts |= await objects.blobs(set(ids.values()) - texts.keys())
    if len(_rules_cache) > _RULES_CACHE_SIZE:
        _rules_cache.clear()
    _rules_cache.update(texts)
    return {name: texts[each] for name, each in ids.items()}


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for path, content in files.items():
        if not is_repository_path(path):
            raise normalization_error(f"{printable(path)[:200]} is not a path that git accepts. Remove it.")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


async def refuse_filtered(objects: Objects, paths: Collection[str], base: Rules, candidate: Rules) -> None:
    """Raise if any of the changed `paths` has a filter in the base or in the candidate.

    The base is checked too, so that a change cannot avoid the refusal by removing the filter.
    """
    is_set_outside = "filter=" in Conversion.load(objects).attributes
    for rules in (base, candidate) if base != candidate else (base,):
        if not paths or not (is_set_outside or any(b"filter=" in text for text in rules.values())):
            continue
        with objects.scratch() as scratch:
            write_files(scratch, rules)
            git = objects.git.in_work_tree(scratch, scratch / ".git" / "no-index")
            found = await attributes(git, paths, "filter")
        if filtered := sorted(
            path for path, each in found.items() if each["filter"] not in _HARMLESS_FILTERS
        ):
            named = ", ".join(
                f"{path} (filter={found[path]['filter']})"[:200] for path in filtered[:_PATHS_NAMED]
            )
            more = f" and {len(filtered) - _PATHS_NAMED:,} more" if len(filtered) > _PATHS_NAMED else ""
            raise normalization_error(
                f"The change writes {printable(named)}{more}. idkmesh runs no git filter but LFS, so it cannot "
                "store what your `git add` would. Leave those paths out of the task, and commit them yourself."
            )


def normalization_error(message: str) -> IdkmeshError:
    return IdkmeshError(message, FailureCode.RESULT_NORMALIZATION_ERROR)
