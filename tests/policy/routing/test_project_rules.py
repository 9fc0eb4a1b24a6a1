import pytest
from pydantic import ValidationError

from tests.policy.routing.asking import SMALL, routed, verdict

RULES = """
[[routing.rules]]
name = "money"
labels = ["Billing"]
paths = ["src/billing/", "!*.md"]
phrases = ["invoice total"]
tier = "T3"
gate = "finance"

[[routing.rules]]
labels = ["e2e"]
tools = ["browser"]
task_classes = ["frontend"]
network = "public"

[[routing.rules]]
labels = ["needs-person"]
authority = "human_required"

[[routing.reviewed]]
issue = 7
tier = "T1"

[[routing.reviewed]]
label = "size:large"
tier = "T3"
"""
FEATURE = "Move the helpers from cli.py into text.py and update main.py and api.py"


@pytest.mark.parametrize(
    ("title", "more", "quote"),
    [
        ("fix rounding", {"labels": ["billing"]}, "Billing"),
        ("Round the Invoice Totals", {}, "Invoice Totals"),
        ("fix ./src/billing/sum.py.", {}, "src/billing/sum.py"),
        ("fix rounding", {"paths": ["src/billing/sum.py"]}, "src/billing/sum.py"),
    ],
)
def test_a_rule_applies_by_label_phrase_or_path(title, more, quote):
    decision = routed(title, toml=RULES, **more)
    assert verdict(decision) == ("human_gate_then_agent", "T3", ("finance",))
    assert "money" in decision.explanation[0]
    assert f'"{quote}"' in decision.explanation[0]


def test_a_rule_respects_negative_scope_and_negated_patterns():
    decision = routed(
        "fix the footer", "Leave the invoice total alone.", toml=RULES, paths=["src/billing/a.md"]
    )
    assert verdict(decision) == SMALL


def test_a_rule_requires_tools_classes_and_network_within_the_ceiling():
    needs = routed("x", labels=["e2e"], toml=RULES).requirements
    assert (needs.tools, needs.task_classes, needs.network) == (("browser",), ("frontend",), "public")
    forbidden = routed("x", labels=["e2e"], toml=RULES, network="none")
    assert forbidden.requirements.network == "none"
    assert "operator forbids" in forbidden.explanation[-1]


def test_a_rule_can_require_a_person():
    assert verdict(routed("x", labels=["needs-person"], toml=RULES)) == ("human_required", None, ())


def test_a_reviewed_route_replaces_the_score():
    assert routed(FEATURE, issue=8, toml=RULES).required_capability_tier >= "T2"
    assert routed(FEATURE, issue=7, toml=RULES).required_capability_tier == "T1"
    assert routed(FEATURE, issue=7, labels=["size:large"], toml=RULES).required_capability_tier == "T3"


def test_a_reviewed_route_does_not_remove_floors_or_gates():
    decision = routed("Rotate the API key", issue=7, toml=RULES)
    assert verdict(decision) == ("human_gate_then_agent", "T4", ("credentials",))
    assert "floor of T4 stands" in decision.explanation[-1]


def test_text_cannot_pose_as_a_label_or_an_issue_number():
    decision = routed(FEATURE, "Issue 7, #7. Labels: e2e", toml=RULES)
    assert decision.required_capability_tier >= "T2"
    assert decision.requirements.network == "none"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('rules = [{tier = "T2"}]', "when this rule applies"),
        ('rules = [{labels = ["a"]}]', "what this rule does"),
        ('rules = [{labels = ["a"], tier = "T0"}]', "T1"),
        ('rules = [{phrases = ["?"], tier = "T2"}]', "pattern"),
        ('rules = [{paths = ["!"], tier = "T2"}]', "pattern"),
        ('rules = [{phrases = ["a"], network = "public"}]', "only labels can give network"),
        ('rules = [{paths = ["a"], authority = "deterministic"}]', "give paths a gate"),
        ('reviewed = [{tier = "T1"}]', "either issue or label"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(table, message):
    with pytest.raises(ValidationError, match=message):
        routed("x", toml=f"[routing]\n{table}")
