import asyncio
import subprocess
import sys

import pytest

from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution import programs
from idkmesh.execution.programs import pinned


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def no_build(tmp_path, monkeypatch):
    """A local conda channel with no packages."""
    (tmp_path / "channel/noarch").mkdir(parents=True)
    (tmp_path / "channel/noarch/repodata.json").write_text('{"packages": {}}')
    monkeypatch.setattr(programs, "CHANNEL", (tmp_path / "channel").as_uri())
    monkeypatch.setenv("PATH", str(tmp_path))


async def test_with_no_build_the_program_on_path_is_used(no_build, tmp_path):
    (tmp_path / "temporal").touch(0o755)
    assert await pinned("temporal") == tmp_path / "temporal"


async def test_without_a_build_or_a_program_on_path_the_error_says_how_to_install_it(no_build):
    with pytest.raises(IdkmeshError, match=r"temporalio-cli 1\.7\.0.*install the Temporal CLI"):
        await pinned("temporal")


@pytest.mark.long
async def test_an_interrupted_install_and_racing_ones_end_in_one_working_program(tmp_path, capfd):
    interrupted = asyncio.create_task(pinned("bwrap"))
    while not list(tmp_path.glob("cache/idkmesh/programs/*.partial")) and not interrupted.done():
        await asyncio.sleep(0.005)
    interrupted.cancel()
    await asyncio.wait([interrupted])

    (program,) = set(await asyncio.gather(*(pinned("bwrap", progress=True) for _ in range(3))))
    output = capfd.readouterr()
    assert (output.out, output.err.count("Fetching bubblewrap")) == ("", 1)
    assert program.is_relative_to(tmp_path / "cache")
    assert subprocess.check_output([program, "--version"], text=True) == "bubblewrap 0.11.1\n"

    again = (
        "import asyncio, sys; from idkmesh.execution.programs import pinned;"
        "print(asyncio.run(pinned('bwrap')), 'rattler' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", again], text=True) == f"{program} False\n"
