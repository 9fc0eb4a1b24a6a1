"""`idkmesh run` to a verified candidate, with an instant agent and a trivial check."""

import itertools
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil

from bench.speed.timing import in_turn, installation, installation_of, row, seconds, timed
from tests.support.mesh import CHECK, FIX, TASK
from tests.support.repos import commit_files, git

SCRIPT = f"""set -e
git worktree add -q --detach ../agent && cd ../agent && {FIX} && git add -A && git commit -qm change
git worktree add -q --detach ../check HEAD && cd ../check && grep -qx right value.txt
cd ../repo && git worktree remove ../agent && git worktree remove ../check"""
IDENTITY = {f"GIT_{who}_{what}": "bench" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
PEER_CONFIG = """version = 1
project.name = "bench"
agents.one.adapter = "fake"
agents.two.adapter = "fake"
director.agent = "one"
probes.mode = "off"
"""


def fill(repo, files):
    for number in range(files):
        (folder := repo / f"package{number // 2500}" / f"module{number // 50}").mkdir(
            parents=True, exist_ok=True
        )
        (folder / f"file{number}.py").write_text(f"def value_{number}():\n    return {number}\n" * 10)
    commit_files(repo, {".gitignore": ".orkestra/\n"})
    git(repo, "gc", "--quiet")


def side_by_side(folder, options, files, rounds):
    with installation(folder, **IDENTITY) as mesh, ExitStack() as stack:
        fill(mesh.repo, files)
        (mesh.repo / ".orkestra").mkdir()
        (mesh.repo / ".orkestra" / "config.toml").write_text(PEER_CONFIG)
        mesh.configure(mesh.agent(FIX))
        moves = itertools.count()

        def on_a_new_base(*command, version=mesh):
            def work():
                commit_files(mesh.repo, {"moved.txt": str(next(moves))})
                if not command:
                    return timed(version.cli, "run", TASK, cwd=mesh.repo)
                return timed(
                    subprocess.run, command, cwd=mesh.repo, env=mesh.env, check=True, capture_output=True
                )

            return work

        ours, others = on_a_new_base(), {"a plain script": on_a_new_base("sh", "-c", SCRIPT)}
        if options.peer:
            others["orkestra-runtime"] = on_a_new_base(options.peer, Path(__file__).with_name("peer.py"))
        if options.release:
            release = stack.enter_context(installation_of(options.release, folder / "release"))
            others["the release"] = on_a_new_base(version=release)
            others["the release"]()
        cold = ours()
        warm, *theirs = in_turn(rounds, ours, *others.values())
        for name, time in zip(others, theirs, strict=True):
            yield row(f"{files:,} files, service warm", warm, name, time)
        yield row(f"{files:,} files, the first run, service down", cold, "a plain script", theirs[0])
        shutil.rmtree(mesh.home / "repos")
        yield row(
            f"{files:,} files, no mirror or checkout, service warm", ours(), "a plain script", theirs[0]
        )


def small_repository(folder, options):
    return side_by_side(folder, options, 100, rounds=21)


def large_repository(folder, options):
    return side_by_side(folder, options, 50_000, rounds=7)


def slow_setup(folder, options):
    setup = "sleep 19; mkdir node_modules; cd node_modules; seq 5000 | xargs touch"
    with installation(folder) as mesh:
        mesh.configure(mesh.agent(FIX))
        times, moves = [], itertools.count()
        for policy in (CHECK, CHECK, f'setup = "{setup}"\nsetup_inputs = ["id.txt"]\n{CHECK}', None):
            commit_files(
                mesh.repo, {"moved.txt": str(next(moves))} | ({"idkmesh.toml": policy} if policy else {})
            )
            times.append(timed(mesh.cli, "run", TASK))
        _, plain, first, second = times
        yield (
            "the second task after a 20 s setup",
            seconds(second),
            f"with no setup: {seconds(plain)}; the first task: {seconds(first)}",
            f"{second - plain:+.2f} s",
        )


def ten_times_the_size(folder, options):
    with installation(folder) as mesh:
        mesh.configure(mesh.agent(FIX))
        mesh.run()
        worker, found = psutil.Process(mesh.json("status")["workers"][0]["pid"]), []
        for scale in (1, 10):
            files = f'for n in $(seq {10 * scale}); do seq 100 | sed "s/.*/total_& = $n/" > part_$n.py; done'
            mesh.configure(mesh.agent(f"{files}; seq {100_000 * scale}; {FIX}"))
            task = (
                f"{TASK}\n\n" + "The value in the table is off by one, as this example shows. " * 35 * scale
            )
            [time] = in_turn(3, lambda task=task: timed(mesh.cli, "run", task, "--again"))
            found.append((time, f"{seconds(time)}, worker {worker.memory_info().rss / 2**20:.0f} MB"))
        (usual, usual_words), (large, large_words) = found
        yield (
            "a 20 kB task, 10,000 changed lines, a 7 MB log",
            large_words,
            f"a tenth of each: {usual_words}",
            f"{large / usual:.2f}",
        )


def reattachment(folder, options):
    with installation(folder) as mesh:
        mesh.configure(mesh.agent("await_cue never"))
        name = mesh.start()

        def kill_and_wait():
            token, worker = mesh.working(name).runs[0].token, mesh.json("status")["workers"][0]["pid"]
            psutil.Process(worker).kill()
            return timed(mesh.until, name, lambda d: d.runs[0].token > token)

        yield (
            "`kill -9` of the worker to a new lease, worst of 5",
            seconds(max(kill_and_wait() for _ in range(5))),
            "",
            "",
        )
