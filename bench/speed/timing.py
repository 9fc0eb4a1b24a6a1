import time
from contextlib import closing, contextmanager
from statistics import median

from tests.support.mesh import FIX, Mesh


def timed(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def in_turn(rounds, *works):
    """The median time of each function. They alternate, so that a change in load affects them equally."""
    return [median(times) for times in zip(*([work() for work in works] for _ in range(rounds)), strict=True)]


def seconds(value):
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:.2f} s"


def row(work, ours, baseline, theirs):
    return work, seconds(ours), f"{baseline}: {seconds(theirs)}", f"{ours / theirs:.2f}"


@contextmanager
def installation(folder, **env):
    with closing(Mesh(folder)) as mesh:
        mesh.env |= env
        yield mesh


@contextmanager
def installation_of(python, folder):
    """An installation of whichever idkmesh `python` has. Only that version opens its home."""
    mesh = Mesh(folder, python=python)
    mesh.configure(mesh.agent(FIX))
    try:
        yield mesh
    finally:
        mesh.cli("down", cwd=folder)
