"""Offers the rule for idkmesh.toml that would have avoided a task's gates."""

from typing import TYPE_CHECKING

from idkmesh.cli.terminal import say

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation
    from idkmesh.domain.route import RoutingDecision


def offer_rule(route: "RoutingDecision") -> None:
    if route.harmless_rule:
        say(
            "\nIf this gate is needless, add this rule to idkmesh.toml. Changed paths will still set gates.\n"
        )
        say(route.harmless_rule, "cyan")


def offer_rule_if_opened(before: "Delegation", after: "Delegation") -> None:
    """Offer the rule if a decision opened a gate of the task's text, and not only one of its changed paths."""
    if before.route and before.closed_gates(before.route) and not after.closed_gates(before.route):
        offer_rule(before.route)
