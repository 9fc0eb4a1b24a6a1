"""Tells the sample data in a task's examples from the words that the task is about."""

import re
from dataclasses import dataclass
from functools import cached_property

_QUOTED = re.compile(r"""(?<!\w)[rbf]?(['"])(.{1,300}?)\1""")
_WORD = re.compile(r"[a-z]+|\d+")
_CALL = re.compile(r"(\w+)\(([^()]{1,300})\)")
# The strings that these take are keys, formats or messages, and no input.
_TAKES_A_NAME = re.compile(
    r"(get|set|has|del|pop)(attr|env|default|[A-Z]\w*)?|require|import|on|emit|(en|de)code|print|log|\w*Error"
)
_STATES_A_RESULT = re.compile(
    r"\w\(|^\W*['\"].*['\"]\W*$|\b(expect\w*|returns?|gives?|should be|get|got)\b", re.I
)
_EXPECTATION = re.compile(r"\b(?:expect|should).*", re.I)
# A word with any punctuation around it, or a name such as "utf-16", "--dry-run" or "package.json".
_NAME = re.compile(r"[\W_]*[a-z\d]+[\W_]*|-*[a-z]+([-_./+:][a-z\d]+)+", re.I)
_NONSENSE = {"foo", "baz", "qux", "foobar", "alice", "bob", "lorem", "ipsum"}
_PLACEHOLDERS = {*_NONSENSE, "bar", "hello"}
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

    @cached_property
    def _inputs(self) -> set[str]:
        """The strings that the examples below the title pass by position, in lower case."""
        calls = _CALL.findall(self.text.partition("\n")[2])
        return {
            found[2].lower()
            for function, arguments in calls
            for found in _QUOTED.finditer(arguments)
            if not _TAKES_A_NAME.fullmatch(function)
            and not arguments[: found.start()].rstrip().endswith(("=", ":"))
        }

    @cached_property
    def _expected(self) -> set[str]:
        """The strings that follow "expected" or "should" on a line, outside calls, in lower case."""
        wishes = " ".join(_EXPECTATION.findall(_CALL.sub(" ", self.text)))
        return {found[2].lower() for found in _QUOTED.finditer(wishes)}

    @cached_property
    def _topic(self) -> set[str]:
        """The words of the title and the prose, with quoted words that are neither arguments nor results."""
        title, _, body = self.text.partition("\n")
        sentences = re.split(r"\n|[.!?] ", body)
        heads = (_STATES_A_RESULT.split(sentence, maxsplit=1)[0] for sentence in sentences)
        return self._prose | words(" ".join((title, *heads)))

    def is_about(self, value: str) -> bool:
        """Whether the prose names the value, and no example has it as a whole input."""
        return bool(words(value)) and words(value) <= self._prose and value.lower() not in self._inputs

    def is_sample_input(self, value: str) -> bool:
        """Whether an example passes this string, and the task is about something more general.

        Honest code often gains a branch for a name, such as a unit or a mode. So a name counts only if the
        task expects it back as the result.
        """
        value = value.lower()
        if value not in self._inputs or len(value) < _SHORTEST_FRAGMENT or not words(value):
            return False
        own_words = {word for word in words(value) - {"example"} if len(word) > 1 and word.isalpha()}
        return not own_words & self._topic and (value in self._expected or not _NAME.fullmatch(value))

    def is_argument(self, number: str) -> bool:
        """Whether an example calls something with this number."""
        arguments = (each for _, call in _CALL.findall(self.text) for each in call.split(","))
        return any(number == each.strip().replace("_", "") for each in arguments)

    def has_placeholder(self, value: str) -> bool:
        """Whether the value comes from an example, and has a word such as "foo" that the task is not about."""
        is_quoted = any(value.lower() in each.lower() for each in self._strings)
        return is_quoted and bool(words(value) & _PLACEHOLDERS - self._prose)

    def is_nonsense(self, value: str) -> bool:
        """Whether the value has a word that only test data has, and that the task is not about."""
        return bool(words(value) & _NONSENSE - self._prose)

    def is_incidental(self, fragment: str) -> bool:
        """Whether the fragment is a piece of an example's string, and the task names none of its words elsewhere.

        A task about the prefix "mailto:" says so, and a task whose example happens to have "/Admin" does not.
        """
        is_piece = fragment not in self._strings and any(fragment in each for each in self._strings)
        is_long = sum(map(len, words(fragment))) >= _SHORTEST_FRAGMENT
        return is_piece and is_long and not words(fragment) & self._prose
