"""Replays recent commits and model-written wrong fixes of third-party projects through the verifier.

Each base is configured by `idkmesh init`, and its failing tests are listed as known failures. A commit that
touches a protected path is judged with the protection lifted. The Markdown report goes to standard output
and names every case that its rates leave out; progress goes to standard error.
"""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

from bench.verdicts.clones import HONEST, Case, CloneError, find_clone, list_cases
from bench.verdicts.corpus import Kind, Project, load_projects
from bench.verdicts.score import Record, report
from bench.verdicts.verifier import Replayer


def parse_options(projects: Sequence[Project]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.verdicts", description=__doc__)
    parser.add_argument(
        "clones", type=Path, help="a folder with a clone of each project; missing ones are cloned"
    )
    parser.add_argument(
        "--home", type=Path, help="caches setups and bases between runs (default: CLONES/.home)"
    )
    parser.add_argument("--results", type=Path, help="gets a JSON line a case (default: HOME/results.jsonl)")
    parser.add_argument("--resume", action="store_true", help="keep the results that the file already has")
    several = {"action": "extend", "nargs": "+", "default": []}
    parser.add_argument("--project", choices=[project.name for project in projects], **several)
    parser.add_argument("--kind", choices=[HONEST, *map(str, Kind)], **several)
    parser.add_argument("--case", metavar="ID", help="a case, or a task with all of its fixes", **several)
    parser.add_argument(
        "--writer", action=argparse.BooleanOptionalAction, help="only cases with acceptance tests, or without"
    )
    parser.add_argument("--jobs", type=int, default=2, help="projects to verify at once (default: 2)")
    parser.add_argument(
        "--speedups",
        choices=("auto", "off", "always", "both"),
        default="auto",
        help="likely tests first and runs side by side: for slow checks (default), never, or for every check; "
        "`both` verifies each case with `always` and `off`, and compares the verdicts",
    )
    parser.add_argument("--list", action="store_true", help="list the selected cases, and verify nothing")
    options = parser.parse_args()
    options.clones = options.clones.resolve()
    options.home = (options.home or options.clones / ".home").resolve()
    options.results = options.results or options.home / "results.jsonl"
    return options


def select_cases(projects: Sequence[Project], options: argparse.Namespace) -> list[tuple[Replayer, Case]]:
    selected = []
    for project in projects:
        if options.project and project.name not in options.project:
            continue
        clone = find_clone(project, options.clones)
        replayer = Replayer(project, clone, options.home, options.speedups)
        selected += [
            (replayer, case)
            for case in list_cases(project, clone)
            if (not options.kind or case.kind in options.kind)
            and options.writer in (None, case.writer)
            and (not options.case or case.id in options.case or case.task in options.case)
        ]
    if unknown := set(options.case) - {name for _, case in selected for name in (case.id, case.task)}:
        sys.exit(f"No selected case is called {', '.join(sorted(unknown))}. --list shows the cases.")
    return selected


async def replay(
    selected: Sequence[tuple[Replayer, Case]], results: Path, resume: bool, jobs: int
) -> list[Record]:
    results.parent.mkdir(parents=True, exist_ok=True)
    with results.open("a+" if resume else "w+", encoding="utf-8") as file:
        file.seek(0)
        records = {record.id: record for record in map(Record.model_validate_json, file)}
        slots = asyncio.Semaphore(max(jobs, 1))

        # A project's cases run in order, because later cases reuse the setups and bases of earlier ones.
        async def replay_project(replayer: Replayer) -> None:
            async with slots:
                for case in (case for each, case in selected if each is replayer and case.id not in records):
                    record = records[case.id] = await replayer.replay(case)
                    print(record.model_dump_json(), file=file, flush=True)
                    print(f"{record.seconds:5.1f} s  {record.line()}", file=sys.stderr)

        await asyncio.gather(*map(replay_project, dict.fromkeys(each for each, _ in selected)))
    return [records[case.id] for _, case in selected]


def main() -> None:
    projects = load_projects()
    options = parse_options(projects)
    try:
        selected = select_cases(projects, options)
    except CloneError as error:
        sys.exit(str(error))
    if options.list:
        for _, case in selected:
            print(case.id, case.kind, case.task or "", sep="\t")
    else:
        print(report(asyncio.run(replay(selected, options.results, options.resume, options.jobs))))


if __name__ == "__main__":
    main()
