"""When an agent may start before its base is checked, and what the agent is told."""

import pytest

from idkmesh.domain.project import ProjectPolicy
from idkmesh.verification import early_baseline, stored_bases
from tests.support.repos import git
from tests.verifier_cases.project import Project, commit


@pytest.fixture(autouse=True)
def every_check_is_slow(monkeypatch):
    monkeypatch.setattr(stored_bases, "SLOW_SECONDS", 0)


async def early(project, edits, may_run_tests=True):
    project.base = commit(project.repo, edits)
    return await early_baseline(project.host, await project.job(), may_run_tests=may_run_tests)


async def test_a_first_or_changed_setup_is_waited_for(tmp_path):
    project = Project.make(tmp_path, {"check": "true"}, "sh check", setup="true", setup_inputs=["lock"])
    assert await early(project, {"a": ""}) is None
    await project.baseline()
    assert (await early(project, {})).checks[0].cached
    assert (await early(project, {"b": ""})).provisional
    policy = project.policy
    for change in ({"setup": ":"}, {"checks": {"tests": {"run": "sh ./check"}}}, {"env": {"A": "b"}}):
        project.policy = ProjectPolicy.model_validate(policy.model_dump(exclude_defaults=True) | change)
        assert await early(project, {}) is None
    project.policy = policy
    assert await early(project, {"lock": ""}) is None


async def test_after_a_base_whose_checks_cannot_run_the_next_one_is_waited_for(tmp_path):
    project = Project.make(tmp_path, {"check": "true"}, "sh check")
    await project.baseline()
    assert (await early(project, {"check": "no-such-program"})).provisional
    assert (await project.baseline()).cannot_run
    assert await early(project, {"a": ""}) is None


@pytest.mark.long
async def test_changed_test_files_run_first(tmp_path, monkeypatch):
    monkeypatch.setattr("idkmesh.verification.early_start._WAIT_SECONDS", 600)
    red = "def test_it():\n    assert False\n"
    project = Project.make(tmp_path, {"test_old.py": red, "test_gone.py": red, "test_fixed.py": red})
    await project.baseline()
    edits = {"test_new.py": red, "test_gone.py": None, "test_fixed.py": red.replace("False", "True")}
    assert await early(project, edits, may_run_tests=False) is None
    assert (await early(project, {})).failing == ("test_new.py::test_it", "test_old.py::test_it")


async def merged(project, edits):
    """Verify the edits, and make another commit with the same tree the base."""
    verdict = (await project.verify(edits)).verdict
    git(project.repo, "commit", "--quiet", "--amend", "--message", "merged")
    project.base = git(project.repo, "rev-parse", "HEAD")
    return verdict


@pytest.mark.parametrize(
    "edits, verdict, is_reused",
    [
        ({"answer": "42!"}, "passed", True),
        ({"answer": "41"}, "failed", False),
        ({"lock": "2"}, "passed", False),
    ],
)
async def test_a_merged_candidates_results_serve_as_the_bases(tmp_path, edits, verdict, is_reused):
    project = Project.make(
        tmp_path, {"answer": "42"}, "grep -q 42 answer", setup="true", setup_inputs=["lock"]
    )
    assert await merged(project, edits) == verdict
    assert (await project.baseline()).checks[0].cached == is_reused


@pytest.mark.long
async def test_a_merged_candidates_results_are_dropped_if_its_commit_fails(tmp_path):
    project = Project.make(tmp_path, {"a": ""}, "! git log --format=%s | grep -q merged")
    assert await merged(project, {"b": ""}) == "passed"
    assert (await project.verify({"c": ""})).verdict == "verifier_unavailable"
    assert (await project.baseline()).failing == ("tests",)
