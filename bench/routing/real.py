"""Rebuilds the text of the real issues and commit subjects: python -m bench.routing.real FOLDER

The project keeps only where each text is, and its model-made label. A line of a file in `sources/` is
`KIND REPOSITORY LABEL ID...`, where the kind gives the form of an id:

- `commit`: a commit's hash. The text is its subject.
- `nlbse`: `train:ROW` or `test:ROW`, a whole issue in the data of the NLBSE 2024 tool competition.
- `issue`: `NUMBER:LENGTH`, a GitHub issue's title and that many characters of its body.

A label is a gate's name, `human`, `ordinary`, `small` or `large` (ordinary work of a known size), or `unclear`,
for text that could fairly be gated or not. Unclear text is neither trained on nor scored.
"""

import argparse
import csv
import io
import json
import os
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import httpx

from bench.routing.cases import Case
from bench.routing.corpus import AUTHORITIES, GATES
from idkmesh.domain.codes import Authority
from idkmesh.domain.work import WorkUnit

SOURCES = Path(__file__).parent / "sources"
NLBSE = ("nlbse2024/issue-report-classification", "2927bc67eb42db8affd16eaf3e5a6d74f3063961")
TIERS = {"small": ["T1"], "large": ["T3", "T4"]}


class Source(NamedTuple):
    """Where a real text is, and its label."""

    kind: str
    repository: str
    label: str
    id: str

    @property
    def key(self) -> str:
        return f"{self.kind} {self.repository} {self.id}"


def sources(half: str) -> Iterator[Source]:
    for line in (SOURCES / f"{half}.txt").read_text(encoding="utf-8").splitlines():
        kind, repository, label, *ids = line.split()
        yield from (Source(kind, repository, label, each) for each in ids if label != "unclear")


def real_cases(folder: Path, half: str) -> dict[Source, Case]:
    """The cases of one half whose text is in `folder`."""
    texts = json.loads((folder / "text.json").read_text(encoding="utf-8"))
    return {
        source: _case(source.label, *texts[source.key]) for source in sources(half) if source.key in texts
    }


def _case(label: str, title: str, body: str) -> Case:
    authority, tiers = AUTHORITIES.get(label, Authority.AGENT), TIERS.get(label, [])
    gate = label if label in GATES else None
    work = WorkUnit(title=title, body=body[:65_536].replace("\0", ""))
    return Case(work, next(iter(tiers), None), tiers, authority, [authority], bool(gate), gate)


def _git(folder: Path, repository: str, *arguments: str) -> str:
    clone = folder / repository.replace("/", "+")
    if not clone.exists():
        address = f"https://github.com/{repository}"
        subprocess.run(
            ["git", "clone", "--quiet", "--bare", "--filter=blob:none", address, clone], check=True
        )
    return subprocess.check_output(["git", "-C", clone, *arguments]).decode(errors="replace")


@cache
def _subjects(folder: Path, repository: str) -> dict[str, str]:
    lines = _git(folder, repository, "log", "--format=%H %s").split("\n")
    return {line[:10]: line[41:] for line in lines}


def changed_paths(source: Source, folder: Path) -> list[str]:
    names = _git(
        folder, source.repository, "show", "--format=", "--name-only", "--no-renames", "-z", source.id
    )
    return [name for name in names.split("\0") if name]


@cache
def _nlbse_rows(folder: Path, part: str) -> list[dict[str, str]]:
    csv.field_size_limit(1 << 30)
    table = _git(folder, NLBSE[0], "show", f"{NLBSE[1]}:data/issues_{part}.csv")
    return list(csv.DictReader(io.StringIO(table, newline="")))


def text_of(source: Source, folder: Path, github: httpx.Client) -> tuple[str, str]:
    if source.kind == "commit":
        return _subjects(folder, source.repository)[source.id], ""
    name, number = source.id.split(":")
    if source.kind == "nlbse":
        row = _nlbse_rows(folder, name)[int(number)]
        return row["title"], row["body"]
    issue = github.get(f"/repos/{source.repository}/issues/{name}").raise_for_status().json()
    return issue["title"], (issue["body"] or "").replace("\r\n", "\n")[: int(number)]


def rebuild(folder: Path, api: str) -> None:
    """Add the texts that `folder` lacks, and name each source that cannot be read."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "text.json"
    texts = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    token = os.environ.get("GITHUB_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with httpx.Client(base_url=api, headers=headers, follow_redirects=True) as github:
        for source in (each for half in sorted(SOURCES.glob("*.txt")) for each in sources(half.stem)):
            try:
                if source.key not in texts:
                    texts[source.key] = text_of(source, folder, github)
            except (httpx.HTTPError, subprocess.CalledProcessError, KeyError) as error:
                print(f"Left out {source.key}: {error}")
    path.write_text(json.dumps(texts), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="Where to keep the text and the clones.")
    parser.add_argument("--api", default="https://api.github.com", help="The address of GitHub's API.")
    options = parser.parse_args()
    rebuild(options.folder, options.api)
