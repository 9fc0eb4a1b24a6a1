"""Who may do what. The signature itself is checked before these questions are asked."""

from collections.abc import Mapping
from dataclasses import dataclass

from idkmesh.domain.codes import Action, Role
from idkmesh.domain.hosted import ORIGINAL_FORGE, Actor, is_user_name, user_name
from idkmesh.domain.project import ProjectPolicy
from idkmesh.policy.decision_table import DECISIONS

ROLES_FOR: Mapping[Action, tuple[Role, ...]] = {action: spec.roles for action, spec in DECISIONS.items()}

_MACHINE_ROLES = frozenset({Role.WORKER, Role.VERIFIER})


@dataclass(frozen=True)
class Principal:
    name: str
    roles: frozenset[Role]


# Signs what the pollers of all forges read. It has no role of its own, and only it may sign for a forge's user.
FORGE_KEY = Principal(ORIGINAL_FORGE, frozenset())


def forge_user(actor: Actor) -> Principal:
    return Principal(user_name(actor.forge, actor.login), frozenset(actor.roles))


def acting(signer: Principal, actor: Actor | None) -> Principal | None:
    if actor is None:
        return signer
    return forge_user(actor) if signer == FORGE_KEY else None


def denial(
    signer: Principal | None, roles: tuple[Role, ...], policy: ProjectPolicy | None = None
) -> str | None:
    """Why the signer may act in none of these roles, or None if they may."""
    if signer is None:
        return "it is not signed by a trusted key"
    held = signer.roles - {Role.REVIEWER} if signer.roles & _MACHINE_ROLES else signer.roles
    narrowed = policy.roles if policy else {}
    is_user = is_user_name(signer.name)
    for role in held.intersection(roles):
        if signer.name in (name.lower() if is_user else name for name in narrowed.get(role, (signer.name,))):
            return None
    return f"the {'user' if is_user else 'key'} `{signer.name}` does not have the role {' or '.join(roles)}"
