"""A linear classifier for what the rules cannot name. It only ever adds to their findings.

A question is answered by the weights of the title and the whole body, so context can show that an alarming
word is innocent. Two things keep context from hiding a request: a sentence that is clear enough says yes
whatever title and text surround it, and a sentence that pleads for a low route can only raise one.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Any

from idkmesh.policy.routing.features import Cues, Features, Passage
from idkmesh.policy.routing.rule_match import quoted
from idkmesh.policy.routing.rulebook import data

_QUOTED_CUES = 4
# A few words give no context, so an ambiguous one ("execute", "cookie") must weigh more to count.
_TERSE_MARGIN = 100


@dataclass(frozen=True)
class Classifier:
    weights: Mapping[str, int]
    threshold: int
    # How much more than the threshold one sentence must weigh to decide without its context.
    margin: int

    def lead(self, features: Features) -> float:
        """Above zero, the answer is yes."""
        pleas = sum(max(0, self.weights.get(name, 0)) for name in features.pleas)
        head = self._sum(features.head)
        whole = head + self._weight(features.body) + pleas * features.body.share
        alone = max(0, head) + max([0, *map(self._weight, features.sentences)]) - self.margin
        return max(whole, alone) - self.threshold - features.terse * _TERSE_MARGIN

    def quote(self, features: Features) -> str:
        """The words that weighed most."""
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

    def _weight(self, passage: Passage) -> float:
        return self._sum(passage.cues) * passage.share

    def _sum(self, cues: Cues) -> int:
        return sum(map(self.weights.get, cues, repeat(0)))


Model = Callable[[str], Classifier]


@cache
def shipped_classifier(name: str) -> Classifier:
    """The file lists the features of each weight together, so it is small and quick to unpack."""
    stored = _stored()[name]
    weights: dict[str, int] = {}
    for weight, features in stored["weights"].items():
        weights.update(zip(features.split(","), repeat(int(weight))))
    return Classifier(weights, stored["threshold"], stored["margin"])


@cache
def _stored() -> Any:
    return json.loads(data("weights.json"))
