"""Applies the built-in rules and the classifier to an issue's text."""

from typing import NamedTuple

from idkmesh.domain.codes import Tier
from idkmesh.policy.routing.classifier import Model
from idkmesh.policy.routing.features import features_of
from idkmesh.policy.routing.rule_match import RuleMatch
from idkmesh.policy.routing.rulebook import TextRule, text_rules
from idkmesh.policy.routing.sentences import ParsedIssue, without_context
from idkmesh.policy.routing.text_rules import text_findings

# A report of a security fault speaks of "my account" as a request to staff does. When a rule has found such a
# fault, the score for human-only work must be higher by this much.
_FAULT_GATES = ("security", "permissions", "credentials")
_FAULT_MARGIN = 100
# A title without a body shows less of what the work is, so its score for sensitive work must be higher by this
# much. A terse task has a margin of its own.
_NO_BODY_MARGIN = 65


class TextAnalysis(NamedTuple):
    """The rules that an issue's text matches, and the tier that the classifier scores it at."""

    findings: list[RuleMatch]
    score: RuleMatch | None


def assess(issue: ParsedIssue, model: Model) -> TextAnalysis:
    findings = text_findings(issue)
    features = features_of(issue)
    rules = text_rules()

    def is_yes(question: str) -> bool:
        return model(question).lead(features) > 0

    def infer(rule: TextRule, question: str) -> None:
        if all(finding.rule != rule.name for finding in findings):
            quote = f"the classifier weighed {model(question).quote(features)}"
            findings.append(rule.finding(quote, model(question).heaviest(features)))

    is_fault = any(finding.gate in _FAULT_GATES for finding in findings)
    if model("human").lead(features) > is_fault * _FAULT_MARGIN:
        infer(rules["human-evidence"], "human")
    if not any(finding.gate for finding in findings):
        if is_yes("script"):
            infer(rules["script-maintained"], "script")
        if model("sensitive").lead(features) > (not (features.sentences or features.terse)) * _NO_BODY_MARGIN:
            gated = (rule for rule in rules.values() if rule.gate)
            infer(max(gated, key=lambda rule: model(rule.name).lead(features)), "sensitive")
    # A form's sections about circumstances make a small bug look long, so the tier is scored without them.
    if (request := without_context(issue)) is not issue:
        features = features_of(request)
    tier = next(filter(is_yes, (Tier.T4, Tier.T3, Tier.T2)), None)
    score = RuleMatch("score", "its size and difficulty", model(tier).quote(features), tier) if tier else None
    return TextAnalysis(findings, score)
