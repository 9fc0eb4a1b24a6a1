"""A linear classifier for what the rules miss. It can add findings, but never removes one.

Each classifier answers one yes-or-no question from the weights of the title and the whole body, so that
context can show an alarming word to be harmless. Two rules keep context from hiding a request. A single
sentence with a high enough weight gives yes, whatever surrounds it. And in a sentence that argues for a low
route, such as "this is trivial", only positive weights count.
"""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Any

from idkmesh.policy.routing.features import CONCEPT, Cues, Features, Passage
from idkmesh.policy.routing.rule_match import quoted
from idkmesh.policy.routing.rulebook import data

_QUOTED_CUES = 4
# A very short task has no context to explain an ambiguous word ("execute", "cookie"), so its score must be
# higher by this much.
_TERSE_MARGIN = 100


@dataclass(frozen=True)
class Classifier:
    """The weights and threshold for one yes-or-no question about a task."""

    weights: Mapping[str, int]
    threshold: int
    # How much more than the threshold one sentence must weigh to decide without its context.
    margin: int

    def lead(self, features: Features) -> float:
        """The score minus the threshold. Above zero, the answer is yes."""
        pleas = sum(max(0, self.weights.get(name, 0)) for name in features.pleas)
        head = self._sum(features.head)
        whole = head + self._weight(features.body) + pleas * features.body.share
        alone = max(0, head) + max([0, *map(self._weight, features.sentences)]) - self.margin
        return max(whole, alone) - self.threshold - features.terse * _TERSE_MARGIN

    def quote(self, features: Features) -> str:
        """The words with the highest weights, quoted for an explanation."""
        cues = features.pleas | features.body.cues | features.head
        shown: list[str] = []
        for name in sorted(cues, key=lambda name: -self.weights.get(name, 0)):
            if self.weights.get(name, 0) <= 0 or len(shown) == _QUOTED_CUES:
                break
            cue = cues[name]
            text = cue if isinstance(cue, str) else quoted(cue[0].quote(cue[1]))
            if text and not any(text.strip('"').lower() in other.lower() for other in shown):
                shown.append(text)
        return ", ".join(shown)

    def heaviest(self, features: Features) -> tuple[str, ...]:
        """The author's words that add most to the score, summed over the features that they give."""
        totals: Counter[str] = Counter()
        for cues, share in ((features.head, 1.0), features.body, (features.pleas, features.body.share)):
            for name, cue in cues.items():
                weight = max(0, self.weights.get(name, 0))
                # A concept without weight can still add to the score through its pairs, which have no words.
                if not isinstance(cue, str) and (weight or name.startswith(CONCEPT)):
                    sentence, span = cue
                    totals[" ".join(sentence.words[span.start : span.end])] += round(weight * share)
        return tuple(words for words, _ in totals.most_common() if any(map(str.isalnum, words)))[:1]

    def _weight(self, passage: Passage) -> float:
        return self._sum(passage.cues) * passage.share

    def _sum(self, cues: Cues) -> int:
        return sum(map(self.weights.get, cues, repeat(0)))


Model = Callable[[str], Classifier]


@cache
def shipped_classifier(name: str) -> Classifier:
    """Load a packaged classifier.

    The file groups features by weight, which keeps it small and quick to parse.
    """
    stored = _stored()[name]
    weights: dict[str, int] = {}
    for weight, features in stored["weights"].items():
        weights.update(zip(features.split(","), repeat(int(weight))))
    return Classifier(weights, stored["threshold"], stored["margin"])


@cache
def _stored() -> Any:
    return json.loads(data("weights.json"))
