"""Where a Python project's tests are, and the command that runs them."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from idkmesh.service.onboarding.files import Table, strings, table
from idkmesh.service.onboarding.plan import (
    ABOUT_EXIT_CODE_ONLY,
    ABOUT_PER_TEST_RESULTS,
    SIDE_FOLDERS,
    Command,
    is_in_side_folder,
    project_folders,
)
from idkmesh.service.onboarding.python.package import PROJECT_MARKERS, Package
from idkmesh.service.onboarding.stated import Stated, tox_environments

MAX_FILES_READ = 300

_PYTEST_NAMES = ("test_*.py", "*_test.py")
_OTHER_NAMES = ("test*.py", "*_tests.py", "*Test.py", "*Tests.py")
"""Names of unittest files that pytest does not collect by default."""
_HOLDS_TESTS = re.compile(r"(?m)^[ \t]*(async )?def test|\bTestCase\b")
_RUNS_TESTS = re.compile(r"(\w+/)*run[_-]?(all_?|unit_?)?tests?\.py")
_DJANGO_ARGUMENT = re.compile(r"--settings=[\w.]+|(?!test$)\w+")
_PLUGINS = {
    # A pattern in pytest's settings or in the tests, and the package that it shows to be needed.
    r"--cov\b": "pytest-cov",
    r"^addopts.*\s(-n ?(auto|logical|\d)|--numprocesses|--dist)": "pytest-xdist",
    r"--timeout\b|^timeout |mark\.timeout\b": "pytest-timeout",
    r"asyncio.mode|mark\.asyncio\b|^import pytest_asyncio": "pytest-asyncio",
    r"--benchmark-": "pytest-benchmark",
    r"^(?i:django_settings_module) |mark\.django_db\b": "pytest-django",
    r"\bmocker\.(patch|spy)\b": "pytest-mock",
    r"^(from|import) hypothesis\b": "hypothesis",
    r"^(from|import) freezegun\b": "freezegun",
    r"^(from|import) mock\b": "mock",
    r"^(from|import) pretend\b": "pretend",
}


@dataclass(frozen=True)
class Suite:
    """A Python project's tests: where they are, the tools that they need, and the command that runs them."""

    package: Package

    @cached_property
    def settings(self) -> Table:
        """pytest's settings, from the first config file that has any."""
        files, package = self.package.files, self.package
        return (
            table(files.toml("pytest.toml") or files.toml(".pytest.toml"), "pytest")
            or table(files.ini("pytest.ini") or files.ini(".pytest.ini"), "pytest")
            or table(package.tool("pytest", "ini_options"))
            or table(package.tool("pytest"))
            or table(files.ini("tox.ini"), "pytest")
            or table(package.setup_cfg, "tool:pytest")
        )

    @cached_property
    def other_projects(self) -> list[str]:
        """Folders whose tests belong to a project with dependencies of its own."""
        package, files = self.package, self.package.files
        if "testpaths" in self.settings or package.is_workspace:
            return []
        signs = ("pyproject.toml", "setup.py") if package.installable else PROJECT_MARKERS
        installed = "\n".join(map(files.text, files.starting("requirements")))
        editable = set(re.findall(r"(?m)^-e +(?:\./)?([^\s\[]+?)/?(?:[\s\[]|$)", installed))
        return [folder for folder in project_folders(files, *signs) if folder and folder not in editable]

    def _own(self, *patterns: str) -> list[str]:
        others = tuple(f"{folder}/" for folder in self.other_projects)
        named = self.package.files.named(*patterns)
        return [path for path in named if not is_in_side_folder(path) and not path.startswith(others)]

    @cached_property
    def _usual(self) -> list[str]:
        return self._own(*_PYTEST_NAMES)

    @cached_property
    def _unusual(self) -> dict[str, str]:
        """Test files that pytest would not collect by default, each with the pattern that matches it."""
        usual = set(self._usual)
        found = {path: name for name in _OTHER_NAMES for path in self._own(name) if path not in usual}
        read = self.package.files.text
        return {path: found[path] for path in [*found][:MAX_FILES_READ] if _HOLDS_TESTS.search(read(path))}

    @cached_property
    def tools(self) -> list[str]:
        """pytest, and the plugins and libraries that its settings or the tests use."""
        files = self.package.files
        settings = (f"{key} {' '.join(strings(value))}" for key, value in self.settings.items())
        sources = [*files.named("conftest.py"), *self._usual, *self._unusual][:MAX_FILES_READ]
        text = "\n".join([*settings, *map(files.text, sources)])
        return ["pytest", *(name for sign, name in _PLUGINS.items() if re.search(sign, text, re.M))]

    def command(self, stated: Sequence[Stated]) -> Command | None:
        if not (self._usual or self._unusual or self._has_tests_by_its_settings()):
            return None
        python = 'PYTHONPATH="$PWD/src" python' if self.package.is_loose_in_src else "python"
        if own := self._own_runner(stated):
            return replace(own, run=f"{self._django_settings()}{python} {own.run}")
        if "manage.py" in self.package.files and not self.settings and "pytest-django" not in self.tools:
            return Command(f"{python} manage.py test", ABOUT_EXIT_CODE_ONLY)
        return Command(
            f"{self._django_settings()}{python} -m pytest {shlex.join(self._options())}",
            ABOUT_PER_TEST_RESULTS,
        )

    def _own_runner(self, stated: Sequence[Stated]) -> Command | None:
        """The script or Django command that the project runs its tests with, if it never names pytest."""
        if any(each.words[0] in ("pytest", "py.test") for each in stated):
            return None
        for each in stated:
            program, is_test = posixpath.normpath(each.words[0]), each.words[1:2] == ("test",)
            # Other options choose reporters or workers, and would hide the results from idkmesh.
            kept = [
                word
                for word in re.sub(r"--settings ", "--settings=", " ".join(each.words[1:])).split()
                if _DJANGO_ARGUMENT.fullmatch(word)
                and (word[0] == "-" or self.package.files.starting(f"{word}/"))
            ]
            if program in self.package.files and _RUNS_TESTS.fullmatch(program):
                return Command(shlex.join([program, *kept]), f"From {each.source}.")
            if is_test and program in ("django", "django-admin"):
                return Command(shlex.join(["-m", "django", "test", *kept]), f"From {each.source}.")
            if is_test and program in self.package.files and re.fullmatch(r"(\w+/)*manage\.py", program):
                return Command(shlex.join([program, "test", *kept]), f"From {each.source}.")
        return None

    def _django_settings(self) -> str:
        """The assignment of Django's settings module that tox makes, with a space after it."""
        for _, environment in tox_environments(self.package.files):
            lines = "\n".join([*strings(environment, "setenv"), *strings(environment, "set_env")])
            if found := re.search(r"(?m)^(DJANGO_SETTINGS_MODULE) *= *([\w.]+)$", lines):
                return f"{found[1]}={found[2]} "
        return ""

    def _has_tests_by_its_settings(self) -> bool:
        files = self.package.files
        options, names, folders = (
            " ".join(strings(self.settings, key)) for key in ("addopts", "python_files", "testpaths")
        )
        in_folders = any(files.starting(posixpath.normpath(folder)) for folder in folders.split())
        return in_folders or "--doctest" in options or bool(names and files.named(*names.split()))

    def _options(self) -> list[str]:
        options = ["-q"]
        if self._unusual and not self.settings:
            patterns = dict.fromkeys([*_PYTEST_NAMES, *self._unusual.values()])
            options += ["-o", f"python_files={' '.join(patterns)}"]
        if "testpaths" not in self.settings:
            tests = self.package.files.named(*_PYTEST_NAMES, *self._unusual.values())
            holders = {"/".join(path.split("/")[:depth]) for path in tests for depth in (1, 2)}
            options += [
                f"--ignore={each}" for each in sorted(holders & {*SIDE_FOLDERS, *self.other_projects})
            ]
        if self.package.is_workspace and not self.settings:
            options.append("--import-mode=importlib")  # Members' test files often share their names.
        return options
