"""A `[connections.NAME]` table with `driver = "jules"`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from idkmesh.connectors.github.driver import github_connections
from idkmesh.connectors.jules.settings import JulesSettings
from idkmesh.connectors.models.catalog import is_private
from idkmesh.connectors.models.drivers import require_encryption
from idkmesh.connectors.protocol import Agent, Driver
from idkmesh.domain.codes import FailureCode, Rejection
from idkmesh.domain.connection import ConnectionProfile, Families, Fault
from idkmesh.domain.errors import IdkmeshError

if TYPE_CHECKING:
    from idkmesh.execution.host import Host

TRIGGER_LABEL = "jules"


class JulesDriver(JulesSettings):
    """A connection to Jules. It checks the keys, probes the API and creates the agent."""

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        require_encryption(self.base_url)
        if not is_private(self.base_url) and (self.poll < 5 or self.settle < 60):
            raise ValueError('give `poll` at least "5s" and `settle` at least "60s", or leave them out.')
        for other, github in github_connections(others).items():
            if github.label.strip().lower() == TRIGGER_LABEL:
                raise ValueError(
                    f"the label `{github.label}` makes Jules start a task of its own, so each issue would "
                    f"be done twice. Give connections.{other} another `label`."
                )
        provider, model = self.family or "google", self.family or "gemini"
        own = {
            "families": Families(provider=provider, model=model, agent="jules", execution="hosted"),
            "tools": (*self.tools, "network"),
            "candidate_types": ("artifact_bundle", "pull_request")[: 1 if self.output == "patch" else 2],
        }
        return super().profile(name, others).model_copy(update=own)

    def agent(self, host: Host, others: Mapping[str, Driver]) -> Agent:
        from idkmesh.connectors.jules.agent import JulesAgent

        return JulesAgent(host, self, others)

    async def probe(self, host: Host, others: Mapping[str, Driver]) -> list[Fault]:
        from idkmesh.connectors.jules.api import Api, Outage

        try:
            sources = await Api(self).sources()
        except Outage as outage:
            return [Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail=str(outage), outage=True)]
        except IdkmeshError as error:
            if error.code in (FailureCode.AUTHENTICATION_ERROR, FailureCode.AUTHORIZATION_ERROR):
                return [Fault(code=Rejection.SECRET_UNAVAILABLE, detail=str(error))]
            raise
        needs = {
            "it starts from a branch on GitHub; add a `github` connection": github_connections(others),
            "it has no repository; connect one in the Jules web app": sources,
        }
        return [
            Fault(code=Rejection.SOURCE_NOT_CONNECTED, detail=why) for why, met in needs.items() if not met
        ]

    async def describe(self, host: Host, others: Mapping[str, Driver]) -> str:
        from idkmesh.connectors.jules.api import Api, Outage

        try:
            return f"connected to {', '.join(sorted(await Api(self).sources())) or 'no repository'}"
        except Outage as outage:
            raise IdkmeshError(str(outage), FailureCode.PROVIDER_UNAVAILABLE) from None
