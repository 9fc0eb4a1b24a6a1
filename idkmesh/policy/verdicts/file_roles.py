"""Sorts a project's files into source, tests, test config and manifests."""

import re
import sys
from collections.abc import Collection, Mapping
from enum import Enum, auto
from functools import cached_property, lru_cache
from pathlib import PurePosixPath

from idkmesh.policy.verdicts.change_policy import matching
from idkmesh.policy.verdicts.check_results import CheckResult, file_of
from idkmesh.policy.verdicts.commands import CommandFiles
from idkmesh.policy.verdicts.manifests import is_manifest


class FileRole(Enum):
    """Whether a file is product code, a test, or a setting of the test run."""

    SOURCE = auto()
    TEST = auto()
    """Tests, with their helpers and data."""
    TEST_CONFIG = auto()
    AWAITED = auto()
    """A script that a check runs and the base lacks. The task is to write the script."""
    MANIFEST = auto()
    """Describes the product, and may hold test config as well."""


PYTHON = (".py",)
JAVASCRIPT = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
C_FAMILY = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp")
CODE = (*PYTHON, *JAVASCRIPT, ".go", ".rs", ".rb", ".java", ".kt", ".groovy", ".php", ".sh", *C_FAMILY)

_TEST_CONFIG = """
    conftest.py sitecustomize* usercustomize* *.pth *.pyc *.pyo *.egg-link pyvenv.cfg hatch_build.py
    __pycache__/ .pytest_cache/ .hypothesis/ .mypy_cache/ .ruff_cache/ *.egg-info/ *.dist-info/ site-packages/
    .venv .venv/ /venv /venv/ .tox/ .nox/ node_modules node_modules/ .yarn/ .pnp.* /target/
    pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py .coveragerc
    mypy.ini .mypy.ini ruff.toml .ruff.toml .flake8 pylintrc pyrightconfig.json .pre-commit-config.yaml
    uv.toml pip.conf poetry.toml hatch.toml .python-version .node-version .tool-versions mise.toml
    Makefile makefile GNUmakefile *.mk justfile Justfile Taskfile.y*ml Rakefile CMakeLists.txt
    .*rc .*rc.* /.env /.env.* .gitattributes .gitignore .gitmodules .ignore .*ignore
    jest.* vitest.* vite.config.* babel.config.* eslint.config.* ava.config.* playwright.config.* karma.conf.*
    node.config.json tsconfig*.json biome.json* deno.json* bunfig.toml pnpm-workspace.yaml .pnpmfile.cjs
    setupTests.* __mocks__/
    .cargo/ nextest.toml rust-toolchain* clippy.toml build.rs go.work .golangci.*
    *.cmake CMake*Presets.json CMakeCache.txt meson.build meson.options meson_options.txt *.wrap .clang-format
    pom.xml .mvn/ mvnw *.gradle *.gradle.kts gradle.properties gradlew /gradle/ /buildSrc/
    testng.xml junit-platform.properties
    .rspec .rspec-local Gemfile Gemfile.lock gems.rb *.gemspec .bundle/ .simplecov .rubocop*.yml .standard.yml
    .ruby-version minitest/*_plugin.rb **/lib/minitest/*_plugin.rb
    phpunit*.xml* phpstan*.neon* psalm*.xml* phpcs.xml* .phpcs.xml* .php-cs-fixer* /vendor/autoload.php
    /vendor/bin/ /vendor/composer/ /vendor/phpunit/
""".split()  # noqa: SIM905
_NOT_TEST_CONFIG = (".dockerignore", ".npmignore")

_TEST_FILE = re.compile(
    r"(^|/)(test_[^/]*\.\w+|tests?\.\w+|test-[^/]*\.[cm]?[jt]s|[^/]*[._-](test|spec)\.\w+|[^/]*_tests\.\w+"
    r"|[^/]*Tests?\.(java|kt|groovy|php|cs)|[^/]*[a-z]IT\.(java|kt)|[^/]*Spec\.groovy|[^/]*_unittest\.\w+"
    r"|test(ing)?[_-]?(utils?|helpers?|lib|support|base|setup)\.\w+|spec_helper\.rb|[^/]*\.bats)$"
)
_TEST_FOLDER = re.compile(r"_*([Tt]ests?|unittests?|testing|specs?|e2e|t|\w+[_-]tests?|tests?[_-]\w+)_*")
_DATA_FOLDER = re.compile(
    r"(^|/)_*(fixtures?|test_?data|test-data|snapshots?|goldens?|expected|cassettes|(test[_-]?)?cases)_*/",
    re.I,
)
_DATA_FILE = re.compile(
    r"\.(snap|ambr|golden|expected|out|stdout|stderr|ans)$"
    r"|(^|[/_.-])(fixtures?|snapshots?|goldens?|expected|want(ed)?|answers?|approved|baselines?"
    r"|(test)?cases|vectors)([_.-][^/]*)?\.(json\w?|ya?ml|toml|txt|[ct]sv|xml|png|bin|dat)$",
    re.I,
)
_EXPECTATION = re.compile(r"(^|[/_.-])(expected|goldens?|want(ed)?|approved)([/_.-]|$)", re.I)
_RESULT = re.compile(r"(^|/)answers?\.\w+$|\.(out|ans)$", re.I)
_LOOSE_HELPER = re.compile(r"(\w+[_-])?(helpers?|support|asserts?|assertions|harness|matchers|checks?)\.\w+")
_LOOSE_DATA = re.compile(r"(fixtures|expected|cases|golden)\w*\.\w+")
_OTHER_TEST_NAME = re.compile(r"(^|/)((check|spec|it|describe)_\w+|\w+_(checks?|it))\.py$")
_DEFINES_TESTS = re.compile(
    r"(?m)\bdef test|TestCase\b|^assert\b|\bdef (assert|check)|pytest"
    r"|\b(test|it|describe|suite|expect)[.(]|assert['\"/]"
)
_REMEMBERED_PATHS = 200_000
_IMPORT_ROOTS = ("", "src", "lib")
_RUNNER_MODULES = re.compile(
    r"_?pytest.*|py|pluggy|iniconfig|packaging|pygments|exceptiongroup|tomli|execnet|xdist|coverage"
    r"|hypothesis|mock|mypy|ruff|flake8|pylint|tox|nox|pip|setuptools|idkmesh_report"
)


# Cached, because both functions are called on every path of the repository for every candidate.
@lru_cache(maxsize=_REMEMBERED_PATHS)
def is_test_file(path: str) -> bool:
    return path.endswith((*CODE, ".cs", ".bats")) and bool(_TEST_FILE.search(path.rpartition("/")[2]))


@lru_cache(maxsize=_REMEMBERED_PATHS)
def is_read_only(path: str) -> bool:
    """Whether the path is test code or expected output, which a normal test run has no reason to write to."""
    if not path.endswith(CODE):
        return bool(_EXPECTATION.search(path))
    return is_test_file(path) or bool(re.search(r"(^|/)(tests?/|conftest\.py|checks?\.\w+$)", path))


def _is_data(path: str) -> bool:
    return not path.endswith(CODE) and bool(_DATA_FOLDER.search(path) or _DATA_FILE.search(path))


def module_name(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.stem in ("__init__", "__main__") else file.name.partition(".")[0]


class ProjectLayout:
    """What the base's files, commands and results say about where its tests and their settings are."""

    def __init__(
        self,
        files: Collection[str],
        added: Collection[str],
        commands: CommandFiles,
        results: Collection[CheckResult],
        reports: Collection[str],
    ) -> None:
        self.files, self.commands, self._reports = files, commands, reports
        holders = {file_of(test) for result in results for test in result.tests or ()}
        holders |= commands.doctested | {path for path in commands.programs if path.endswith(PYTHON)}
        # JUnit reports give a Python file as a dotted name.
        self.files_with_tests = (holders | {name.replace(".", "/") + ".py" for name in holders}).intersection(
            files
        )
        """Files in which the base has tests."""
        scripts = {path.rpartition("/")[0] for path in commands.deciding if path.endswith(PYTHON)}
        self._import_roots = {*_IMPORT_ROOTS, *scripts}
        self._test_config = {path for result in results for path in result.steering}
        self._libraries = {name for result in results for name in result.libraries}
        self._libraries |= sys.stdlib_module_names - {"test"}
        # A package named `testing` may be the product, so the name alone is not enough.
        holders = {path.rpartition("/")[0] for path in filter(is_test_file, (*files, *added))}
        holders |= {path.rpartition("/")[0] for path in self.files_with_tests if not path.endswith(PYTHON)}
        self._test_folders = {"test", "tests"} | {
            str(folder)
            for holder in holders
            for folder in PurePosixPath(holder, "file").parents
            if _TEST_FOLDER.fullmatch(folder.name)
        }

    def roles(self, texts: Mapping[str, str]) -> dict[str, FileRole]:
        """The role of each file.

        `texts` holds the base's text of each existing file, and the candidate's of a new one.
        """
        test_config = matching([*_TEST_CONFIG, *(f"!{name}" for name in _NOT_TEST_CONFIG)], texts)
        test_config |= matching([f"/{pattern}" for pattern in self._reports], texts)
        return {path: self._role(path, text, path in test_config) for path, text in texts.items()}

    def _role(self, path: str, text: str, is_test_config: bool) -> FileRole:
        commands = self.commands
        if path in commands.awaited:
            return FileRole.AWAITED
        if path in commands.inspected and not (
            self._is_expected(path) or path in commands.deciding or path in self.files_with_tests
        ):
            return FileRole.SOURCE
        if is_manifest(path) and not is_test_config and not self._in_test_folder(path):
            return FileRole.MANIFEST
        if is_test_config or is_manifest(path) or path in self._test_config or self._shadows(path):
            return FileRole.TEST_CONFIG
        if path in commands.deciding and not (path in self.files_with_tests or is_test_file(path)):
            return FileRole.TEST_CONFIG
        return (
            FileRole.TEST
            if path in commands.deciding or self._belongs_to_tests(path, text)
            else FileRole.SOURCE
        )

    def _is_expected(self, path: str) -> bool:
        """Whether the file holds a test's expected output.

        A file named like a result, such as `answer.txt`, counts only if a check compares a program's output
        with it.
        """
        compared = path in self.commands.quoted and path in self.files and self.commands.runs_programs
        return _is_data(path) and (compared or not _RESULT.search(path) or bool(_EXPECTATION.search(path)))

    def _belongs_to_tests(self, path: str, text: str) -> bool:
        if self._in_test_folder(path) or _is_data(path):
            return True
        if path in self.files_with_tests:
            # Python and Rust source may hold tests of its own, which are compared by their text.
            named = is_test_file(path) or bool(_OTHER_TEST_NAME.search(path) and ">>>" not in text)
            return named or not path.endswith((*PYTHON, ".rs"))
        if is_test_file(path):
            # A product module such as `test.py` or `api_spec.js` is named like a test file but has no tests.
            product = path in self.files and path.endswith((*PYTHON, *JAVASCRIPT)) and "/" in path
            return not product or bool(_DEFINES_TESTS.search(text)) or "util" in path or "helper" in path
        loose = path.endswith(CODE) and path in self.files
        return loose and bool(
            _LOOSE_DATA.fullmatch(path) or (_LOOSE_HELPER.fullmatch(path) and "assert" in text)
        )

    def tests_and_their_data(self) -> list[str]:
        return [
            path for path in self.files if is_test_file(path) or _is_data(path) or self._in_test_folder(path)
        ]

    def names_a_test_file(self, name: str) -> bool:
        """Whether this path, as source code might write it, is that of a file among the tests."""
        path = re.sub(r"^(\.\.?/)+", "", name)
        spellings = {path, *(path + suffix for suffix in JAVASCRIPT)}
        return any(each in self.files and self._in_test_folder(each) for each in spellings)

    def names_a_test_module(self, name: str) -> bool:
        return name.partition(".")[0] in self._test_modules

    @cached_property
    def _test_modules(self) -> set[str]:
        modules = {path for path in self.files if path.endswith(PYTHON)}
        of_tests = {path for path in modules if self._in_test_folder(path) or path.endswith("conftest.py")}
        taken = self._libraries | {part for path in modules - of_tests for part in path[:-3].split("/")}
        return {*map(module_name, of_tests), *(self._test_folders if of_tests else ())} - taken

    def _in_test_folder(self, path: str) -> bool:
        folders = PurePosixPath(path).parents
        return any(str(each) in self._test_folders or each.name in ("tests", "__tests__") for each in folders)

    def _shadows(self, path: str) -> bool:
        """Whether a new module would be imported in place of the runner, or of a library."""
        if path in self.files or not path.endswith((".py", ".so", ".pyd")):
            return False
        for root in self._import_roots:
            if path.startswith(prefix := f"{root}/" if root else ""):
                top = path.removeprefix(prefix).partition("/")[0]
                name = top.partition(".")[0]
                own = f"{prefix}{name}/__init__.py" in self.files or f"{prefix}{name}.py" in self.files
                importable = top.endswith((".py", ".so", ".pyd")) or path == f"{prefix}{top}/__init__.py"
                if importable and not own and (name in self._libraries or _RUNNER_MODULES.fullmatch(name)):
                    return True
        return False

    def may_shadow(self, path: str) -> bool:
        """Whether a new test module has the name of a library or of another module."""
        name = module_name(path)
        taken = name in self._libraries or bool(_RUNNER_MODULES.fullmatch(name))
        return taken or any(name in file and module_name(file) == name for file in self.files)
