"""Installs the real agent programs from their makers' packages into a cache, so that tests never run the machine's
own.
"""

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
}
PYPI = {"aider": "aider-chat==0.86.2", "mini-swe-agent": "mini-swe-agent==2.4.6"}


def installed(driver):
    """Install the agent if needed. Returns a folder for PATH that holds this agent's program and no other agent."""
    package = (NPM | PYPI)[driver]
    prefix = user_cache_path("idkmesh-test-agents", ensure_exists=True) / package.replace("/", "-")
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            for command in _installation(driver, package, prefix):
                subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
            (prefix / "complete").touch()
        # Link node here instead of putting its folder on PATH, since that folder may hold the machine's own agents.
        if driver in NPM and not (prefix / "bin/node").exists():
            (prefix / "bin/node").symlink_to(Path(shutil.which("node")).resolve())
    return prefix / "bin"


def _installation(driver, package, prefix: Path):
    if driver in NPM:
        return [["npm", "install", "--global", "--no-audit", "--no-fund", "--prefix", prefix, package]]
    return [[sys.executable, "-m", "venv", prefix], [prefix / "bin/pip", "install", "--quiet", package]]
