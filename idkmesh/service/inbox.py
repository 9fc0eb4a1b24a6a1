"""What waits for one person."""

import json

from idkmesh.domain.project import ProjectPolicy
from idkmesh.policy.authority import ROLES_FOR
from idkmesh.policy.choices import CHOICES, need_of
from idkmesh.service.access import Caller
from idkmesh.service.installation import Installation
from idkmesh.store import listing


def inbox(installation: Installation, caller: Caller, limit: int, offset: int = 0) -> listing.Waiting:
    def is_mine(reason: str | None, roles: str) -> bool:
        action = CHOICES[need_of(reason).choice].action
        return caller.may(*ROLES_FOR[action], under=ProjectPolicy(roles=json.loads(roles)))

    return listing.waiting(installation.ledger, is_mine, limit, offset, caller.scope)
