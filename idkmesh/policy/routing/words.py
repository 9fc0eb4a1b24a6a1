"""Finds terms in a sentence, word by word, in time linear in its length."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

# Scripts without spaces are read a character at a time, so their terms match as phrases.
_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af"
# "../" is a word, as in a report of path traversal, unless it only begins a relative path such as ../err.log.
_WORD = re.compile(r"[^\W_]+(?:'[a-zA-Z]+)?|\.\./(?!\w)")
_NAME = re.compile(r"[A-Za-z0-9_]+(?:'[a-zA-Z]+)?|\.\./(?!\w)")
_PART = re.compile(rf"[{_UNSPACED}]|[^{_UNSPACED}]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_KEEPS_FINAL_E = frozenset(("note", "core", "dose", "mode", "pipe", "fine", "none", "care", "plane"))
_GAP = "*"
_LONGEST_GAP = 3

# Each word of a term is a set of stems, or text from the data files. That text is stemmed only when a sentence
# gets that far into the term, which keeps the first route quick.
Term = Sequence[frozenset[str] | str]


class Span(NamedTuple):
    """Words `start` up to `end` of a sentence."""

    start: int
    end: int


def normalised(text: str) -> str:
    # Normalise in pieces, because ordering a long run of combining marks takes quadratic time.
    pieces = (unicodedata.normalize("NFKC", text[at : at + 512]) for at in range(0, len(text), 512))
    return _INVISIBLE.sub("", "".join(pieces)).replace("\u2019", "'")


def words_of(text: str) -> list[str]:
    """Split text into words, including identifiers: `hashPassword` and `hash_password` are two words each."""
    words = _WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", text))
    return words if text.isascii() else [part for word in words for part in _PART.findall(word)]


def long_identifiers(text: str) -> Iterator[Span]:
    """The words of each identifier that has three or more, such as `tunnel_start_tls`."""
    if not text.isascii() or ("_" not in text and not _CAMEL_CASE_BOUNDARY.search(text)):
        return
    start = 0
    for name in _NAME.findall(text):
        end = start + len(words_of(name))
        if end - start >= 3:
            yield Span(start, end)
        start = end


@lru_cache(maxsize=1 << 14)
def stem(word: str) -> str:
    """Reduce a word's inflections and its British and American spellings to one stem, which need not be a
    word.
    """
    word = word.casefold().replace("'", "")
    if len(word) <= 3:
        return word
    if word.endswith(("ies", "ied")):
        word = word[:-3] + "y"
    elif word.endswith("s") and not word.endswith(("ss", "us", "sis", "redos")):
        word = word[:-1]
    if word.endswith("ing") and len(word) > 5:
        word = word[:-3]
    elif word.endswith("ed") and len(word) > 4:
        word = word[:-2]
    if len(word) > 3 and word not in _KEEPS_FINAL_E:
        word = word.removesuffix("e")
    if len(word) > 3 and word[-1] == word[-2] and word[-1] in "bgmnpt":
        word = word[:-1]
    return word[:3] + word[3:].replace("iz", "is")


def stems_of(text: str) -> list[str]:
    return [stem(word) for word in words_of(text)]


def parse_term(term: str) -> Term:
    """Parse a term of the data files, in which `a|b` is either word and `*` is a gap of up to three words."""
    return term.split() if term.isascii() else literal_term(term)


def literal_term(phrase: str) -> Term:
    return [frozenset([word]) for word in stems_of(normalised(phrase))]


@lru_cache(maxsize=1 << 12)
def _choices(word: frozenset[str] | str) -> frozenset[str]:
    return frozenset(map(stem, word.split("|"))) if isinstance(word, str) else word


class Lexicon:
    """An index of named lists of terms, for finding them in a sentence."""

    def __init__(self, concepts: Mapping[str, Iterable[Term]]) -> None:
        self._by_first_word: dict[str, list[tuple[str, Term]]] = {}
        for name, terms in concepts.items():
            for term in filter(None, terms):
                entry = (name, term[1:])
                for word in _choices(term[0]):
                    self._by_first_word.setdefault(word, []).append(entry)

    def find(self, stems: Sequence[str]) -> Iterator[tuple[str, Span]]:
        for start, word in enumerate(stems):
            for name, rest in self._by_first_word.get(word, ()):
                if end := _end_of(rest, stems, start + 1):
                    yield name, Span(start, end)


def _end_of(term: Term, stems: Sequence[str], position: int) -> int | None:
    for index, word in enumerate(term):
        if word == _GAP:
            rest = term[index + 1 :]
            for skipped in range(position, min(position + _LONGEST_GAP + 1, len(stems))):
                if end := _end_of(rest, stems, skipped):
                    return end
            return None
        if position >= len(stems) or stems[position] not in _choices(word):
            return None
        position += 1
    return position
