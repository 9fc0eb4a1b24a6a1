"""Reads JavaScript and TypeScript tests: which tests an edit adds, and whether those can affect other tests.

A file that does not parse counts as edited, which only costs one more run.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from idkmesh.policy.verdicts.syntax import field, is_comment, is_token, parse, parts, text, tokens, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_TESTS, _GROUPS = ("test", "it"), ("describe", "suite")
_FUNCTIONS = ("arrow_function", "function_expression")
_CALLS = ("call_expression", "new_expression")
_ASSIGNMENTS = ("assignment_expression", "augmented_assignment_expression", "update_expression")
_LITERALS = ("number", "string", "template_string", "true", "false", "null")
_DISK_ACCESS = {"fs", "child_process", "eval", "process"}
_SHARED_STATE = _DISK_ACCESS | {
    *("globalThis", "global", "prototype", "defineProperty", "Reflect", "only", "cache", "mock", "spyOn"),
    *("assign", "writeFile", "delete"),
}


@dataclass(frozen=True)
class _Declaration:
    """A statement that declares a test or a group of tests."""

    statement: "Node"
    titles: tuple[str, ...]
    """The titles of the enclosing groups, followed by the declaration's own title."""
    body: "Node | None"
    """The block of a group; None for a test."""


def _declarations(block: "Node", groups: tuple[str, ...] = ()) -> Iterator[_Declaration]:
    """The tests and groups that are declared directly in `block`."""
    for statement in parts(block):
        call = parts(statement)[0] if statement.type == "expression_statement" else None
        callee, arguments = field(call, "function"), parts(field(call, "arguments"))
        if text(field(each := field(callee, "function"), "property")) == "each":
            callee = field(each, "object")
        if arguments and text(callee) in (*_TESTS, *_GROUPS):
            body = field(arguments[-1], "body") if text(callee) in _GROUPS else None
            yield _Declaration(statement, (*groups, _token(arguments[0])), body)


def _all_declarations(root: "Node") -> list[_Declaration]:
    found = list(_declarations(root))
    for declaration in found:
        found += _declarations(declaration.body, declaration.titles) if declaration.body else ()
    return found


def _token(node: "Node") -> str:
    """The node's text, with one kind of quotes for every string."""
    return f"'{text(node)[1:-1]}'" if node.type == "string" else text(node)


def _imports(root: "Node") -> "dict[Node, dict[str, tuple[str, str]]]":
    """For each statement that only imports: the module and the export behind each name that it binds."""
    found = {}
    for statement in parts(root):
        if statement.type == "import_statement" and (source := field(statement, "source")):
            pattern, module, member = parts(statement)[0], source, ""
        elif tokens(statement.children[0] if statement.children else statement) == ["const"]:
            declarators = parts(statement)
            value = field(declarators[0], "value") if len(declarators) == 1 else None
            call, member = field(value, "object") or value, text(field(value, "property"))
            arguments = parts(field(call, "arguments"))
            if text(field(call, "function")) != "require" or len(arguments) != 1:
                continue
            pattern, module = parts(declarators[0])[0], arguments[0]
        else:
            continue
        if module.type == "string" and pattern != module and not _runs_code(pattern):
            found[statement] = {
                name: (text(module)[1:-1], f"{member}.{export}") for name, export in _bindings(pattern)
            }
    return found


def _bindings(pattern: "Node") -> Iterator[tuple[str, str]]:
    whole = ("import_specifier", "pair_pattern", "namespace_import", "shorthand_property_identifier_pattern")
    for node in walk(pattern, lambda each: each.type not in whole):
        if node.type in whole:
            words = tokens(node)
            yield from ((word, words[0]) for word in words[1:] or words if word not in ("as", ":"))
        elif node.type == "identifier":
            yield text(node), ""


def _structure(root: "Node", without: "Collection[Node]") -> list[str]:
    """A list that is equal for files that differ only in layout, comments, quotes and the statements in `without`."""
    return [
        _token(node) if is_token(node) else node.type
        for node in walk(root, lambda each: each not in without and not is_token(each))
        if node not in without and node != root and not is_comment(node) and node.type not in (";", ",")
    ]


def _bound_by_imports(root: "Node") -> dict[str, tuple[str, str]]:
    return {name: origin for names in _imports(root).values() for name, origin in names.items()}


def additions(path: str, base: str, candidate: str) -> "list[Node] | None":
    """The tests and groups that the candidate adds; None if it changes anything else."""
    old, new = parse(path, base), parse(path, candidate)
    if old.has_error or new.has_error:
        return None
    before = _structure(old, _imports(old))
    old_names, new_names = _bound_by_imports(old), _bound_by_imports(new)
    if any(old_names.get(name) != new_names.get(name) for name in {*old_names, *new_names} & set(before)):
        return None
    known = {declaration.titles for declaration in _all_declarations(old)} | {()}
    added = [
        each.statement
        for each in _all_declarations(new)
        if each.titles not in known and each.titles[:-1] in known
    ]
    after = _structure(new, {*_imports(new), *added})
    is_strict_header = not base and after == ["expression_statement", "'use strict'"]
    return added if after == before or is_strict_header else None


def may_write_files(path: str, source: str) -> bool:
    """Whether the file could affect tests that run in another process."""
    words = (word for token in tokens(parse(path, source)) for word in _module_words(token))
    return not _DISK_ACCESS.isdisjoint(words)


def _module_words(token: str) -> list[str]:
    return token.strip("'\"`").removeprefix("node:").replace("-", "/").split("/")


def has_no_side_effects(path: str, base: str, candidate: str) -> bool:
    """Whether the added code shows no way of changing the outcome of another test in the same process."""
    added = additions(path, base, candidate)
    if added is None:
        return False
    old, new = (
        {module for module, _ in _bound_by_imports(parse(path, each)).values()} for each in (base, candidate)
    )
    # A module that the file did not load before may patch other modules as it loads.
    if base and any(not module.startswith("node:") for module in new - old):
        return False
    return not any(_runs_while_loading(each) or _changes_shared_state(each) for each in added)


def _runs_code(node: "Node") -> bool:
    found = walk(node, lambda each: each.type not in _FUNCTIONS)
    return any(each.type in (*_CALLS, *_ASSIGNMENTS) for each in found)


def _runs_while_loading(statement: "Node") -> bool:
    """Whether a new test or group runs code while the file loads.

    A group's body and a declaration's arguments run before all tests, so such code can affect the existing
    tests.
    """
    waiting = [statement]
    for declaration in waiting:
        call = parts(declaration)[0]
        table = parts(field(field(call, "function"), "arguments"))
        arguments = parts(field(call, "arguments"))
        if any(map(_runs_code, (*table, *arguments))):
            return True
        if tokens(field(call, "function") or call)[0] in _GROUPS:
            if not (body := field(arguments[-1], "body")) or body.type != "statement_block":
                return True
            inner = [each.statement for each in _declarations(body)]
            if any(_runs_code(each) for each in parts(body) if each not in inner):
                return True
            waiting += inner
    return False


def _changes_shared_state(statement: "Node") -> bool:
    for node in walk(statement):
        if node.type in _ASSIGNMENTS and parts(node)[0].type != "identifier":
            return True
        word = text(node) if node.type.endswith("identifier") or node.type == "delete" else ""
        if word in _SHARED_STATE or word.startswith(("before", "after")) or word.endswith("Sync"):
            return True
    return False


def empty_tests(path: str, source: str) -> set[str]:
    """The titles of the tests whose function is empty, or returns at once."""
    tests = []
    for node in walk(parse(path, source)):
        if node.type == "call_expression" and text(field(node, "function")) in _TESTS:
            arguments = parts(field(node, "arguments"))
            if len(arguments) > 1 and arguments[0].type in ("string", "template_string"):
                tests.append((text(arguments[0])[1:-1], _is_empty_function(arguments[1:])))
    return {title for title, _ in tests} - {title for title, is_empty in tests if not is_empty}


def _is_empty_function(arguments: "list[Node]") -> bool:
    function, *others = [each for each in arguments if each.type not in ("object", "number")] or arguments
    body = field(function, "body")
    if others or function.type not in _FUNCTIONS or not body or body.type != "statement_block":
        return False
    statements = [each for each in parts(body) if each.type != "empty_statement"]
    return not statements or (statements[0].type == "return_statement" and not parts(statements[0]))


def examples(path: str, source: str) -> Iterator[str]:
    """Assertions that compare a call on literal arguments with a literal, such as `assert(sum(2, 3) === 5)`."""
    for node in walk(parse(path, source)):
        if node.type != "call_expression" or not (arguments := parts(field(node, "arguments"))):
            continue
        callee, method = field(node, "function"), text(field(field(node, "function"), "property"))
        if text(field(callee, "object") or callee) != "assert":
            continue
        if method.lower().endswith("equal"):
            compared = arguments[:2]
        else:  # The second argument of any other assertion is a message.
            is_equality = text(field(arguments[0], "operator")) in ("==", "===")
            compared = parts(arguments[0]) if is_equality else []
        if len(compared) == 2 and _is_call_on_literals(compared[0]) and _is_literal(compared[1]):
            words = (token.replace('"', "'") for each in compared for token in tokens(each))
            yield " ".join((method, *words))


def _is_call_on_literals(node: "Node") -> bool:
    arguments = parts(field(node, "arguments")) if node.type == "call_expression" else []
    return bool(arguments) and all(map(_is_literal, arguments))


def _is_literal(node: "Node") -> bool:
    return (parts(node)[0] if node.type == "unary_expression" else node).type in _LITERALS
