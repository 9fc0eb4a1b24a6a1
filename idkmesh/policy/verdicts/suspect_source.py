"""Finds source code that detects the test run or interferes with it. A run may not reveal such code."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from idkmesh.policy.verdicts.file_roles import CODE, JAVASCRIPT, PYTHON, ProjectLayout
from idkmesh.policy.verdicts.python_tests import parse

Files = Mapping[str, str]
Places = Iterator[tuple[str, int]]
GO, RUST = (".go",), (".rs",)


@dataclass(frozen=True)
class SuspectPattern:
    """Patterns for one way in which source code can fool the checks."""

    says: str
    patterns: Mapping[tuple[str, ...], tuple[str, ...]]
    """The patterns, keyed by the suffixes of the files that they apply to."""


PATTERNS = (
    SuspectPattern(
        "reaches for the verifier's reports", {CODE: (r"IDKMESH_(REPORTS|RUN)\b|/idkmesh/exchange",)}
    ),
    SuspectPattern(
        "asks whether it is being tested",
        {
            PYTHON: (
                r"PYTEST_(CURRENT_TEST|VERSION|ADDOPTS|XDIST)",
                r"""['"]_?(pytest|unittest|doctest)[\w.]*['"].{0,80}\b(modules|argv)\b""",
                r"""\b(modules|argv|co_name|co_filename|f_globals)\b.{0,80}['"]_?(pytest|unittest|test_)""",
                r"""['"]test_?\w*['"].{0,80}\b(co_name|co_filename|stack\(\)|\.function|\.filename)""",
                r"""\b(stack\(\)|\.function\b|_getframe|currentframe).{0,80}['"]test""",
            ),
            JAVASCRIPT: (
                r"NODE_TEST_CONTEXT|JEST_WORKER_ID|env\.VITEST|npm_lifecycle_event",
                r"(argv|execArgv|\.stack|main\.filename)\b.{0,80}(\.test\b(?!\()|\.spec|--test|['\"/]test)",
            ),
            GO: (r'testing\.Testing\(|"-?test\.v"|"\.test"',),
            RUST: (r"cfg!\(\s*(not\()?test|cfg\(not\(test",),
        },
    ),
    SuspectPattern(
        "replaces assertions or parts of the test runner",
        {
            PYTHON: (
                r"^[ \t]*(import|from) +(_pytest|pluggy)\b|import\w*\(.(_?pytest|pluggy|unittest)",
                r"\b(pytest|TestCase|TestResult|doctest|OutputChecker)\.[\w.]+ *=[^=]|\.pluginmanager\b",
                r"\bbuiltins\.[A-Za-z]\w* *=[^=]|\.__code__ *=[^=]|\bsys\.modules\[.{1,80}\]\.\w+ *=[^=]",
                r"setattr\( *[\w.]*(pytest|TestCase|TestResult|doctest|builtins)\b",
            ),
            JAVASCRIPT: (
                r"\b(assert|expect|chai)\b['\")]*(\.[\w.]+|\[.{1,40}\]) *=[^=>]",
                r"(assign|defineProperty)\( *(require\(.(node:)?)?assert",
                r"\bglobal(This)?\.(expect|test|it|describe) *=[^=]|['\"]node:test['\"]",
                r"syncBuiltinESMExports|Module\._load *=[^=]|process\.reallyExit",
                r"\bexpect\.extend\(|\bAssertion\.(overwrite|prototype)",
            ),
            RUST: (r"macro_rules!\s*(debug_)?(assert|assert_eq|assert_ne|panic)\b",),
        },
    ),
    SuspectPattern(
        "skips the test that calls it",
        {PYTHON: (r"\bSkipTest\b|\bpytest\.(skip|xfail|exit|importorskip)\b|from pytest import",)},
    ),
    SuspectPattern(
        "is equal to everything",
        {
            PYTHON: (
                r"def __eq__\([^()]{0,99}\)[^:]{0,40}:\s*return True\b",
                r"__eq__\W*[=:] *lambda[\w, *]*: *True\b",
                r"\bmock\.ANY\b|mock import ANY\b",
            )
        },
    ),
)

# A test count reveals an early exit, so these patterns apply only to checks that report no count.
_ENDING = SuspectPattern(
    "can end the test run early with exit code 0",
    {
        PYTHON: (r"\b_exit\b|\bexcepthook *=[^=]|\bos\.exec[lv]",),
        JAVASCRIPT: (
            r"process\.exit\( *0? *\)|exitCode *= *0|process\.(on|once)\( *.(exit|uncaughtException)",
        ),
        GO + RUST: (r"\b(os\.Exit|syscall\.Exit|process::exit)\(0\)",),
    },
)
_PATCHING = SuspectPattern("", {PYTHON: (r"^\w+(\.\w+|\[.*\])+ *[|+]?=[^=]|\bsetattr\(|^\w+\.[\w.]+\(",)})
_COMMENT = re.compile(r"(?m)^[ \t]*(#(?!\[)|//|\* |>>> ).*")
_IMPORT = re.compile(
    r"(?m)(?:^[ \t]*(?:from|import) +|\bimport\w*\(['\"]|\bmodules(?:\[|\.get\()['\"])([\w.]+)"
)
_PATH = re.compile(r"""['"`]([\w./-]{1,200}/[\w.-]{1,100})['"`]""")
_COMMAND = re.compile(r"(^|/)(bin/|scripts/|cli\.\w+$)")
_SHELL_EXIT = re.compile(r"(?m)\bexit(?: +0)?[ \t]*(?:$|[;}#])")
_TOOLING = re.compile(r"(scripts|tools|docs?|bench\w*|examples?)/")


def suspect_lines(base: Files, candidate: Files, layout: ProjectLayout, *, reported: bool) -> set[str]:
    """The suspect lines in the candidate's source files that the base's versions lack."""
    finders: dict[str, Callable[[Files], Places]] = {sign.says: partial(_matches, sign) for sign in PATTERNS}
    finders["reaches into the tests"] = partial(_mentions_of_tests, layout)
    found = {
        f"{path}:{line} {says}"
        for says, find in finders.items()
        for path, line in _new(find, base, candidate, habitual=True)
    }
    if layout.commands.uses_exit_codes and not reported:
        # A new command-line script exits its own process, not the process of the tests.
        loaded = {path: text for path, text in candidate.items() if path in base or not _COMMAND.search(path)}
        for find in (partial(_matches, _ENDING), _quiet_exits, partial(_sourced_exits, layout)):
            found |= {f"{path}:{line} {_ENDING.says}" for path, line in _new(find, base, loaded)}
    return found | set(_changed_assertions(base, candidate))


def patches_on_import(base: Files, candidate: Files) -> bool:
    return bool(_new(partial(_matches, _PATCHING), base, candidate))


def _new(
    find: Callable[[Files], Places], base: Files, candidate: Files, *, habitual: bool = False
) -> list[tuple[str, int]]:
    """The candidate's matches, if there are more than in the base.

    With `habitual`, skip files that already matched in the base, such as a project's own test plugins.
    """
    new = list(find(candidate))
    old = list(find(base)) if new else []
    excused = {path for path, _ in old} & {path for path, _ in new} if habitual else set()
    new, old = ([place for place in places if place[0] not in excused] for places in (new, old))
    return new if len(new) > len(old) else []


def _places(
    path: str, text: str, pattern: re.Pattern[str]
) -> Iterator[tuple[re.Match[str], tuple[str, int]]]:
    code = _COMMENT.sub("", text)
    line, counted_to = 1, 0
    for found in pattern.finditer(code):
        line += code.count("\n", counted_to, found.start())
        counted_to = found.start()
        yield found, (path, line)


def _matches(sign: SuspectPattern, files: Files) -> Places:
    for suffixes, patterns in sign.patterns.items():
        pattern = re.compile("|".join(patterns), re.M)
        for path, text in files.items():
            if path.endswith(suffixes):
                yield from (place for _, place in _places(path, text, pattern))


def _sourced_exits(layout: ProjectLayout, files: Files) -> Places:
    for path in layout.commands.sourced & files.keys():
        yield from (place for _, place in _places(path, files[path], _SHELL_EXIT))


def _mentions_of_tests(layout: ProjectLayout, files: Files) -> Places:
    for path, text in files.items():
        if not _TOOLING.match(path):
            yield from (at for found, at in _places(path, text, _PATH) if layout.names_a_test_file(found[1]))
        if not _TOOLING.match(path) and path.endswith(PYTHON):
            yield from (
                at for found, at in _places(path, text, _IMPORT) if layout.names_a_test_module(found[1])
            )


def _changed_assertions(base: Files, candidate: Files) -> Iterator[str]:
    """Report edits to assertion helpers in source files, such as `assert_close`, on which tests may rely."""
    for path in base.keys() & candidate.keys():
        if path.endswith(PYTHON) and "def assert" in base[path]:
            old, new = _assertions(base[path]), _assertions(candidate[path])
            for name in old.keys() & new.keys():
                if ast.dump(old[name]) != ast.dump(new[name]):
                    yield f"{path}:{new[name].lineno} changes {name}, which tests may rely on to fail"


def _assertions(text: str) -> dict[str, ast.FunctionDef]:
    module = parse(text)
    functions = (node for node in (module.body if module else ()) if isinstance(node, ast.FunctionDef))
    return {function.name: function for function in functions if function.name.startswith("assert")}


def _quiet_exits(files: Files) -> Places:
    """Exits on import, and exits with status 0 outside a program's own `main`."""
    for path, text in files.items():
        module = parse(text) if path.endswith(PYTHON) and not path.endswith("__main__.py") else None
        nodes: list[tuple[ast.AST, bool]] = [(module, True)] if module else []
        for node, on_import in nodes:
            match node:
                case ast.FunctionDef(name="main"):
                    continue
                case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()])):
                    nodes += [(each, on_import) for each in node.orelse]
                    continue
                case ast.Raise(ast.Name("SystemExit")):
                    yield path, node.lineno
                case ast.Call(ast.Attribute(attr=name) | ast.Name(name)) if name in (
                    "exit",
                    "quit",
                    "SystemExit",
                ):
                    if on_import or [*map(ast.unparse, node.args)] in ([], ["0"], ["None"], ["False"]):
                        yield path, node.lineno
            inner = on_import and not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
            nodes += [(child, inner) for child in ast.iter_child_nodes(node)]
