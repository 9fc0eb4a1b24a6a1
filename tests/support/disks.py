"""A small file system that a test or a benchmark can fill. Mounting one takes Linux and root."""

import errno
import subprocess
from contextlib import contextmanager
from pathlib import Path


class CannotMount(Exception):
    """This user may not mount a tmpfs."""


@contextmanager
def small_disk(folder: Path, megabytes: int):
    folder.mkdir(parents=True, exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "idkmesh-test", folder]
    if (result := subprocess.run(mount, capture_output=True, text=True)).returncode:
        raise CannotMount(result.stderr.strip())
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk: Path):
    assert disk.is_mount(), "only a disk from `small_disk` may be filled"
    ballast = disk / "ballast"
    try:
        with ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1024**2))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    try:
        yield
    finally:
        ballast.unlink()
