"""Finds the test functions in acceptance files, and cuts one case out of a function."""

import ast
import copy
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from textwrap import indent
from typing import TYPE_CHECKING

from idkmesh.policy.verdicts import python_tests, syntax
from idkmesh.policy.verdicts.acceptance.tables import Table, python_tables, tree_sitter_tables
from idkmesh.policy.verdicts.check_results import file_of, without_parameters
from idkmesh.policy.verdicts.file_roles import CODE, JAVASCRIPT, PYTHON, is_test_file

if TYPE_CHECKING:
    from tree_sitter import Node

_DECLARES_A_TEST = re.compile(r"(t\.)?x?(test|tape|it|specify)\b(?!.*\.(extend|step|use|describe)\b)", re.S)
_USES_TAPE = re.compile(r"""['"]tape['"]""")
_PLACEHOLDER = re.compile(r"%[sdifjop#]|\$[\w.]+")
_SKIPS = re.compile(
    r"[.@](skip|Skip|todo|xfail|expectedFailure)(If|if|Unless|Test|Now|f)?\b|\b(skip|todo):|\bx(it|test|describe)\("
)
_ASSERTS = re.compile(
    r"(await )?(assert|self\.assert|self\.fail|with (pytest|self)\.(raises|warns|assert)"
    r"|expect\b|t\.(assert|ok|notOk|throws|same|match|\w*[eE]qual)"
    r"|require\.|(strict|deep|deepStrict)?[eE]qual\(|if .*\bt\.(Error|Fatal))",
    re.S,
)


@dataclass(frozen=True)
class Statement:
    """One statement directly inside a test function."""

    lines: range
    text: str

    def holds_any(self, lines: Collection[int]) -> bool:
        return any(line in self.lines for line in lines)


@dataclass(frozen=True)
class TestFunction:
    """One test as it is written. A runner may report many cases of it."""

    __test__ = False

    path: str
    title: str
    pattern: str
    """A regular expression that matches the end of the id of each of this function's cases."""
    lines: range
    source: str
    opening: str
    body: tuple[Statement, ...]
    closing: str = ""
    rows: tuple[str, ...] = ()
    """The rows of its pytest parameters, if they are written out."""
    tables: tuple[Table, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.path}::{self.title}"

    def one_case(self, case: str, output: str) -> str:
        """The function with only the assertion and the table row that `output` points to, and no comments."""
        loops = [table.loop_line for table in self.tables]
        assertions = [each for each in self.body if _ASSERTS.match(each.text) or each.holds_any(loops)]
        failing_lines = lines_named(self.path, output)
        failing = (each for each in self.body if each.holds_any(failing_lines))
        last = next(failing, assertions[0] if assertions else None)
        kept = [
            each.text
            for each in self.body
            if each is last or (each not in assertions and (not last or each.lines[0] <= last.lines[0]))
        ]
        body, heading = "\n".join(kept), self._row_of(case)
        for table in sorted(self.tables, key=lambda table: not (last and table.loop_line in last.lines)):
            row = table.failing_row(output) if last and table.loop_line in last.lines else "..."
            if table.text not in body and row != "...":
                heading = f"# With the row {row}"
            body = body.replace(table.text, f"{table.text[0]}{row},{table.text[-1]}")
        return "\n".join(filter(None, [heading, self.opening, indent(body, "    "), self.closing]))

    def _row_of(self, case: str) -> str:
        """A comment that shows the case's row of pytest parameters, or "" if the row cannot be found.

        The case's id holds either the row's own `id` or, for values that pytest cannot print, the row's
        number.
        """
        label = case.removeprefix(without_parameters(case))[1:-1]
        numbered = [int(n) for name, n in re.findall(r"([a-z_]+)(\d{1,4})\b", label) if name in self.opening]
        rows = [self.rows[n] for n in numbered if n < len(self.rows)]
        rows += [row for row in self.rows if f"id={label!r}" in row]
        return f"# With the parameters {rows[0]}" if rows else ""


@dataclass(frozen=True)
class TestSources:
    """The text of one author's files, by path."""

    __test__ = False

    texts: Mapping[str, str]

    @cached_property
    def functions(self) -> list[TestFunction]:
        return [function for path, text in self.texts.items() for function in _functions(path, text)]

    @cached_property
    def test_files(self) -> list[str]:
        """The files that hold tests, as opposed to helpers and data. All of them, if none looks like one."""
        declaring = {function.path for function in self.functions}
        return [path for path in self.texts if path in declaring or is_test_file(path)] or list(self.texts)

    def path_named_by(self, test: str) -> str | None:
        """The file that a case's id refers to.

        The id may give a path from the repository's root, a path from a package's folder, or a dotted module
        name.
        """
        file = file_of(test)
        for path in self.texts:
            module = "." + path.removesuffix(".py").replace("/", ".")
            as_module = path.endswith(PYTHON) and f".{file}.".startswith(f"{module}.")
            if as_module or f"/{path}".endswith(f"/{file}") or file.endswith(f"/{path}"):
                return path
        return None

    def may_hold(self, test: str) -> bool:
        return bool(self.path_named_by(test)) or not file_of(test).endswith(CODE)

    def function_of(self, test: str) -> TestFunction | None:
        path = self.path_named_by(test)
        matching = [
            function
            for function in self.functions
            if path in (None, function.path) and re.search(function.pattern, test, re.S)
        ]
        return max(matching, key=lambda function: len(function.pattern.replace(".*", "")), default=None)

    def path_of(self, test: str) -> str:
        function = self.function_of(test)
        return self.path_named_by(test) or (function.path if function else self.test_files[0])

    def may_skip_itself(self, test: str) -> bool:
        """Whether the test's function, or its file outside every function, has a way to skip it."""
        path, function = self.path_of(test), self.function_of(test)
        others = [each.lines for each in self.functions if each.path == path and each is not function]
        return bool(_SKIPS.search(_without_lines(self.texts[path], others)))

    def without(self, path: str, functions: Collection[TestFunction]) -> str:
        """The file's text with these functions cut out."""
        cut = [function.lines for function in functions if function.path == path]
        if not cut:
            return self.texts[path]
        # Remove the blank lines before each function too.
        lines = self.texts[path].split("\n")
        for index, span in enumerate(cut):
            start = span.start
            while start > 1 and not lines[start - 2].strip():
                start -= 1
            cut[index] = range(start, span.stop)
        return _without_lines(self.texts[path], cut)


def has_syntax_error(path: str, text: str) -> bool:
    if path.endswith(PYTHON):
        return python_tests.parse(text) is None
    return path.endswith((*JAVASCRIPT, ".go")) and syntax.parse(path, text).has_error


def lines_named(path: str, output: str) -> list[int]:
    """The lines of this file that a traceback mentions."""
    name = re.escape(path.rpartition("/")[2])
    return [int(line) for line in re.findall(rf'\b{name}(?::|", line |: line |: )(\d{{1,6}})', output)]


def _without_lines(text: str, spans: Collection[range]) -> str:
    lines = enumerate(text.split("\n"), 1)
    return "\n".join(line for number, line in lines if not any(number in span for span in spans))


def _functions(path: str, text: str) -> Iterator[TestFunction]:
    if path.endswith(PYTHON) and (module := python_tests.parse(text)):
        yield from _python_functions(path, text, module, module.body, "")
    elif path.endswith(JAVASCRIPT):
        yield from _javascript_functions(path, text)
    elif path.endswith(".go"):
        yield from _go_functions(path, text)


def _python_functions(
    path: str, text: str, module: ast.Module, body: list[ast.stmt], holder: str
) -> Iterator[TestFunction]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _python_functions(path, text, module, node.body, f"{holder}{node.name}::")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
            lines = range(min(each.lineno for each in (node, *node.decorator_list)), _end(node))
            signature = copy.copy(node)
            signature.decorator_list, signature.body = [], [ast.Pass()]
            statements = node.body[1:] if ast.get_docstring(node) else node.body
            yield TestFunction(
                path=path,
                title=holder + node.name,
                pattern=rf"\b{holder}{node.name}(\[.*\])?$",
                lines=lines,
                source="\n".join(text.split("\n")[lines.start - 1 : lines.stop - 1]),
                opening=ast.unparse(signature).rpartition("\n")[0],
                body=tuple(Statement(range(s.lineno, _end(s)), ast.unparse(s)) for s in statements),
                rows=_parameter_rows(module, node.decorator_list),
                tables=tuple(python_tables(module, node)),
            )


def _end(node: ast.stmt) -> int:
    return (node.end_lineno or node.lineno) + 1


def _parameter_rows(module: ast.Module, decorators: list[ast.expr]) -> tuple[str, ...]:
    constants = {ast.unparse(s.targets[0]): s.value for s in module.body if isinstance(s, ast.Assign)}
    tables = [
        constants.get(ast.unparse(call.args[1]), call.args[1])
        for call in decorators
        if isinstance(call, ast.Call) and len(call.args) > 1 and "parametrize" in ast.unparse(call.func)
    ]
    if len(tables) == 1 and isinstance(tables[0], ast.List | ast.Tuple):
        return tuple(map(ast.unparse, tables[0].elts))
    return ()


def _javascript_functions(path: str, text: str) -> Iterator[TestFunction]:
    for node in syntax.walk(syntax.parse(path, text), lambda each: not _is_javascript_test(each)):
        if _is_javascript_test(node):
            title, *rest = syntax.parts(syntax.field(node, "arguments"))
            callback = rest[0] if rest[-1].type == "number" else rest[-1]
            parameters = syntax.field(callback, "parameters") or syntax.field(callback, "parameter")
            # tape reports a subtest under its own title only.
            titled = filter(_is_javascript_test, syntax.walk(node)) if _USES_TAPE.search(text) else [node]
            titles = (_title_pattern(syntax.parts(syntax.field(each, "arguments"))[0]) for each in titled)
            yield TestFunction(
                path=path,
                title=syntax.text(title).strip("'\"`"),
                pattern=rf"(^|::| )({'|'.join(titles)})($|::| \(\d+\)$)",
                lines=_lines(node),
                source=syntax.text(node),
                opening=f"test({syntax.text(title)}, {syntax.text(parameters)} => {{",
                body=_statements(syntax.field(callback, "body")),
                closing="});",
                tables=tuple(tree_sitter_tables(syntax.parse(path, text), node)),
            )


def _is_javascript_test(node: "Node") -> bool:
    if node.type != "call_expression" or len(arguments := syntax.parts(syntax.field(node, "arguments"))) < 2:
        return False
    has_callback = arguments[-1].type in ("arrow_function", "function_expression", "function")
    has_timeout = len(arguments) == 3 and arguments[-1].type == "number"
    return (has_callback or has_timeout) and bool(
        _DECLARES_A_TEST.match(syntax.text(syntax.field(node, "function")))
    )


def _title_pattern(title: "Node") -> str:
    if title.type == "string_fragment":
        return ".*".join(map(re.escape, _PLACEHOLDER.split(syntax.text(title))))
    if title.type in ("string", "template_string", "binary_expression"):
        return re.sub(r"(\.\*)+", ".*", "".join(map(_title_pattern, syntax.parts(title))))
    return ".*"


def _go_functions(path: str, text: str) -> Iterator[TestFunction]:
    for node in syntax.parts(syntax.parse(path, text)):
        name = syntax.text(syntax.field(node, "name"))
        if node.type == "function_declaration" and name.startswith("Test") and name != "TestMain":
            yield TestFunction(
                path=path,
                title=name,
                pattern=rf"::{name}($|/)",
                lines=_lines(node),
                source=syntax.text(node),
                opening=f"func {name}{syntax.text(syntax.field(node, 'parameters'))} {{",
                body=_statements(syntax.field(node, "body")),
                closing="}",
                tables=tuple(tree_sitter_tables(syntax.parse(path, text), node)),
            )


def _lines(node: "Node") -> range:
    return range(node.start_point[0] + 1, node.end_point[0] + 2)


def _statements(body: "Node | None") -> tuple[Statement, ...]:
    nodes = [body] if body else []
    while len(nodes) == 1 and nodes[0].type in ("statement_block", "block", "statement_list"):
        nodes = syntax.parts(nodes[0])
    return tuple(Statement(_lines(node), syntax.text(node)) for node in nodes)
