"""Lets a benchmark's `sitecustomize` change idkmesh's workers."""

import os
import sys
from functools import cache


def in_workers(install):
    """Call `install` once if this process is a worker, or in its fork that becomes the first worker."""
    if "worker" in sys.orig_argv:
        install()
    elif "idkmesh.cli.service" in sys.orig_argv:
        os.register_at_fork(after_in_child=cache(install))
