"""What one rule found, and what follows from it."""

from dataclasses import dataclass
from typing import Literal

from idkmesh.domain.codes import Authority, Tier

_LONGEST_QUOTE = 100


@dataclass(frozen=True)
class RuleMatch:
    rule: str
    about: str
    quote: str
    tier: Tier | None = None
    gate: str | None = None
    authority: Authority | None = None
    tools: tuple[str, ...] = ()
    task_classes: tuple[str, ...] = ()
    network: Literal["public"] | None = None


def quoted(text: str) -> str:
    """Somebody else's words, made short and safe to print."""
    if len(text) > _LONGEST_QUOTE:
        half = _LONGEST_QUOTE // 2
        text = f"{text[:half]}\u2026{text[1 - half :]}"
    return '"' + "".join(character if character.isprintable() else " " for character in text) + '"'
