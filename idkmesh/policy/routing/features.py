"""What the classifier sees of an issue: words, neighbouring words, concepts, pairs of concepts and sizes."""

from itertools import combinations, pairwise
from typing import NamedTuple

from idkmesh.policy.routing.sentences import ParsedIssue, Sentence
from idkmesh.policy.routing.words import Span

IN_TITLE = "^"
CONCEPT = "@"
CONCEPT_PAIR = "&"
WORD_PAIR = "+"
SIZE = "#"
_SIZE_STEPS = {"words": (1, 8, 16, 24, 36), "list items": (2, 4, 7), "files named": (2, 3, 5)}
_USUAL_WORDS = 15
_SLACK_WORDS = 8
_TERSE_WORDS = 4

# Each feature, with the words that it stands for, a description, or nothing worth quoting.
Cues = dict[str, tuple[Sentence, Span] | str]


class Passage(NamedTuple):
    cues: Cues
    # What each weight is multiplied by: the more words, the less any one of them says.
    share: float


class Features(NamedTuple):
    """No feature of `head` is repeated in the other parts, nor one of `body` in `pleas`."""

    head: Cues
    body: Passage
    sentences: list[Passage]
    # From sentences that speak of their own routing, such as "this is trivial".
    pleas: Cues
    terse: bool


def features_of(reading: ParsedIssue) -> Features:
    head: Cues = {}
    pleas: Cues = {}
    body: Cues = {}
    sentences: list[Cues] = []
    words = 0
    for index, sentence in enumerate(reading.sentences):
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
    sizes = {"words": words, "list items": reading.items, "files named": len(reading.files)}
    for name, size in sizes.items():
        head |= {f"{SIZE}{step} {name}": f"{size} {name}" for step in _SIZE_STEPS[name] if size >= step}
    return Features(
        head,
        _passage(body, head),
        [_passage(cues, head) for cues in sentences],
        _without(_without(pleas, head), body),
        sum(len(sentence.telling) for sentence in reading.sentences) <= _TERSE_WORDS,
    )


def _cues(sentence: Sentence) -> Cues:
    stems, concepts = sentence.stems, sentence.concepts
    cues: Cues = {stems[index]: (sentence, Span(index, index + 1)) for index in sentence.telling}
    telling = set(sentence.telling)
    for index, (first, second) in enumerate(pairwise(stems)):
        told = (index in telling) + (index + 1 in telling)
        if told == 2 or not sentence.pleads:
            cues[f"{WORD_PAIR}{first} {second}"] = (sentence, Span(index, index + 2)) if told else ""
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
