"""The choices (buttons and menu keys) that a caller has for a delegation, and the decision that each one sends."""

from collections.abc import Mapping

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.merging import MergePreview
from idkmesh.policy.authority import ROLES_FOR
from idkmesh.policy.decision_table import Choice
from idkmesh.presentation.choices import CHOICES, Choosable, choices
from idkmesh.service.auth.access import Caller
from idkmesh.service.delegations.decisions import DecisionRequest


def choices_of(caller: Caller, d: Delegation, merge: MergePreview | None = None) -> dict[Choosable, Choice]:
    return {
        name: choice
        for name, choice in choices(d, merge).items()
        if caller.may(*ROLES_FOR[choice.action], under=d.policy)
    }


def request_for_choice(
    name: Choosable, subject: str, evidence: str, text: str = "", inputs: Mapping[str, str] | None = None
) -> DecisionRequest:
    """The decision that a choice sends. `inputs` is what the user typed into the form's fields, by option name."""
    choice, inputs = CHOICES[name], inputs or {}
    options = {
        option.name: option.parse(inputs[option.name])
        for option in choice.inputs
        if inputs.get(option.name, "").strip()
    }
    return DecisionRequest(
        choice.action,
        subject=subject,
        evidence=evidence,
        text=text if text.strip() else None,
        options=options | {option.name: True for option in choice.switches},
    )
