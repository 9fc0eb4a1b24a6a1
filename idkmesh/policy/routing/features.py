"""The classifier's features of an issue: words, adjacent word pairs, concepts, concept pairs and sizes."""

from itertools import combinations, pairwise
from typing import NamedTuple

from idkmesh.policy.routing.sentences import ParsedIssue, Sentence
from idkmesh.policy.routing.words import Span

IN_TITLE = "^"
CONCEPT = "@"
CONCEPT_PAIR = "&"
WORD_PAIR = "+"
SIZE = "#"
# The feature of a task that names no sensitive work, whose other words must then weigh more to gate it.
NOTHING_SENSITIVE = "!nothing sensitive"
_SENSITIVE_CONCEPTS = frozenset(
    (
        *("vulnerability", "advisory", "security", "attack", "authentication", "login", "cryptography"),
        *("integrity", "defence", "perimeter", "sink", "personal_data", "access_control", "entitlement"),
        *("outsider", "someone_elses", "protected", "role", "credential", "secret_store", "key"),
        *(
            "releasing",
            "release",
            "governance",
            "process",
            "release_detail",
            "auth_detail",
            "session_control",
        ),
        *(
            "account_control",
            "crypto_detail",
            "escaping",
            "exposure_control",
            "access_detail",
            "sensitive_root",
        ),
    )
)
_SIZE_STEPS = {"words": (1, 8, 16, 24, 36), "list items": (2, 4, 7), "files named": (2, 3, 5)}
_USUAL_WORDS = 15
_SLACK_WORDS = 8
_TERSE_WORDS = 4

# For each feature, the text to show when explaining the route: a span of a sentence, a description, or "".
Cues = dict[str, tuple[Sentence, Span] | str]


class Passage(NamedTuple):
    """The features of one sentence or of the whole body."""

    cues: Cues
    # The factor for each weight. It falls as the passage gets longer, so that length alone does not raise the
    # score.
    share: float


class Features(NamedTuple):
    """An issue's features, grouped by where they occur.

    `head` holds those of the title, labels and sizes. No feature is in both `head` and another group, or in
    both `body` and `pleas`.
    """

    head: Cues
    body: Passage
    sentences: list[Passage]
    # The features of sentences that argue about their own routing, such as "this is trivial".
    pleas: Cues
    terse: bool


def features_of(issue: ParsedIssue) -> Features:
    head: Cues = {}
    pleas: Cues = {}
    body: Cues = {}
    sentences: list[Cues] = []
    words = 0
    for index, sentence in enumerate(issue.sentences):
        cues = _cues(sentence)
        if sentence.pleads and index:
            pleas |= cues
            sentences.append(cues)
        elif sentence.place == "body":
            body |= cues
            sentences.append(cues)
            words += len(sentence.words)
        else:
            head |= cues | {IN_TITLE + name: cue for name, cue in cues.items()}
    sizes = {"words": words, "list items": issue.items, "files named": len(issue.files)}
    for name, size in sizes.items():
        head |= {f"{SIZE}{step} {name}": f"{size} {name}" for step in _SIZE_STEPS[name] if size >= step}
    if not any(map(_names_sensitive_work, issue.sentences)):
        head[NOTHING_SENSITIVE] = ""
    return Features(
        head,
        _passage(body, head),
        [_passage(cues, head) for cues in sentences],
        _without(_without(pleas, head), body),
        sum(len(sentence.content_words) for sentence in issue.sentences) <= _TERSE_WORDS,
    )


def _names_sensitive_work(sentence: Sentence) -> bool:
    """Whether a part of the sentence has a sensitive concept and is not about documents, looks or tests."""
    parts = sentence.parts
    excused = set() if sentence.pleads else parts.get("cosmetic", set()) | parts.get("testing", set())
    return any(not parts[name] <= excused for name in _SENSITIVE_CONCEPTS.intersection(parts))


def _cues(sentence: Sentence) -> Cues:
    stems, concepts = sentence.stems, sentence.concepts
    cues: Cues = {stems[index]: (sentence, Span(index, index + 1)) for index in sentence.content_words}
    content_words = set(sentence.content_words)
    for index, (first, second) in enumerate(pairwise(stems)):
        content_count = (index in content_words) + (index + 1 in content_words)
        if content_count == 2 or not sentence.pleads:
            cues[f"{WORD_PAIR}{first} {second}"] = (sentence, Span(index, index + 2)) if content_count else ""
    cues |= {CONCEPT + name: (sentence, span) for name, span in concepts.items()}
    return cues | {
        f"{CONCEPT_PAIR}{first} {second}": "" for first, second in combinations(sorted(concepts), 2)
    }


def _passage(cues: Cues, head: Cues) -> Passage:
    words = sum(name[0] not in (CONCEPT, CONCEPT_PAIR, WORD_PAIR) for name in cues)
    share = min(1.0, (_USUAL_WORDS + _SLACK_WORDS) / (words + _SLACK_WORDS))
    return Passage(_without(cues, head), share)


def _without(cues: Cues, others: Cues) -> Cues:
    return {name: cue for name, cue in cues.items() if name not in others}
