"""Installs the native programs that idkmesh needs from conda-forge, once."""

import asyncio
import os
import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import platformdirs

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError

CHANNEL = "conda-forge"
STALLED_SECONDS = 60


@dataclass(frozen=True)
class Pin:
    """A conda-forge package at one version, and how to install the program by hand if the download fails."""

    package: str
    version: str
    by_hand: str


PINS = {
    "temporal": Pin("temporalio-cli", "1.7.0", "install the Temporal CLI (`brew install temporal`)"),
    "bwrap": Pin("bubblewrap", "0.11.1", "install your system's `bubblewrap` package"),
}


async def pinned(name: Literal["temporal", "bwrap"], progress: bool = False) -> Path:
    """The path of a program's pinned build, installed on first use. If that fails, the program on PATH."""
    pin = PINS[name]
    prefix = _cache() / f"{pin.package}-{pin.version}-{sys.platform}-{platform.machine()}"
    program = prefix / "bin" / name
    if program.exists():
        return program
    try:
        await install_once(pin, program, progress)
    except Exception as error:  # Rattler's errors share no base class.
        if found := shutil.which(name):
            return Path(found)
        cause = " ".join(str(error).split())
        raise IdkmeshError(
            f"Could not install {pin.package} {pin.version} from {CHANNEL}: {cause}. Check the network, "
            f"HTTPS_PROXY and SSL_CERT_FILE, or {pin.by_hand} so that `{name}` is on PATH.",
            FailureCode.CONFIGURATION_ERROR,
        ) from error
    return program


def _cache() -> Path:
    chosen = os.environ.get("XDG_CACHE_HOME")
    return (Path(chosen, "idkmesh") if chosen else platformdirs.user_cache_path("idkmesh")) / "programs"


async def install_once(pin: Pin, program: Path, progress: bool) -> None:
    """Install into a temporary folder and rename it, so an interrupted install is never taken as complete."""
    from filelock import AsyncFileLock

    prefix = program.parent.parent
    prefix.parent.mkdir(parents=True, exist_ok=True)
    async with AsyncFileLock(f"{prefix}.lock"):
        if program.exists():
            return
        work = Path(f"{prefix}.partial")
        for leftover in (work, prefix):
            await asyncio.to_thread(shutil.rmtree, leftover, ignore_errors=True)
        try:
            await _download(pin, work, prefix, progress)
            (work / "prefix").rename(prefix)
        finally:
            await asyncio.to_thread(shutil.rmtree, work, ignore_errors=True)


async def _download(pin: Pin, work: Path, prefix: Path, progress: bool) -> None:
    import rattler
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress

    # "system" makes the download trust the host's CA certificates, including SSL_CERT_FILE. Proxy settings come from
    # the environment.
    config = rattler.Config.from_toml('tls-root-certs = "system"')
    client = rattler.Client.from_config(config, timeout=STALLED_SECONDS)
    with Progress(
        "{task.description}",
        BarColumn(),
        DownloadColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
        disable=not progress,
    ) as bar:
        task = bar.add_task(f"Fetching {pin.package} {pin.version} (once)", total=None)
        records = await rattler.solve(
            [CHANNEL],
            [f"{pin.package} =={pin.version}"],
            gateway=rattler.Gateway(cache_dir=work / "index", client=client),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        bar.update(task, total=sum(record.size or 0 for record in records))
        received: list[int] = []

        class Reporter(rattler.InstallerReporter):
            def on_download_start(self, cache_entry: int) -> int:
                received.append(0)
                return len(received) - 1

            def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
                received[download_idx] = progress
                bar.update(task, completed=sum(received))

        await rattler.install(
            records,
            work / "prefix",
            alternative_target_prefix=prefix,
            cache_dir=work / "packages",
            client=client,
            show_progress=False,
        )
