"""Rendering a candidate's evidence, and the results of the checks on the base, for a terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from idkmesh.cli.terminal import escape_controls, one_line
from idkmesh.domain.candidate import ChangedFile, DiffSummary
from idkmesh.domain.codes import Verdict
from idkmesh.domain.evidence import BaseCheck, Baseline, Names, counted
from idkmesh.domain.text import dollars
from idkmesh.presentation.evidence import Attempt, Evidence, Item

_FILES_SHOWN = 12

_VERDICT_STYLES: Mapping[str, str] = {
    Verdict.PASSED: "green",
    Verdict.FAILED: "red",
    Verdict.INCONCLUSIVE: "yellow",
    Verdict.MISSING_EVIDENCE: "magenta",
    Verdict.VERIFIER_UNAVAILABLE: "blue",
}
_DIFF_STYLES = {"+": "green", "-": "red", "…": "dim"}


def render_evidence(evidence: Evidence) -> RenderableType:
    verdict = Text(escape_controls(evidence.summary))
    if evidence.verdict:
        is_weak = evidence.passed_without_proof or evidence.passed_without_review
        style = "yellow" if is_weak else _VERDICT_STYLES[evidence.verdict]
        style = "dim" if evidence.superseded else f"bold {style}"
        verdict = Text.assemble((evidence.headline.upper(), style), "  ", verdict)
    if evidence.run and (evidence.superseded or len(evidence.attempts) > 1):
        whose = f"Evidence of run {evidence.run}. {evidence.superseded or ''}".strip()
        verdict = Text.assemble((whose, "yellow" if evidence.superseded else "dim"), "\n", verdict)
    checks = [[_text(each.name), _status(each.status), _text(each.detail)] for each in evidence.checks]
    labelled = [("Tests:", each) for each in evidence.writer_runs]
    labelled += [(f"{number}.", each) for number, each in enumerate(evidence.attempts, 1)]
    attempts = [
        [
            _text(f"{label} {each.connection} ({each.tier})"),
            _status(each.outcome),
            _text(_spent(each)),
            Text("" if each.detail == evidence.summary else one_line(each.detail, 120), "dim"),
        ]
        for label, each in labelled
    ]
    return Group(
        verdict,
        *_section("Needs attention", _items(evidence.attention)),
        *_section("Proven", _items(evidence.proven)),
        *_section("Independent review", _items([evidence.review] if evidence.review else [])),
        *_section("Checks", _table(checks)),
        *_section("What failed", [Text(_block(evidence.output), "dim")] if evidence.output else []),
        *_section(
            "The agent's own claim, unchecked", [Text(_block(evidence.claim))] if evidence.claim else []
        ),
        *(_change(evidence.diff) if evidence.diff else ()),
        *_section(
            f"Attempts: {len(evidence.attempts)}, costing {dollars(evidence.cost_usd)}", _table(attempts)
        ),
    )


def _spent(attempt: Attempt) -> str:
    tokens = f" ({attempt.input_tokens:,} tokens in, {attempt.output_tokens:,} out)"
    return f"{dollars(attempt.cost_usd)}{tokens if attempt.input_tokens else ''}"


def render_baseline(baseline: Baseline) -> RenderableType:
    if baseline.cannot_run:
        return Group(Text("The checks cannot run.", "bold red"), Text(escape_controls(baseline.cannot_run)))
    lists = {
        "Failing": Names(count=max(baseline.failing_count, len(baseline.failing)), first=baseline.failing),
        "Flaky (passed when run again)": baseline.flaky,
        "Known failures": baseline.known_failures,
    }
    return Group(
        Text(
            escape_controls(baseline.summary),
            "bold green" if baseline.checks and not baseline.failing else "bold yellow",
        ),
        *_section("Checks", _table([_base_row(check) for check in baseline.checks])),
        *(part for title, names in lists.items() for part in _section(title, map(_text, names.listed()))),
        *(
            part
            for check in baseline.checks
            if check.output
            for part in _section(f"Output of {check.name}", [Text(_block(check.output), "dim")])
        ),
        *_section(
            "Skipped, here and in tasks, until they pass on the base",
            (_text(f"{check.name}: {check.skipped}") for check in baseline.checks if check.skipped),
        ),
        *_section("Probable cause", (Text(escape_controls(cause)) for cause in baseline.causes)),
    )


def _base_row(check: BaseCheck) -> list[Text]:
    tests = check.tests
    counts = f"{tests.passed} passed, {tests.failed} failed, {tests.skipped} skipped" if tests else None
    return [
        _text(check.name),
        _status("passed" if check.passed else "skipped" if check.skipped else "failed"),
        _text(counts or f"{check.ending}, no per-test results"),
        _text(f"{check.seconds:.1f} s{' (cached)' if check.cached else ''}"),
        Text(one_line(check.command, 80), "dim"),
    ]


def _text(text: str) -> Text:
    return Text(one_line(text, 400))


def _block(text: str) -> str:
    """Escape text and expand its tabs. Rich counts a tab as zero width, and would then wrap lines that have one."""
    return escape_controls(text).expandtabs(4)


def _status(word: str) -> Text:
    return Text(one_line(word.replace("_", " ")), _VERDICT_STYLES.get(word, ""))


def _indented(part: RenderableType) -> Padding:
    return Padding(part, (0, 0, 0, 2), expand=False)


def _section(title: str, parts: Iterable[RenderableType]) -> list[RenderableType]:
    body = [_indented(part) for part in parts]
    return [Text(), Text(one_line(title), "bold"), *body] if body else []


def _table(rows: Sequence[Sequence[Text]]) -> list[RenderableType]:
    if not rows:
        return []
    table = Table.grid(padding=(0, 2))
    # Leave out empty columns: Rich makes them as wide as the screen and squeezes the other columns.
    filled = [index for index, cells in enumerate(zip(*rows, strict=True)) if any(cells)]
    for _ in filled:
        table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*(row[index] for index in filled))
    return [table]


def _items(items: Iterable[Item]) -> Iterator[RenderableType]:
    for item in items:
        yield _text(item.summary + (":" if item.lines or item.edits else ""))
        yield from (_indented(_text(line)) for line in item.lines)
        for edit in item.edits:
            yield _indented(Text(one_line(edit.path), "underline"))
            lines = [Text(line, _DIFF_STYLES.get(line[:1], "")) for line in _block(edit.diff).split("\n")]
            yield _indented(_indented(Text("\n").join(lines)))


def _change(diff: DiffSummary) -> list[RenderableType]:
    shown = diff.listed[:_FILES_SHOWN]
    parts = _table([_file_row(file) for file in shown])
    if diff.files > len(shown):
        parts.append(Text(f"and {diff.files - len(shown)} more", "dim"))
    return _section(f"Change: {counted(diff.files, 'file')}, +{diff.added} -{diff.deleted}", parts)


def _file_row(file: ChangedFile) -> list[Text]:
    size = Text.assemble((f"+{file.added}", "green"), " ", (f"-{file.deleted}", "red"))
    path = f"{file.old_path} → {file.path}" if file.old_path else file.path
    return [_text(path), Text(one_line(file.status), "dim"), Text("binary") if file.binary else size]
