"""Reading the lines of a candidate's files, and turning comments on those lines into the text of a revision."""

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import UsageError
from idkmesh.domain.evidence import counted
from idkmesh.domain.line_comments import MAX_COMMENTS, ReviewComment, worded
from idkmesh.domain.run import Run
from idkmesh.domain.text import escape_controls
from idkmesh.presentation.runs import number_of
from idkmesh.service.delegations.comparisons import commit_of, compare
from idkmesh.service.delegations.views import diff_file
from idkmesh.service.installation import Installation

if TYPE_CHECKING:
    from idkmesh.connectors.registry import Registry


def _lines(content: bytes) -> list[str]:
    text = content.decode(errors="backslashreplace")
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] if text else []


async def lines_of(registry: "Registry", run: Run, path: str) -> list[str]:
    """The lines of a file in the run's candidate."""
    commit = await commit_of(registry, run)
    return _lines((await registry.host.mirror(run.source).read_files(commit, [path])).get(path, b""))


async def revision_text(
    installation: Installation, d: Delegation, text: str | None, comments: Sequence[ReviewComment]
) -> str:
    """The person's text, followed by each comment with its file, line and code."""
    if len(comments) > MAX_COMMENTS:
        raise UsageError(f"A revision takes at most {MAX_COMMENTS} comments. Remove some.")
    by_diff: dict[tuple[int | None, int | None], list[ReviewComment]] = {}
    for comment in sorted(comments, key=lambda each: (each.path, each.line)):
        by_diff.setdefault((comment.run, comment.since), []).append(comment)
    parts = [await _on_one_diff(installation, d, own) for own in by_diff.values()]
    return "\n\n".join(filter(None, (text and text.strip(), *chain(*parts))))


async def _on_one_diff(installation: Installation, d: Delegation, comments: list[ReviewComment]) -> list[str]:
    run, since = diff_file(installation.artifacts, d, comments[0].run)[0], comments[0].since
    number, new = number_of(d, run), await commit_of(installation.registry, run)
    old = (await compare(installation, d, since, number)).old_commit if since else run.source.base
    mirror = installation.registry.host.mirror(run.source)
    # Only changed files are read, so that a comment cannot be used to read the rest of the repository.
    old_paths = {change.path: change.old_path or change.path for change in await mirror.changes(old, new)}
    paths = {comment.path for comment in comments}
    if unknown := sorted(paths - old_paths.keys()):
        raise UsageError(
            f"The diff of run {number} has no file {unknown[0]!r}. Comment on a file that it changes."
        )
    after = await mirror.read_files(new, paths)
    before = await mirror.read_files(old, (old_paths[each.path] for each in comments if each.side == "old"))

    def paragraph(comment: ReviewComment) -> str:
        is_old, path = comment.side == "old", comment.path
        lines = _lines(before.get(old_paths[path], b"") if is_old else after.get(path, b""))
        first, last = sorted((comment.start_line or comment.line, comment.line))
        if last > len(lines):
            raise UsageError(
                f"{path} has {counted(len(lines), 'line')} {'before' if is_old else 'in'} run {number}, so there "
                f"is no line {last}. Change that comment's line."
            )
        note = f"as run {number} left it" if run is not d.candidate_run else ""
        if is_old:
            note = f"as run {since} left it" if since else "as it was before the change"
        code = [escape_controls(line) for line in lines[first - 1 : last]]
        return worded(path, first, last, comment.body, code, note)

    return list(map(paragraph, comments))
