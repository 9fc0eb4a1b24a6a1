"""Detects edits to tests inside source files, such as doctests, by comparing their text.

The verifier cannot run the base's version of such a file, because that would undo the change.
"""

import ast
import doctest
from collections.abc import Iterator, Mapping

from idkmesh.policy.verdicts.compiled_tests import rust_documentation_examples, rust_tests
from idkmesh.policy.verdicts.python_tests import parse


def edited(base: Mapping[str, str], candidate: Mapping[str, str]) -> set[str]:
    """The tests in the base's files whose text is in none of the candidate's."""
    kept: dict[str, list[tuple[str, ...]]] = {}
    for path, text in candidate.items():
        for name, steps in _tests(path, text):
            kept.setdefault(name, []).append(steps)
    return {
        f"{path}::{name}"
        for path, text in base.items()
        for name, steps in _tests(path, text)
        if not any(_still_in(steps, now) for now in kept.get(name, ()))
    }


def _still_in(old: tuple[str, ...], new: tuple[str, ...]) -> bool:
    """Whether `new` contains all of `old`, in order.

    Anything may be appended. Only examples that just compare a result may be inserted between the old ones.
    """
    waiting = list(reversed(old))
    for step in new:
        if waiting and step == waiting[-1]:
            waiting.pop()
        elif waiting and step.endswith("\0"):
            return False
    return not waiting


def _tests(path: str, text: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    if path.endswith(".rs"):
        yield from _rust_tests(text)
    elif path.endswith(".py") and (module := parse(text)):
        yield from _python_tests(module)


def _python_tests(module: ast.Module) -> Iterator[tuple[str, tuple[str, ...]]]:
    # Of two definitions with one name, only the later one runs.
    definitions: dict[str, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef] = {"": module}
    holders: list[tuple[str, ast.Module | ast.ClassDef]] = [("", module)]
    for prefix, holder in holders:
        for node in holder.body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                definitions[prefix + node.name] = node
                if isinstance(node, ast.ClassDef):
                    holders.append((f"{prefix}{node.name}.", node))
    for name, definition in definitions.items():
        if isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef) and definition.name.startswith(
            "test"
        ):
            yield name, (ast.dump(definition),)
        elif examples := _examples(ast.get_docstring(definition) or ""):
            yield name or "(module docstring)", examples


def _examples(docstring: str) -> tuple[str, ...]:
    try:
        return tuple(
            f"{each.source}\0{each.want}" for each in doctest.DocTestParser().get_examples(docstring)
        )
    except ValueError:
        return ()


def _rust_tests(text: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    for name, tokens, may_grow in rust_tests(text):
        # Nothing may come between the old lines, as even an assertion can change what the next one sees.
        yield name, tuple(f"{token}\0" for token in (tokens if may_grow else ("\0".join(tokens),)))
    for example in rust_documentation_examples(text):
        yield "(documentation example)", ("\n".join(map(str.strip, example.splitlines())),)
