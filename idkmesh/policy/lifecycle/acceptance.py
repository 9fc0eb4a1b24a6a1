"""What acceptance tests add to a delegation's course: the verifier's job, and the one repair run."""

from idkmesh.domain.acceptance import AcceptanceJob
from idkmesh.domain.delegation import Delegation

_TASK_CHARACTERS = 50_000


def job_of(d: Delegation) -> AcceptanceJob | None:
    if not d.acceptance_tests:
        return None
    task = d.request.work.text[:_TASK_CHARACTERS]
    return AcceptanceJob(sets=d.acceptance_tests, task=task, struck=d.struck_tests, shown=d.shown_cases)
