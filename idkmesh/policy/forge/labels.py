"""The labels that show an issue's route. They are output only, so changing one has no effect."""

import re
from collections.abc import Iterable, Mapping, Sequence

from idkmesh.domain.codes import Authority, Tier
from idkmesh.domain.connection import Admission, ConnectionProfile
from idkmesh.domain.route import RoutingDecision

_TIERS: Mapping[Tier | None, str] = {
    Tier.T0: "model:t0-deterministic",
    Tier.T1: "model:t1-small",
    Tier.T2: "model:t2-standard",
    Tier.T3: "model:t3-strong",
    Tier.T4: "model:t4-peak",
    None: "model:none",
}
_AUTHORITIES: Mapping[Authority, str] = {
    Authority.AGENT: "authority:agent-candidate",
    Authority.HUMAN_REQUIRED: "authority:human-required",
    Authority.HUMAN_GATE: "authority:human-gate",
    Authority.DETERMINISTIC: "authority:deterministic",
}
FIXED = (*_TIERS.values(), *_AUTHORITIES.values(), "route:ready", "route:blocked")

_STYLES: Mapping[str, tuple[str, str]] = {
    "model": ("c5def5", "idkmesh: the least capable model that may attempt this"),
    "authority": ("d4c5f9", "idkmesh: who may attempt this"),
    "agent": ("bfdadc", "idkmesh: this kind of agent may take it"),
    "route:ready": ("0e8a16", "idkmesh: an agent may take it"),
    "route:blocked": ("d93f0b", "idkmesh: it waits for a person"),
}
DISPATCH_STYLE = ("1d76db", "Hands this issue to idkmesh")


def style_of(name: str) -> tuple[str, str]:
    """The label's colour and description."""
    return _STYLES.get(name) or _STYLES[name.partition(":")[0]]


def for_driver(driver: str) -> str:
    """The label that says that this driver may take the issue.

    The label is not the driver's bare name, because a hosted agent may start work when it sees that name as a
    label.
    """
    return f"agent:{driver[:35]}-eligible"


def is_ours(name: str) -> bool:
    return name.lower() in FIXED or re.fullmatch(r"agent:.+-eligible", name, re.I) is not None


def labels_for(
    route: RoutingDecision, admission: Admission, connections: Sequence[ConnectionProfile], *, blocked: bool
) -> list[str]:
    able = {*admission.eligible, *admission.waiting_for}
    return [
        _TIERS[route.required_capability_tier],
        _AUTHORITIES[route.authority_mode],
        *sorted({for_driver(each.driver) for each in connections if each.name in able}),
        "route:blocked" if blocked else "route:ready",
    ]


def changes(present: Iterable[str], wanted: Sequence[str]) -> tuple[list[str], list[str]]:
    """The labels to add and the labels to remove. Labels that are not ours are left alone."""
    ours = {name.lower(): name for name in present if is_ours(name)}
    keep = {name.lower() for name in wanted}
    return [name for name in wanted if name.lower() not in ours], [ours[n] for n in ours if n not in keep]
