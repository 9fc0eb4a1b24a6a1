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
        parts = [
            f"{total - each.failed} of {counted(total, 'case')} passed",
            f"{each.required} must fail without the change, {counted(each.guards, 'guard')}",
            f"{each.independent} passed without being shown to the agent",
        ]
        status = "failed" if each.failed else "passed" if total else "not run"
        yield f"acceptance ({_whose(each)})", status, "; ".join(parts) if total else "no test counts"


def uncounted(result: VerificationResult) -> Iterator[tuple[str, tuple[str, ...]]]:
    """For each author, a heading and the tests that do not count: dropped by the verifier or struck by a person."""
    for each in result.acceptance:
        if each.uncounted:
            heading = f"Acceptance tests ({_whose(each)}): {counted(each.uncounted_total, 'case')} left out"
            yield heading, tuple(f"{test.test}: {test.why}" for test in each.uncounted)


def failing_sources(result: VerificationResult) -> tuple[Edit, ...]:
    failures = (failure for each in result.acceptance for failure in each.failures)
    return tuple(Edit(path=failure.test, diff=failure.source) for failure in failures)


def failing_output(result: VerificationResult) -> str:
    failures = (failure for each in result.acceptance for failure in each.failures)
    return "\n\n".join(f"{OUTPUT_HEADING}{failure.case}:\n{failure.output}" for failure in failures)


def both_agents_words(d: Delegation) -> tuple[str, ...]:
    """The final messages of the agent that wrote the tests and of the last agent that worked on the change."""
    speakers = [("wrote the tests", t.connection, t.summary) for t in d.acceptance_tests if t.connection]
    agents = [run for run in d.runs if not run.dispatch.is_submission]
    speakers += [("made the change", run.connection, run.summary) for run in agents[-1:]]
    return tuple(
        f"{name}, which {role}: {one_line(words or '', _WORDS_CHARACTERS) or '(no closing words)'}"
        for role, name, words in speakers
    )
