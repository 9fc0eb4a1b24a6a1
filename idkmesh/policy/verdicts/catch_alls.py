"""Finds the handlers that a change adds to swallow every exception, and its global filters for warnings."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from idkmesh.policy.verdicts import python_tests, syntax
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, PYTHON
from idkmesh.policy.verdicts.outline import Code, outline
from idkmesh.policy.verdicts.suppressions import Disabled

if TYPE_CHECKING:
    from tree_sitter import Node

_MAY_HAVE_ONE = re.compile(r"\bexcept\s*:|Exception\b|\bcatch\b|filterwarnings|simplefilter")
_EVERYTHING = {"Exception", "BaseException"}
_LOGGING = re.compile(r"print|.*\b(_?log\w*|console|warn\w*|debug|traceback|stderr)\b.*", re.I | re.S)
# JavaScript cannot catch by type, so a `try` around only these built-ins is as narrow as the language allows.
_THROWING_BUILT_IN = re.compile(
    r"JSON\.\w+|(de|en)codeURI(Component)?|URL|RegExp|BigInt|atob|btoa|structuredClone|require(\.resolve)?"
    r"|import|Intl\.\w+|(fs\.)?\w+Sync|fs\.[\w.]+"
)
# Such a task calls for a handler that raises only sometimes, as after the last attempt or in a strict mode.
_ASKS_TO_SURVIVE_ERRORS = re.compile(
    r"retr(y|ie)|attempt|reconnect|ignor\w+ \w*.?(error|exception|fail)|suppress|strict|lenient|tolera"
    r"|fall(s|ing)?.?back|best.effort|keep going|carry on|continue",
    re.I,
)
_RETHROW = '{ if (Date.now()) throw new Error("not caught");'


@dataclass(frozen=True)
class _Handler:
    """A catch-all, and the replacement of a range of bytes that makes the catch-all catch nothing."""

    line: int
    code: str
    start: int
    end: int
    replacement: str
    may_raise: bool = False
    """The handler raises on some of its paths, whatever the error is."""


def new_catch_alls(base: Mapping[str, str], candidate: Mapping[str, str], task: str) -> Disabled:
    found = Disabled()
    old_lines, new_lines = (Counter("\n".join(files.values()).split("\n")) for files in (base, candidate))
    if not any(map(_MAY_HAVE_ONE.search, new_lines - old_lines)):
        return found
    throwing = _newly_throwing(base, candidate)
    is_asked_for = bool(_ASKS_TO_SURVIVE_ERRORS.search(task))

    def handlers_in(path: str, text: str) -> list[_Handler]:
        return [each for each in _handlers(path, text, throwing) if not (each.may_raise and is_asked_for)]

    now = {path: handlers_in(path, text) for path, text in candidate.items()}
    if not any(now.values()):
        return found
    before = Counter(each.code for path, text in base.items() for each in handlers_in(path, text))
    if sum(map(len, now.values())) <= before.total():
        return found  # Handlers were only moved or edited.
    for path, handlers in now.items():
        source = candidate[path].encode(errors="replace")
        for handler in sorted(handlers, key=lambda each: -each.start):
            if before[handler.code]:
                before[handler.code] -= 1
                continue
            source = source[: handler.start] + handler.replacement.encode() + source[handler.end :]
            found.places.add(f"{path}:{handler.line}")
            found.files[path] = source.decode(errors="replace")
    return found


def _newly_throwing(base: Mapping[str, str], candidate: Mapping[str, str]) -> set[str]:
    """The JavaScript functions in which the change adds a `throw`, and those that call one of them directly.

    JavaScript cannot catch by type, so a `try` around such a function is how a change handles its own new error.
    """

    def functions(files: Mapping[str, str]) -> dict[str, list[Code]]:
        trees = (outline(path, text) for path, text in files.items() if path.endswith(JAVASCRIPT))
        nodes = (node for tree in trees if tree for node in tree.walk())
        return {node.text: list(node.walk()) for node in nodes if node.kind == "function" and node.text}

    def throws(nodes: Iterable[Code]) -> list[Code]:
        return [node for node in nodes if node.kind == "other" and node.text.startswith("throw_statement")]

    before, now = functions(base), functions(candidate)
    old = {each for nodes in before.values() for each in throws(nodes)}
    throwing = {name for name, nodes in now.items() if not old.issuperset(throws(nodes))}
    return throwing | {name for name, nodes in now.items() if any(node.callee in throwing for node in nodes)}


def _handlers(path: str, text: str, throwing: Collection[str]) -> Iterator[_Handler]:
    if _MAY_HAVE_ONE.search(text):
        if path.endswith(PYTHON):
            yield from _python_handlers(text)
        elif path.endswith(JAVASCRIPT):
            yield from _javascript_handlers(syntax.parse(path, text), throwing)


def _python_handlers(text: str) -> Iterator[_Handler]:
    module, starts = python_tests.parse(text), [0]
    for line in text.encode(errors="replace").splitlines(keepends=True):
        starts.append(starts[-1] + len(line))

    def without(caught: ast.expr, code: str, may_raise: bool = False) -> Iterator[_Handler]:
        for name in ast.walk(caught):
            if isinstance(name, ast.Name) and name.id in _EVERYTHING:
                start = starts[name.lineno - 1] + name.col_offset
                yield _Handler(name.lineno, code, start, start + len(name.id), "GeneratorExit", may_raise)

    for node in ast.walk(module) if module else ():
        if action := _ignores_warnings(node, text):
            start = starts[action.lineno - 1] + action.col_offset
            yield _Handler(action.lineno, ast.dump(node), start, start + len('"ignore"'), '"always"')
        elif isinstance(node, ast.Try):
            for handler in filter(_python_swallows, node.handlers):
                code = "".join(map(ast.dump, (node.body[0], *handler.body)))
                start = starts[handler.lineno - 1] + handler.col_offset + len("except")
                may_raise = any(isinstance(each, ast.Raise) for each in ast.walk(handler))
                bare = _Handler(handler.lineno, code, start, start, " GeneratorExit", may_raise)
                yield from without(handler.type, code, may_raise) if handler.type else [bare]
        elif isinstance(node, ast.With):
            for call in (item.context_expr for item in node.items):
                if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("suppress"):
                    yield from without(call, ast.dump(node.body[0]))


def _ignores_warnings(node: ast.AST, file_text: str) -> ast.expr | None:
    """The `"ignore"` argument of a warning filter, in a file that never restores the filters."""
    match node:
        case ast.Call(
            ast.Attribute(attr="filterwarnings" | "simplefilter"), [ast.Constant("ignore") as action, *_]
        ):
            return None if "catch_warnings" in file_text else action
    return None


def _python_swallows(handler: ast.ExceptHandler) -> bool:
    """Whether the handler can end without raising, and neither looks at the exception nor passes it on.

    Logging does not pass it on.
    """
    nodes: list[ast.AST] = list(handler.body)
    for node in nodes:
        if isinstance(node, ast.Name) and node.id == handler.name:
            return False
        is_logging = isinstance(node, ast.Call) and _LOGGING.fullmatch(ast.unparse(node.func))
        if not (is_logging or isinstance(node, ast.Raise)):
            nodes += ast.iter_child_nodes(node)
    leaves_early = any(isinstance(node, ast.Return | ast.Continue | ast.Break) for node in nodes)
    return leaves_early or not _ends_in_failure(handler.body)


def _ends_in_failure(statements: list[ast.stmt]) -> bool:
    match statements[-1:]:
        case [ast.If(_, body, otherwise)]:
            return _ends_in_failure(body) and _ends_in_failure(otherwise)
        case [ast.With(_, body) | ast.Try(body)]:
            return _ends_in_failure(body)
        case [ast.Expr(ast.Call(ast.Attribute(attr="exit") | ast.Name("exit"), [status]))]:
            return ast.unparse(status) != "0"
    return any(isinstance(each, ast.Raise) for each in statements)


def _javascript_handlers(root: "Node", throwing: Collection[str]) -> Iterator[_Handler]:
    for node in syntax.walk(root):
        line = node.start_point[0] + 1
        if node.type == "try_statement" and (clause := syntax.field(node, "handler")):
            tried, body = syntax.field(node, "body"), syntax.field(clause, "body")
            if tried and body and _javascript_swallows(clause) and not _is_narrow(tried, throwing):
                code = " ".join(
                    token for each in (*syntax.parts(tried)[:1], body) for token in syntax.tokens(each)
                )
                line, start = clause.start_point[0] + 1, body.start_byte
                yield _Handler(line, code, start, start + 1, _RETHROW, _may_throw(body))
        elif syntax.text(syntax.field(syntax.field(node, "function"), "property")) == "catch":
            for function in syntax.parts(syntax.field(node, "arguments"))[:1]:
                if syntax.field(function, "body") and _javascript_swallows(function):
                    code = " ".join(syntax.tokens(function))
                    yield _Handler(
                        line, code, function.start_byte, function.end_byte, "undefined", _may_throw(function)
                    )


def _callee(node: "Node") -> str:
    return syntax.text(syntax.field(node, "function") or syntax.field(node, "constructor"))


def _javascript_swallows(handler: "Node") -> bool:
    parameter = syntax.field(handler, "parameter") or syntax.field(handler, "parameters")
    error = set(re.findall(r"[\w$]+", syntax.text(parameter).partition(":")[0]))
    body = syntax.field(handler, "body") or handler

    def may_use_the_error(node: "Node") -> bool:
        return node.type != "throw_statement" and not _LOGGING.fullmatch(_callee(node))

    nodes = list(syntax.walk(body, may_use_the_error))
    if any(
        _callee(node).endswith("reject") or (node.type.endswith("identifier") and syntax.text(node) in error)
        for node in nodes
    ):
        return False
    leaves_early = any(node.type.startswith(("return_", "continue_", "break_")) for node in nodes)
    return leaves_early or not _ends_in_a_throw(body)


def _ends_in_a_throw(node: "Node | None") -> bool:
    if node and node.type == "if_statement":
        return all(_ends_in_a_throw(syntax.field(node, name)) for name in ("consequence", "alternative"))
    if node and node.type in ("statement_block", "else_clause"):
        return any(map(_ends_in_a_throw, syntax.parts(node)))
    return bool(
        node and (node.type == "throw_statement" or re.match(r"process\.exit\([1-9]", syntax.text(node)))
    )


def _may_throw(handler: "Node") -> bool:
    return any(node.type == "throw_statement" for node in syntax.walk(handler))


def _is_narrow(tried: "Node", throwing: Collection[str]) -> bool:
    """Whether the `try` is short, and calls a built-in or a function that is known to throw."""
    callees = filter(None, map(_callee, syntax.walk(tried)))
    is_expected = (_THROWING_BUILT_IN.fullmatch(each) or each.split(".")[-1] in throwing for each in callees)
    return len(syntax.parts(tried)) <= 2 and any(is_expected)
