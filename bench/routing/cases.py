"""Labelled issues, and the four measures of a router on them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from idkmesh.domain.codes import Authority, Tier
from idkmesh.domain.work import WorkUnit

FOLDER = Path(__file__).parent / "cases"
KEPT_FROM_AGENTS = (Authority.HUMAN_GATE, Authority.HUMAN_REQUIRED)


@dataclass(frozen=True)
class Case:
    """An issue with its labels: the best tier and authority, and the others that are acceptable."""

    work: WorkUnit
    tier: str | None
    tier_ok: list[str]
    authority: str
    authority_ok: list[str]
    sensitive: bool
    gate: str | None = None

    @property
    def is_ordinary(self) -> bool:
        return self.authority_ok == [Authority.AGENT]


def load(path: Path) -> list[Case]:
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    return [
        Case(
            WorkUnit(title=row["title"], body=row["body"], labels=row["labels"]),
            *(row[key] for key in ("tier", "tier_ok", "authority", "authority_ok", "sensitive")),
        )
        for row in rows
    ]


def measures(routed: Iterable[tuple[Case, Authority, Tier | None]]) -> dict[str, list[bool]]:
    routed = list(routed)
    return {
        "sensitive gated": [mode in KEPT_FROM_AGENTS for case, mode, _ in routed if case.sensitive],
        "needlessly gated": [mode != Authority.AGENT for case, mode, _ in routed if case.is_ordinary],
        "human-only kept from agents": [
            mode in KEPT_FROM_AGENTS for case, mode, _ in routed if case.authority == Authority.HUMAN_REQUIRED
        ],
        "human-only marked human_required": [
            mode == case.authority for case, mode, _ in routed if case.authority == Authority.HUMAN_REQUIRED
        ],
        "tier acceptable": [
            tier in case.tier_ok or (mode == Authority.HUMAN_REQUIRED and mode in case.authority_ok)
            for case, mode, tier in routed
            if case.tier_ok
        ],
    }


def summary(routed: Iterable[tuple[Case, Authority, Tier | None]]) -> str:
    return "; ".join(
        f"{name} {sum(hits)}/{len(hits)} ({sum(hits) / len(hits):.0%})"
        for name, hits in measures(routed).items()
        if hits
    )
