"""The route and admission that a task would get, with no service and no side effects."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from idkmesh.connectors.registry import Registry
from idkmesh.domain.codes import Duty
from idkmesh.domain.connection import BATCH_BUDGET, Admission, Budget, ConnectionProfile, Fault
from idkmesh.domain.delegation import WriterPlan
from idkmesh.domain.events import Blocked
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.request import Request
from idkmesh.domain.route import RoutingDecision
from idkmesh.domain.work import WorkUnit
from idkmesh.policy import admission, routing
from idkmesh.policy.admission import AdmissionContext
from idkmesh.policy.lifecycle.before_run import blocked_by_admission
from idkmesh.store.config import read_project_policy

if TYPE_CHECKING:
    from idkmesh.store.ledger import Ledger  # `route explain` starts faster without SQLAlchemy.


@dataclass(frozen=True)
class Preview:
    """The route and admission that a task would get now."""

    route: RoutingDecision
    admission: Admission
    blocked: Blocked | None
    connections: tuple[ConnectionProfile, ...]
    writer: WriterPlan | None = None
    no_writer: str | None = None
    """Why there would be no writer of acceptance tests, although a connection has that duty."""

    def as_json(self) -> dict[str, Any]:
        return {
            "route": self.route.model_dump(mode="json"),
            "admission": self.admission.model_dump(mode="json"),
            "reason": self.blocked and self.blocked.reason,
            "writer": self.writer
            and {"connection": self.writer.connections[0], "allowance_usd": self.writer.allowance_usd},
            "no_writer": self.no_writer,
        }


class Previewer:
    """Previews the route and admission of many tasks, reading the config and probing each connection once."""

    def __init__(self, registry: Registry, policy: ProjectPolicy, observed: AdmissionContext) -> None:
        self._registry = registry
        self._policy = policy
        self._observed = observed
        self._faults: dict[str, list[Fault]] = {}

    @classmethod
    def around(cls, registry: Registry, folder: Path) -> "Previewer":
        """A previewer with the policy of the repository that contains `folder`, or else the default policy."""
        top = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)
        policy = read_project_policy(top) if top else ProjectPolicy()
        return cls(registry, policy, AdmissionContext(repository=str(top) if top else None))

    @classmethod
    def for_request(
        cls, ledger: "Ledger", registry: Registry, request: Request, batch_budget: float | None = None
    ) -> "Previewer":
        """A previewer that sees what admission would see now, including today's spend and the slots in use."""
        from idkmesh.store import capacity

        source = request.work.source
        assert source
        with ledger.database.reading() as connection:
            seen = capacity.observe(
                connection, registry.config, request.policy, source.project, datetime.now(UTC)
            )
        budgets = (
            seen.budgets
            if batch_budget is None
            else (*seen.budgets, Budget(limit=BATCH_BUDGET, cap=batch_budget))
        )
        duty = Duty.PLAN if request.plan and not request.plan.plan else request.duty
        return cls(
            registry,
            request.policy,
            replace(seen, duty=duty, repository=source.repository, named=request.connection, budgets=budgets),
        )

    async def preview(self, work: WorkUnit) -> Preview:
        ceilings, profiles = self._registry.config.ceilings, self._registry.profiles
        route = routing.route(work, self._policy, ceilings)
        context = replace(
            self._observed,
            tier=route.required_capability_tier,
            closed_gates=route.gates,
            budget_usd=route.requirements.spend_usd_max,
            faults=self._faults,
            metered_prices=self._registry.metered_prices(),
        )
        unprobed = [
            name
            for name in admission.connections_to_probe(route, profiles, context)
            if name not in self._faults
        ]
        if unprobed:
            self._faults |= {name: [] for name in unprobed} | await self._registry.health_for_admission(
                unprobed
            )
        decided = admission.admit(route, profiles, context)
        stuck = not decided.selected and not decided.waiting_for
        return Preview(
            route,
            decided,
            blocked_by_admission(route, decided, profiles, context) if stuck else None,
            profiles,
            *self._writer(work, route, decided, context),
        )

    def _writer(
        self, work: WorkUnit, route: RoutingDecision, decided: Admission, context: AdmissionContext
    ) -> tuple[WriterPlan | None, str | None]:
        profiles, name = self._registry.profiles, decided.selected or next(iter(decided.waiting_for), None)
        if not (name and admission.has_test_writer(profiles)):
            return None, None
        # Imported late, because it loads most of `policy.lifecycle`.
        from idkmesh.policy.lifecycle import writers

        if why := writers.why_not_wanted(work, self._policy):
            return None, f"None are written, because {why}."
        chosen = writers.choose(route, profiles, context, [each for each in profiles if each.name == name])
        return (chosen, None) if isinstance(chosen, WriterPlan) else (None, chosen.detail)
