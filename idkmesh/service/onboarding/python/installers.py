"""The commands that install a project in `.venv`, with uv, Poetry or pip, whichever the project uses."""

import shlex
from collections.abc import Iterable

from idkmesh.service.onboarding.files import table
from idkmesh.service.onboarding.plan import Context, ProjectPlan
from idkmesh.service.onboarding.python.needs import (
    Needs,
    inputs_of,
    loose_dependencies,
    name_in,
    needs_of,
    runtime_files,
    valid_requirements,
)
from idkmesh.service.onboarding.python.package import Package

ACTIVATE = ". .venv/bin/activate"

_UV_PIP = "uv pip install"
_PIP = ".venv/bin/python -m pip install"
MAKES_THE_VIRTUALENV = {"uv venv": _UV_PIP, "python3 -m venv .venv": _PIP}
"""The steps that make `.venv`, each with the command that installs packages in it afterwards."""
_UV_SETTINGS = {"workspace", "sources", "index", "dev-dependencies", "default-groups", "package"}
"""If `[tool.uv]` has one of these keys, only `uv sync` installs the project correctly."""


def installation(package: Package, tools: list[str], context: Context) -> ProjectPlan:
    """The plan that installs the project and `tools`: the test runner and plugins, which the project may not list."""
    files, install = package.files, _pip
    if "uv.lock" in files or _UV_SETTINGS & table(package.tool("uv")).keys():
        install = _uv_sync
    elif "poetry.lock" in files or {"dependencies", "group"} & table(package.tool("poetry")).keys():
        install = _poetry
    built = [member for member in package.members if member.needs_building]
    return install(package, needs_of(package), [*tools, *_build_tools(built)], context)


def _uv_sync(package: Package, needs: Needs, tools: list[str], context: Context) -> ProjectPlan:
    locked = "uv.lock" in package.files
    options = ["--frozen"] * locked + ["--all-packages"] * package.is_workspace
    options += [*_each("--extra", needs.extras), *_each("--group", needs.groups)]
    options += ["--no-install-project"] * (
        "build-system" in package.pyproject and package.is_refused_by_backend
    )
    # Setup runs only on the base, so packages that need compiling are installed by `build`, which also runs on each
    # candidate.
    built = (member.name for member in package.members if member.needs_building)
    options += _each("--no-install-package", valid_requirements(built))
    return ProjectPlan(
        "Python (uv)",
        setup=(
            *_fetched("uv", context),
            "uv venv",
            # Install the project last, so that a tool which depends on it cannot replace it with a released copy.
            f"{_UV_PIP} {shlex.join([*_each('-r', needs.files), *tools])}",
            _versioned(package, context, shlex.join(["uv", "sync", "--inexact", *options])),
            *(() if locked else ("rm uv.lock",)),
        ),
        inputs=("uv.lock", *package.files.present("uv.toml"), *inputs_of(package, needs.files)),
        build=_build(package, _UV_PIP, context),
        programs=("uv" if context.has("uv") else "python3",),
    )


def _poetry(package: Package, needs: Needs, tools: list[str], context: Context) -> ProjectPlan:
    optional = [name for name in ("test", "tests") if package.tool("poetry", "group", name, "optional")]
    options = ["--no-interaction", *_each("--extras", needs.extras), *_each("--with", optional)]
    has_code = package.installable and (package.has_module_of_same_name or package.tool("poetry", "packages"))
    options += ["--no-root"] * (package.needs_building or not has_code)
    return ProjectPlan(
        "Python (Poetry)",
        setup=(
            *_fetched("poetry", context),
            "python3 -m venv .venv",  # Poetry uses an existing .venv.
            f"{_PIP} {shlex.join(tools)}",
            _versioned(package, context, shlex.join(["poetry", "install", *options])),
            *(() if "poetry.lock" in package.files else ("rm poetry.lock",)),
        ),
        inputs=("poetry.lock", *package.files.present("poetry.toml"), *inputs_of(package, ())),
        build=_build(package, _PIP, context),
        programs=("python3",),
    )


def _pip(package: Package, needs: Needs, tools: list[str], context: Context) -> ProjectPlan:
    # uv is many times faster, but does not read pip's index settings.
    by_uv = context.has("uv") and not context.pip_has_own_index
    install = _UV_PIP if by_uv else _PIP
    itself = f".[{','.join(needs.extras)}]" if needs.extras else "."
    # Install a package that needs compiling as a copy. An editable install would compile in place, and leave the
    # base's binaries among the sources.
    target = [itself] if package.needs_building else ["-e", itself] if package.installable else []
    files = list(dict.fromkeys([*runtime_files(package), *needs.files]))
    # Install files with hashes separately: if one requirement has a hash, pip demands one for all in that command.
    hashed = [path for path in files if "--hash" in package.files.text(path)]
    listed = [*loose_dependencies(package, needs.extras), *needs.requirements]
    named = set(map(name_in, listed))
    # Install the rest in one command, so that a tool which depends on the project gets this checkout and not a
    # release.
    wanted = [*target, *_each("--group", needs.groups), *_each("-r", (f for f in files if f not in hashed))]
    wanted += [*listed, *(tool for tool in tools if tool not in named)]
    return ProjectPlan(
        "Python (uv pip)" if by_uv else "Python (pip)",
        setup=(
            "uv venv" if by_uv else "python3 -m venv .venv",
            *([f"{_PIP} 'pip>=25.1'"] if needs.groups and not by_uv else []),
            *([f"{install} {shlex.join(_each('-r', hashed))}"] if hashed else []),
            _versioned(package, context, f"{install} {shlex.join(wanted)}"),
        ),
        inputs=tuple(inputs_of(package, files)),
        build=_build(package, install, context),
        programs=("uv" if by_uv else "python3",),
    )


def _build(package: Package, install: str, context: Context) -> tuple[str, ...]:
    top = len(package.files.folder)
    folders = [each.files.folder[top:].strip("/") for each in package.members if each.needs_building]
    if not folders:
        return ()
    targets = shlex.join(_each("-e", (f"./{folder}" if folder else "." for folder in folders)))
    again = "--reinstall --offline" if install == _UV_PIP else "--force-reinstall --no-index"
    return ACTIVATE, _versioned(
        package, context, f"{install} {again} --no-deps --no-build-isolation {targets}"
    )


def _build_tools(packages: Iterable[Package]) -> list[str]:
    """The build requirements, for setup to install. `build` has no network, so it cannot fetch them itself."""
    tools = valid_requirements(tool for package in packages for tool in package.build_requirements)
    asked_for_later = {"hatchling": "editables", "meson": "ninja", "scikit": "ninja", "setuptools": "wheel"}
    later = [extra for tool in tools for name, extra in asked_for_later.items() if tool.startswith(name)]
    return list(dict.fromkeys(tools + later))


def _fetched(tool: str, context: Context) -> tuple[str, ...]:
    """Commands that install uv or Poetry in ~/.local/bin, on the sandbox's PATH, if this machine lacks the tool."""
    if context.has(tool):
        return ()
    folder = f"~/.local/{tool}"
    return (
        f"python3 -m venv {folder}",
        f"{folder}/bin/pip install {tool}",
        "mkdir -p ~/.local/bin",
        f"ln -sf ../{tool}/bin/{tool} ~/.local/bin/",
    )


def _versioned(package: Package, context: Context, command: str) -> str:
    settings = dict.fromkeys(
        member.version_setting for member in package.members if not context.has_version_tag
    )
    return " ".join([*filter(None, settings), command])


def _each(option: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (option, f"./{value}" if value[:1] == "-" else value)]
