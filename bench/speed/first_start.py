"""The first task in a new home, with the service down."""

import itertools
import subprocess
import sys

from bench.speed.timing import in_turn, installation, row, seconds, timed
from bench.speed.whole_job import IDENTITY, SCRIPT, fill
from tests.support.mesh import FIX, TASK, Mesh


def service_down(folder, options):
    homes = itertools.count()
    for files, rounds in ((100, 5), (50_000, 3)):
        with installation(folder / str(files), **IDENTITY) as mesh:
            fill(mesh.repo, files)

            def run(*command, env, mesh=mesh):
                return timed(subprocess.run, command, cwd=mesh.repo, env=env, check=True, capture_output=True)

            def first_task(python):
                new = Mesh(folder / f"home-{next(homes)}")
                new.configure(new.agent(FIX))
                try:
                    return run(python, "-m", "idkmesh", "run", TASK, env=new.env)
                finally:
                    run(python, "-m", "idkmesh", "down", env=new.env)

            others = (
                {"a plain script": lambda mesh=mesh: run("sh", "-c", SCRIPT, env=mesh.env)}
                if files > 100
                else {}
            )
            if options.release:
                others["the release"] = lambda: first_task(options.release)
            ours, *theirs = in_turn(rounds, lambda: first_task(sys.executable), *others.values())
            work = f"{files:,} files, the first task, service down"
            yield from [row(work, ours, *each) for each in zip(others, theirs, strict=True)] or [
                (work, seconds(ours), "", "")
            ]
