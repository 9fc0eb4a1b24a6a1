"""Python loads this into every process that has the folder on PYTHONPATH. Only workers are changed."""

import os
import sys


def install():
    from bench.speed.instant import install

    install()


if "worker" in sys.orig_argv:
    install()
elif "idkmesh.cli.service" in sys.orig_argv:  # The first worker descends from a fork of this process.
    os.register_at_fork(after_in_child=install)
