"""Acceptance tests in the dispatcher's comment."""

import pytest

from idkmesh.policy.forge.acceptance_blocks import acceptance_blocks
from tests.support.mesh import TASK


@pytest.mark.parametrize(
    "opening",
    [
        "```tests/test_a.py",
        "```python tests/test_a.py",
        "```python:tests/test_a.py",
        '```python title="tests/test_a.py"',
        "`tests/test_a.py`:\n\n```python",
        "```python\n# tests/test_a.py",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_block_with_a_path_is_an_acceptance_test(opening, newline):
    remarks = "Not calc.py:\n```python\nx = 1\n```\n> ```tests/test_b.py\n> quoted\n> ```\n"
    comment = f"/idkmesh run\n{opening}\nassert f()\n```\n{remarks}".replace("\n", newline)
    [(path, text)] = acceptance_blocks(comment)
    assert path == "tests/test_a.py" and text.endswith("assert f()\n")


@pytest.mark.long
def test_a_comment_hides_its_test_from_the_agent_and_can_add_it_to_the_pull_request(scenario):
    policy = '[checks.tests]\nrun = "for test in tests/*.sh; do sh $test || exit 1; done"\n'
    scenario.repo.push("main", {"idkmesh.toml": policy, "tests/old.sh": "true\n"})
    issue = scenario.repo.open_issue(TASK, "It should be right.")
    issue.comment("/idkmesh run\n```sh tests/old.sh\ntrue\n```")
    assert scenario.says(issue, "the base has it") is None
    issue.comment("/idkmesh run\n```sh tests/hidden.sh\ngrep -qx right value.txt\n```")
    d = scenario.offers(issue)
    assert "grep" not in d.request.work.text and "Independent proof" in scenario.status(issue)
    assert "/idkmesh add-tests" in scenario.status(issue)
    scenario.passes(8)
    issue.comment("/idkmesh add-tests")
    pull = scenario.approve(issue, runs=2)
    pull.merge(squash=True)
    assert scenario.repo.read("tests/hidden.sh") == "grep -qx right value.txt"
