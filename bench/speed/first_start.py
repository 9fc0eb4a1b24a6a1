"""The first task in a new home, with the service down."""

import itertools
import subprocess
import sys

from bench.speed.timing import in_turn, installation, installation_of, row, seconds, timed
from bench.speed.whole_job import IDENTITY, SCRIPT, fill
from tests.support.mesh import TASK


def service_down(folder, options):
    homes = itertools.count()
    for files, rounds in ((100, 9), (50_000, 5)):
        with installation(folder / str(files), **IDENTITY) as mesh:
            fill(mesh.repo, files)

            def script(mesh=mesh):
                place = {"cwd": mesh.repo, "env": mesh.env}
                return timed(subprocess.run, ["sh", "-c", SCRIPT], **place, check=True, capture_output=True)

            def first_task(python, mesh=mesh):
                with installation_of(python, folder / f"home-{next(homes)}") as new:
                    return timed(new.cli, "run", TASK, cwd=mesh.repo)

            others = {"a plain script": script} if files > 100 else {}
            if options.release:
                others["the release"] = lambda: first_task(options.release)
            ours, *theirs = in_turn(rounds, lambda: first_task(sys.executable), *others.values())
            work = f"{files:,} files, the first task, service down"
            yield from [row(work, ours, *each) for each in zip(others, theirs, strict=True)] or [
                (work, seconds(ours), "", "")
            ]
