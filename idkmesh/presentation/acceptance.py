"""What a reviewer is told about acceptance tests, beyond the verdict."""

from collections.abc import Iterator

from idkmesh.domain.acceptance import AcceptanceResult
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import OUTPUT_HEADING, Edit, VerificationResult, counted
from idkmesh.domain.text import one_line

_WORDS_CHARACTERS = 380


def _whose(result: AcceptanceResult) -> str:
    return "yours" if result.author == "person" else "model-written"


def status_rows(result: VerificationResult) -> Iterator[tuple[str, str, str]]:
    """For each author, a name, a status and the counts, to be listed with the checks."""
    for each in result.acceptance:
        total = each.required + each.guards
        shown = each.required - each.independent
        parts = [
            f"{total - each.failed} of {counted(total, 'case')} passed",
            f"{each.required or 'none'} of them failed before the change",
            *[f"{shown} of those had been shown to the agent"] * bool(shown and not each.failed),
        ]
        status = "failed" if each.failed else "passed" if total else "not run"
        yield f"acceptance ({_whose(each)})", status, "; ".join(parts) if total else "no test counts"


def uncounted(result: VerificationResult, *, is_public: bool) -> Iterator[tuple[str, tuple[str, ...]]]:
    """For each author, a heading and the tests that do not count: dropped by the verifier or struck by a person."""
    for each in result.acceptance:
        if each.uncounted:
            heading = f"Acceptance tests ({_whose(each)}): {counted(each.uncounted_total, 'case')} left out"
            yield heading, () if is_public else tuple(f"{test.test}: {test.why}" for test in each.uncounted)


def failing_sources(result: VerificationResult, *, is_public: bool) -> tuple[Edit, ...]:
    failures = (failure for each in result.acceptance for failure in each.failures)
    return tuple(
        Edit(path=each.test, diff=each.shown_source if is_public else each.source) for each in failures
    )


def failing_output(result: VerificationResult) -> str:
    failures = (failure for each in result.acceptance for failure in each.failures)
    return "\n\n".join(f"{OUTPUT_HEADING}{failure.case}:\n{failure.output}" for failure in failures)


def both_agents_words(d: Delegation, *, is_public: bool) -> tuple[str, ...]:
    """The final messages of the agent that wrote the tests and of the last agent that worked on the change."""
    withheld = f"(its words may reveal the tests; see `idkmesh show {d.id}`)"
    writers = (each for each in d.acceptance_tests if each.connection)
    speakers = [
        ("wrote the tests", each.connection, withheld if is_public else each.summary) for each in writers
    ]
    agents = [run for run in d.runs if not run.dispatch.is_submission]
    speakers += [("made the change", run.connection, run.summary) for run in agents[-1:]]
    return tuple(
        f"{name}, which {role}: {one_line(words or '', _WORDS_CHARACTERS) or '(no closing words)'}"
        for role, name, words in speakers
    )
