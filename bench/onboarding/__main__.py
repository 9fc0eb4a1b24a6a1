"""Runs `idkmesh init` and then `idkmesh check` on pinned commits of twenty projects, with no edit in between.

A project is `green` if its checks pass, and fail once `check` has broken a source file. It is `cause told` if they do
not pass and idkmesh names a cause; read that cause to judge it. The Markdown report goes to standard output.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.verdicts.clones import CloneError, git


@dataclass(frozen=True)
class Project:
    """A third-party repository at one commit."""

    repository: str
    ecosystem: str
    half: str
    pin: str

    @property
    def name(self) -> str:
        return self.repository.rpartition("/")[2]


def parse_options(projects: list[Project]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.onboarding", description=__doc__)
    parser.add_argument(
        "clones", type=Path, help="a folder with a clone of each project; missing ones are cloned"
    )
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    parser.add_argument("--project", choices=[project.name for project in projects], **several)
    parser.add_argument("--half", choices=("seen", "unseen"))
    parser.add_argument(
        "--offline",
        choices=sorted({project.ecosystem for project in projects}),
        help="ecosystems whose setup gets no network, because this machine cannot reach their registry",
        **several,
    )
    return parser.parse_args()


def fresh_checkout(project: Project, clones: Path, folder: Path) -> Path:
    if not (clones / project.name).exists():
        clones.mkdir(parents=True, exist_ok=True)
        git(clones, "clone", "--quiet", f"https://github.com/{project.repository}", project.name)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    git(folder, "clone", "--quiet", "--no-checkout", clones / project.name, project.name)
    git(folder / project.name, "checkout", "--quiet", project.pin)
    return folder / project.name


def idkmesh(command: str, checkout: Path) -> Any:
    """Run a command with a home of the project's own, and keep its output beside the checkout."""
    done = subprocess.run(
        [sys.executable, "-m", "idkmesh", command, "--json"],
        cwd=checkout,
        env=os.environ | {"IDKMESH_HOME": str(checkout.parent / "home")},
        capture_output=True,
        text=True,
        check=False,
    )
    (checkout.parent / f"{command}.log").write_text(done.stdout + done.stderr)
    return json.loads(done.stdout or "{}")


def outcome(report: Any) -> tuple[str, str]:
    """The outcome of `check --json`, and its details."""
    if report.get("passed"):
        broken = report["broken_on_purpose"] or {"outcome": "unknown", "file": "no file"}
        checks = ", ".join(map(_described, report["checks"]))
        return "green" if broken[
            "outcome"
        ] == "failed" else "stays green", f"{checks}; broke {broken['file']}"
    if report.get("causes"):
        return "cause told", " ".join(report["causes"])
    return "red", report.get("cannot_run") or report.get("summary", "no report")


def _described(check: Any) -> str:
    note = "skipped" if check["skipped"] else check["tests"] and f"{check['tests']['passed']} tests"
    return f"{check['name']} ({note})" if note else str(check["name"])


def main() -> None:
    listed = tomllib.loads(Path(__file__).with_name("projects.toml").read_text())["projects"]
    projects = [Project(**each) for each in listed]
    options, counts = parse_options(projects), Counter[tuple[str, str]]()
    clones = options.clones.resolve()
    print("| Project | Ecosystem | Half | Outcome | Seconds | Details |\n|---|---|---|---|---|---|")
    for project in projects:
        if (options.project and project.name not in options.project) or options.half not in (
            None,
            project.half,
        ):
            continue
        checkout, began = fresh_checkout(project, clones, clones / ".runs" / project.name), time.monotonic()
        idkmesh("init", checkout)
        if project.ecosystem in options.offline:
            with (checkout.parent / "home/config.toml").open("a") as config:
                config.write('\n[ceilings]\nnetwork = "none"\n')
        result, details = outcome(idkmesh("check", checkout))
        counts[project.half, result] += 1
        cells = (
            project.repository,
            project.ecosystem,
            project.half,
            result,
            f"{time.monotonic() - began:.0f}",
        )
        print(f"| {' | '.join(cells)} | {' '.join(details.replace('|', '/').split())[:300]} |", flush=True)
    print(*(f"\n{half}, {result}: {count}" for (half, result), count in sorted(counts.items())), sep="")


if __name__ == "__main__":
    try:
        main()
    except CloneError as error:
        sys.exit(str(error))
