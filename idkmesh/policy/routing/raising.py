"""Combines the routes of a task before and after text was added, so that added text never lowers a route."""

from collections.abc import Sequence

from idkmesh.domain.codes import Authority
from idkmesh.domain.route import RoutingDecision

_STRICTNESS = (Authority.AGENT, Authority.HUMAN_GATE, Authority.DETERMINISTIC, Authority.HUMAN_REQUIRED)


def demands(route: RoutingDecision) -> tuple[object, ...]:
    """What a route asks of a connection and of a person, as far as the task's text decides that."""
    needs = route.requirements
    by_rules = (needs.task_classes, needs.tools, needs.network)
    return route.authority_mode, route.required_capability_tier, route.gates, by_rules


def strictest(routes: Sequence[RoutingDecision]) -> RoutingDecision:
    """The route that demands all that any of `routes` does. Among equals, the last one gives the explanation."""

    def tier(route: RoutingDecision) -> int:
        return route.required_capability_tier.rank if route.required_capability_tier else -1

    first = max(reversed(routes), key=lambda r: (_STRICTNESS.index(r.authority_mode), len(r.gates), tier(r)))
    if first.authority_mode not in (Authority.AGENT, Authority.HUMAN_GATE):
        return first
    needs = [route.requirements for route in routes]
    requirements = {
        "task_classes": tuple(sorted({name for each in needs for name in each.task_classes})),
        "tools": tuple(sorted({tool for each in needs for tool in each.tools})),
        "network": "public" if any(each.network == "public" for each in needs) else "none",
        "independent_review": any(each.independent_review for each in needs),
    }
    rules = dict.fromkeys(route.harmless_rule or "" for route in routes if route.gates)
    raised = {
        "required_capability_tier": max(routes, key=tier).required_capability_tier,
        "gates": tuple(sorted({gate for route in routes for gate in route.gates})),
        "harmless_rule": None if "" in rules else "\n".join(rules) or None,
        "requirements": first.requirements.model_copy(update=requirements),
    }
    return first.model_copy(update=raised)
