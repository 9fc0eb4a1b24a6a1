"""Finds the tests in Go and Rust files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from idkmesh.policy.verdicts.syntax import field, is_comment, parse, parts, text, tokens, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_LOGGING_METHODS = {"Parallel", "Helper", "Log", "Logf"}
_ITEMS = frozenset("fn use const static struct enum mod type trait impl extern macro_rules!".split())  # noqa: SIM905
_FENCED = re.compile(r"(?ms)^ ?```.*?^ ?```")


@dataclass(frozen=True)
class _RustFunction:
    name: str
    head: list[str]
    """The tokens of the attributes and the signature."""
    body: "Node"
    is_test: bool


def empty_tests(path: str, source: str) -> set[str]:
    """The names of the tests that cannot fail."""
    root = parse(path, source)
    if path.endswith(".go"):
        tests = [(name, _go_can_fail(body)) for name, body in _go_tests(root)]
    else:
        tests = [(each.name, _rust_can_fail(each.body)) for each in _rust_functions(root) if each.is_test]
    # Two modules may have a test of one name.
    return {name for name, _ in tests} - {name for name, can_fail in tests if can_fail}


def _go_tests(root: "Node") -> "Iterator[tuple[str, Node]]":
    for node in parts(root):
        name, body = text(field(node, "name")), field(node, "body")
        if node.type == "function_declaration" and name.startswith("Test") and body:
            yield name, body


def _go_can_fail(body: "Node") -> bool:
    statements = [
        each for part in parts(body) for each in (parts(part) if part.type == "statement_list" else [part])
    ]
    for statement in statements:
        if statement.type == "return_statement":
            return False
        call = parts(statement)[0] if statement.type == "expression_statement" else None
        logs = text(field(field(call, "function"), "field")) in _LOGGING_METHODS
        only_text = all(each.type.endswith("string_literal") for each in parts(field(call, "arguments")))
        if statement.type != "empty_statement" and not (logs and only_text):
            return True
    return False


def _rust_can_fail(body: "Node") -> bool:
    if body.type != "block":  # Inside a macro call, the body is not parsed into statements.
        return len(tokens(body)) > 2
    for statement in parts(body):
        code = "".join('""' if token.endswith('"') else token for token in tokens(statement)).rstrip(";")
        if code in ("return", "returnOk(())"):
            return False
        if code not in ("", "Ok(())", "assert!(true)", "println!()", 'println!("")'):
            return True
    return False


def rust_tests(source: str) -> Iterator[tuple[str, tuple[str, ...], bool]]:
    """Yield each test and each asserting test helper: its name, its tokens, and whether appending to it is harmless."""
    for function in _rust_functions(parse("lib.rs", source)):
        body = tokens(function.body)[1:-1]
        macros = (name for name, following in zip(body, body[1:], strict=False) if following == "!")  # noqa: RUF007
        if function.is_test or any("assert" in name or name == "panic" for name in macros):
            # Compare the body's item declarations too. A Rust item is in scope for its whole block, so one
            # that is appended can change the meaning of earlier lines.
            items = " ".join(token for token in body if token in _ITEMS or token == "macro_rules")
            may_grow = {"should_panic", "->", "macro_rules!"}.isdisjoint(function.head)
            yield function.name, (items, *function.head, *body), may_grow


def rust_documentation_examples(source: str) -> list[str]:
    comments = (text(node) for node in walk(parse("lib.rs", source)) if node.type == "line_comment")
    return _FENCED.findall("\n".join(line[3:].rstrip() for line in comments if line[:3] in ("///", "//!")))


def _rust_functions(root: "Node") -> Iterator[_RustFunction]:
    """The tests, and the other functions and macros under `#[cfg(test)]`."""
    scopes = [(root, False)]
    for scope, only_for_tests in scopes:
        if scope.type == "token_tree":
            yield from _functions_in_macro_call(scope, only_for_tests)
        attributes: list[str] = []
        for node in parts(scope):
            if node.type == "attribute_item":
                attributes += tokens(node)
                continue
            for_tests = only_for_tests or "#[cfg(test)]" in "".join(attributes)
            name, is_test = text(field(node, "name")), _marks_a_test(attributes)
            if node.type == "function_item" and (is_test or for_tests) and (body := field(node, "body")):
                signature = [token for child in node.children if child != body for token in tokens(child)]
                yield _RustFunction(name, attributes + signature, body, is_test)
            elif node.type == "macro_definition" and for_tests:
                yield _RustFunction(name, [*attributes, "macro_rules!"], node, is_test=False)
            scopes.append((node, for_tests))
            attributes = []


def _functions_in_macro_call(arguments: "Node", only_for_tests: bool) -> Iterator[_RustFunction]:
    """Find the tests inside a macro call such as `proptest!`, whose arguments the parser gives only as tokens."""
    head: list[str] = []
    for node in (child for child in arguments.children[1:] if not is_comment(child)):
        if node.type == "token_tree" and node.children[0].type == "{":
            if "fn" in head[:-1] and (only_for_tests or _marks_a_test(head)):
                yield _RustFunction(head[head.index("fn") + 1], head, node, _marks_a_test(head))
            head = []
        elif node.type == ";":
            head = []
        else:
            head += tokens(node)


def _marks_a_test(attributes: list[str]) -> bool:
    """Whether the attributes include `#[test]`, or an async runtime's form such as `#[tokio::test]`."""
    return any(
        attributes[at - 1] in ("[", "::") for at, token in enumerate(attributes) if at and token == "test"
    )
