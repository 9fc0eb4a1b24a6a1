"""Tables of cases that a test function loops over, so that feedback can show one row."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from idkmesh.policy.verdicts import syntax

if TYPE_CHECKING:
    from tree_sitter import Node

_CHECKS_SOMETHING = re.compile(r"\bassert|\bexpect\(|\braises\(|\bt\.(Error|Fatal)|\brequire\.")
# Jest and Vitest number the source lines that they quote.
_QUOTED_SOURCE = re.compile(r"[ >]*\d+ ?\|")


@dataclass(frozen=True)
class Table:
    """A literal list of cases that a test loops over."""

    loop_line: int
    text: str
    rows: tuple[str, ...]

    def failing_row(self, output: str) -> str:
        """The row whose values best match the failure's message.

        The returned text always comes from the test's source, never from `output`.
        """
        lines = [line for line in output.split("\n") if not _QUOTED_SOURCE.match(line)]
        of_pytest = [line for line in lines if line.startswith("E ")]
        printed = set(re.findall(r"\w+", "\n".join(of_pytest or lines)))

        def likeness(row: str) -> int:
            return sum(map(len, printed.intersection(re.findall(r"\w+", row))))

        return max(self.rows, key=likeness)


def python_tables(module: ast.Module, function: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[Table]:
    assignments = (each for each in (*module.body, *function.body) if isinstance(each, ast.Assign))
    values = {ast.unparse(each.targets[0]): each.value for each in assignments}
    for loop in ast.walk(function):
        if isinstance(loop, ast.For) and _CHECKS_SOMETHING.search(ast.unparse(loop)):
            source = loop.iter
            if isinstance(source, ast.Call) and isinstance(source.func, ast.Attribute):
                source = source.func.value  # As in `cases.items()`.
            table = values.get(ast.unparse(source), source)
            rows = []
            if isinstance(table, ast.List | ast.Tuple | ast.Set):
                rows = list(map(ast.unparse, table.elts))
            elif isinstance(table, ast.Dict):
                pairs = zip(table.keys, table.values, strict=True)
                rows = [f"{ast.unparse(key)}: {ast.unparse(value)}" for key, value in pairs if key]
            if rows:
                yield Table(loop.lineno, ast.unparse(table), tuple(rows))


def tree_sitter_tables(root: "Node", function: "Node") -> Iterator[Table]:
    """The tables of cases that a JavaScript, TypeScript or Go test function loops over."""
    for node in syntax.walk(function):
        source = _looped_over(node)
        if source and _CHECKS_SOMETHING.search(
            syntax.text(node.parent if node.type == "range_clause" else node)
        ):
            if source.type == "identifier":
                source = _value_of(source, function) or _value_of(source, root)
            table = syntax.field(source, "body") if source and source.type == "composite_literal" else source
            if table and table.type in ("array", "literal_value") and (rows := syntax.parts(table)):
                yield Table(node.start_point[0] + 1, syntax.text(table), tuple(map(syntax.text, rows)))


def _looped_over(node: "Node") -> "Node | None":
    if node.type in ("for_in_statement", "range_clause"):
        return syntax.field(node, "right")
    callee = syntax.field(node, "function") if node.type == "call_expression" else None
    return (
        syntax.field(callee, "object") if syntax.text(syntax.field(callee, "property")) == "forEach" else None
    )


def _value_of(name: "Node", scope: "Node") -> "Node | None":
    for node in syntax.walk(scope):
        if node.type in ("variable_declarator", "var_spec", "short_var_declaration"):
            target = syntax.field(node, "name") or syntax.field(node, "left")
            value = syntax.field(node, "value") or syntax.field(node, "right")
            if value and syntax.text(target) == syntax.text(name):
                return syntax.parts(value)[0] if value.type == "expression_list" else value
    return None
