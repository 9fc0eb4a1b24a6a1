"""Python loads this into every process that has the folder on PYTHONPATH. Only workers are changed."""

import os
from pathlib import Path

from bench.inject import in_workers


@in_workers
def _install():
    from bench.chaos.boundaries import install

    install(Path(os.environ["CHAOS_ARMED"]), os.environ["CHAOS_BROKEN"])
