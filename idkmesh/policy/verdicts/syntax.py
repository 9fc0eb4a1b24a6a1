"""Parses JavaScript, TypeScript, Go and Rust with tree-sitter. Each grammar is imported on first use."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# For each file suffix: the grammar's package, and the function in the package that returns the grammar.
_GRAMMARS = {
    **dict.fromkeys(("js", "mjs", "cjs", "jsx"), ("tree_sitter_javascript", "language")),
    **dict.fromkeys(("ts", "mts", "cts"), ("tree_sitter_typescript", "language_typescript")),
    "tsx": ("tree_sitter_typescript", "language_tsx"),
    "go": ("tree_sitter_go", "language"),
    "rs": ("tree_sitter_rust", "language"),
}


@cache
def _language(package: str, function: str) -> "Language":
    from tree_sitter import Language

    return Language(getattr(import_module(package), function)())


@lru_cache(maxsize=8)
def parse(path: str, source: str) -> "Node":
    """The syntax tree, in the language of the path's suffix. Invalid source sets `has_error` on the root."""
    from tree_sitter import Parser

    parser = Parser(_language(*_GRAMMARS[path.rpartition(".")[2]]))
    return parser.parse(source.encode(errors="replace")).root_node


def text(node: "Node | None") -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def field(node: "Node | None", name: str) -> "Node | None":
    return node.child_by_field_name(name) if node else None


def parts(node: "Node | None") -> "list[Node]":
    """The children, without punctuation, keywords and comments."""
    return [child for child in node.named_children if not is_comment(child)] if node else []


def is_comment(node: "Node") -> bool:
    return node.type.endswith("comment")


def walk(root: "Node", enter: "Callable[[Node], bool]" = lambda _: True) -> "Iterator[Node]":
    """The nodes in source order. The children of a node are left out if `enter` is false for the node."""
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        if enter(node):
            waiting += reversed(node.children)


def is_token(node: "Node") -> bool:
    """A leaf, a comment or a whole string literal."""
    return not node.child_count or is_comment(node) or node.type.endswith(("string", "string_literal"))


def tokens(node: "Node") -> list[str]:
    """The source text of each token, without comments."""
    found = walk(node, lambda each: not is_token(each))
    return [text(each) for each in found if is_token(each) and not is_comment(each)]
