"""Distinguishes a test that fails because of its own bug from one that fails because the task is not done yet."""

import ast
import re
from collections.abc import Collection

from idkmesh.policy.verdicts import python_tests
from idkmesh.policy.verdicts.acceptance.sources import has_syntax_error
from idkmesh.policy.verdicts.file_roles import PYTHON

_BUILT_IN_TYPES = "NoneType|str|bytes|int|float|bool|list|tuple|dict|set|generator|coroutine|function"
_MISSING_FIXTURE = re.compile(r"fixture '(\w+)' not found")
_UNDEFINED = re.compile(
    r"NameError: name '(\w+)' is not defined|ReferenceError(?:: |\]: )(\w+) is not defined"
)
_MISSING_MODULE = re.compile(
    r"(?:No module named|Cannot find (?:module|package)|Failed to (?:load url|resolve import)"
    r"|no required module provides package) ['\"]?([^\s'\";]+)"
)
_MISSING_NAME = re.compile(
    r"(?:cannot import name|unexpected keyword argument|export named|Named export|no exported member"
    rf"|Property|(?<!' object )has no attribute|'(?!(?:{_BUILT_IN_TYPES})')\w+' object has no attribute) '(\w+)'"
    r"|(\w+)\)? is not a (?:function|constructor)"
    r"|undefined: (?:\w+\.)?(\w+)|\.(\w+) undefined \(type|unknown field (\w+)"
)
_GO_REFUSES = re.compile(r"\.go:\d+:\d+: (.*(?:declared and not used|imported and not used|redeclared).*)")
_SHELL_SYNTAX = re.compile(r"\.sh: (line )?\d+: [Ss]yntax error")


def words_of(task: str) -> frozenset[str]:
    """The names that a task gives, in lower case. `--max-size` gives `max_size` and `maxsize` too."""
    words = re.findall(r"\w+", task.lower())
    joined = [word.strip("-") for word in re.findall(r"[\w-]+", task.lower())]
    return frozenset([*words, *(word.replace("-", glue) for word in joined for glue in ("_", ""))])


def _missing_modules(text: str, message: str) -> set[str]:
    paths = (re.sub(r"\.[cm]?[jt]sx?$", "", path) for path in _MISSING_MODULE.findall(message))
    return _used_in(text, {re.split(r"[./]", path.rstrip("./"))[-1] for path in paths})


def missing_names(path: str, text: str, message: str) -> set[str]:
    """The names that the test uses and that, by its failure on the base, the base may lack."""
    names = {"".join(groups) for groups in _MISSING_NAME.findall(message)}
    modules = _missing_modules(text, message)
    # Python reports only the first name that an import lacks.
    tree = python_tests.parse(text) if path.endswith(PYTHON) else None
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.ImportFrom):
            imported = {alias.name for alias in node.names} - {"*"}
            if imported & names or modules.intersection((node.module or "").split(".")):
                names |= imported
    return _used_in(text, names)


def _used_in(text: str, names: Collection[str]) -> set[str]:
    return {name for name in names if name and re.search(rf"\b{re.escape(name)}\b", text)}


def _binds(text: str, name: str) -> bool:
    binding = rf"\b(import|const|let|var|function|class|def|for|as)\b[^=:\n]*\b{name}\b|\b{name}\s*=[^=]"
    return bool(re.search(rf"{binding}|^\s*{name},?$|import \*", text, re.M))


def load_mistake(path: str, text: str, message: str) -> str | None:
    """Why the file cannot load whatever the candidate does, given that it did not load on the base."""
    if has_syntax_error(path, text) or (path.endswith(".sh") and _SHELL_SYNTAX.search(message)):
        return "it has a syntax error"
    refusal = _GO_REFUSES.search(message)
    return f"it does not compile: {refusal[1]}" if refusal else None


def name_mistake(
    path: str, text: str, message: str, task_words: Collection[str], in_base: Collection[str]
) -> str | None:
    """Why even a correct change could not pass the test, or None. `in_base` holds names that exist in the base."""
    if fixture := _MISSING_FIXTURE.search(message):
        return f"it needs the fixture `{fixture[1]}`, which does not exist"
    for name in sorted(_used_in(text, {"".join(groups) for groups in _UNDEFINED.findall(message)})):
        if not _binds(text, name):
            return f"it uses `{name}` without defining or importing it"
    for name in sorted(_missing_modules(text, message)):
        if name.lower() not in task_words and name.lower().replace("-", "_") not in task_words:
            return f"it imports `{name}`, which the base lacks and the task does not name"
    for name in sorted(missing_names(path, text, message)):
        if name.lower() not in task_words and name not in in_base:
            return f"it uses the name `{name}`, which neither the task nor the base gives"
    return None
