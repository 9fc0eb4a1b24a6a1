"""Finds the home. Every command does this first, so this module has few imports."""

import os


def home_path() -> str:
    if named := os.environ.get("IDKMESH_HOME"):
        return os.path.expanduser(named)  # noqa: PTH111
    from platformdirs import user_data_dir

    return user_data_dir("idkmesh")
