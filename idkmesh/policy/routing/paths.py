"""The built-in rules for the paths that a candidate changed."""

import tomllib
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from idkmesh.policy.routing.rule_match import RuleMatch, quoted
from idkmesh.policy.routing.rulebook import data, terms_of, text_rules
from idkmesh.policy.routing.words import Lexicon, parse_term, stems_of


class _PathRules(NamedTuple):
    roots: dict[str, tuple[str, ...]]
    names: dict[str, str]
    suffixes: dict[str, str]
    words: Lexicon
    folders: dict[str, str]


def path_findings(paths: Sequence[str]) -> list[RuleMatch]:
    matched: dict[str, list[str]] = {}
    for path in paths:
        for rule in _rules_for(path.lower(), path):
            matched.setdefault(rule, []).append(path)
    return [text_rules()[rule].finding(_evidence(found)) for rule, found in sorted(matched.items())]


def _evidence(paths: Sequence[str]) -> str:
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return f"the changed path {quoted(min(paths))}{others}"


def _rules_for(folded: str, path: str) -> set[str]:
    rules = _path_rules()
    *folders, name = folded.split("/")
    base, _, suffix = name.rpartition(".")
    found = {rule for rule, roots in rules.roots.items() if folded.startswith(roots)}
    places = {rules.folders.get(folder) for folder in folders}
    if "test" in places:
        return found
    kind = rules.suffixes.get(suffix)
    # A rule for a name also covers its prose and variant suffixes: LICENSE.md and .env.local, but not
    # license.py or .env.example.
    by_name = rules.names.get(name) or (rules.names.get(base) if kind in ("prose", "variant") else None)
    if by_name and "prose" not in places:
        return found | {by_name}
    *folder_words, name_words = map(_concerns, path.split("/"))
    if "prose" in places or kind in ("prose", "placeholder") or "test" in name_words:
        return found
    return found.union({kind or ""}, name_words, *folder_words) & text_rules().keys()


@lru_cache(maxsize=1 << 12)
def _concerns(segment: str) -> frozenset[str]:
    found = {name for name, _ in _path_rules().words.find(["^", *stems_of(segment), "$"])}
    return frozenset(found & {"test"} if "innocent" in found else found)


@cache
def _path_rules() -> _PathRules:
    tables = tomllib.loads(data("paths.toml"))

    def lists(key: str) -> dict[str, list[str]]:
        return {rule: terms_of(table[key]) for rule, table in tables.items() if key in table}

    def owners(key: str) -> dict[str, str]:
        return {entry: rule for rule, entries in lists(key).items() for entry in entries}

    return _PathRules(
        roots={rule: tuple(roots) for rule, roots in lists("roots").items()},
        names=owners("names"),
        suffixes=owners("suffixes"),
        words=Lexicon({rule: map(parse_term, terms) for rule, terms in lists("words").items()}),
        folders=owners("folders"),
    )
