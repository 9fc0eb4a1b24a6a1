"""The choices that one caller has, and the wish that each stands for."""

from idkmesh.domain.delegation import Delegation
from idkmesh.policy.authority import ROLES_FOR
from idkmesh.policy.choices import CHOICES, Choosable, choices
from idkmesh.policy.decision_table import Choice
from idkmesh.service.access import Caller
from idkmesh.service.decisions import Wish


def choices_of(caller: Caller, d: Delegation) -> dict[Choosable, Choice]:
    return {
        name: choice
        for name, choice in choices(d).items()
        if caller.may(*ROLES_FOR[choice.action], under=d.policy)
    }


def wish_for(name: Choosable, subject: str, evidence: str, text: str = "") -> Wish:
    return Wish(
        CHOICES[name].action,
        subject=subject,
        evidence=evidence,
        text=text if text.strip() else None,
        override=name == "override",
        stopped=name == "stopped",
        refresh_policy=name == "refresh",
    )
