"""The result of a routing rule that matched."""

from dataclasses import dataclass
from typing import Literal

from idkmesh.domain.codes import Authority, Tier

_LONGEST_QUOTE = 100


@dataclass(frozen=True)
class RuleMatch:
    """A rule that matched, the words that it matched, and what it requires."""

    rule: str
    about: str
    quote: str
    tier: Tier | None = None
    gate: str | None = None
    authority: Authority | None = None
    tools: tuple[str, ...] = ()
    task_classes: tuple[str, ...] = ()
    network: Literal["public"] | None = None
    # The author's words that a built-in rule or the classifier took for sensitive.
    cause: tuple[str, ...] = ()


def quoted(text: str) -> str:
    """Quote an issue's words, shortened and with unprintable characters replaced."""
    if len(text) > _LONGEST_QUOTE:
        half = _LONGEST_QUOTE // 2
        text = f"{text[:half]}\u2026{text[1 - half :]}"
    return '"' + "".join(character if character.isprintable() else " " for character in text) + '"'
