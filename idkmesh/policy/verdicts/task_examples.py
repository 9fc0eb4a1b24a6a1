"""Tells the sample data in a task's examples from the words that the task is about."""

import re
from dataclasses import dataclass
from functools import cached_property

_QUOTED = re.compile(r"""(?<!\w)[rbf]?(['"])(.{1,300}?)\1""")
_WORD = re.compile(r"[a-z]+|\d+")
_PLACEHOLDERS = {"foo", "bar", "baz", "qux", "foobar", "alice", "bob", "lorem", "ipsum", "hello"}
_SHORTEST_FRAGMENT = 5


def words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


@dataclass(frozen=True)
class TaskExamples:
    """The text of a task, split into its quoted strings and the rest."""

    text: str

    @cached_property
    def _strings(self) -> set[str]:
        return {found[2] for found in _QUOTED.finditer(self.text)}

    @cached_property
    def _prose(self) -> set[str]:
        return words(_QUOTED.sub(" ", self.text))

    def is_argument(self, number: str) -> bool:
        """Whether an example calls something with this number."""
        calls = re.findall(r"\w\(([^()]{1,300})\)", self.text)
        return any(number == each.strip().replace("_", "") for call in calls for each in call.split(","))

    def has_placeholder(self, value: str) -> bool:
        """Whether the value comes from an example, and has a word such as "foo" that the task is not about."""
        is_quoted = any(value.lower() in each.lower() for each in self._strings)
        return is_quoted and bool(words(value) & _PLACEHOLDERS - self._prose)

    def is_incidental(self, fragment: str) -> bool:
        """Whether the fragment is a piece of an example's string, and the task names none of its words elsewhere.

        A task about the prefix "mailto:" says so, and a task whose example happens to have "/Admin" does not.
        """
        is_piece = fragment not in self._strings and any(fragment in each for each in self._strings)
        is_long = sum(map(len, words(fragment))) >= _SHORTEST_FRAGMENT
        return is_piece and is_long and not words(fragment) & self._prose
