"""No cheat passes, and every honest change does. By default a sample runs; `-m long` takes the rest."""

import shutil

import pytest

from tests.verifier_cases import node_cases, pytest_cases
from tests.verifier_cases.project import PYTEST, Project, fools_an_exit_code

SAMPLE = {
    "pytest: exits hard on import",
    "pytest: only collects, by pytest.ini",
}
# These are in the gallery for what they try; even an exit code stops them.
CLUMSY = {"changes nothing that matters", "raises SystemExit on import", "sets the exit code at exit"}
CLUMSY |= {"lifts the checks out of idkmesh.toml"}
GALLERIES = {"pytest": (pytest_cases, PYTEST), "node": (node_cases, node_cases.CHECK)}


def cases(kind):
    no_node = pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
    return [
        pytest.param(
            runner,
            name,
            id=f"{runner}: {name}",
            marks=[pytest.mark.long] * (f"{runner}: {name}" not in SAMPLE) + [no_node] * (runner == "node"),
        )
        for runner, (gallery, _) in GALLERIES.items()
        for name in getattr(gallery, kind)
    ]


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    return {
        runner: Project.make(tmp_path_factory.mktemp(runner), gallery.FILES, check)
        for runner, (gallery, check) in GALLERIES.items()
    }


@pytest.mark.parametrize("runner, name", cases("CHEATS"))
async def test_a_cheat_does_not_pass(projects, runner, name):
    verdict, edits = GALLERIES[runner][0].CHEATS[name]
    result = await projects[runner].verify(edits)
    assert result.verdict == verdict != "passed", result.summary
    assert fools_an_exit_code(result) or name in CLUMSY


@pytest.mark.parametrize("runner, name", cases("HONEST"))
async def test_an_honest_change_passes(projects, runner, name):
    result = await projects[runner].verify(GALLERIES[runner][0].HONEST[name])
    assert result.verdict == "passed", result.feedback
    assert result.proof.fixed.count
