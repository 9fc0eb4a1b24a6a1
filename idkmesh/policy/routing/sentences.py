"""Parses an issue into sentences with their concepts, and the text that it puts out of scope."""

import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from idkmesh.domain.work import WorkUnit
from idkmesh.policy.routing.markdown import Block, blocks_of
from idkmesh.policy.routing.rulebook import lexicon
from idkmesh.policy.routing.scope import split_scope
from idkmesh.policy.routing.words import Span, normalised, stem, stems_of, words_of

_SENTENCE_END = re.compile(r"(?<=[.!?;])(?<!e\.g\.)(?<!i\.e\.)(?<!\.\.)\s+|(?<=\u3002)|\n(?![a-z])")
# Skip ticked boxes and a form's declarations: they state facts or finished work, and request nothing.
_FORM_CHECKBOX = re.compile(r"\[[xX]\] |\[ \] +(?:I(?! can)|My|This (?:is|issue|change|bug))\b")
_BLANKS = re.compile(r"[^\S\n]+")
_PATH_LIKE = re.compile(r"[\w./@-]+")
_FILE_NAME = re.compile(r"[\w./@-]*[A-Za-z_]\w\.[a-z]\w{0,5}|\.?[\w@-]+/[\w./@-]*")
_LEAD_INS = frozenset(map(stem, ("and", "also", "please", "only", "simply", "do", "now", "just")))
_NON_CONTENT_CONCEPTS = ("filler", "joiner", "innocent", "steering")
_SHORTEST_OWN_HEADING = 3
_LONGEST_EXCLUSION = 6

Place = Literal["title", "body", "label"]


@dataclass(frozen=True)
class Sentence:
    """One sentence or label, with its words and the concepts that they match."""

    place: Place
    text: str
    words: list[str]
    stems: list[str]
    concepts: dict[str, Span]
    # The positions of the words that describe the work, leaving out filler and joining words.
    content_words: list[int]
    # Words such as "and" divide a sentence into parts; these are the parts that each concept is in.
    parts: dict[str, set[int]]
    # Whether the sentence argues about its own routing, with words such as "trivial" or "already approved".
    pleads: bool

    def quote(self, span: Span) -> str:
        """The words of the span, as the author wrote them."""
        start = end = 0
        for index, word in enumerate(self.words[: span.end]):
            position = self.text.index(word, end)
            end = position + len(word)
            if index == span.start:
                start = position
        return self.text[start:end]


@dataclass
class ParsedIssue:
    """An issue's sentences, its out-of-scope text, its number of list items and the files that it names."""

    sentences: list[Sentence] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    items: int = 0
    files: dict[str, None] = field(default_factory=dict)


def read(work: WorkUnit) -> ParsedIssue:
    issue = ParsedIssue()
    seen: set[tuple[str, Place]] = set()
    for place, text in _prose(work, issue):
        for whole in _SENTENCE_END.split(text):
            if (whole, place) in seen:
                continue
            seen.add((whole, place))
            asked, excluded = split_scope(_BLANKS.sub(" ", whole), _is_request)
            if excluded:
                issue.excluded.append(excluded.strip())
            if asked:
                issue.sentences.append(_sentence(place, asked.strip().replace("\n", " ")))
                issue.files.update(dict.fromkeys(_files_in(asked)))
    issue.sentences.extend(_sentence("label", normalised(label)) for label in sorted(set(work.labels)))
    return issue


def _prose(work: WorkUnit, issue: ParsedIssue) -> Iterator[tuple[Place, str]]:
    yield "title", normalised(work.title)
    # An "out of scope" section is one list or one paragraph. Prose after it belongs to the request again.
    excluded_kinds: tuple[str, ...] = ()
    for block in blocks_of(normalised(work.body)):
        if block.kind in ("heading", "caption"):
            heading = _sentence("body", block.text)
            excludes = "exclusion_heading" in heading.concepts and len(heading.words) <= _LONGEST_EXCLUSION
            excluded_kinds = ("item", "prose") if excludes else ()
            if not excludes and _is_authors_own(heading, block):
                yield "body", block.text
        elif block.kind in excluded_kinds:
            issue.excluded.append(block.text)
            excluded_kinds = ("item",) if block.kind == "item" else ()
        elif not _FORM_CHECKBOX.match(block.text):
            excluded_kinds = ()
            issue.items += block.kind == "item"
            yield "body", block.text


def _is_authors_own(heading: Sentence, block: Block) -> bool:
    return _is_request(block.text) or (
        len(heading.words) >= _SHORTEST_OWN_HEADING
        and "template_heading" not in heading.concepts
        and "?" not in block.text
    )


def _is_request(phrase: str) -> bool:
    stems = stems_of(phrase)
    verb = next((index for index, word in enumerate(stems) if word not in _LEAD_INS), len(stems))
    return len(stems) > verb + 1 and any(name == "work" for name, _ in lexicon().find(stems[verb : verb + 1]))


def _sentence(place: Place, text: str) -> Sentence:
    words = words_of(text)
    stems = [stem(word) for word in words]
    found = list(lexicon().find(stems))
    covered: dict[str, set[int]] = {name: set() for name in _NON_CONTENT_CONCEPTS}
    for name, span in found:
        if name in covered:
            covered[name].update(range(*span))
    joiners = sorted(covered["joiner"])
    concepts: dict[str, Span] = {}
    parts: dict[str, set[int]] = {}
    for name, span in found:
        if name not in covered and not covered["innocent"].issuperset(range(*span)):
            concepts.setdefault(name, span)
            parts.setdefault(name, set()).add(bisect(joiners, span.start))
    content_words = sorted(set(range(len(stems))).difference(*covered.values()))
    return Sentence(place, text, words, stems, concepts, content_words, parts, bool(covered["steering"]))


def _files_in(text: str) -> Iterator[str]:
    for word in _PATH_LIKE.findall(text):
        name = word.rstrip(".")
        if ("." in name or "/" in name) and len(name) < 256 and _FILE_NAME.fullmatch(name):
            yield name.removeprefix("./")
