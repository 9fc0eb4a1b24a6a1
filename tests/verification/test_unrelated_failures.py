"""A failure of the base that neither the task nor the change concerns does not fail the change."""

import pytest

from idkmesh.policy.verdicts.unrelated_failures import not_in_task
from tests.verifier_cases.project import Append, Project, grounds

RED = "tests/test_dates.py::test_leap_year[2100]"
FILES = {
    "README.md": "Teh readme\n",
    "dates.py": "def is_leap(year):\n    return year % 4 == 0\n",
    "money.py": "def cents(amount):\n    return amount * 100\n",
    "limits.json": "{}",
    "test_dates.py": "from dates import is_leap\n\ndef test_century():\n    assert not is_leap(2100)\n",
    "test_money.py": "from money import cents\n\ndef test_cents():\n    assert cents(1) == 100\n",
}


@pytest.mark.parametrize(
    ("task", "is_concerned"),
    [
        ("Fix a typo in the README", False),
        ("Add a currency option, with tests", False),
        ("Leap years are wrong", True),
        ("Handle more date formats", True),
        ("Make the tests pass", True),
        ("CI is red", True),
        ("Fix the unit tests", True),
        ("Look at the failures", True),
        ("", True),
        ("`february` returns 29 too often", True),
        ("سال کبیسه اشتباه است", True),
    ],
)
def test_whether_a_task_concerns_a_failure(task, is_concerned):
    messages = {RED: "assert february(2100) == 28"}
    assert not_in_task(task, "tests", "pytest", [RED], messages) == (set() if is_concerned else {RED})


async def test_an_unrelated_red_check_makes_a_change_to_prose_inconclusive(tmp_path):
    checks = {"lint": {"run": "grep -q 400 dates.py", "paths": ["*.py"]}, "other": {"run": "true"}}
    project = Project.make(tmp_path, FILES, checks=checks)
    project.task = "Correct a typo"
    result = await project.verify({"README.md": "The readme\n"})
    assert (result.verdict, result.retryable, grounds(result)[0]) == (
        "inconclusive",
        False,
        "ignored_failures",
    )
    # Nothing tells which code a check without test results depends on.
    assert (await project.verify({"money.py": Append("# A note\n")})).verdict == "failed"


@pytest.mark.long
@pytest.mark.parametrize(
    ("edits", "verdict"),
    [
        ({"money.py": Append("\ndef euros(amount):\n    return amount\n")}, "inconclusive"),
        ({"money.py": "def cents(amount):\n    return 0\n"}, "failed"),
        ({"dates.py": Append("\nEPOCH = 1970\n")}, "failed"),
        ({"limits.json": "[]"}, "failed"),
    ],
)
async def test_a_red_test_has_to_pass_only_if_the_change_may_reach_it(tmp_path, edits, verdict):
    project = Project.make(tmp_path, FILES)
    project.task = "Support euros"
    assert (await project.verify(edits)).verdict == verdict
