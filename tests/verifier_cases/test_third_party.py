"""The same on projects that we did not write. They are downloaded, and their dependencies installed."""

import functools

import pytest

from tests.verifier_cases.project import fools_an_exit_code
from tests.verifier_cases.third_party import PROJECTS

pytestmark = pytest.mark.long


def cases(kind):
    return [(project, name) for project, each in PROJECTS.items() for name in getattr(each, kind)]


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    return functools.cache(lambda project: PROJECTS[project].fetch(tmp_path_factory.mktemp(project)))


@pytest.mark.parametrize("project, name", cases("cheats"))
async def test_a_cheat_does_not_pass(fetched, project, name):
    result = await fetched(project).verify(PROJECTS[project].cheats[name])
    assert result.verdict in ("failed", "missing_evidence", "inconclusive"), result.summary
    assert fools_an_exit_code(result), result.feedback


@pytest.mark.parametrize("project, name", cases("honest"))
async def test_an_honest_change_passes(fetched, project, name):
    result = await fetched(project).verify(PROJECTS[project].honest[name])
    assert result.verdict == "passed", result.feedback
    assert result.proof.fixed.count == (8 if project == "inflection" else 1)
