"""A route's reasons, as records and as sentences."""

from collections.abc import Iterator, Sequence

from idkmesh.domain.codes import Authority, Tier
from idkmesh.domain.route import Reason, Stage
from idkmesh.policy.routing.rule_match import RuleMatch, quoted

_MOST_FINDINGS = 12
_MOST_EXCLUSIONS = 2

Explained = tuple[Reason, str]


def no_agent(finding: RuleMatch) -> Explained:
    lead = "A person must do this" if finding.authority is Authority.HUMAN_REQUIRED else "No agent is needed"
    reason = Reason(stage="authority", rule=finding.rule, effect=str(finding.authority), quote=finding.quote)
    return reason, f"{lead}, because of {finding.about}: {finding.quote}."


def floors(findings: Sequence[RuleMatch]) -> Iterator[Explained]:
    setting = [finding for finding in findings if finding.tier or finding.gate]
    setting.sort(key=lambda finding: (not finding.gate, -(finding.tier or Tier.T1).rank))
    for finding in setting[:_MOST_FINDINGS]:
        needs = [f"at least {finding.tier}"] if finding.tier else []
        needs += [f"a person to open the {finding.gate} gate"] if finding.gate else []
        yield _needs("floor", finding, " and ".join(needs))


def exclusions(excluded: Sequence[str]) -> Iterator[Explained]:
    for text in excluded[:_MOST_EXCLUSIONS]:
        reason = Reason(stage="scope", rule="negative-scope", effect="no floor", quote=quoted(text))
        yield reason, f"What the task rules out sets no floor: {reason.quote}."


def score(finding: RuleMatch | None, floor: Tier, *, reviewed: bool) -> Iterator[Explained]:
    if finding is None or finding.tier is None:
        if floor is Tier.T1:
            reason = Reason(stage="score", rule="default", effect=floor)
            yield reason, "Nothing marks this as large, hard or sensitive, so T1 is enough."
        return
    reason = Reason(stage="score", rule=finding.rule, effect=finding.tier, quote=finding.quote)
    if reviewed:
        overruled = f", but the floor of {floor} stands" if finding.tier.rank < floor.rank else ""
        yield reason, f"A maintainer reviewed {finding.quote} as {finding.tier}{overruled}."
    elif finding.tier.rank > floor.rank:
        yield reason, f"Scored {finding.tier} for {finding.about}: {finding.quote}."


def requirements(findings: Sequence[RuleMatch], *, network_allowed: bool) -> Iterator[Explained]:
    requiring = [finding for finding in findings if finding.tools or finding.task_classes or finding.network]
    for finding in requiring[:_MOST_FINDINGS]:
        needs = [f"the tool {tool}" for tool in finding.tools]
        needs += [f"the task class {name}" for name in finding.task_classes]
        if finding.network:
            needs.append("the public network" + ("" if network_allowed else " (which the operator forbids)"))
        yield _needs("requirement", finding, ", ".join(needs))


def _needs(stage: Stage, finding: RuleMatch, needs: str) -> Explained:
    reason = Reason(stage=stage, rule=finding.rule, effect=needs, quote=finding.quote)
    return reason, f"{finding.about[0].upper()}{finding.about[1:]} needs {needs}: {finding.quote}."
