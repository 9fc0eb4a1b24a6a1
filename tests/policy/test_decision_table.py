"""The decision table is complete, and the command line, the API, the pages and comments all follow it."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from idkmesh.__main__ import _FORK_SERVER_COMMANDS
from idkmesh.cli import decide, main, review
from idkmesh.domain.codes import Action
from idkmesh.domain.errors import UsageError
from idkmesh.domain.signed import Decision
from idkmesh.policy.decision_table import DECISIONS, REFRESH_POLICY, RUN, Option, options_of, verbs
from idkmesh.policy.forge import commands
from idkmesh.presentation.choices import _NEEDS, CHOICES
from idkmesh.service.delegations.choices import request_for_choice
from idkmesh.service.delegations.decisions import DecisionRequest
from idkmesh.web.api import shapes
from tests.support.lifecycle import DIGEST

DOCS = Path(__file__).parents[2] / "docs"
OFFERED = [choice for spec in DECISIONS.values() for choice in spec.choices]


@pytest.fixture
def typed(monkeypatch):
    """A function that parses a command, such as `approve --gate`, into the request that the command line
    would send.
    """
    requests = []
    monkeypatch.setattr(decide, "_decide", lambda prefix, request, *_: requests.append(request))

    def run(command):
        verb, _, rest = command.partition(" ")
        result = CliRunner().invoke(main.build_app([verb]), f"{verb} task {rest}", catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return requests.pop()

    return run


def commented(command):
    parsed = commands.parse(f"/idkmesh {command}")
    return DecisionRequest.from_command(parsed.verb, parsed.options, parsed.text or None, None)


def posted(action, **fields):
    return shapes.decision_model()(
        action=action, subject=DIGEST, evidence_digest=DIGEST, **fields
    ).decision_request()


def test_every_action_has_a_row_and_every_row_can_be_reached():
    assert set(DECISIONS) == set(Action)
    assert max(Counter((spec.verb, spec.selector) for spec in DECISIONS.values() if spec.verb).values()) == 1
    for action, spec in DECISIONS.items():
        assert spec.roles and bool(spec.choices) == bool(spec.verb), action
        assert {choice.action for choice in spec.choices} <= {action}
        on_pages = {option for choice in spec.choices for option in (*choice.switches, *choice.inputs)}
        assert on_pages == set(spec.options), f"offer each option of {action} in a choice"


def test_every_option_is_signed():
    for option in {option for spec in DECISIONS.values() for option in spec.options} - {REFRESH_POLICY}:
        assert option.name in Decision.model_fields, f"add `{option.name}` to signed.Decision"


def test_choices_have_their_own_names_and_review_keys():
    assert len(CHOICES) == len(OFFERED)
    keys = [choice.menu.partition("[")[2][0] for choice in OFFERED if choice.menu] + list(review.OWN_KEYS)
    assert len(set(keys)) == len(keys)
    assert {need.choice for need in _NEEDS.values()} <= set(CHOICES)


def test_the_manual_names_every_verb_and_option():
    manual = (DOCS / "commands.md").read_text()
    words = [word for verb in verbs() for word in (f"`{verb}", *(each.flag for each in options_of(verb)))]
    assert [word for word in words if word not in manual] == []


@pytest.mark.parametrize("choice", OFFERED, ids=lambda choice: choice.name)
def test_a_choice_makes_the_same_request_in_every_interface(choice, typed):
    text = choice.command.split('"')[1] if choice.needs_text else None
    options = {option.name: True for option in choice.switches}
    inputs = {RUN.name: "1"} if RUN in choice.inputs else {}
    options |= {name: int(value) for name, value in inputs.items()}
    for request in (
        # The command `refresh` is written by hand, because it also takes a base and follows the work.
        (commented if choice.action is Action.REFRESH else typed)(choice.command),
        commented(choice.command),
        posted(choice.action, text=text, **options),
        request_for_choice(choice.name, DIGEST, DIGEST, text or "", inputs),
    ):
        assert (request.action, request.text, request.options) == (choice.action, text, options)


def test_an_option_added_to_a_row_reaches_every_interface(monkeypatch, typed):
    added = (Option("nth_run", "Which run.", int, "N"), Option("note", "A note.", str, "TEXT"))
    row = DECISIONS[Action.APPROVE]
    monkeypatch.setitem(DECISIONS, Action.APPROVE, row._replace(options=(*row.options, *added)))
    command = 'approve --nth-run 0 --note "Two words"'
    for request in (
        typed(command),
        commented(command),
        posted("approve", nth_run=0, note="Two words"),
        request_for_choice(
            "approve", DIGEST, DIGEST, inputs={"nth_run": "0", "note": "Two words", "other": "x"}
        ),
    ):
        assert request.options == {"nth_run": 0, "note": "Two words"}
    with pytest.raises(UsageError, match="--nth-run needs a whole number"):
        commented("approve --nth-run last")


def test_options_of_two_decisions_do_not_mix(typed):
    for make in (typed, commented):
        with pytest.raises(UsageError, match="--gate and --override belong to different decisions"):
            make('approve --gate --override "Why"')
    assert posted("reject", override=True, refresh_policy=True).options == {}


def test_every_verb_starts_from_the_fork_server():
    assert set(verbs()) - {"refresh", "edit-plan"} <= set(_FORK_SERVER_COMMANDS.split())


def test_the_command_line_starts_without_pydantic():
    script = "import sys, idkmesh.cli.main as main; main.build_app(['approve']); print(*sys.modules)"
    assert "pydantic" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
