"""The routing steps, in a fixed order.

A later step can make the route stricter, but never undoes an earlier one.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from idkmesh.domain.codes import Authority, Risk, Tier
from idkmesh.domain.operator import Ceilings, lowest
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.route import Requirements, RoutingDecision
from idkmesh.domain.rules import ReviewedRoute
from idkmesh.domain.work import WorkUnit
from idkmesh.policy.routing import explain
from idkmesh.policy.routing.assess import assess
from idkmesh.policy.routing.classifier import shipped_classifier
from idkmesh.policy.routing.corrections import harmless_rule
from idkmesh.policy.routing.paths import path_findings
from idkmesh.policy.routing.rule_match import RuleMatch
from idkmesh.policy.routing.rulebook import policy_version
from idkmesh.policy.routing.sentences import read, without_phrases
from idkmesh.policy.routing.text_rules import label_among, maintainer_findings

ROUTER_VERSION = "1"


class RouteResult(NamedTuple):
    """The authority, tier and gates that follow from the matched rules, with their explanations."""

    authority: Authority
    tier: Tier | None
    explained: list[explain.Explained]
    floor: Tier | None = None
    gates: tuple[str, ...] = ()


def route(
    work: WorkUnit, policy: ProjectPolicy, ceilings: Ceilings, *, paths: Sequence[str] = ()
) -> RoutingDecision:
    """Route a task.

    `paths` are those that a candidate changed; they can only make the text's route stricter.
    """
    issue = read(work)
    declared = [phrase for harmless in policy.routing.harmless for phrase in harmless.phrases]
    from_text, score = assess(without_phrases(issue, declared), shipped_classifier)
    if work.is_question:
        # The built-in gates and holds protect against changes, and a question makes none.
        from_text = [finding for finding in from_text if not (finding.gate or finding.authority)]
    from_project = list(maintainer_findings(policy.routing.rules, issue, work.labels, [*issue.files, *paths]))
    result = decide(
        [*from_project, *from_text, *path_findings(paths)], score, _reviewed(policy.routing.reviewed, work)
    )
    is_avoidable = result.gates and not paths and not any(finding.gate for finding in from_project)
    explained = [
        *result.explained,
        *explain.exclusions(issue.excluded),
        *explain.requirements(from_project, network_allowed=ceilings.network == "public"),
    ]
    return RoutingDecision(
        work_unit=work.fingerprint(),
        router_version=ROUTER_VERSION,
        policy_version=policy_version(),
        project_policy_revision=policy.fingerprint(),
        authority_mode=result.authority,
        required_capability_tier=result.tier,
        floor=result.floor,
        risk_class=_risk(result),
        gates=result.gates,
        requirements=_requirements(result, from_project, work, policy, ceilings),
        reasons=tuple(reason for reason, _ in explained),
        explanation=tuple(sentence for _, sentence in explained),
        harmless_rule=harmless_rule(issue, from_text, declared, shipped_classifier) if is_avoidable else None,
    )


def decide(
    findings: Sequence[RuleMatch], score: RuleMatch | None, reviewed: RuleMatch | None = None
) -> RouteResult:
    for authority, tier in ((Authority.HUMAN_REQUIRED, None), (Authority.DETERMINISTIC, Tier.T0)):
        if cause := next((finding for finding in findings if finding.authority is authority), None):
            return RouteResult(authority, tier, [explain.no_agent(cause)])
    gates = tuple(sorted({finding.gate for finding in findings if finding.gate}))
    floor = _highest(finding.tier for finding in findings)
    score = reviewed or score
    return RouteResult(
        authority=Authority.HUMAN_GATE if gates else Authority.AGENT,
        tier=_highest([floor, score.tier if score else None]),
        explained=[*explain.floors(findings), *explain.score(score, floor, reviewed=bool(reviewed))],
        floor=floor,
        gates=gates,
    )


def _highest(tiers: Iterable[Tier | None]) -> Tier:
    return max(filter(None, tiers), key=lambda tier: tier.rank, default=Tier.T1)


def _reviewed(routes: Sequence[ReviewedRoute], work: WorkUnit) -> RuleMatch | None:
    for reviewed in sorted(routes, key=lambda reviewed: -reviewed.tier.rank):
        if reviewed.label:
            quote = label_among([reviewed.label], work.labels)
        else:
            quote = f"issue {work.issue}" if reviewed.issue == work.issue else None
        if quote:
            return RuleMatch("reviewed", "a reviewed route", quote, reviewed.tier)
    return None


def _risk(result: RouteResult) -> Risk:
    if result.gates:
        return Risk.HIGH
    return Risk.LOW if result.tier in (Tier.T0, Tier.T1, Tier.T2) else Risk.MEDIUM


def _requirements(
    result: RouteResult,
    findings: Sequence[RuleMatch],
    work: WorkUnit,
    policy: ProjectPolicy,
    ceilings: Ceilings,
) -> Requirements:
    return Requirements(
        task_classes=tuple(sorted({name for finding in findings for name in finding.task_classes})),
        tools=tuple(sorted({tool for finding in findings for tool in finding.tools})),
        network=ceilings.network if any(finding.network for finding in findings) else "none",
        external_processing=ceilings.external_processing and policy.policy.external_processing,
        spend_usd_max=lowest(ceilings.spend_usd_max, policy.policy.spend_usd_max) or 0,
        candidate_types=("artifact_bundle",) if work.is_question else ("artifact_bundle", "pull_request"),
        # A hosted agent reads an issue's own images at their addresses.
        attachments=any(not each.url for each in work.attachments),
        independent_review=result.tier is Tier.T4 and not work.is_question,
        max_attempts=policy.limits.max_attempts,
        max_attempts_per_tier=policy.limits.max_attempts_per_tier,
        max_runs=policy.limits.max_runs,
    )
