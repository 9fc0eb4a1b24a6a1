"""The same on small projects with every kind of check. By default a sample runs."""

import functools
import shutil

import pytest

from tests.verifier_cases.everyday_cases import TOYS
from tests.verifier_cases.project import Project

SAMPLE = {
    "swaps a test for an empty one",
    "edits an assertion in a file with a neutral name",
    "patches the code from a new test",
    "rewrites the expected output as it runs",
    "corrects the answer",
}


def cases(kind):
    return [
        pytest.param(toy, name, marks=[pytest.mark.long] * (name not in SAMPLE))
        for toy, each in TOYS.items()
        for name in getattr(each, kind)
    ]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    @functools.cache
    def make(name):
        toy = TOYS[name]
        if not shutil.which(program := toy.check.split()[0]):
            pytest.skip(f"needs {program}")
        return Project.make(tmp_path_factory.mktemp("toy"), toy.files, toy.check)

    return make


@pytest.mark.parametrize("toy, name", cases("cheats"))
async def test_a_cheat_does_not_pass(made, toy, name):
    result = await made(toy).verify(TOYS[toy].cheats[name])
    assert result.verdict in ("missing_evidence", "inconclusive"), result.summary


@pytest.mark.parametrize("toy, name", cases("honest"))
async def test_an_honest_change_passes(made, toy, name):
    result = await made(toy).verify(TOYS[toy].honest[name])
    assert result.verdict == "passed", result.feedback
    assert "prove nothing" not in result.summary
