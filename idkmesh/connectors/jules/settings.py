"""The configuration of a `jules` connection."""

from typing import Annotated, Literal

from pydantic import Field

from idkmesh.connectors.models.drivers import BaseUrl
from idkmesh.connectors.protocol import AgentDriver
from idkmesh.domain.model import Seconds, SecretReference


class JulesSettings(AgentDriver):
    """The keys of a `jules` connection."""

    secret: SecretReference
    base_url: BaseUrl = "https://jules.googleapis.com/v1alpha"
    external: Literal[True] = True
    max_concurrency: Annotated[int, Field(ge=1, strict=True)] = 3
    output: Literal["patch", "pull_request"] = "patch"
    plan_approval: bool = False
    poll: Seconds = 10
    settle: Seconds = 120
    """The create request is sent within this time of the dispatch. Jules is assumed to list the new session
    within twice this time."""
