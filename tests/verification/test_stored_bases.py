import os

from idkmesh.service.admin.housekeeping import prune_baselines
from tests.verifier_cases.project import Project


async def test_the_results_of_a_base_are_kept_while_they_are_used(tmp_path):
    project = Project.make(tmp_path, {"a": ""}, "true")
    await project.baseline()
    folder = project.host.home.folder("baselines")
    (stored,) = folder.glob("*/*.json")

    os.utime(stored, (0, 0))
    await project.baseline()
    assert prune_baselines(folder) == 0

    os.utime(stored, (0, 0))
    assert prune_baselines(folder) > 0 and not any(folder.iterdir())
    assert not (await project.baseline()).checks[0].cached
