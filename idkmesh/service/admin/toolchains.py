"""Starts a project's toolchains in the sandbox, and compares their versions with those that the user's shell gets."""

import asyncio
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.project import ProjectPolicy
from idkmesh.execution.git import Repository
from idkmesh.execution.git.process import split_records
from idkmesh.execution.host import Host
from idkmesh.execution.output import tail
from idkmesh.execution.sandbox import Launch, read_untrusted_file
from idkmesh.execution.sandbox.toolchains import with_mise_shims
from idkmesh.service.admin.environment import RESTART, service_environment
from idkmesh.util.aio import gather_or_cancel
from idkmesh.util.files import expanded

_SECONDS = 60
_MAX_BYTES = 256 * 1024
_TOOLCHAINS = {
    # The command that prints a toolchain's version, and the programs that need the toolchain.
    "python3 --version": "python3?|pip|pytest|poetry",
    "node --version": "node|npm|npx|pnpm|yarn",
    "bun --version": "bun",
    "go version": "go",
    "rustc --version": "cargo",
    "ruby --version": "ruby|bundle|rake|rspec",
    "php --version": "php|composer|phpunit",
    "java -version": "java|mvn|mvnw|gradle|gradlew",
    "cmake --version": "cmake",
    "meson --version": "meson",
}
_VERSION_FILES = (
    ".tool-versions", "mise.toml", ".mise.toml", "mise/config.toml", ".mise/config.toml", ".config/mise.toml",
    ".config/mise/config.toml", "mise.local.toml", ".mise.local.toml", ".python-version", ".node-version", ".nvmrc",
    ".ruby-version", ".go-version", ".java-version", "rust-toolchain", "rust-toolchain.toml",
)  # fmt: skip
_PINS = {"node": (".nvmrc", ".node-version"), "ruby": (".ruby-version",), "python3": (".python-version",)}
_MANAGERS_NAMES = {"node": "node|nodejs", "python3": "python", "go": "go|golang", "rustc": "rust"}
_INSTALLS_TOOLCHAINS = re.compile(r"\b(mise|asdf|pyenv|rbenv|nvm|rustup( toolchain)?) install\b")
_NO_DOWNLOADS = {
    **dict.fromkeys(("MISE_AUTO_INSTALL", "MISE_NOT_FOUND_AUTO_INSTALL", "RUSTUP_AUTO_INSTALL"), "0"),
    "MISE_OFFLINE": "1",
    "GOTOOLCHAIN": "local",
}
_NAMES_A_PROGRAM = re.compile(r"\bpath *[:=]|\.\./|(?m:^\s*/)")
"""A version file can point a version manager at a program in the repository, which must not run unconfined."""


async def toolchain_faults(
    host: Host, repository: Repository, policy: ProjectPolicy, *, with_pins: bool = False
) -> list[str]:
    """A message, with the remedy, for each toolchain that does not start in the sandbox or has another version.

    `with_pins` adds each version that a file such as .nvmrc asks for, and that the shell does not have either.
    """
    commands = list(_version_commands(policy))
    if not commands:
        return []
    root, tracked = (
        repository.root,
        split_records(await repository.git("ls-files", "-z", "--", *_VERSION_FILES)),
    )
    contents = {name: read_untrusted_file(root, name, _MAX_BYTES) for name in _VERSION_FILES}
    files = {
        name: content.decode(errors="replace") for name, content in contents.items() if content is not None
    }
    is_safe = not any(map(_NAMES_A_PROGRAM.search, files.values()))
    if service := service_environment(host.home):
        service["PATH"] = os.pathsep.join(with_mise_shims(service.get("PATH", os.defpath).split(os.pathsep)))

    async def fault(command: list[str]) -> str | None:
        name = command[0]
        starts, inside = await _in_sandbox(
            host, root, policy, command, {n: files[n] for n in files if n in tracked}
        )
        if not starts:
            return f"`{name}` does not start in the sandbox: {inside}\nInstall the version that the project asks for."
        shell = await asyncio.to_thread(_on_host, command, root, os.environ) if is_safe else None
        if (
            shell
            and shell != inside
            and not any(key == "PATH" or key.endswith("_VERSION") for key in policy.env)
        ):
            untracked = ", ".join(sorted(files.keys() - set(tracked)))
            reason = f"Git does not track {untracked}, so no checkout has it. " if untracked else ""
            return (
                f"`{name}` is {shell} in this shell, but {inside} in the sandbox. {reason}Commit a version file at the "
                "top of the repository, such as mise.toml or .tool-versions, or make that version your global one."
            )
        if (
            shell
            and service
            and (other := await asyncio.to_thread(_on_host, command, root, service)) != shell
        ):
            return f"`{name}` is {shell} in this shell, but {other or 'missing'} for the running service. {RESTART}"
        # mise falls back on the system's program if the version that the project asks for is not installed.
        of_mise = {path: text for path, text in files.items() if "mise" in path or path == ".tool-versions"}
        return _unmet_pin(name, inside, files if with_pins else of_mise if shutil.which("mise") else {})

    with suppress(IdkmeshError):  # A sandbox that does not work at all is reported elsewhere.
        return [each for each in await gather_or_cancel(*map(fault, commands)) if each]
    return []


def _version_commands(policy: ProjectPolicy) -> Iterator[list[str]]:
    """The version commands of the host's toolchains that the project uses, and that its setup does not install."""
    if _INSTALLS_TOOLCHAINS.search(policy.setup or ""):
        return
    tests = (check.run for check in policy.checks.values() if not check.lint)
    lines = "\n".join([policy.setup or "", policy.build or "", *tests])
    for command, users in _TOOLCHAINS.items():
        name = command.split()[0]
        is_from_uv = name == "python3" and re.search(r"\buv ", lines)
        if (
            re.search(rf"(?<![\w.-])(?<!bin/)({users})(?![\w./-])", lines)
            and not is_from_uv
            and shutil.which(name)
        ):
            yield command.split()


def _unmet_pin(name: str, version: str, files: Mapping[str, str]) -> str | None:
    """Compare major versions for Node, and major and minor versions otherwise."""
    tool = _MANAGERS_NAMES.get(name, name)
    for path, text in files.items():
        before = r"\A\s*(?:v|ruby-)?" if path in _PINS.get(name, ()) else rf"(?m)^(?:{tool})[ ='\"]+"
        wanted = re.search(before + r"(\d+(\.\d+)?)", text)
        parts = wanted[1].split(".")[: 1 if name == "node" else 2] if wanted else []
        if version.split(".")[: len(parts)] != parts:
            return (
                f"{path} asks for {name} {'.'.join(parts)}, but the checks got {version}. Install that version, "
                "and run `idkmesh check` from a shell that has it."
            )
    return None


async def _in_sandbox(
    host: Host, root: Path, policy: ProjectPolicy, command: list[str], files: Mapping[str, str]
) -> tuple[bool, str]:
    """Whether the command succeeds in a folder with these version files, and its version or else its output."""
    with tempfile.TemporaryDirectory(dir=host.home.folder("checking")) as name:
        checkout, home, log = Path(name, "checkout"), Path(name, "home"), Path(name, "log")
        checkout.mkdir()
        home.mkdir()
        for path, text in files.items():
            (checkout / path).parent.mkdir(parents=True, exist_ok=True)
            (checkout / path).write_text(text)
        launch = Launch(
            command=["sh", "-c", " ".join(command)],
            checkout=checkout,
            home=home,
            log=log,
            timeout_seconds=_SECONDS,
            env=_NO_DOWNLOADS | policy.env,
            read=tuple(map(expanded, host.config.grants.read)),
            hide=(host.home.root, root),
        )
        ended = await (await host.sandbox()).run(launch)
        output = tail(log, 2000)
    return (True, _version(output)) if ended.code == 0 else (False, " ".join(output.split())[:400])


def _on_host(command: list[str], folder: Path, environ: Mapping[str, str]) -> str | None:
    """The version that a shell with these variables gets in the folder. None if that is unknown.

    An active virtualenv, or any other program inside the repository, is not run.
    """
    folders = environ.get("PATH", os.defpath).split(os.pathsep)
    outside = (
        each for each in folders if each[:1] == "/" and not Path(each).resolve().is_relative_to(folder)
    )
    path = os.pathsep.join(each for each in outside if not Path(each, "../pyvenv.cfg").exists())
    with suppress(OSError, subprocess.SubprocessError):
        env = {**environ, **_NO_DOWNLOADS, "PATH": path, "PWD": str(folder)}
        done = subprocess.run(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        )
        return _version((done.stderr + done.stdout).decode(errors="replace"))
    return None


def _version(output: str) -> str:
    lines = (line for line in output.splitlines() if not re.match(r"(?i)mise |Picked up|info:|warn", line))
    found = re.search(r"\d+\.\d+(\.\d+)?", "\n".join(lines))
    return found[0] if found else "of an unknown version"
