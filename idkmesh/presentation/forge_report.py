"""The evidence view as Markdown, for an issue's status comment and for a pull request."""

import re
from collections.abc import Iterable, Iterator

from idkmesh.domain.codes import Verdict
from idkmesh.domain.delegation import Approval, Delegation
from idkmesh.domain.evidence import counted
from idkmesh.domain.forge_items import CiResult
from idkmesh.domain.run import Run
from idkmesh.domain.text import dollars
from idkmesh.policy.forge.text import block, closing_nothing, span
from idkmesh.policy.forge.triggers import STATUS_CONTEXT
from idkmesh.presentation.evidence import WITHOUT_REVIEW, Evidence, Item, evidence_of
from idkmesh.presentation.forge_plan import checklist

MAX_CHARACTERS = 65_536
# Quote a candidate's content only for these verdicts. A failed candidate may have failed because it contains a secret.
QUOTABLE = (Verdict.PASSED, Verdict.INCONCLUSIVE)
_EVIDENCE_CHARACTERS = 20_000
_LINES = 20
_START, _END = "<!-- idkmesh: evidence -->", "<!-- idkmesh: end -->"
_SECTION = re.compile(f"{_START}.*{_END}", re.S)


def bullets(lines: Iterable[str], indent: str = "") -> str:
    every = list(lines)
    rest = [f"and {len(every) - _LINES} more"] * (len(every) > _LINES)
    return "\n".join(f"{indent}- {line}" for line in (*every[:_LINES], *rest))


def folded(summary: str, content: str, *, unfolded: bool = False) -> str:
    return f"<details{' open' * unfolded}><summary>{summary}</summary>\n\n{content}\n\n</details>"


def _items(heading: str, items: Iterable[Item], *, with_edits: bool = False) -> Iterator[str]:
    for number, item in enumerate(items):
        lines = bullets((span(line, 200) for line in item.lines), "  ")
        yield f"{f'**{heading}**{chr(10) * 2}' * (number == 0)}- {span(item.summary, 500)}\n{lines}".rstrip()
        for edit in item.edits[:_LINES] if with_edits else ():
            yield f"{span(edit.path)}\n\n{block(edit.diff, 2000, 'diff')}"
        if with_edits and len(item.edits) > _LINES:
            yield f"Not shown: {counted(len(item.edits) - _LINES, 'more edited file')}."


def _parts(evidence: Evidence) -> Iterator[str]:
    if evidence.verdict:
        proof = f"{evidence.proof.label}. " * (evidence.verdict in QUOTABLE)
        warning = ":warning: " * (evidence.passed_without_proof or evidence.passed_without_review)
        unreviewed = f", {WITHOUT_REVIEW}" * evidence.passed_without_review
        yield f"{warning}**{proof}Verdict: {evidence.verdict}{unreviewed}.** {span(evidence.summary, 500)}"
    yield from _items("Needs attention", evidence.attention, with_edits=evidence.verdict in QUOTABLE)
    yield from _items("What it proves", evidence.proven)
    yield from _items("Independent review", filter(None, [evidence.review]))
    if evidence.checks:
        yield "**Checks**\n\n" + bullets(f"{span(c.name)} {c.status}: {c.detail}" for c in evidence.checks)
    if evidence.claim and evidence.verdict in QUOTABLE:
        yield f"**The agent's own claim, unchecked**\n\n{block(evidence.claim, 3000)}"
    if diff := evidence.diff:
        files = bullets(
            f"{span(file.path)} {file.status}, +{file.added} -{file.deleted}" for file in diff.listed
        )
        yield f"**Change**: {counted(diff.files, 'file')}, +{diff.added} -{diff.deleted}\n\n{files}"
    if evidence.attempts:
        runs = (f"{span(run.connection)} at {run.tier}: {run.outcome}" for run in evidence.attempts[-_LINES:])
        cut = f"; the last {_LINES} of {len(evidence.attempts)}" * (len(evidence.attempts) > _LINES)
        yield f"**Runs** ({dollars(evidence.cost_usd)}{cut})\n\n{bullets(runs)}"


def evidence_report(d: Delegation) -> str:
    """The evidence as Markdown.

    If it is too long, whole parts are left out, so that no code fence is cut open.
    """
    kept, space_left = [], _EVIDENCE_CHARACTERS
    for part in _parts(evidence_of(d, is_public=True)):
        if (space_left := space_left - len(part)) < 0:
            kept.append(f"**There is more.** The operator sees it all with `idkmesh show {d.id}`.")
            break
        kept.append(part)
    return "\n\n".join(kept)


def pull_title(d: Delegation) -> str:
    return closing_nothing(d.request.work.title, d.source.hosted)[:250]


def pull_section(d: Delegation, head: str, *, is_current: bool = True) -> str:
    issue = d.request.work.issue
    if is_current:
        text = f"This is the evidence for {head}, and for no other commit.\n\n{evidence_report(d)}"
        text = f"{text}\n\n{checklist(d)}".rstrip()
    else:
        text = f"**{head} is not the candidate that idkmesh has judged last.** See the status on #{issue}."
    return f"{_START}\nCloses #{issue}\n\n{text}\n\n<sub>idkmesh `{d.id}`</sub>\n{_END}"


def with_section(body: str, section: str) -> str:
    """Replace or append our section of a description, and keep what people wrote around it."""
    if _SECTION.search(body):
        return _SECTION.sub(lambda _: section, body, count=1)
    return f"{body[: MAX_CHARACTERS - len(section) - 2]}\n\n{section}".lstrip()


def commit_status(run: Run, approval: Approval | None = None) -> CiResult:
    """The commit status for a run.

    It is green for a pass, or once a person has approved the test changes. An override leaves it red.
    """
    verdict = run.verification.verdict if run.verification else "none"
    if approval and approval.test_changes and approval.run == run.id and run.doubts_only_test_edits:
        summary = f"The checks pass, and {approval.by} approved the test changes ({run.id})"
        return CiResult(name=STATUS_CONTEXT, state="success", summary=summary[:140])
    state = "success" if run.is_verified else "failure"
    return CiResult(name=STATUS_CONTEXT, state=state, summary=f"Verdict: {verdict} ({run.id})"[:140])
