"""Role checks for signers. Callers verify the signature first."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from idkmesh.domain.codes import Action, Role
from idkmesh.domain.errors import Refused
from idkmesh.domain.hosted import ORIGINAL_FORGE, Actor, is_user_name, user_name
from idkmesh.domain.project import ProjectPolicy
from idkmesh.policy.decision_table import DECISIONS

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation

ROLES_FOR: Mapping[Action, tuple[Role, ...]] = {action: spec.roles for action, spec in DECISIONS.items()}

_MACHINE_ROLES = frozenset({Role.WORKER, Role.VERIFIER})


@dataclass(frozen=True)
class Principal:
    """A signer or a forge's user, with the roles that they hold."""

    name: str
    roles: frozenset[Role]
    steers_only_its_own: bool = False


# The key that signs everything that the forge pollers read. It has no role itself, and is the only key that
# may sign on behalf of a forge's user.
FORGE_KEY = Principal(ORIGINAL_FORGE, frozenset())


def forge_user(actor: Actor) -> Principal:
    return Principal(user_name(actor.forge, actor.login), frozenset(actor.roles))


def acting(signer: Principal, actor: Actor | None) -> Principal | None:
    """The principal that a message acts as: its signer, or the forge user whom the forge key names."""
    if actor is None:
        return signer
    return forge_user(actor) if signer == FORGE_KEY else None


def require_own(signer: Principal, d: "Delegation", key: str) -> None:
    """Refuse a signer with the public `key` that may steer only its own delegations, if this is not one.

    Such a signer also loses its own delegation once a person has approved that.
    """
    if signer.steers_only_its_own and d.approval:
        raise Refused(f"a person has approved {d.id}, so the key `{signer.name}` no longer steers it")
    if signer.steers_only_its_own and key != d.start.key:
        raise Refused(
            f"the key `{signer.name}` steers only the delegations that it started, and {d.id} is not one"
        )


def denial(
    signer: Principal | None, roles: tuple[Role, ...], policy: ProjectPolicy | None = None
) -> str | None:
    """The reason why the signer holds none of these roles, or None if the signer holds one."""
    if signer is None:
        return "it is not signed by a trusted key"
    held = signer.roles - {Role.REVIEWER} if signer.roles & _MACHINE_ROLES else signer.roles
    narrowed = policy.roles if policy else {}
    is_user = is_user_name(signer.name)
    for role in held.intersection(roles):
        if signer.name in (name.lower() if is_user else name for name in narrowed.get(role, (signer.name,))):
            return None
    return f"the {'user' if is_user else 'key'} `{signer.name}` does not have the role {' or '.join(roles)}"
