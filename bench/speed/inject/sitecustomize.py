"""Python loads this into every process that has the folder on PYTHONPATH. Only workers are changed."""

from bench.inject import in_workers


@in_workers
def _install():
    from bench.speed.instant import install

    install()
