"""One small syntax tree for Python, JavaScript and TypeScript, so that a rule is written once for all three.

Comments, docstrings and layout are left out, as are details that no rule reads, such as `async`.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Literal

from idkmesh.policy.verdicts import syntax
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, PYTHON

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_CHARACTERS = 400_000

Kind = Literal[
    "string",
    "number",
    "constant",  # True, None, undefined and the like
    "name",
    "import",  # `text` is the name that the import binds; the child is the imported name
    "member",  # `text` is the attribute; the child is the object
    "call",  # the callee, then the arguments
    "equals",  # left, right
    "differs",  # left, right
    "contains",  # the item, the container
    "and",
    "branch",  # the condition, the code that the condition guards, then any alternative
    "list",
    "table",  # the children are pairs
    "pair",  # key, value
    "assign",  # target, value
    "return",
    "function",  # `text` is the name, if there is one
    "class",
    "block",
    "other",  # `text` is the parser's name for the node
]


# A node is never changed. The class is not frozen, because frozen objects are slower to build.
@dataclass(slots=True, unsafe_hash=True)
class Code:
    """A node of the language-neutral tree. `Kind` says what `text` and `children` hold."""

    kind: Kind
    text: str = ""
    children: tuple["Code", ...] = ()
    line: int = field(default=0, compare=False)

    def walk(self) -> Iterator["Code"]:
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            if node.children:
                waiting += node.children[::-1]

    def names(self) -> set[str]:
        """The variables and attributes that this code mentions."""
        return {node.text for node in self.walk() if node.kind in ("name", "member")}

    @property
    def callee(self) -> str:
        """For a call, the last part of the function's name."""
        return self.children[0].text if self.kind == "call" else ""


@lru_cache(maxsize=32)
def outline(path: str, source: str) -> Code | None:
    """None for another language, a syntax error, or a file that is too large or too deeply nested."""
    if len(source) > MAX_CHARACTERS:
        return None
    try:
        if path.endswith(PYTHON):
            return _block(ast.parse(source).body)
        if path.endswith(JAVASCRIPT) and not (root := syntax.parse(path, source)).has_error:
            return _javascript(root)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    return None


def number(value: float) -> str:
    """One spelling for 1000, 1_000, 1e3 and 1000.0."""
    return str(int(value)) if isinstance(value, int) or value.is_integer() else repr(value)


def _block(statements: list[ast.stmt]) -> Code:
    code = (
        each
        for each in statements
        if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
    )
    return Code("block", "", tuple(map(_python, code)))


def _case_test(subject: Code, pattern: ast.pattern) -> Code:
    choices = pattern.patterns if isinstance(pattern, ast.MatchOr) else [pattern]
    tests = (Code("equals", "", (subject, _python(each)), pattern.lineno) for each in choices)
    return Code("other", "MatchOr", tuple(tests), pattern.lineno)


def _constant(value: object) -> tuple[Kind, str]:
    if isinstance(value, str | bytes):
        return "string", value if isinstance(value, str) else value.decode(errors="replace")
    if isinstance(value, int | float) and not isinstance(value, bool):
        return "number", number(value)
    return "constant", repr(value)


def _made(node: ast.AST, kind: Kind, text: str = "", *children: ast.AST | Code | None) -> Code:
    converted = [each if isinstance(each, Code) else _python(each) for each in children if each]
    return Code(kind, text, tuple(converted), getattr(node, "lineno", 0))


def _python(node: ast.AST) -> Code:
    # Most nodes are names and constants, and patterns are slow to match, so those come first.
    if isinstance(node, ast.Name):
        return Code("name", node.id, (), node.lineno)
    if isinstance(node, ast.Constant):
        return Code(*_constant(node.value), (), node.lineno)
    made = partial(_made, node)
    match node:
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
            return made("number", number(-value))
        case ast.MatchSingleton(value):
            return made("constant", repr(value))
        case ast.Attribute(owner, name):
            return made("member", name, owner)
        case ast.Call(callee, arguments, keywords):
            return made("call", "", callee, *arguments, *keywords)
        case ast.Compare(left, [ast.Eq() | ast.Is()], [right]):
            return made("equals", "", left, right)
        case ast.Compare(left, [ast.NotEq() | ast.IsNot()], [right]):
            return made("differs", "", left, right)
        case ast.Compare(left, [ast.In()], [right]):
            return made("contains", "", left, right)
        case ast.BoolOp(ast.And(), values):
            return made("and", "", *values)
        case ast.If(condition, body, otherwise):
            return made("branch", "", condition, _block(body), _block(otherwise))
        case ast.IfExp(condition, value, otherwise):
            return made("branch", "", condition, made("return", "", value), otherwise)
        case ast.Match(subject, cases):
            tests = ((_case_test(_python(subject), each.pattern), each) for each in cases)
            arms = (made("branch", "", test, _block(each.body), each.guard) for test, each in tests)
            return made("block", "", *arms)
        case ast.MatchValue(value) | ast.Expr(value):
            return _python(value)
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return made("list", type(node).__name__, *items)
        case ast.MatchSequence(patterns):
            return made("list", "", *patterns)
        case ast.Dict(keys, values):
            pairs = (
                made("pair", "", key or Code("other"), each) for key, each in zip(keys, values, strict=True)
            )
            return made("table", "", *pairs)
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            return made("assign", "", target, value)
        case ast.Return(value):
            return made("return", "", value)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return made(
                "function", node.name, *node.decorator_list, node.args, node.returns, _block(node.body)
            )
        case ast.ClassDef():
            return made(
                "class", node.name, *node.decorator_list, *node.bases, *node.keywords, _block(node.body)
            )
        case ast.arg(name, annotation):
            return made("name", name, annotation)
        case ast.alias(name, alias):
            return made("import", alias or name.partition(".")[0], Code("string", name))
    words = (value for _, value in ast.iter_fields(node) if isinstance(value, str))
    return made("other", " ".join((type(node).__name__, *words)), *ast.iter_child_nodes(node))


_FUNCTIONS = (
    *("function_declaration", "generator_function_declaration", "method_definition"),
    *("function_expression", "arrow_function"),
)
_OPERATORS: dict[str, Kind] = {
    "==": "equals",
    "===": "equals",
    "!=": "differs",
    "!==": "differs",
    "in": "contains",
    "&&": "and",
}
_CONTAINERS: dict[str, Kind] = {
    "program": "block",
    "statement_block": "block",
    "class_body": "block",
    "array": "list",
    "return_statement": "return",
    "if_statement": "branch",
    "assignment_expression": "assign",
}
_WRAPPERS = ("parenthesized_expression", "expression_statement", "computed_property_name")
_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\r": "\r", "\\\\": "\\", "\\'": "'", '\\"': '"'}


def _javascript(node: "Node", name: str = "") -> Code:
    """`name` is the variable or key that the node is assigned to, which names an anonymous function."""
    kind, parts = node.type, syntax.parts(node)

    def made(kind: Kind, text: str = "", *children: "Node | Code | None") -> Code:
        converted = (each if isinstance(each, Code) else _javascript(each) for each in children if each)
        return Code(kind, text, tuple(converted), node.start_point[0] + 1)

    def part(name: str) -> "Node | None":
        return syntax.field(node, name)

    if kind.endswith(("identifier", "identifier_pattern")):
        return made("name", syntax.text(node))
    if kind in ("string", "template_string") and all(each.type != "template_substitution" for each in parts):
        return made("string", "".join(_ESCAPES.get(text, text) for text in map(syntax.text, parts)))
    if kind == "string_fragment":
        return made("string", syntax.text(node))
    if kind == "number" or (kind == "unary_expression" and parts[0].type == "number"):
        try:
            return made("number", number(float(syntax.text(node).removesuffix("n"))))
        except ValueError:
            return made("constant", syntax.text(node))
    if kind in ("true", "false", "null", "undefined"):
        return made("constant", kind)
    if kind in _WRAPPERS and len(parts) == 1:
        return _javascript(parts[0], name)
    if kind == "member_expression":
        return made("member", syntax.text(part("property")), part("object"))
    if kind in ("call_expression", "new_expression"):
        return made("call", "", parts[0], *syntax.parts(part("arguments")))
    if kind == "binary_expression" and (operator := syntax.text(part("operator"))) in _OPERATORS:
        return made(_OPERATORS[operator], operator, *parts)
    if kind == "ternary_expression":
        return made("branch", "", parts[0], made("return", "", parts[1]), parts[2])
    if kind == "switch_statement":
        subject, cases = _javascript(parts[0]), syntax.parts(part("body"))
        return made("block", "", *(_switch_case(subject, each) for each in cases))
    if kind == "object":
        return made("table", "", *map(_property, parts))
    if kind in ("variable_declarator", "assignment_expression") and (value := part("value") or part("right")):
        target = _javascript(parts[0])
        return made("assign", "", target, _javascript(value, target.text))
    if kind in (*_FUNCTIONS, "class_declaration", "class"):
        rest = (each for each in parts if each != part("name"))
        return made("class" if "class" in kind else "function", syntax.text(part("name")) or name, *rest)
    if kind in ("import_specifier", "export_specifier"):
        return made("import", syntax.text(parts[-1]), Code("string", syntax.text(parts[0])))
    if kind in _CONTAINERS:
        return made(_CONTAINERS[kind], "", *parts)
    tokens = (each.type for each in node.children if not each.is_named and each.type not in ",;")
    return made("other", " ".join((kind, *tokens)) if node.child_count else syntax.text(node), *parts)


def _switch_case(subject: Code, case: "Node") -> Code:
    parts, line = tuple(map(_javascript, syntax.parts(case))), case.start_point[0] + 1
    if case.type != "switch_case":
        return Code("block", "", parts)
    return Code(
        "branch", "", (Code("equals", "", (subject, parts[0]), line), Code("block", "", parts[1:])), line
    )


def _property(node: "Node") -> Code:
    key, value = syntax.field(node, "key"), syntax.field(node, "value")
    if not key or not value:
        return Code("pair", "", (Code("other"), _javascript(node)))
    name = Code("string", syntax.text(key), (), key.start_point[0] + 1)
    label = name if key.type == "property_identifier" else _javascript(key)
    return Code("pair", "", (label, _javascript(value, label.text)), name.line)
