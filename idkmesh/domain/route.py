"""The router's answer: who may attempt a task, and what they must be able to do."""

from typing import Literal

from idkmesh.domain.codes import Authority, Risk, Tier
from idkmesh.domain.model import Digest, Model

CandidateType = Literal["artifact_bundle", "pull_request"]
Stage = Literal["authority", "floor", "scope", "score", "requirement"]


class Reason(Model):
    """One finding behind a route."""

    stage: Stage
    rule: str
    effect: str
    quote: str | None = None


class Requirements(Model):
    """What a connection must offer for a task, and the limits on the task's cost and attempts."""

    task_classes: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    network: Literal["none", "public"] = "none"
    sandbox: bool = True
    candidate_types: tuple[CandidateType, ...] = ("artifact_bundle", "pull_request")
    attachments: bool = False
    external_processing: bool = True
    spend_usd_max: float = 0
    independent_review: bool = False
    max_attempts: int = 4
    max_attempts_per_tier: int = 2
    max_runs: int = 8


class RoutingDecision(Model):
    """The route of a task: who may do it, at what tier and risk, and why."""

    schema_version: Literal[1] = 1
    work_unit: Digest
    router_version: str
    policy_version: str
    project_policy_revision: Digest
    authority_mode: Authority
    required_capability_tier: Tier | None
    floor: Tier | None = None
    risk_class: Risk
    gates: tuple[str, ...] = ()
    requirements: Requirements
    reasons: tuple[Reason, ...] = ()
    explanation: tuple[str, ...] = ()
    # Lines for idkmesh.toml with which the task's text would have set no gate.
    harmless_rule: str | None = None
