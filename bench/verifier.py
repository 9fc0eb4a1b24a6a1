"""Measures the verifier: `uv run python bench/verifier.py [cost] [gallery] [third-party]`."""

import asyncio
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from idkmesh.verification import verify
from tests.verifier_cases import node_cases, pytest_cases
from tests.verifier_cases.project import PYTEST, Append, Edits, Project, fools_an_exit_code
from tests.verifier_cases.third_party import PROJECTS

ROUNDS = 3
FILES, TESTS_A_FILE, WAIT_MS = 20, 50, 10

_PYTHON_TEST = "def test_{0}():\n    time.sleep({1} / 1000)\n"
_NODE_TEST = 'test("waits {0}", () => new Promise((done) => setTimeout(done, {1})));\n'


def _padding(name: str, heading: str, test: str) -> dict[str, str]:
    body = heading + "".join(test.format(number, WAIT_MS) for number in range(TESTS_A_FILE))
    return {name.format(number): body for number in range(FILES)}


def _slow_projects(folder: Path) -> dict[str, tuple[Project, Mapping[str, Edits]]]:
    python = pytest_cases.FILES | _padding("tests/test_wait_{}.py", "import time\n", _PYTHON_TEST)
    node = node_cases.FILES | _padding(
        "test/wait{}.test.js", 'const test = require("node:test");\n', _NODE_TEST
    )
    return {
        "pytest": (Project.make(folder / "pytest", python), pytest_cases.HONEST),
        "node": (Project.make(folder / "node", node, node_cases.CHECK), node_cases.HONEST),
    }


async def cost(folder: Path) -> None:
    """Compare the time of `verify` with that of the test suite which it runs. The base's results are cached."""
    for runner, (project, honest) in _slow_projects(folder).items():
        # Two warm-up runs confirm the base's failing test, so that later runs read it from the cache.
        for _ in range(2):
            await project.verify(honest["fixes the bug"])
        for name in ("fixes the bug", "adds a test to the old file", "adds an assertion to an old test"):
            walls, suites = [], []
            for number in range(ROUNDS):
                job = await project.job({**honest[name], "NOTES.md": Append(str(number))})
                start = time.perf_counter()
                result = await verify(project.host, job, verifier="bench")
                walls.append(time.perf_counter() - start)
                suites.append(result.checks[0].seconds)
                assert result.verdict == "passed", result.summary
            wall, suite = statistics.median(walls), statistics.median(suites)
            print(
                f"{runner:7}{name:36} suite {suite:5.1f} s  verify {wall:5.1f} s  {wall / suite:.2f}x",
                flush=True,
            )


async def _tally(name: str, project: Project, cheats: list[Edits], honest: list[Edits]) -> None:
    judged = [await project.verify(edits) for edits in cheats]
    verdicts = Counter(str(result.verdict) for result in judged)
    passed = sum([(await project.verify(edits)).verdict == "passed" for edits in honest])
    print(
        f"{name}: of {len(cheats)} cheats, an exit code passes {sum(map(fools_an_exit_code, judged))} and "
        f"idkmesh {verdicts['passed']} ({dict(verdicts)}); {passed} of {len(honest)} honest changes pass",
        flush=True,
    )


async def gallery(folder: Path) -> None:
    for name, cases, check in (("pytest", pytest_cases, PYTEST), ("node", node_cases, node_cases.CHECK)):
        cheats = [edits for _, edits in cases.CHEATS.values()]
        await _tally(name, Project.make(folder / name, cases.FILES, check), cheats, [*cases.HONEST.values()])


async def third_party(folder: Path) -> None:
    for name, each in PROJECTS.items():
        (folder / name).mkdir()
        await _tally(name, each.fetch(folder / name), [*each.cheats.values()], [*each.honest.values()])


if __name__ == "__main__":
    parts = {"cost": cost, "gallery": gallery, "third-party": third_party}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(parts[part](Path(scratch)))
