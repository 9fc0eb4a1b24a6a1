"""Short names for repositories."""

from collections import Counter
from collections.abc import Iterable


def short_names(repositories: Iterable[str]) -> dict[str, str]:
    """Each repository's shortest name that no other has: the end of its path, or `owner/name` for one on a forge."""
    parts = {each: each.split("://")[-1].split("/") for each in repositories}
    endings = Counter(tuple(path[-length:]) for path in parts.values() for length in range(1, len(path) + 1))

    def name_of(repository: str, path: list[str]) -> str:
        lengths = range(2 if "://" in repository else 1, len(path) + 1)
        return next(("/".join(path[-n:]) for n in lengths if endings[tuple(path[-n:])] == 1), repository)

    return {repository: name_of(repository, path) for repository, path in parts.items()}
