"""Reads a candidate's changed files, and applies the rules that need no run."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from idkmesh.domain.evidence import Ground
from idkmesh.domain.project import ProjectPolicy
from idkmesh.execution import git
from idkmesh.execution.git.entries import SUBMODULE, SYMLINK, mode_of
from idkmesh.execution.git.listing import list_commit
from idkmesh.execution.git.names import printable
from idkmesh.policy.verdicts.change_policy import check_paths, escaping_links, matching
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.classified_change import ClassifiedChange, FileVersions
from idkmesh.policy.verdicts.commands import CommandFiles, files_used_by
from idkmesh.policy.verdicts.conflicts import added_conflict_markers
from idkmesh.policy.verdicts.file_roles import ProjectLayout
from idkmesh.policy.verdicts.findings import Findings
from idkmesh.util.aio import gather_or_cancel
from idkmesh.verification.secrets import added_secrets

_MAX_PARSED_CHARACTERS = 2 * 1024**2


@dataclass(frozen=True)
class StaticScan:
    """The changed files of one candidate, before and after."""

    mirror: git.Mirror
    base: str
    commit: str
    changes: Sequence[git.FileChange]
    before: Mapping[str, str]
    after: Mapping[str, str]

    @classmethod
    async def within_policy(
        cls, mirror: git.Mirror, base: str, commit: str, policy: ProjectPolicy, findings: Findings
    ) -> "StaticScan | None":
        """Read the changed files.

        Returns None if the change breaks the project's policy, with the reason in `findings`.
        """
        changes = await mirror.changes(base, commit)
        paths = {path for change in changes for path in (change.path, change.old_path) if path}
        size = sum(change.size for change in changes if change.added or change.binary)
        await asyncio.to_thread(check_paths, findings, policy.policy, paths, len(changes), size)
        if any(concern.ground is Ground.TOO_LARGE for concern in findings.concerns()):
            return None
        before, after = await gather_or_cancel(_texts(mirror, base, paths), _texts(mirror, commit, paths))
        scan = cls(mirror, base, commit, changes, before, after)
        if any(SYMLINK in (change.old_mode, change.new_mode) for change in changes):
            escaping, already = await scan._escaping(commit), await scan._escaping(base)
            findings.note_any(Ground.SYMLINK_ESCAPES, escaping - (already - paths))
        findings.note_any(Ground.SECRET_ADDED, await scan._secrets(policy.policy.secrets_allowed_in))
        markers = await asyncio.to_thread(list, added_conflict_markers(before, after))
        findings.note_any(Ground.CONFLICT_MARKERS, markers)
        return None if findings.settled else scan

    async def _escaping(self, commit: str) -> set[str]:
        files = (await list_commit(self.mirror.objects, commit)).files
        links = [printable(path) for path, entry in files.items() if mode_of(entry) == SYMLINK]
        return escaping_links(await _texts(self.mirror, commit, links))

    async def _secrets(self, allowed_in: Collection[str]) -> list[str]:
        # A line that moves from one file to another is not added.
        known = await asyncio.to_thread(
            lambda: {line.strip() for text in self.before.values() for line in text.split("\n")}
        )
        found: list[str] = []
        for path in sorted(self.after.keys() - matching(allowed_in, self.after)):
            found += await asyncio.to_thread(list, added_secrets(path, self.after[path], known))
        return found

    async def change(self, policy: ProjectPolicy, base_results: Collection[CheckResult]) -> ClassifiedChange:
        files = set(await self.mirror.list_files(self.base))
        lines = [check.run for check in policy.checks.values()]
        used = await _command_files(self.mirror, self.base, lines, files)
        reports = [check.junit for check in policy.checks.values() if check.junit]
        layout = await asyncio.to_thread(ProjectLayout, files, self.after.keys(), used, base_results, reports)
        versions = {}
        for change in self.changes:
            special = bool({change.old_mode, change.new_mode} & {SYMLINK, SUBMODULE})
            for path in filter(None, (change.path, change.old_path)):
                texts = self.before.get(path), self.after.get(path)
                # Git calls a file binary for one NUL byte, which JavaScript allows in a comment.
                opaque = special or any(len(text or "") > _MAX_PARSED_CHARACTERS for text in texts)
                versions[path] = FileVersions(*texts, opaque=opaque or change.binary)
        return ClassifiedChange(versions, layout)


async def _texts(mirror: git.Mirror, commit: str, paths: Collection[str]) -> dict[str, str]:
    contents = await mirror.read_files(commit, paths)
    return {path: content.decode("utf-8-sig", errors="replace") for path, content in contents.items()}


async def _command_files(
    mirror: git.Mirror, base: str, lines: Collection[str], files: Collection[str]
) -> CommandFiles:
    texts: dict[str, str] = {}
    while (used := await asyncio.to_thread(files_used_by, lines, files, texts)).unread:
        texts |= dict.fromkeys(used.unread, "") | await _texts(mirror, base, used.unread)
    return used
