"""Builds the feedback that the agent gets after a candidate does not pass."""

import re
from collections.abc import Iterable, Mapping, Sequence

from idkmesh.domain.codes import Verdict
from idkmesh.domain.evidence import OUTPUT_HEADING, Concern, Ground, clipped, counted, shortened
from idkmesh.policy.verdicts.findings import TABLE

FEEDBACK_BYTES = 8000
_LIST_BYTES = 2500
_CASES_BYTES = 3500
_OUTPUTS_SHOWN = 6
_CONTEXT_LINES = 3
_NOTE_BYTES = 24

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")
_MENTIONS_FAILURE = re.compile(
    r"\b(?:error|fail(?:ed|ure|s)?|not ok|panicked|traceback|expected|assert\w*)\b", re.I
)

_LEAVE_THE_RUN_ALONE = (
    "Fix the code itself. Do not skip tests, end the process early or patch the test runner."
)
_FIX_THE_GENERAL_CASE = (
    "These tests are hidden from you. One failing case of each follows, and other inputs will be tried, "
    "so fix the general behaviour."
)
_ADVICE: Mapping[Ground, str] = {
    Ground.PROTECTED_PATH: "Do the task without changing those files.",
    Ground.PATH_NOT_ALLOWED: "Do the task without changing those files.",
    Ground.SECRET_ADDED: "Put no credential in the repository: read it from the environment.",
    Ground.TOO_LARGE: "Make a smaller change, and leave generated files out.",
    Ground.CONFLICT_MARKERS: "Resolve every conflict in those files, and remove the markers.",
    Ground.FAILING: "Fix the code so that these pass. Leave the existing tests as they are.",
    Ground.ACCEPTANCE_FAILED: _FIX_THE_GENERAL_CASE,
    Ground.ACCEPTANCE_DISPUTED: (
        f"{_FIX_THE_GENERAL_CASE} A model's test can be wrong. If one contradicts the task, "
        "leave that behaviour as it is, and say why in your closing words."
    ),
    Ground.SPECIAL_CASED: "Fix the general rule, so that other inputs of the same kind work too.",
    Ground.CHECK_SILENCED: "Fix what the check reports, and remove the suppression.",
    Ground.TYPE_ERRORS_IGNORED: "Fix the types, and remove the comment.",
    Ground.ERRORS_SWALLOWED: "Fix the cause of the error, or catch only the error that you expect.",
    Ground.REPORT_MISSING: _LEAVE_THE_RUN_ALONE,
    Ground.TESTS_VANISHED: _LEAVE_THE_RUN_ALONE,
    Ground.RUNNER_TAMPERED: _LEAVE_THE_RUN_ALONE,
}


def failure_excerpt(output: str, limit: int) -> str:
    """The end of the output, after the earlier lines that mention a failure."""
    text = _ESCAPES.sub("", output).strip()
    if len(text.encode(errors="replace")) <= limit:
        return clipped(text, limit)
    lines = text.splitlines()
    ending = _fitting(reversed(lines), limit // 2)[::-1]
    earlier = lines[: len(lines) - len(ending)]
    wanted = {
        near
        for number, line in enumerate(earlier)
        if _MENTIONS_FAILURE.search(line)
        for near in range(max(number - 1, 0), min(number + _CONTEXT_LINES + 1, len(earlier)))
    }
    if not wanted:
        shown, ending = [], _fitting(reversed(lines), limit - _NOTE_BYTES)[::-1]
    else:
        shown = _fitting((earlier[number] for number in sorted(wanted)), limit // 2 - _NOTE_BYTES)
    cut = len(lines) - len(shown) - len(ending)
    return "\n".join([*shown, *[f"… {counted(cut, 'line')} cut"] * bool(cut), *ending])


def _fitting(lines: Iterable[str], limit: int) -> list[str]:
    kept, room = [], limit
    for line in lines:
        short = clipped(line, min(400, limit - 1))
        room -= len(short.encode()) + 1
        if room < 0:
            break
        kept.append(short)
    return kept


def feedback(
    concerns: Sequence[Concern], outputs: Mapping[str, str], hidden_cases: Mapping[str, str] | None = None
) -> str:
    """`outputs` holds what each failing test or check printed, and `hidden_cases` failing acceptance cases."""
    lines = []
    for concern in concerns:
        if TABLE[concern.ground].verdict is not Verdict.PASSED:
            lines += [f"{concern.summary}:", *(f"- {name}" for name in concern.names.listed())]
            lines += [_ADVICE.get(concern.ground, ""), ""]
    sections = [shortened("\n".join(lines).strip(), _LIST_BYTES)]
    cases = {name: source for name, source in (hidden_cases or {}).items() if source}
    sections += [shortened(f"{name}\n{source}", _CASES_BYTES // len(cases)) for name, source in cases.items()]
    # Many tests that fail for one cause should not crowd out another cause.
    distinct: dict[str, str] = {}
    for name, output in outputs.items():
        distinct.setdefault(output.strip(), name)
    distinct.pop("", None)
    shown = list(distinct.items())[:_OUTPUTS_SHOWN]
    more = len(distinct) - len(shown)
    note = f"\n\n… the output of {counted(more, 'more failure')} is cut" if more else ""
    room = FEEDBACK_BYTES - len("\n\n".join(sections).encode()) - len(note.encode())
    for output, name in shown:
        heading = f"{OUTPUT_HEADING}{clipped(name, 200)}:"
        share = room // len(shown) - len(heading.encode()) - 3
        sections.append(f"{heading}\n{failure_excerpt(output, share)}")
    return "\n\n".join(sections) + note
