import pytest

from bench.routing.cases import FOLDER, load
from idkmesh.policy.routing.raising import strictest
from tests.policy.routing.asking import routed

TASK = "Add a password column to the generated sample data"
RULE = '[[routing.harmless]]\nphrases = ["password"]'


def test_a_gated_route_offers_the_rule_that_avoids_its_gate():
    assert routed(TASK).harmless_rule == RULE
    after = routed(TASK, toml=RULE)
    assert (after.authority_mode, after.harmless_rule) == ("agent_candidate", None)


def test_every_offered_rule_works():
    tasks = [(case.work.title, case.work.body) for case in load(FOLDER / "seed-1.jsonl")]
    gated = [(task, decision) for task in tasks if (decision := routed(*task)).gates]
    assert len(gated) > 10
    for task, decision in gated:
        assert routed(*task, toml=decision.harmless_rule).authority_mode == "agent_candidate"


def test_an_offered_rule_adds_to_the_rules_that_exist():
    task = f"{TASK}. Add a CORS column too"
    offered = routed(task, toml=RULE).harmless_rule
    assert "password" not in offered
    assert not routed(task, toml=f"{RULE}\n{offered}").gates


def test_a_harmless_phrase_cancels_nothing_else():
    assert routed(TASK, toml=RULE, paths=["secrets.yml"]).gates == ("credentials",)
    assert routed(TASK, "Rotate the API key.", toml=RULE).gates == ("credentials",)
    assert routed("Change the password reset flow", toml=RULE).gates == ("security",)
    own = f'{RULE}\n[[routing.rules]]\nphrases = ["password"]\ngate = "ours"'
    assert routed(TASK, toml=own).gates == ("ours",)


@pytest.mark.parametrize(
    "given",
    [
        {"labels": ["security"]},
        {"paths": ["auth/login.py"]},
        {"toml": '[[routing.rules]]\nphrases = ["sample"]\ngate = "data"'},
    ],
)
def test_no_rule_is_offered_for_a_gate_that_it_would_not_avoid(given):
    decision = routed(TASK, **given)
    assert decision.gates and decision.harmless_rule is None


def test_the_rule_for_a_task_with_added_text_covers_both():
    texts = (TASK, "Add a CORS column")
    rule = strictest([routed(text) for text in texts]).harmless_rule
    assert not any(routed(text, toml=rule).gates for text in texts)


def test_a_rule_without_phrases_is_refused():
    with pytest.raises(ValueError, match="phrases"):
        routed(TASK, toml="[[routing.harmless]]\nphrases = []")
