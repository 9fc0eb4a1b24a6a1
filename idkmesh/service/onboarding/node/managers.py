"""The install commands of npm, pnpm, Yarn and Bun. None of them writes a lock file."""

import re
from dataclasses import dataclass

from idkmesh.service.onboarding.files import Files, string

_PINNED = re.compile(r"(npm|pnpm|yarn|bun)@(\d+\.\d+\.\d+)", re.ASCII)
_BUN_LOCKS = ("bun.lock", "bun.lockb")
_PNPM_OF_LOCK = {"5": "7", "6": "8"}
_PNPM, _YARN_CLASSIC, _YARN = "10", "1", "4"


@dataclass(frozen=True)
class Manager:
    """A Node package manager: its lock file, its install command, and the npm package that provides it."""

    name: str
    lock: str
    install: str
    package: str

    @property
    def fetch(self) -> str:
        """The command that installs this package manager in ~/.local/bin, which is on the sandbox's PATH."""
        return f"npm install --global --prefix ~/.local {self.package}"

    def run_tests(self, arguments: str = "") -> str:
        separator = "-- " if arguments and self.name == "npm" else ""
        # `bun test` is Bun's own runner, and ignores the script.
        return f"{self.name}{' run' * (self.name == 'bun')} test {separator}{arguments}".strip()


def manager_of(files: Files) -> Manager:
    pinned = _PINNED.match(string(files.json("package.json"), "packageManager"))
    name, version = pinned.groups() if pinned else ("", "")
    if name == "pnpm" or (not name and ("pnpm-lock.yaml" in files or "pnpm-workspace.yaml" in files)):
        return _pnpm(files, version)
    if name == "yarn" or (not name and "yarn.lock" in files and "package-lock.json" not in files):
        return _yarn(files, version)
    if name == "bun" or (not name and files.present(*_BUN_LOCKS) and "package-lock.json" not in files):
        locks = files.present(*_BUN_LOCKS)
        install = f"bun install {'--frozen-lockfile' if locks else '--no-save'}"
        return Manager("bun", (*locks, *_BUN_LOCKS)[0], install, f"bun@{version or 1}")
    lock = "npm-shrinkwrap.json" if "npm-shrinkwrap.json" in files else "package-lock.json"
    install = "npm ci" if lock in files else "npm install --no-package-lock"
    return Manager("npm", lock, f"{install} --no-audit --no-fund", "npm")


def _pnpm(files: Files, version: str) -> Manager:
    lock = "pnpm-lock.yaml"
    written_by = re.match(r"lockfileVersion: '?(\d+)", files.text(lock))
    version = version or _PNPM_OF_LOCK.get(written_by[1] if written_by else "", _PNPM)
    option = "--frozen-lockfile" if lock in files else "--no-lockfile"
    return Manager("pnpm", lock, f"pnpm install {option}", f"pnpm@{version}")


def _yarn(files: Files, version: str) -> Manager:
    lock = "yarn.lock"
    classic = version.startswith("1.") if version else "__metadata:" not in files.text(lock)
    if classic:
        option = "--frozen-lockfile" if lock in files else "--no-lockfile"
        return Manager("yarn", lock, f"yarn install {option}", f"yarn@{version or _YARN_CLASSIC}")
    return Manager("yarn", lock, "yarn install --immutable", f"@yarnpkg/cli-dist@{version or _YARN}")
