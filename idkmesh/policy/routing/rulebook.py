"""The built-in rules, read from the package's data on first use."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from idkmesh.domain.codes import Authority, Tier
from idkmesh.domain.model import digest_of
from idkmesh.policy.routing.rule_match import RuleMatch
from idkmesh.policy.routing.words import Lexicon, parse_term

_DATA_FILES = ("concepts.toml", "rules.toml", "paths.toml", "weights.json")


@dataclass(frozen=True)
class Condition:
    """One way for a sentence to match a rule.

    The sentence must contain every concept (a named list of terms) in `needed`. It does not match if each
    mention of `subject` comes with a concept from `excuses`, as in "the auth docs".
    """

    subject: str
    needed: frozenset[str]
    excuses: frozenset[str]


@dataclass(frozen=True)
class TextRule:
    """A built-in routing rule from rules.toml."""

    name: str
    about: str
    when: tuple[Condition, ...]
    tier: Tier | None
    gate: str | None
    authority: Authority | None

    def finding(self, quote: str, cause: tuple[str, ...] = ()) -> RuleMatch:
        return RuleMatch(self.name, self.about, quote, self.tier, self.gate, self.authority, cause=cause)


@cache
def _content(name: str) -> bytes:
    return files(__package__).joinpath("data", name).read_bytes()


def data(name: str) -> str:
    return _content(name).decode()


@cache
def policy_version() -> str:
    """A digest of the built-in rules and weights."""
    return digest_of(b"\0".join(map(_content, _DATA_FILES))).removeprefix("sha256:")[:12]


def terms_of(text: str) -> list[str]:
    return [term.strip() for term in text.split(",")]


@cache
def lexicon() -> Lexicon:
    concepts = tomllib.loads(data("concepts.toml"))
    return Lexicon({name: map(parse_term, terms_of(terms)) for name, terms in concepts.items()})


@cache
def text_rules() -> dict[str, TextRule]:
    return {
        name: TextRule(
            name=name,
            about=rule["about"],
            when=tuple(map(_condition, rule["when"])),
            tier=Tier(rule["tier"]) if "tier" in rule else None,
            gate=rule.get("gate"),
            authority=Authority(rule["authority"]) if "authority" in rule else None,
        )
        for name, rule in tomllib.loads(data("rules.toml")).items()
    }


def _condition(text: str) -> Condition:
    names = text.split()
    return Condition(
        subject=next(name for name in names if name not in ("title", "label")),
        needed=frozenset(name for name in names if not name.startswith("!")),
        excuses=frozenset(name[1:] for name in names if name.startswith("!")),
    )
