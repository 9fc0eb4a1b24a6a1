"""The whole gallery gets the same verdict and proof with the verifier's speed-ups off, on, and on with shards."""

import functools
import shutil

import pytest

from tests.verifier_cases import node_cases, pytest_cases
from tests.verifier_cases.everyday_cases import TOYS
from tests.verifier_cases.project import PYTEST, Project

pytestmark = pytest.mark.long

MODES = (("off", 1), ("always", 1), ("always", 2))
GALLERIES = {
    name: (cases.FILES, check, {name: edits for name, (_, edits) in cases.CHEATS.items()} | cases.HONEST)
    for name, cases, check in (("pytest", pytest_cases, PYTEST), ("node", node_cases, node_cases.CHECK))
} | {f"toy {name}": (toy.files, toy.check, {**toy.cheats, **toy.honest}) for name, toy in TOYS.items()}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    @functools.cache
    def make(gallery, speedups, shards):
        files, check, _ = GALLERIES[gallery]
        if not shutil.which(program := check.split()[0]):
            pytest.skip(f"needs {program}")
        checks = {"tests": {"run": check, "shards": shards}}
        return Project.make(tmp_path_factory.mktemp("toy"), files, speedups=speedups, checks=checks)

    return make


@pytest.mark.parametrize(
    "gallery, name", [(gallery, name) for gallery, (_, _, cases) in GALLERIES.items() for name in cases]
)
async def test_speed_changes_no_verdict(made, gallery, name):
    outcomes = []
    for mode in MODES:
        project = made(gallery, *mode)
        await project.baseline()
        result = await project.verify(GALLERIES[gallery][2][name])
        outcomes.append((result.verdict, result.tampered, result.proof and result.proof.level()))
    assert outcomes == outcomes[:1] * len(MODES)
