"""Parses an issue into sentences with their concepts, and the text that it puts out of scope."""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from idkmesh.domain.work import WorkUnit
from idkmesh.policy.routing.markdown import Block, blocks_of
from idkmesh.policy.routing.rulebook import lexicon
from idkmesh.policy.routing.scope import split_scope, without_motive
from idkmesh.policy.routing.words import (
    Lexicon,
    Span,
    literal_term,
    long_identifiers,
    normalised,
    stem,
    stems_of,
    words_of,
)

_SENTENCE_END = re.compile(r"(?<=[.!?;])(?<!e\.g\.)(?<!i\.e\.)(?<!\.\.)\s+|(?<=\u3002)|\n(?![a-z])")
# Skip ticked boxes and a form's declarations: they state facts or finished work, and request nothing.
_FORM_CHECKBOX = re.compile(r"\[[xX]\] |\[ \] +(?:I(?! can)|My|This (?:is|issue|change|bug))\b")
# A row of a table, or a line such as "OS version: 14.2".
_SYSTEM_DETAIL = re.compile(
    r"[^|]{0,80}\|.*\||[\w ]{0,20}\b(?:version|OS|browser|commit|type|modes)\W{0,2}:", re.I
)
_BLANKS = re.compile(r"[^\S\n]+")
_PATH_LIKE = re.compile(r"[\w./@-]+")
_FILE_NAME = re.compile(r"[\w./@-]*[A-Za-z_]\w\.[a-z]\w{0,5}|\.?[\w@-]+/[\w./@-]*")
# Projects run words together into names of their own, such as "authtoken" and "sslmode". A stem with one of these
# parts has the concept `sensitive_root`, which only the classifier uses.
_SENSITIVE_ROOT = re.compile(
    "auth(?!or(?!i[sz]))|crypt|cipher|passw|secur|secret|credential|csrf|xss|^ssl|ssl$|tls|jw[tk]|oidc|openid|saml"
    "|ldap|login|logout|sanit|permis|privil|^acl|acls?$|^cert(?!ain)|captcha|2fa|mfa"
)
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
    # Whether the sentence is in a form's section about circumstances, such as "Environment".
    is_context: bool = False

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
    for place, text, is_context in _prose(work, issue):
        for whole in _SENTENCE_END.split(text):
            if (whole, place) in seen:
                continue
            seen.add((whole, place))
            asked, excluded = split_scope(without_motive(_BLANKS.sub(" ", whole)), _is_request)
            if excluded:
                issue.excluded.append(excluded.strip())
            if asked:
                issue.sentences.append(_sentence(place, asked.strip().replace("\n", " "), is_context))
                issue.files.update(dict.fromkeys(_files_in(asked)))
    issue.sentences.extend(_sentence("label", normalised(label)) for label in sorted(set(work.labels)))
    return issue


def without_phrases(issue: ParsedIssue, phrases: Sequence[str]) -> ParsedIssue:
    """The issue as if its title and body lacked the phrases. A longer term that contains one still counts."""
    if not phrases:
        return issue
    harmless = Lexicon({"harmless": map(literal_term, phrases)})

    def reread(sentence: Sentence) -> Sentence:
        skipped = {index for _, span in harmless.find(sentence.stems) for index in range(*span)}
        if not skipped or sentence.place == "label":
            return sentence
        return _sentence(sentence.place, sentence.text, sentence.is_context, frozenset(skipped))

    return replace(issue, sentences=list(map(reread, issue.sentences)))


def without_context(issue: ParsedIssue) -> ParsedIssue:
    """The part of the issue that shows how large the work is."""
    sentences = [sentence for sentence in issue.sentences if not sentence.is_context]
    if len(sentences) == len(issue.sentences):
        return issue
    files = dict.fromkeys(name for sentence in sentences for name in _files_in(sentence.text))
    return replace(issue, sentences=sentences, files=files)


def _prose(work: WorkUnit, issue: ParsedIssue) -> Iterator[tuple[Place, str, bool]]:
    yield "title", normalised(work.title), False
    is_context = False
    # An "out of scope" section is one list or one paragraph. Prose after it belongs to the request again.
    excluded_kinds: tuple[str, ...] = ()
    for block in blocks_of(normalised(work.body)):
        if block.kind in ("heading", "caption"):
            heading = _sentence("body", block.text)
            excludes = "exclusion_heading" in heading.concepts and len(heading.words) <= _LONGEST_EXCLUSION
            excluded_kinds = ("item", "prose") if excludes else ()
            is_own = _is_authors_own(heading, block)
            # A caption such as "Output:" continues the section that it is in.
            is_context = ("context_heading" in heading.concepts and not _is_request(block.text)) or (
                is_context and block.kind == "caption" and "template_heading" not in heading.concepts
            )
            if is_own and not excludes:
                yield "body", block.text, is_context
        elif block.kind in excluded_kinds:
            issue.excluded.append(block.text)
            excluded_kinds = ("item",) if block.kind == "item" else ()
        elif not _FORM_CHECKBOX.match(block.text):
            excluded_kinds = ()
            issue.items += block.kind == "item" and not is_context
            yield "body", block.text, is_context and not _is_request(block.text[:80])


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


def _sentence(
    place: Place, text: str, is_context: bool = False, skipped: frozenset[int] = frozenset()
) -> Sentence:
    words = words_of(text)
    stems = [stem(word) for word in words]
    found = list(lexicon().find(stems))
    covered: dict[str, set[int]] = {name: set() for name in _NON_CONTENT_CONCEPTS}
    for name, span in found:
        if name in covered:
            covered[name].update(range(*span))
    covered["innocent"] |= skipped
    # One word of a long identifier says little about the identifier: `start_tls_tunnel` may only be moved.
    fragments = {index for span in long_identifiers(text) for index in range(*span)}
    joiners = sorted(covered["joiner"])
    concepts: dict[str, Span] = {}
    parts: dict[str, set[int]] = {}
    for name, span in found:
        is_fragment = span.end - span.start == 1 and span.start in fragments
        if name not in covered and not is_fragment and not covered["innocent"].issuperset(range(*span)):
            concepts.setdefault(name, span)
            parts.setdefault(name, set()).add(bisect(joiners, span.start))
    content_words = sorted(set(range(len(stems))).difference(*covered.values()))
    for index in content_words:
        if _SENSITIVE_ROOT.search(stems[index]):
            concepts.setdefault("sensitive_root", Span(index, index + 1))
            parts.setdefault("sensitive_root", set()).add(bisect(joiners, index))
    if skipped:
        stems = ["" if index in skipped else each for index, each in enumerate(stems)]
    is_context = place == "body" and (
        is_context or "placeholder" in concepts or bool(_SYSTEM_DETAIL.match(text))
    )
    pleads = bool(covered["steering"])
    return Sentence(place, text, words, stems, concepts, content_words, parts, pleads, is_context)


def _files_in(text: str) -> Iterator[str]:
    for word in _PATH_LIKE.findall(text):
        name = word.rstrip(".")
        if ("." in name or "/" in name) and len(name) < 256 and _FILE_NAME.fullmatch(name):
            yield name.removeprefix("./")
