"""Applies the verifier's selection of tests, for pytest and unittest. `policy/verdicts/selection.py` makes it."""

from __future__ import annotations

import re
from typing import Any

_PARAMETERS = re.compile(r"\[(?<=\w\[).*\]$", re.S)


def _function(test: str) -> str:
    path, separator, name = test.partition("::")
    return path + separator + _PARAMETERS.sub("", name)


class Selection:
    """The tests to run. With no selection given, all of them."""

    def __init__(self, given: dict[str, Any] | None) -> None:
        self.is_given = given is not None
        given = given or {"owners": {}, "rest": True, "is_shard": False, "stop_code": 0}
        self.owners, self.rest, self.is_shard = given["owners"], given["rest"], given["is_shard"]
        self.stop_code = given["stop_code"]
        self.loads_all = self.rest or self.is_shard
        self.functions = {_function(name) for name, is_kept in self.owners.items() if is_kept}
        self.files = {name.partition("::")[0] for name in self.functions}

    def loads(self, file: str) -> bool:
        return bool(self.loads_all or file in self.files)

    def needs_cases_of(self, function: str) -> bool:
        return bool(function in self.functions or self.keeps(function))

    def keeps(self, test: str) -> bool:
        name = test if test in self.owners else _function(test)
        while name and name not in self.owners:
            name = name.rpartition("::")[0]
        return bool(self.owners.get(name, self.rest))

    def census(self, found: list[str], kept: int) -> dict[str, object]:
        """The event by which the verifier checks that all shards found the same tests, and shared them out."""
        return {"found": "\n".join(sorted(found)), "total": len(found), "kept": kept}
