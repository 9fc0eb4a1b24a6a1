"""Applies the built-in text rules and the project's own rules to an issue."""

from collections.abc import Iterator, Sequence

from idkmesh.domain.codes import Authority
from idkmesh.domain.rules import Rule
from idkmesh.policy.routing.rule_match import RuleMatch, quoted
from idkmesh.policy.routing.rulebook import Condition, text_rules
from idkmesh.policy.routing.sentences import ParsedIssue, Sentence
from idkmesh.policy.routing.words import Lexicon, Span, literal_term

_WORDS_AROUND = 3


def text_findings(issue: ParsedIssue) -> list[RuleMatch]:
    """The first match of each rule.

    Sentences are matched separately, so that one cannot cancel another's match.
    """
    found: dict[str, RuleMatch] = {}
    for sentence in issue.sentences:
        if not sentence.concepts:
            continue
        present = {sentence.place, *sentence.concepts}
        for rule in text_rules().values():
            if rule.name in found:
                continue
            for condition in rule.when:
                if condition.needed <= present and not _is_excused(sentence, condition):
                    subject = sentence.quote(sentence.concepts[condition.subject])
                    found[rule.name] = rule.finding(_evidence(sentence, condition), (subject,))
                    break
    return list(found.values())


def _is_excused(sentence: Sentence, condition: Condition) -> bool:
    """Whether every part of the sentence that mentions the rule's subject also has a word that exempts it.

    For example, "docs" exempts "auth" in "fix the auth docs", but not in "fix the auth and the docs".
    """
    excused = {part for name in condition.excuses for part in sentence.parts.get(name, ())}
    return sentence.parts[condition.subject] <= excused


def _evidence(sentence: Sentence, condition: Condition) -> str:
    if sentence.place == "label":
        return f"the label {quoted(sentence.text)}"
    starts, ends = zip(
        *(span for name, span in sentence.concepts.items() if name in condition.needed), strict=True
    )
    return quoted(sentence.quote(Span(max(0, min(starts) - _WORDS_AROUND), max(ends) + _WORDS_AROUND)))


def maintainer_findings(
    rules: Sequence[Rule], issue: ParsedIssue, labels: Sequence[str], paths: Sequence[str]
) -> Iterator[RuleMatch]:
    phrases = _phrases_found(rules, issue)
    for number, rule in enumerate(rules, 1):
        quote = label_among(rule.labels, labels) or phrases.get(str(number)) or _path_among(rule.paths, paths)
        if quote:
            name = rule.name or str(number)
            yield RuleMatch(
                rule=f"project:{name}",
                about=f"the project's rule {name}",
                quote=quote,
                tier=rule.tier,
                gate=rule.gate,
                authority=Authority(rule.authority) if rule.authority else None,
                tools=rule.tools,
                task_classes=rule.task_classes,
                network=rule.network,
            )


def label_among(wanted: Sequence[str], labels: Sequence[str]) -> str | None:
    folded = {label.casefold() for label in labels}
    return next((f"the label {quoted(label)}" for label in wanted if label.casefold() in folded), None)


def _phrases_found(rules: Sequence[Rule], issue: ParsedIssue) -> dict[str, str]:
    terms = {str(n): list(map(literal_term, rule.phrases)) for n, rule in enumerate(rules, 1) if rule.phrases}
    found: dict[str, str] = {}
    if terms:
        lexicon = Lexicon(terms)
        for sentence in issue.sentences:
            for number, span in lexicon.find(sentence.stems):
                if number not in found:
                    found[number] = quoted(sentence.quote(span))
    return found


def _path_among(patterns: Sequence[str], paths: Sequence[str]) -> str | None:
    if not (patterns and paths):
        return None
    from pathspec import GitIgnoreSpec

    path = min(GitIgnoreSpec.from_lines(patterns).match_files(paths), default=None)
    return None if path is None else f"the path {quoted(str(path))}"
