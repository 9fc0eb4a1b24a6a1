"""The `[routing]` table of idkmesh.toml."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from idkmesh.domain.codes import Tier
from idkmesh.domain.model import Model, Name

LONGEST_PHRASE = 256
Words = Annotated[str, Field(pattern=r"\S", max_length=256)]
Phrase = Annotated[str, Field(pattern=r"\w", max_length=LONGEST_PHRASE)]
AgentTier = Literal[Tier.T1, Tier.T2, Tier.T3, Tier.T4]


class Rule(Model):
    """A routing rule, which applies if any of its labels, paths or phrases matches.

    It can only make a route stricter.
    """

    name: Words | None = None
    labels: tuple[Words, ...] = ()
    paths: tuple[Words, ...] = ()
    phrases: tuple[Phrase, ...] = ()

    tier: AgentTier | None = None
    gate: Name | None = None
    authority: Literal["human_required", "deterministic"] | None = None
    tools: tuple[Words, ...] = ()
    task_classes: tuple[Words, ...] = ()
    network: Literal["public"] | None = None

    @model_validator(mode="after")
    def _is_complete_and_safe(self) -> Self:
        if not (self.labels or self.paths or self.phrases):
            raise ValueError("say when this rule applies, with labels, paths or phrases")
        if not (self.tier or self.gate or self.authority or self.tools or self.task_classes or self.network):
            raise ValueError(
                "say what this rule does, with tier, gate, authority, tools, task_classes or network"
            )
        if self.network and (self.phrases or self.paths):
            raise ValueError("only labels can give network, since anyone can write a phrase or a path")
        if self.authority and self.paths:
            raise ValueError("authority is settled before any path is changed; give paths a gate instead")
        return self

    @field_validator("paths")
    @classmethod
    def _are_patterns(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        from pathspec import GitIgnoreSpec

        GitIgnoreSpec.from_lines(paths)
        return paths


class ReviewedRoute(Model):
    """A tier that a maintainer set for an issue or label.

    It replaces the scored tier, but minimum tiers still apply.
    """

    issue: Annotated[int, Field(ge=1, strict=True)] | None = None
    label: Words | None = None
    tier: AgentTier

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if (self.issue is None) == (self.label is None):
            raise ValueError("give either issue or label")
        return self


class Harmless(Model):
    """Phrases that the built-in text rules skip, because in this project they mark nothing sensitive.

    Labels, changed paths and the project's own rules still gate.
    """

    phrases: Annotated[tuple[Phrase, ...], Field(min_length=1)]


class RoutingRules(Model):
    """A project's own routing rules, reviewed tiers and harmless phrases."""

    rules: tuple[Rule, ...] = ()
    reviewed: tuple[ReviewedRoute, ...] = ()
    harmless: tuple[Harmless, ...] = ()
