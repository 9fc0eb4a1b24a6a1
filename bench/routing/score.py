"""Scores the router: python -m bench.routing.score PATH...

A path is a file of model-written cases, or the folder of real text that `bench.routing.real` rebuilds.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

from bench.routing.cases import KEPT_FROM_AGENTS, Case, load, summary
from bench.routing.real import SOURCES, changed_paths, real_cases
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.project import ProjectPolicy
from idkmesh.policy.routing import route


def score(cases: Iterable[Case]) -> str:
    routes = [(case, route(case.work, ProjectPolicy(), Ceilings())) for case in cases]
    return summary((case, found.authority_mode, found.required_capability_tier) for case, found in routes)


def score_real(folder: Path) -> None:
    for half in sorted(path.stem for path in SOURCES.glob("*.txt")):
        cases = real_cases(folder, half)
        for kind in sorted({source.kind for source in cases}):
            print(f"{half}, {kind}: {score(case for source, case in cases.items() if source.kind == kind)}")
    routes = [
        route(case.work, ProjectPolicy(), Ceilings(), paths=changed_paths(source, folder))
        for source, case in real_cases(folder, "held-out").items()
        if source.kind == "commit" and case.sensitive
    ]
    kept = sum(found.authority_mode in KEPT_FROM_AGENTS for found in routes)
    print(f"held-out, commit with its changed paths: sensitive gated {kept}/{len(routes)}")


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        if path.is_dir():
            score_real(path)
        else:
            print(f"{path.stem}: {score(load(path))}")
