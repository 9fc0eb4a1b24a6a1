"""Who may do what. The signature itself is checked before these questions are asked."""

from collections.abc import Mapping
from dataclasses import dataclass

from idkmesh.domain.codes import Action, Role
from idkmesh.domain.hosted import Actor
from idkmesh.domain.project import ProjectPolicy
from idkmesh.policy.decision_table import DECISIONS

ROLES_FOR: Mapping[Action, tuple[Role, ...]] = {action: spec.roles for action, spec in DECISIONS.items()}

_MACHINE_ROLES = frozenset({Role.WORKER, Role.VERIFIER})


@dataclass(frozen=True)
class Principal:
    name: str
    roles: frozenset[Role]


# The key of our GitHub connection. It has no role of its own, and only it may speak for a GitHub user.
RELAY = Principal("github", frozenset())


def github_user(actor: Actor) -> Principal:
    return Principal(f"github:{actor.login.lower()}", frozenset(actor.roles))


def acting(signer: Principal, actor: Actor | None) -> Principal | None:
    if actor is None:
        return signer
    return github_user(actor) if signer == RELAY else None


def denial(
    signer: Principal | None, roles: tuple[Role, ...], policy: ProjectPolicy | None = None
) -> str | None:
    """Why the signer may act in none of these roles, or None if they may."""
    if signer is None:
        return "it is not signed by a trusted key"
    held = signer.roles - {Role.REVIEWER} if signer.roles & _MACHINE_ROLES else signer.roles
    narrowed = policy.roles if policy else {}
    is_user = signer.name.startswith("github:")  # A key's name has no colon.
    for role in held.intersection(roles):
        if signer.name in (name.lower() if is_user else name for name in narrowed.get(role, (signer.name,))):
            return None
    return f"the {'user' if is_user else 'key'} `{signer.name}` does not have the role {' or '.join(roles)}"
