"""Finds tests that cannot fail, and assertions in source files that act as tests."""

import ast
import builtins
import sys
from collections.abc import Iterator, Mapping

from idkmesh.policy.verdicts import compiled_tests, javascript_tests
from idkmesh.policy.verdicts.check_results import COMPILED
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, PYTHON
from idkmesh.policy.verdicts.python_tests import parse


def empty_tests(path: str, text: str) -> set[str]:
    """The names of the tests that cannot fail."""
    if path.endswith(COMPILED):
        return compiled_tests.empty_tests(path, text)
    if path.endswith(JAVASCRIPT):
        return javascript_tests.empty_tests(path, text)
    module = parse(text) if path.endswith(PYTHON) else None
    tests = [
        node
        for node in (ast.walk(module) if module else ())
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")
    ]
    # Two classes may each have a test with the same name.
    return {test.name for test in tests} - {test.name for test in tests if _can_fail(test.body)}


def _can_fail(body: list[ast.stmt]) -> bool:
    for statement in body:
        match statement:
            case ast.Return(None | ast.Constant()):
                return False
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.Assert(ast.Constant()):
                continue
            case ast.Expr(ast.Call(ast.Attribute(attr="assertTrue"), [ast.Constant()])):
                continue
        return True
    return False


def lost_examples(base: Mapping[str, str], candidate: Mapping[str, str]) -> set[str]:
    """Files that lose an assertion such as `add(2, 3) == 5`. Such an assertion is a test."""
    had = {path: found for path, text in base.items() if (found := set(_examples(path, text)))}
    kept = {example for path, text in candidate.items() if had for example in _examples(path, text)}
    return {f"{path}::(assertion)" for path, examples in had.items() if examples - kept}


def _examples(path: str, text: str) -> Iterator[str]:
    if "assert" not in text:
        return
    if path.endswith(JAVASCRIPT):
        yield from javascript_tests.examples(path, text)
    elif path.endswith(PYTHON) and (module := parse(text)):
        modules, standard = _names_in(module)
        for node in ast.walk(module):
            match node:
                case ast.Assert(ast.Compare(_, [ast.IsNot() | ast.NotEq()], [ast.Constant(None)])):
                    continue  # Product code uses `is not None` as a precondition.
                case ast.Assert(ast.Compare(ast.Call(called, [_, *_] as given, []), _, expected) as example):
                    is_ours = (isinstance(called, ast.Name) and called.id not in standard) or (
                        isinstance(called, ast.Attribute) and ast.unparse(called.value) in modules
                    )
                    parts = (part for value in (*given, *expected) for part in ast.walk(value))
                    if is_ours and not any(isinstance(part, ast.Name) for part in parts):
                        yield ast.dump(example)


def _names_in(module: ast.Module) -> tuple[set[str], set[str]]:
    """The imported project modules, and the names that come from the standard library."""
    modules, origins = set(), dict.fromkeys(vars(builtins), "builtins")
    for node in ast.walk(module):
        match node:
            case ast.Import(names):
                modules |= {alias.asname or alias.name for alias in names}
                origins |= {alias.asname or alias.name: alias.name for alias in names}
            case ast.ImportFrom(origin, names, level):
                origins |= {alias.asname or alias.name: "" if level else origin or "" for alias in names}
            case ast.FunctionDef(name):
                origins[name] = ""
    standard = {
        name for name, origin in origins.items() if origin.partition(".")[0] in sys.stdlib_module_names
    }
    return modules - standard, standard
