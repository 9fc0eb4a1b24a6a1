"""Finds the expected failures that a change removes from a Python test file.

When a fix makes such a case work, the base's version of the file fails, because it still expects the failure.
Removing the entry makes the tests stricter, so the edit should not count against the change.
"""

import ast
import re
from collections.abc import Iterator

from idkmesh.policy.verdicts import python_tests

_LABEL = re.compile(r"(?i)xfail|expected[ _-]?failure|known[ _-]?(fail|bug|broken)")
_Collection = ast.List | ast.Tuple | ast.Set
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def base_without_dropped(base: str, candidate: str) -> str | None:
    """The base's file without the expected failures that the candidate drops; None if it drops none.

    Only the base's own names and comments say what an expected failure is.
    """
    if not _LABEL.search(base):
        return None
    old, new = python_tests.parse(base), python_tests.parse(candidate)
    if old is None or new is None:
        return None
    old = ast.parse(base)  # A tree of its own, because the loop below edits the tree.
    before, lines, now = ast.dump(old), base.split("\n"), dict(_scopes(new))
    iterated = _not_only_looked_up(old)
    for name, scope in _scopes(old):
        if name not in now:
            continue
        kept = {ast.dump(node) for node in _own_nodes(now[name])}
        listed = {ast.dump(each) for node in _own_nodes(now[name]) for each in _listed(node, None)}
        if isinstance(scope, _Definition) and not _LABEL.search(" ".join(_markers(now[name]))):
            scope.decorator_list = [each for each in scope.decorator_list if not _is_marker(each)]
        for node in list(_own_nodes(scope)):
            is_a_table = isinstance(node, ast.stmt) and iterated.intersection(python_tests.bound_names(node))
            entries = [] if is_a_table and not isinstance(node, ast.If) else _listed(node, lines)
            entries[:] = [each for each in entries if ast.dump(each) in listed]
            if isinstance(node, ast.Call) and ast.dump(node) not in kept:
                node.keywords = [each for each in node.keywords if not _is_marker(each.value)]
    if ast.dump(old) == before:
        return None
    stripped = ast.unparse(old) + "\n"
    # The candidate's own text keeps its comments and layout, which linters check.
    same = python_tests.additions(stripped, candidate) == []
    no_new_imports = python_tests.imports(new).items() <= python_tests.imports(old).items()
    return candidate if same and no_new_imports else stripped


def _not_only_looked_up(module: ast.Module) -> set[str]:
    """The names that are read anywhere except on the right of a comparison, such as `case in NAME`.

    Such a list may supply test cases, so removing an entry from it may remove a test.
    """
    nodes = list(ast.walk(module))
    looked_up = {node.comparators[0] for node in nodes if isinstance(node, ast.Compare)}
    names = (node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
    return {node.id for node in names if node not in looked_up}


def _scopes(module: ast.Module) -> list[tuple[str, ast.Module | _Definition]]:
    scopes: list[tuple[str, ast.Module | _Definition]] = [("", module)]
    for prefix, scope in scopes:
        scopes += [(f"{prefix}.{each.name}", each) for each in scope.body if isinstance(each, _Definition)]
    return scopes


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    nodes = [scope]
    for node in nodes:
        yield node
        nodes += [child for child in ast.iter_child_nodes(node) if not isinstance(child, _Definition)]


def _is_marker(node: ast.expr) -> bool:
    name = node.func if isinstance(node, ast.Call) else node
    return ast.unparse(name).rpartition(".")[2] in ("xfail", "expectedFailure")


def _markers(scope: ast.Module | _Definition) -> list[str]:
    return [ast.unparse(each) for each in getattr(scope, "decorator_list", ()) if _is_marker(each)]


def _listed(node: ast.AST, lines: list[str] | None) -> list[ast.expr]:
    """The entries of `NAME = [...]` or `if case in [...]`.

    If the file's `lines` are given, a list counts only if its name, or the `if`'s body or comment, marks it
    as expected failures.
    """
    match node:
        case ast.Assign([ast.Name(label)], entries) | ast.AnnAssign(ast.Name(label), _, entries):
            pass
        case ast.If(ast.Compare(_, [ast.In()], [entries]), body):
            label = " ".join([*map(ast.unparse, body), *_comments_above(node.lineno, lines or [])])
        case _:
            return []
    return entries.elts if isinstance(entries, _Collection) and (not lines or _LABEL.search(label)) else []


def _comments_above(line: int, lines: list[str]) -> Iterator[str]:
    for text in reversed(lines[: line - 1]):
        if not text.lstrip().startswith("#"):
            return
        yield text
