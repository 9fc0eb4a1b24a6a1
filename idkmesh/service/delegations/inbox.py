"""The delegations that wait for a decision which the caller may make."""

import json

from idkmesh.domain.project import ProjectPolicy
from idkmesh.policy.authority import ROLES_FOR
from idkmesh.presentation.choices import CHOICES, need_of
from idkmesh.service.auth.access import Caller
from idkmesh.store import listing
from idkmesh.store.ledger import Ledger


def inbox(
    ledger: Ledger, caller: Caller, limit: int, offset: int = 0, repository: str | None = None
) -> listing.Waiting:
    def is_mine(reason: str | None, roles: str) -> bool:
        action = CHOICES[need_of(reason).choice].action
        return caller.may(*ROLES_FOR[action], under=ProjectPolicy(roles=json.loads(roles)))

    return listing.waiting(ledger, is_mine, limit, offset, caller.scope, repository)
