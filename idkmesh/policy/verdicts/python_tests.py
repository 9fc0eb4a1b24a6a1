"""Reads Python tests: whether an edit only adds tests, and whether those can affect other tests."""

import ast
import copy
import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Import = ast.Import | ast.ImportFrom
_Holder = TypeVar("_Holder", ast.Module, ast.ClassDef)

# Names that the runner itself looks for.
_SPECIAL = re.compile(
    r"__\w+__|pytest_?\w+|(async_?)?(set_?up|tear_?down)\w*|collect_ignore\w*|load_tests|run", re.I
)
_REACHING_OUT = {
    *("setattr", "delattr", "exec", "eval", "globals", "vars", "__import__", "reload", "modules", "__dict__"),
    *(
        "start",
        "__enter__",
        "MonkeyPatch",
        "environ",
        "chdir",
        "builtins",
        "__builtins__",
        "_pytest",
        "atexit",
    ),
    *("_exit", "settrace", "setprofile", "request", "pytestconfig", "meta_path", "ctypes", "gc"),
    *("write", "write_text", "write_bytes", "shutil", "subprocess", "system"),
}
_CHECKING = re.compile(r"test|check|assert|expect|verif|^(main|run|exit)$")
_UNDONE_AFTERWARDS = ("monkeypatch", "mocker", "tmp_path", "tmpdir")
_HARMLESS_CALLS = {"pytest", "range", "list", "tuple", "dict", "set", "float", "zip", "sorted", "unittest"}


@lru_cache(maxsize=4)
def parse(text: str) -> ast.Module | None:
    """Callers share the tree, and must not change it."""
    try:
        module = ast.parse(text)
        ast.dump(module)  # Raises RecursionError now for a tree that is too deep to compare.
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return module


def additions(base: str, candidate: str) -> list[ast.stmt] | None:
    """The statements that the candidate adds; None if it also changes what was there, or its meaning."""
    old, new = parse(base), parse(candidate)
    return None if old is None or new is None else _additions(old, new)


def edited_functions(base: str, candidate: str) -> set[str] | None:
    """The names of the old test functions that the candidate edits. None if the edit may reach other old tests."""
    old, new = parse(base), parse(candidate)
    if old is None or new is None:
        return None
    kept = set(function_texts(new, candidate).values())
    names = {node.name for node, text in function_texts(old, base).items() if text not in kept}
    if any(not name.startswith("test") or re.search(rf"(?<!def )\b{name}\b", candidate) for name in names):
        return None
    return None if _additions(_without(old, names), _without(new, names)) is None else names


def function_texts(module: ast.Module, source: str) -> dict[_Function, str]:
    """The source of each function and method, with its decorators."""
    lines, texts, statements = re.split(r"\r\n?|\n", source), {}, list(module.body)
    for node in statements:
        if isinstance(node, ast.ClassDef):
            statements += node.body
        elif isinstance(node, _Function):
            start = min(each.lineno for each in (node, *node.decorator_list))
            texts[node] = "\n".join(lines[start - 1 : node.end_lineno])
    return texts


def _without(holder: _Holder, functions: Collection[str]) -> _Holder:
    rest = copy.copy(holder)
    rest.body = [
        _without(node, functions) if isinstance(node, ast.ClassDef) else node
        for node in holder.body
        if not (isinstance(node, _Function) and node.name in functions)
    ]
    return rest


def _additions(old: ast.Module, new: ast.Module) -> list[ast.stmt] | None:
    old_imports, new_imports = imports(old), imports(new)
    used = _identifiers(old)
    if any(new_imports.get(name) != old_imports.get(name) for name in used & {*old_imports, *new_imports}):
        return None
    added = _added(old.body, new.body)
    if added is None or any(name in used for statement in added for name in bound_names(statement)):
        return None
    if old.body and any(_SPECIAL.fullmatch(name) for statement in added for name in bound_names(statement)):
        return None
    return added if new_imports.get("*") == old_imports.get("*") else None


def has_no_side_effects(base: str, candidate: str) -> bool:
    """Whether the added code shows no way of changing how any other test ends."""
    added, module = additions(base, candidate), parse(candidate)
    if added is None or module is None:
        return False
    shared = {*imports(module), *(name for statement in module.body for name in bound_names(statement))}
    # In a file with existing tests, a new fixture could override one that those tests use indirectly.
    return all(_only_defines(each, fixtures=not base.strip()) and not _leaks(each, shared) for each in added)


def keeps_its_own_checks(base: str, candidate: str, neighbours: Collection[str]) -> bool:
    """Whether this script is a product that tests itself, and only the functions under test change."""
    old, new = parse(base), parse(candidate)
    if old is None or new is None:
        return False
    imported = {re.split(r"[.:]", origin)[0] for origin in imports(old).values()}
    if not imported.isdisjoint(neighbours) or not imports(old).items() <= imports(new).items():
        return False
    return _checking_parts(old) == _checking_parts(new)


def _checking_parts(module: ast.Module) -> list[str]:
    def checks(node: ast.AST) -> bool:
        named = isinstance(node, _Function) and bool(_CHECKING.search(node.name))
        return named or isinstance(node, ast.Assert)

    return [
        ast.dump(statement)
        for statement in filter(is_code, module.body)
        if not isinstance(statement, _Function | ast.ClassDef) or any(map(checks, ast.walk(statement)))
    ]


def _added(old: Sequence[ast.stmt], new: Sequence[ast.stmt]) -> list[ast.stmt] | None:
    waiting = [statement for statement in reversed(old) if is_code(statement)]
    added = []
    for statement in filter(is_code, new):
        expected = waiting[-1] if waiting else None
        if isinstance(statement, ast.ClassDef) and isinstance(expected, ast.ClassDef):
            if _header(statement) == _header(expected):
                inner = _added(expected.body, statement.body)
                if inner is None or any(
                    name.startswith("assert") for each in inner for name in bound_names(each)
                ):
                    return None
                added += inner
                waiting.pop()
                continue
        elif expected and _same_or_more_cases(expected, statement):
            waiting.pop()
            continue
        added.append(statement)
    defined = {name for statement in old for name in bound_names(statement)}
    redefines = any(name in defined for statement in added for name in bound_names(statement))
    return None if waiting or redefines else added


def is_code(statement: ast.stmt) -> bool:
    """False for imports, `pass`, and docstrings without examples."""
    docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return not isinstance(statement, _Import | ast.Pass) and not (
        docstring and ">>>" not in ast.dump(statement)
    )


def _header(definition: ast.ClassDef) -> list[str]:
    return [
        definition.name,
        *map(ast.dump, [*definition.bases, *definition.keywords, *definition.decorator_list]),
    ]


def _same_or_more_cases(old: ast.stmt, new: ast.stmt) -> bool:
    if not (isinstance(old, _Function) and isinstance(new, _Function)):
        return ast.dump(old) == ast.dump(new)
    if old.name != new.name or len(old.decorator_list) != len(new.decorator_list):
        return False
    same_body = [*map(ast.dump, [old.args, *old.body])] == [*map(ast.dump, [new.args, *new.body])]
    return (
        same_body and type(old) is type(new) and all(map(_more_cases, old.decorator_list, new.decorator_list))
    )


def _more_cases(old: ast.expr, new: ast.expr) -> bool:
    match old, new:
        case (
            ast.Call(ast.Attribute(attr="parametrize"), [names, ast.List(before) | ast.Tuple(before)], []),
            ast.Call(ast.Attribute(attr="parametrize"), [same, ast.List(after) | ast.Tuple(after)], []),
        ):
            cases = {ast.dump(case): case for case in after}
            extra = [cases[key] for key in cases.keys() - set(map(ast.dump, before))]
            kept = cases.keys() >= set(map(ast.dump, before))
            return kept and ast.dump(names) == ast.dump(same) and all(map(_calls_nothing, extra))
    return ast.dump(old) == ast.dump(new)


def imports(module: ast.Module) -> dict[str, str]:
    bound: dict[str, str] = {}
    for statement in module.body:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                top = alias.name.partition(".")[0]
                bound[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(statement, ast.ImportFrom):
            for alias in statement.names:
                origin = f"{'.' * statement.level}{statement.module}:{alias.name}"
                bound[alias.asname or alias.name] = bound.get("*", "") * (alias.name == "*") + origin
    return bound


def _identifiers(node: ast.AST) -> set[str]:
    """Every name that the code reads, or asks for as a fixture."""
    return {
        child.id if isinstance(child, ast.Name) else child.arg
        for child in ast.walk(node)
        if isinstance(child, ast.Name | ast.arg)
    }


def bound_names(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, _Function | ast.ClassDef):
        yield statement.name
    else:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                yield node.id


def _root_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.BinOp):
        node = next(ast.iter_child_nodes(node))
    return node.id if isinstance(node, ast.Name) else ""


def _calls_nothing(node: ast.AST) -> bool:
    return all(_root_name(call) in _HARMLESS_CALLS for call in ast.walk(node) if isinstance(call, ast.Call))


def _only_defines(statement: ast.stmt, *, fixtures: bool) -> bool:
    """Whether the statement has no effect on import other than to define a name."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return _calls_nothing(statement) and "pytest_plugins" not in bound_names(statement)
    if isinstance(statement, ast.If):
        return ast.unparse(statement.test) == "__name__ == '__main__'" and not statement.orelse
    if not isinstance(statement, _Function | ast.ClassDef):
        return False
    decorators = statement.decorator_list
    if not all(_root_name(each) in ("pytest", "unittest") and _calls_nothing(each) for each in decorators):
        return False
    if isinstance(statement, ast.ClassDef):
        return all(_only_defines(each, fixtures=True) for each in statement.body if is_code(each))
    is_fixture = any("fixture" in ast.dump(each) for each in decorators)
    return (
        _calls_nothing(statement.args)
        and not statement.name.startswith("pytest_")
        and (fixtures or not is_fixture)
    )


def _leaks(statement: ast.stmt, shared: set[str]) -> bool:
    """Whether a test may leave state behind outside the project's own modules, which the pytest plugin watches."""
    for node in ast.walk(statement):
        match node:
            case ast.Global() | ast.keyword(arg="autouse"):
                return True
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                if _root_name(node) in shared:
                    return True
            case ast.Name(id=name) | ast.Attribute(attr=name) if name in _REACHING_OUT:
                if _root_name(node) not in _UNDONE_AFTERWARDS:
                    return True
    return False
