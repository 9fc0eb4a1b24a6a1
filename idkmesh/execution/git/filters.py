"""Refuses changes to paths with a git filter. idkmesh runs no filter program, so it cannot store them rightly."""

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

_NO_PROGRAM = ("lfs", "set", "unset")
_PATHS_NAMED = 5
_REMEMBERED_RULES = 256
_texts: dict[str, bytes] = {}


def rule_files(paths: Iterable[str]) -> set[str]:
    """Where the attribute files that apply to these paths would be."""
    nearest = {path.rpartition("/")[0] for path in paths} - {""}
    return {ATTRIBUTES, *(f"{folder}/{ATTRIBUTES}" for each in nearest for folder in (each, *parents(each)))}


async def rules_in(objects: Objects, listing: Listing, paths: Iterable[str]) -> Rules:
    entries = {name: listing.files.get(name) for name in rule_files(paths)}
    ids = {name: id_of(entry) for name, entry in entries.items() if entry and mode_of(entry) != SYMLINK}
    texts = {each: _texts[each] for each in ids.values() if each in _texts}
    texts |= await objects.blobs(set(ids.values()) - texts.keys())
    if len(_texts) > _REMEMBERED_RULES:
        _texts.clear()
    _texts.update(texts)
    return {name: texts[each] for name, each in ids.items()}


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for path, content in files.items():
        if not is_repository_path(path):
            raise unfit(f"{printable(path)[:200]} is not a path that git accepts. Remove it.")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


async def refuse_filtered(objects: Objects, paths: Collection[str], base: Rules, candidate: Rules) -> None:
    """`paths` have new content. Removing a filter in the same change does not lift the refusal."""
    is_set_outside = "filter=" in Conversion.load(objects).attributes
    for rules in (base, candidate) if base != candidate else (base,):
        if not paths or not (is_set_outside or any(b"filter=" in text for text in rules.values())):
            continue
        with objects.scratch() as scratch:
            write_files(scratch, rules)
            git = objects.git.in_work_tree(scratch, scratch / ".git" / "no-index")
            found = await attributes(git, paths, "filter")
        if filtered := sorted(path for path, each in found.items() if each["filter"] not in _NO_PROGRAM):
            named = ", ".join(
                f"{path} (filter={found[path]['filter']})"[:200] for path in filtered[:_PATHS_NAMED]
            )
            more = f" and {len(filtered) - _PATHS_NAMED:,} more" if len(filtered) > _PATHS_NAMED else ""
            raise unfit(
                f"The change writes {printable(named)}{more}. idkmesh runs no git filter but LFS, so it cannot "
                "store what your `git add` would. Leave those paths out of the task, and commit them yourself."
            )


def unfit(message: str) -> IdkmeshError:
    return IdkmeshError(message, FailureCode.RESULT_NORMALIZATION_ERROR)
