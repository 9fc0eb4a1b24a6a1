"""A Python project's lint, format and type checks, and the commands that install their tools."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from idkmesh.service.onboarding.files import items, string, strings, table
from idkmesh.service.onboarding.linters import lint_checks
from idkmesh.service.onboarding.plan import Context, ProjectPlan, is_in_side_folder
from idkmesh.service.onboarding.python.installers import ACTIVATE, MAKES_THE_VIRTUALENV
from idkmesh.service.onboarding.python.needs import name_in, valid_requirements
from idkmesh.service.onboarding.python.package import Package
from idkmesh.service.onboarding.stated import tox_environments

_MAX_TARGETS = 40
_COMPANIONS = {"mypy": r"types-.*|.*-stubs", "flake8": r"flake8-.*|pep8-naming"}
"""The stubs and plugins to install with a tool, if the project lists them."""


def with_lints(plan: ProjectPlan, package: Package, context: Context) -> ProjectPlan:
    found = list(lint_checks("python", package.files, context.stated, "", _targets(package)))
    place, installer = next(
        (number + 1, MAKES_THE_VIRTUALENV[step])
        for number, step in enumerate(plan.setup)
        if step in MAKES_THE_VIRTUALENV
    )
    installs = dict.fromkeys(_install(package, linter.program, installer) for linter, _ in found)
    # The tools go in before the project, so that a tool which depends on the project cannot replace it with a
    # release. A tool that fails to install only has its check skipped.
    setup = (*plan.setup[:place], *(f"({line} || true)" for line in installs), *plan.setup[place:])
    return replace(
        plan, setup=setup, lints=tuple(replace(each, run=f"{ACTIVATE} && {each.run}") for _, each in found)
    )


def _targets(package: Package) -> dict[str, str]:
    """The top-level paths of all Python code, and of the code without tests and scripts."""
    files = package.files
    tops = {path.partition("/")[0] for path in files.named("*.py") if not is_in_side_folder(path)}
    code = sorted(name for name in tops if name[0] != "-")[:_MAX_TARGETS]
    product = [name for name in code if not re.match(r"test|(setup|noxfile|conftest)\.py", name)]
    sources = [name for name in product if name == "src" or f"{name}/__init__.py" in files] or product
    return {"CODE": shlex.join(code), "SOURCES": shlex.join(sources)}


def _install(package: Package, tool: str, installer: str) -> str:
    """The command that installs a tool, in the version that the project locks or pins."""
    for group, listed in table(package.pyproject, "dependency-groups").items():
        if (
            "uv.lock" in package.files
            and tool in map(name_in, strings(listed))
            and re.fullmatch(r"\w[\w.-]*", group)
        ):
            return f"uv sync --frozen --inexact --only-group {group}"
    listed = valid_requirements(_listed(package))
    own = [each for each in listed if name_in(each) == tool]
    pinned = [each for each in own if re.search("[=<]", each.partition(";")[0])]
    wanted = min(pinned, key=lambda each: "==" not in each, default=tool)
    companions = {
        name_in(each): each for each in listed if re.fullmatch(_COMPANIONS.get(tool, ""), name_in(each))
    }
    return f"{installer} {shlex.join([wanted, *companions.values()])}"


def _listed(package: Package) -> Iterator[str]:
    """The requirements that the project lists for any purpose, and the versions of its pre-commit hooks."""
    files = package.files
    for _, environment in tox_environments(files):
        yield from strings(environment, "deps")
    for keys in (("dependency-groups",), ("project", "optional-dependencies")):
        yield from (line for each in table(package.pyproject, *keys).values() for line in strings(each))
    for path in files.named("*.txt"):
        yield from strings(files.text(path)) if "requirements" in path and path.count("/") < 2 else ()
    hooks = ".pre-commit-config.yaml"
    for repository in items(files.yaml(hooks), "repos"):
        # `pre-commit autoupdate --freeze` writes a commit, and keeps the version in a comment.
        revision = string(repository, "rev")
        frozen = re.search(rf"{re.escape(revision)}\W+frozen: (\S+)", files.text(hooks))
        version = re.fullmatch(r"v?(\d+(\.\d+)+)", frozen[1] if frozen else revision)
        for hook in items(repository, "hooks"):
            yield from strings(hook, "additional_dependencies")
            if version:
                yield f"{string(hook, 'id').partition('-')[0]}=={version[1]}"
