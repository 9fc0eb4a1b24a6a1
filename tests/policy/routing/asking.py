"""Helpers that route a task in one call, for the routing tests."""

import tomllib

from idkmesh.domain.operator import Ceilings
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.work import WorkUnit
from idkmesh.policy.routing import route


def routed(title, body="", *, labels=(), issue=None, toml="", paths=(), **ceilings):
    work = WorkUnit(title=title, body=body, labels=labels, issue=issue)
    return route(work, ProjectPolicy.model_validate(tomllib.loads(toml)), Ceilings(**ceilings), paths=paths)


def verdict(decision):
    return decision.authority_mode, decision.required_capability_tier, decision.gates


SMALL = ("agent_candidate", "T1", ())
