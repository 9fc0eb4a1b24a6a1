"""Recognises routine edits to existing tests: more cases, changed values, and version bumps.

These choose the words that a reviewer reads. Whether a change passes is decided by running the base's tests.
"""

import ast
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from idkmesh.policy.verdicts import python_tests, syntax
from idkmesh.policy.verdicts.check_results import COMPILED
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, PYTHON
from idkmesh.policy.verdicts.outline import Code, outline

if TYPE_CHECKING:
    from tree_sitter import Node

_VERSION = re.compile(r"\d+(?:\.\d+){2,}(?:[-.]?(?:a|b|rc|dev|post)\d*)?|(?<=v)\d+(?:\.\d+)+")
_ASSERTION = re.compile(
    r"(await |with )?(self\.|pytest\.|t\.)?(assert|expect\b|raises\b|require\.)"
    # The assertions of tape, tap and AVA.
    r"|(await )?t\.(\w*([eE]quals?|[sS]ame|[oO]k|[tT]hrows?|[mM]atch)|is|not|true|false|truthy|falsy|rejects)\("
)
_EXACT = re.compile(
    r"(assert)?_?(deep)?(strict)?(equals?|same|is|(dict|list|tuple|set)equal)|to(be|equal|strictequal)", re.I
)
_RAISES = re.compile(r"(assert)?(raises(regex)?|throws)|toThrow(Error)?", re.I)
_DECLARATION = re.compile(r"(it|test|describe|suite)(\.each)?\(|import\b|use\b|#\[test\]")
_RUNNER_SETTING = re.compile(r"autouse|pytestmark|pytest_|set_?up|tear_?down|TestMain|\binit\b", re.I)
_TABLES = ("array", "literal_value", "array_expression")
_BLOCKS = ("program", "source_file", "statement_block", "statement_list", "block", "declaration_list")
_SCALAR = re.compile(r"(\w+_)?(number|string|literal|true|false|null|nil|undefined|regex)")
_COLLECTION_PARTS = ("object", "array", "pair", "property_identifier", "unary_expression", "comment")
_ARITHMETIC = ("unary_expression", "binary_expression", "parenthesized_expression")


@dataclass(frozen=True)
class _Shape:
    """A syntax node of any language, reduced to what the comparison needs."""

    label: str
    children: tuple["_Shape", ...] = ()
    grows: Literal["rows", "statements", "function", None] = None
    is_value: bool = False
    is_harmless: bool = False
    """Whether inserting this statement leaves the statements around it as they were."""
    source: str = field(default="", compare=False)
    """The code, if the node is an assertion."""


def only_adds_cases(path: str, base: str, candidate: str) -> bool:
    """Whether the edit only adds rows to tables of cases, assertions and tests."""
    return _compare(path, base, candidate, values_may_change=False)


def only_changes_values(path: str, base: str, candidate: str) -> bool:
    """Whether the edit, apart from what it adds, only changes what the tests expect.

    It may replace a literal value with another, or an assertion with an exact one about the same expression.
    """
    return _compare(path, base, candidate, values_may_change=True)


def only_bumps_versions(base: str, candidate: str) -> bool:
    return base != candidate and _VERSION.sub("", base) == _VERSION.sub("", candidate)


def _compare(path: str, base: str, candidate: str, *, values_may_change: bool) -> bool:
    taken = set(re.findall(r"\w+", base))
    try:
        if path.endswith(PYTHON):
            old, new = _python_shapes(base, candidate, taken)
        else:
            old, new = (_shape(path, source, taken) for source in (base, candidate))
        return bool(old and new and _matches(old, new, values_may_change))
    except RecursionError:
        return False


def _matches(old: _Shape, new: _Shape, values_may_change: bool) -> bool:
    if values_may_change and old.is_value and new.is_value:
        return True
    if old.label != new.label or (len(old.children) != len(new.children) and not old.grows):
        return False
    waiting = list(reversed(_not_restated(old, new) if values_may_change and old.grows else old.children))
    for child in new.children:
        if waiting and _matches(waiting[-1], child, values_may_change):
            waiting.pop()
        elif not old.grows or not (
            old.grows == "rows" or child.is_harmless or (old.grows == "function" and not waiting)
        ):
            return False
    return not waiting


def _not_restated(old: _Shape, new: _Shape) -> list[_Shape]:
    """The old statements, without each assertion for which the new statements give another exact expectation."""
    added = [_subject(each) for each in new.children if each.source and each not in old.children]
    kept = []
    for statement in old.children:
        subject = _subject(statement) if statement.source and statement not in new.children else None
        # A call of the old subject counts too, because an attribute may have become a method.
        same = (each for each in added if subject and each and subject in (each, _called(each)))
        if replacement := next(same, None):
            added.remove(replacement)
        else:
            kept.append(statement)
    return kept


def _called(code: Code) -> Code | None:
    return code.children[0] if code.kind == "call" else None


def _subject(assertion: _Shape) -> Code | None:
    """The expression of which the assertion expects one value or an error. None for a looser assertion."""
    tree = outline("a.py" if assertion.label.istitle() else "a.ts", assertion.source)
    for node in tree.walk() if tree else ():
        operands = node.children[1:] if node.kind == "call" else node.children
        if node.callee.startswith("to") and (owner := node.children[0].children):
            operands = (*owner[0].children[1:2], *operands) if owner[0].callee == "expect" else ()
        if tree and _RAISES.fullmatch(node.callee):
            bodies = (each for each in tree.walk() if each.kind == "function" or each.text.startswith("With"))
            last = next((each.children[-1] for each in bodies), None)
            return last.children[-1] if last and last.kind == "block" and last.children else last
        if (node.kind == "equals" or _EXACT.fullmatch(node.callee)) and len(operands) > 1:
            return None if operands[0] in operands[1].walk() else operands[0]
        if node.kind == "call" or node.text.startswith(("BoolOp", "UnaryOp")):
            return None
    return None


def _shape(path: str, source: str, taken: Collection[str]) -> _Shape | None:
    if not path.endswith((*JAVASCRIPT, *COMPILED)) or (root := syntax.parse(path, source)).has_error:
        return None
    return _tree_shape(root, _tree_tables(root), taken)


def _python_tables(module: ast.Module) -> set[ast.AST]:
    """The expressions that the file loops over or gives to `parametrize`, directly or through a name."""
    tables: set[ast.AST] = set()
    for node in ast.walk(module):
        match node:
            case ast.For(iter=rows) | ast.comprehension(iter=rows):
                tables.add(rows)
            case ast.Call(ast.Attribute(attr="parametrize" | "expand" | "fixture"), arguments, keywords):
                tables.update(arguments[-1:], (keyword.value for keyword in keywords))
    names = {node.id for table in tables for node in ast.walk(table) if isinstance(node, ast.Name)}
    for node in ast.walk(module):
        match node:
            case ast.Assign([ast.Name(name)], rows) | ast.AnnAssign(ast.Name(name), _, ast.expr() as rows):
                tables.update([rows] if name in names else [])
    return tables


def _python_shapes(base: str, candidate: str, taken: Collection[str]) -> list[_Shape | None]:
    """An unchanged function becomes a single node, since its whole shape takes seconds to build in a large file."""
    old, new = python_tests.parse(base), python_tests.parse(candidate)
    if old is None or new is None:
        return [None, None]
    functions = python_tests.function_texts(old, base), python_tests.function_texts(new, candidate)
    before, after = (Counter(texts.values()) for texts in functions)
    unchanged: dict[ast.AST, str] = {
        node: text for texts in functions for node, text in texts.items() if before[text] == after[text]
    }
    return [_python_shape(module, _python_tables(module), taken, unchanged) for module in (old, new)]


def _python_shape(
    node: ast.AST, tables: Collection[ast.AST], taken: Collection[str], unchanged: Mapping[ast.AST, str]
) -> _Shape:
    def shape(child: ast.AST) -> _Shape:
        return _python_shape(child, tables, taken, unchanged)

    if node in unchanged:
        return _Shape(unchanged[node])
    if node in tables and isinstance(node, ast.List | ast.Tuple | ast.Set):
        return _Shape("rows", tuple(map(shape, node.elts)), "rows")
    if node in tables and isinstance(node, ast.Dict):
        rows = zip(node.keys, node.values, strict=True)
        return _Shape("rows", tuple(_Shape("", tuple(map(shape, filter(None, row)))) for row in rows), "rows")
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    children = []
    for name, value in ast.iter_fields(node):
        if isinstance(value, ast.AST):
            children.append(shape(value))
        elif name == "body" and isinstance(value, list):
            body = tuple(shape(each) for each in value if python_tests.is_code(each))
            children.append(_Shape(name, body, "function" if is_function else "statements"))
        elif isinstance(value, list) and all(isinstance(each, ast.AST) for each in value):
            children.append(_Shape(name, tuple(map(shape, value))))
        else:
            children.append(_Shape(repr(value)))
    is_value = isinstance(node, ast.expr) and not any(
        isinstance(each, ast.Name | ast.Compare | ast.BoolOp) for each in ast.walk(node)
    )
    harmless, code = False, ""
    if isinstance(node, ast.stmt):
        code = ast.unparse(node)
        defined = list(python_tests.bound_names(node)) if not isinstance(node, ast.For | ast.With) else []
        harmless = _is_harmless(code, defined, taken)
    return _Shape(type(node).__name__, tuple(children), None, is_value, harmless, _if_assertion(code))


def _if_assertion(code: str) -> str:
    return code if _ASSERTION.match(code) else ""


def _is_harmless(code: str, defined: Collection[str], taken: Collection[str]) -> bool:
    if _ASSERTION.match(code) or _DECLARATION.match(code):
        return True
    is_setting = "autouse" in code or any(map(_RUNNER_SETTING.search, defined))
    return bool(defined) and not is_setting and not any(name in taken for name in defined)


def _tree_tables(root: "Node") -> "set[Node]":
    """The literals that the file loops over or gives to `each`, directly or through a name."""
    used: list[Node | None] = []
    values: dict[str, list[Node]] = {}
    for node in syntax.walk(root):
        callee = syntax.field(node, "function")
        method = syntax.text(syntax.field(callee, "property"))
        if node.type in ("for_in_statement", "range_clause", "for_expression"):
            used.append(syntax.field(node, "right") or syntax.field(node, "value"))
        elif method in ("each", "forEach"):
            used += [syntax.field(callee, "object"), *syntax.parts(syntax.field(node, "arguments"))]
        elif node.type in ("variable_declarator", "short_var_declaration", "var_spec", "let_declaration"):
            name, *_, value = syntax.parts(node) * 2
            values.setdefault(syntax.text(name), []).append(value)
    tables = set()
    for each in filter(None, used):
        for value in values.get(syntax.text(each), [each]):
            # Go wraps the rows of a table in a list of expressions and a typed literal.
            wrapped = syntax.walk(value, lambda node: node.type in ("expression_list", "composite_literal"))
            tables |= {node for node in wrapped if node.type in _TABLES}
    return tables


def _is_literal_collection(node: "Node") -> bool:
    inner = syntax.walk(node, lambda each: not syntax.is_token(each))
    return all(
        each.type in _COLLECTION_PARTS or _SCALAR.fullmatch(each.type) for each in inner if each.is_named
    )


def _tree_shape(node: "Node", tables: "Collection[Node]", taken: Collection[str]) -> _Shape:
    if syntax.is_token(node) and node.type not in _BLOCKS:
        return _Shape(syntax.text(node).replace('"', "'"), is_value=bool(_SCALAR.fullmatch(node.type)))
    if (
        node.type == "named_imports"
    ):  # Importing one more name affects no old test, unless the name was in use.
        in_use = (each for each in syntax.parts(node) if syntax.text(each).split()[-1] in taken)
        return _Shape(" ".join(sorted(map(syntax.text, in_use))))
    is_list = node in tables or node.type in _BLOCKS
    nodes = syntax.parts(node) if is_list else node.children
    nodes = [each for each in nodes if each.type not in (",", ";") and not syntax.is_comment(each)]
    children = tuple(_tree_shape(each, tables, taken) for each in nodes)
    if is_list:
        is_body = node.type == "statement_block" and node.parent and "function" in node.parent.type
        return _Shape(
            node.type, children, "rows" if node in tables else "function" if is_body else "statements"
        )
    is_value = node.type in _ARITHMETIC and all(
        shape.is_value or not each.is_named for each, shape in zip(nodes, children, strict=True)
    )
    if node.type in ("object", "array"):
        is_value = _is_literal_collection(node)
    harmless, code = False, ""
    if node.type.endswith(("statement", "declaration", "item")):
        code = syntax.text(node)
        names = (syntax.field(each, "name") for each in (node, *syntax.parts(node)[:1]))
        harmless = _is_harmless(code, [syntax.text(name) for name in names if name], taken)
    return _Shape(node.type, children, None, is_value, harmless, _if_assertion(code))
