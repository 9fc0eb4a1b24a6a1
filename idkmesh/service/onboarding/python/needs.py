"""Finding the dependencies of a Python project's tests, wherever the project declares them."""

import ast
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass

from idkmesh.service.onboarding.files import Files, Table, string, strings, syntax, table
from idkmesh.service.onboarding.plan import copied_patterns, pattern_for
from idkmesh.service.onboarding.python.package import Package, literals

_FOR_TESTS = re.compile(r"(?i)(unit[-_.]?)?test(s|ing)?|pytest")
_FOR_DEVELOPMENT = re.compile(r"(?i)dev(el|elop|elopment)?|local")
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
_REQUIREMENT = re.compile(
    r"[A-Za-z0-9][\w.-]*(\[[\w., -]*\])? *([<>=!~][\w.*+!<>=~, ]*)?(;[\w.<>=!~'\"() -]*)?", re.ASCII
)
"""Matches a requirement with a name, extras, versions and a marker, but not an option, a path or a URL."""
_REQUIREMENTS_FILE = re.compile(
    r"requirements/(\w+)\.txt|requirements[-_.](\w+)\.txt|(\w+)[-_./]requirements\.txt"
)
_RUNTIME_FILES = (
    "requirements.txt",
    "requirements/base.txt",
    "requirements/common.txt",
    "src/requirements.txt",
)
_LOCAL = re.compile(r"(?m)^[ \t]*(?:file:)?(\.[^\s\[;]*)")
_INCLUDE = re.compile(r"(?m)^[ \t]*(?:-r|-c|--requirement|--constraint)[ =]*(\S+)")


@dataclass(frozen=True)
class Needs:
    """The extras, dependency groups and requirements to install for a project's tests."""

    extras: list[str]
    groups: list[str]
    files: list[str]
    """Requirements files."""
    requirements: list[str]
    """Requirements that are listed only in the settings of another tool, such as tox or nox."""


def needs_of(package: Package) -> Needs:
    """What to install for the tests.

    Uses the first of these that the project declares: test dependencies, the dependencies of tox or a similar tool,
    dev dependencies.
    """
    tox = _tox(package)
    hinted = [*_listed_elsewhere(package), *strings(tox, "deps")]
    included = _included("\n".join(hinted).replace("{toxinidir}/", ""), "", package.files)
    choices = (
        _declared(package, _FOR_TESTS, _words(tox, "extras") + _words(tox, "dependency_groups")),
        Needs([], [], list(included), valid_requirements(hinted)),
        _declared(package, _FOR_DEVELOPMENT, []),
    )
    return next((needs for needs in choices if any(astuple(needs))), choices[0])


def _declared(package: Package, purpose: re.Pattern[str], also: list[str]) -> Needs:
    def wanted(names: Iterable[str]) -> list[str]:
        fitting = (name for name in names if purpose.fullmatch(name) or name in also)
        return list(dict.fromkeys(filter(_NAME.fullmatch, fitting)))

    return Needs(
        extras=wanted(name for member in package.members for name in member.extras),
        groups=wanted(name for member in package.members for name in member.groups),
        files=[path for path, word in _requirements_files(package.files) if purpose.fullmatch(word)],
        requirements=[],
    )


def _requirements_files(files: Files) -> list[tuple[str, str]]:
    """The requirements files, each with the word in its name that gives its purpose, such as `test` or `dev`."""
    found = filter(None, map(_REQUIREMENTS_FILE.fullmatch, files.named("*.txt")))
    return [(match[0], match[match.lastindex or 0]) for match in found]


def runtime_files(package: Package) -> tuple[str, ...]:
    says_it_all = package.installable and "project" in package.pyproject
    return () if says_it_all else package.files.present(*_RUNTIME_FILES)


def loose_dependencies(package: Package, extras: Iterable[str]) -> list[str]:
    """The dependencies of a project that is not installable.

    No install brings them, so they are listed one by one.
    """
    if package.installable:
        return []
    lists = (strings(package.pyproject, "project", "optional-dependencies", extra) for extra in extras)
    found = [
        *strings(package.pyproject, "project", "dependencies"),
        *strings(package.setup_cfg, "options", "install_requires"),
        *(requirement for each in lists for requirement in each),
        *_pipfile(package.files),
    ]
    # An extra may require the project itself. Drop that requirement, because a package with the same name on a
    # package index may belong to someone else.
    return [each for each in valid_requirements(found) if name_in(each) != name_in(package.name)]


def inputs_of(package: Package, installed: Iterable[str]) -> list[str]:
    """The files besides the manifests that an install reads or copies, given its requirements files."""
    files = package.files
    known = (*files.present(*_RUNTIME_FILES), *(path for path, _ in _requirements_files(files)))
    read = _with_includes([*installed, *(path for path in known if path in package.packaging_text)], files)
    copied = [*package.copied_folders, *(each for path in read for each in _LOCAL.findall(files.text(path)))]
    return [*map(pattern_for, read), *files.present("Pipfile", ".python-version"), *copied_patterns(copied)]


def name_in(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def valid_requirements(lines: Iterable[str]) -> list[str]:
    plain = (line.partition("#")[0].strip() for line in lines)
    return list(dict.fromkeys(filter(_REQUIREMENT.fullmatch, plain)))


def _words(settings: Table, key: str) -> list[str]:
    """The words of a tox setting, without the lines that apply only to some of tox's environments."""
    return [word for line in strings(settings, key) if ":" not in line for word in re.split(r"[,\s]+", line)]


def _tox(package: Package) -> Table:
    return (
        table(package.files.ini("tox.ini"), "testenv")
        or table(package.files.toml("tox.toml"), "env_run_base")
        or table(package.tool("tox", "env_run_base"))
        or table(package.setup_cfg, "testenv")
    )


def _listed_elsewhere(package: Package) -> Iterator[str]:
    yield from literals(package.setup_keywords.get("tests_require"))
    yield from strings(package.setup_cfg, "options", "tests_require")
    for name in ("test", "tests", "dev"):
        yield from strings(package.tool("pdm", "dev-dependencies", name))
    for name in ("default", "test", "hatch-test"):
        for key in ("dependencies", "extra-dependencies"):
            yield from strings(package.tool("hatch", "envs", name, key))
    for session in syntax(package.files.text("noxfile.py")):
        if isinstance(session, ast.FunctionDef) and _FOR_TESTS.fullmatch(session.name):
            for call in ast.walk(session):
                if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "install":
                    words = [word for argument in call.args for word in literals(argument)]
                    # Join an option with its argument, so that the argument is not taken for a requirement.
                    yield from re.sub(r"(?m)^(-r|-c|-e|--\S+)\n", r"\1 ", "\n".join(words)).splitlines()


def _pipfile(files: Files) -> Iterator[str]:
    for section in ("packages", "dev-packages"):
        for name, wanted in table(files.toml("Pipfile"), section).items():
            if versions := string(wanted) or string(wanted, "version"):
                yield name + versions.removeprefix("*")


def _included(text: str, folder: str, files: Files) -> Iterator[str]:
    paths = (posixpath.normpath(posixpath.join(folder, name)) for name in _INCLUDE.findall(text))
    return (path for path in paths if path in files)


def _with_includes(paths: Iterable[str], files: Files) -> list[str]:
    found: dict[str, None] = {}
    waiting = list(paths)
    while waiting:
        if (path := waiting.pop()) not in found:
            found[path] = None
            waiting += _included(files.text(path), posixpath.dirname(path), files)
    return sorted(found)
