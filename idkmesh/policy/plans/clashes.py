"""Finds the smallest sets of changes that fail together, in few trials."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from pathlib import PurePosixPath

from idkmesh.domain.plans import Part, with_descendants
from idkmesh.policy.verdicts.check_results import file_of

MAX_CLASHES = 5

Trial = Callable[[Collection[str]], Awaitable[bool]]
"""Whether the merge of the parts with these keys fails."""


def by_suspicion(paths: Mapping[str, Collection[str]], failing: Collection[str], output: str) -> list[str]:
    """The keys of `paths`, likeliest first: changes to a failing test's file, then to files that the output names."""
    test_files = set(map(file_of, failing))
    words = set(re.findall(r"[\w-]+", output)) | {
        word for file in test_files for word in re.split(r"[\W_]", file)
    }

    def is_named(path: str) -> bool:
        return PurePosixPath(path).stem in words

    return sorted(
        paths, key=lambda key: (test_files.isdisjoint(paths[key]), not any(map(is_named, paths[key])))
    )


async def find_clashes(parts: Sequence[Part], suspects: Sequence[str], fails: Trial) -> list[tuple[str, ...]]:
    """Disjoint sets of keys that each fail together, and pass if any one key is left out.

    The merge of all `suspects` must be known to fail. The search ends when the remaining parts pass.
    """
    clashes: list[tuple[str, ...]] = []
    while len(clashes) < MAX_CLASHES:
        clash = await _smallest_failing(suspects, fails)
        clashes.append(tuple(part.key for part in parts if part.key in clash))
        dropped = with_descendants(parts, clash)
        suspects = [key for key in suspects if key not in dropped]
        if not suspects or not await fails(suspects):
            break
    return clashes


async def _smallest_failing(keys: Sequence[str], fails: Trial) -> list[str]:
    """The last key of the shortest failing prefix is needed. Keep that key, and search the keys before it."""
    needed: list[str] = []
    while keys and not (needed and await fails(needed)):
        passing, failing = 0, len(keys)
        # A clash is usually a pair, and the likeliest suspect is usually in it. So try that suspect first.
        length = 1 if needed else failing // 2
        while failing - passing > 1:
            if await fails([*needed, *keys[:length]]):
                failing = length
            else:
                passing = length
            length = (passing + failing) // 2
        needed.append(keys[failing - 1])
        keys = keys[: failing - 1]
    return needed
