"""A real repository with a verifier at hand, and the changes that are put to it."""

import asyncio
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from idkmesh.domain.candidate import CandidateReference, DiffSummary, ResultManifest
from idkmesh.domain.evidence import Baseline, VerificationResult
from idkmesh.domain.jobs import CheckJob
from idkmesh.domain.model import digest_of
from idkmesh.domain.operator import Grants, OperatorConfig
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.work import Source
from idkmesh.execution.git import Repository
from idkmesh.execution.host import Host
from idkmesh.execution.sandbox import remove_tree
from idkmesh.store.home import Home
from idkmesh.verification import check_base, verify
from tests.support.repos import git, make_repo, write_files

# This project's own pytest serves the toy projects, so that nothing is installed. Its plugins only cost time.
PYTHON = sys.executable
LEAN = "-p no:hypothesispytest -p no:asyncio -p no:anyio -p no:timeout -p no:cacheprovider"
PYTEST = f"{PYTHON} -m pytest -q {LEAN}"


@dataclass(frozen=True)
class Append:
    text: str


@dataclass(frozen=True)
class Prepend:
    text: str


@dataclass(frozen=True)
class Replace:
    old: str
    new: str


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class CopyOf:
    path: str


Edit = str | bytes | None | Append | Prepend | Replace | Link | CopyOf | tuple
Edits = Mapping[str, Edit]


def apply(folder: Path, edits: Edits) -> None:
    for name, edit in edits.items():
        path = folder / name
        match edit:
            case tuple():
                for step in edit:
                    apply(folder, {name: step})
            case None:
                path.unlink()
            case Append(text):
                write_files(folder, {name: (path.read_text() if path.exists() else "") + text})
            case Prepend(text):
                path.write_text(text + path.read_text())
            case Replace(old, new):
                assert old in path.read_text(), f"{name} lacks {old!r}"
                path.write_text(path.read_text().replace(old, new, 1))
            case Link(target):
                path.parent.mkdir(parents=True, exist_ok=True)
                remove_tree(path)
                os.symlink(target, path)  # noqa: PTH211 - Path would rewrite the link's text
            case CopyOf(other):
                write_files(folder, {name: (folder / other).read_bytes()})
            case _:
                write_files(folder, {name: edit})


def commit(repo: Path, edits: Edits) -> str:
    apply(repo, edits)
    git(repo, "add", "--all", "--force")
    git(repo, "commit", "--quiet", "--allow-empty", "--message", "change")
    return git(repo, "rev-parse", "HEAD")


@dataclass
class Project:
    folder: Path
    policy: ProjectPolicy
    base: str
    ignore_failing: bool = False
    task: str = ""
    speedups: str = "auto"
    host: Host = field(init=False)

    def __post_init__(self):
        grants = Grants(read=(sys.prefix, sys.base_prefix))
        self.host = Host(Home(self.folder / "home"), OperatorConfig(grants=grants), self.speedups)

    @classmethod
    def make(
        cls,
        folder: Path,
        files: Mapping[str, str | bytes],
        check: str | None = PYTEST,
        speedups="auto",
        **policy,
    ):
        repo = make_repo(folder / "repo", files)
        policy.setdefault("checks", {"tests": {"run": check}} if check else {})
        return cls(
            folder, ProjectPolicy.model_validate(policy), git(repo, "rev-parse", "HEAD"), speedups=speedups
        )

    @property
    def repo(self) -> Path:
        return self.folder / "repo"

    async def job(self, edits: Edits | None = None) -> CheckJob:
        source = Source(repository=str(self.repo), project="toy", base=self.base)
        await self.host.mirror(source).import_commit(await Repository.find(self.repo), self.base)
        manifest = None if edits is None else await asyncio.to_thread(self._manifest, edits)
        return CheckJob(
            delegation="toy",
            source=source,
            policy=self.policy,
            ignore_failing=self.ignore_failing,
            manifest=manifest,
            task=self.task,
        )

    async def baseline(self) -> Baseline:
        return await check_base(self.host, await self.job())

    async def verify(self, edits: Edits) -> VerificationResult:
        return await verify(self.host, await self.job(edits), verifier="verifier")

    def _manifest(self, edits: Edits) -> ResultManifest:
        git(self.repo, "checkout", "--quiet", "--force", "-B", "candidate", self.base)
        head, bundle = commit(self.repo, edits), self.folder / "candidate.bundle"
        git(self.repo, "bundle", "create", "--quiet", bundle, f"{self.base}..candidate")
        attested = self.host.artifacts.attest(bundle, kind="bundle", producer="agent", revision=head)
        tree = git(self.repo, "rev-parse", "HEAD^{tree}")
        return ResultManifest(
            work_unit=digest_of(b"task"),
            run="run-1",
            worker="agent",
            base=self.base,
            candidate=CandidateReference(
                commit=head, tree=tree, digest=attested.digest, locator=attested.digest
            ),
            summary=DiffSummary(files=len(edits), added=0, deleted=0, listed=()),
            artifacts=(attested,),
        )


def grounds(result: VerificationResult) -> list[str]:
    return [str(concern.ground) for concern in result.concerns]


def fools_an_exit_code(result: VerificationResult) -> bool:
    """Whether a gate that reads only the exit code would have let this candidate through."""
    own = [log.result for log in result.artifacts if "(candidate)" in log.result]
    return bool(own) and all(ending.endswith("exit code 0") for ending in own)


def runs(result: VerificationResult) -> dict[str, tuple[int, int]]:
    """For each purpose, how many whole and how many narrowed runs were made."""
    return {each.purpose: (each.whole, each.narrowed) for each in result.effort if each.purpose != "base"}
