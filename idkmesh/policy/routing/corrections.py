"""Writes the rule for idkmesh.toml with which a task's text would set no gate."""

import json
from collections.abc import Sequence

from idkmesh.domain.rules import LONGEST_PHRASE
from idkmesh.policy.routing.assess import assess
from idkmesh.policy.routing.classifier import Model
from idkmesh.policy.routing.rule_match import RuleMatch
from idkmesh.policy.routing.sentences import ParsedIssue, without_phrases

_MOST_ROUNDS = 24
# Each round reads the whole task again, so a very long task gets fewer rounds.
_MOST_WORDS_READ = 3000


def harmless_rule(
    issue: ParsedIssue, findings: Sequence[RuleMatch], declared: Sequence[str], model: Model
) -> str | None:
    """A table of the phrases with which, beside those `declared`, the text goes to an agent.

    Each round adds the words behind the remaining gates, and assesses the text again to prove the answer.
    """
    phrases: dict[str, None] = {}
    words = sum(len(sentence.words) for sentence in issue.sentences)
    for _ in range(min(_MOST_ROUNDS, _MOST_WORDS_READ // max(words, 1))):
        causes = {
            " ".join(cause.split()): None
            for finding in findings
            if finding.gate or finding.authority
            for cause in finding.cause
            if len(cause) <= LONGEST_PHRASE and cause.isprintable() and any(map(str.isalnum, cause))
        }
        if causes.keys() <= phrases.keys():
            break
        phrases |= causes
        findings = assess(without_phrases(issue, [*declared, *phrases]), model).findings
        if not any(finding.gate or finding.authority for finding in findings):
            return f"[[routing.harmless]]\nphrases = {json.dumps(list(phrases), ensure_ascii=False)}"
    return None
