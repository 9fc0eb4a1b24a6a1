"""Installs the real agent programs from their makers' packages into a cache, so that tests never run the machine's
own.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

NPM = {
    "claude-code": "@anthropic-ai/claude-code@2.1.358",
    "codex": "@openai/codex@0.177.4",
    "gemini-cli": "@google/gemini-cli@0.72.0",
    "opencode": "opencode-ai@1.19.5",
    "qwen-code": "@qwen-code/qwen-code@0.24.4",
    "copilot-cli": "@github/copilot@1.0.102",
}
NEED_NODE_22 = ("qwen-code", "copilot-cli")
PYPI = {"aider": "aider-chat==0.86.2", "mini-swe-agent": "mini-swe-agent==2.4.6"}


def installed(driver):
    """Install the agent if needed. Returns a folder for PATH that holds this agent's program and no other agent."""
    package = (NPM | PYPI)[driver]
    prefix = user_cache_path("idkmesh-test-agents", ensure_exists=True) / package.replace("/", "-")
    path = os.environ["PATH"]
    if driver in NEED_NODE_22:
        path = f"{_node_22(prefix.parent / 'node-22')}:{path}"
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            for command in _installation(driver, package, prefix):
                subprocess.run(command, check=True, stdin=subprocess.DEVNULL, env=os.environ | {"PATH": path})
            (prefix / "complete").touch()
        # Link node here instead of putting its folder on PATH, since that folder may hold the machine's own agents.
        if driver in NPM and not (prefix / "bin/node").exists():
            (prefix / "bin/node").symlink_to(Path(shutil.which("node", path=path)).resolve())
    return prefix / "bin"


def _node_22(prefix):
    """Install Node 22 from conda-forge, and return the folder of its programs."""
    from rattler import VirtualPackage, install, solve

    async def create():
        records = await solve(["conda-forge"], ["nodejs 22.*"], virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=False)

    with FileLock(f"{prefix}.lock"):
        if not (prefix / "bin/npm").exists():
            asyncio.run(create())
    return prefix / "bin"


def _installation(driver, package, prefix: Path):
    if driver in NPM:
        return [["npm", "install", "--global", "--no-audit", "--no-fund", "--prefix", prefix, package]]
    return [[sys.executable, "-m", "venv", prefix], [prefix / "bin/pip", "install", "--quiet", package]]
