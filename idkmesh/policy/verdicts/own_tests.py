"""Decides whether a test that the change adds fails on the base because of the base's behaviour.

A test also fails on the base if the test reads the source text, mocks what the change adds, or calls a
helper that the base lacks. Such a failure does not show that the task is done.
"""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from idkmesh.policy.verdicts import syntax
from idkmesh.policy.verdicts.check_results import file_of, without_parameters
from idkmesh.policy.verdicts.file_roles import PYTHON
from idkmesh.policy.verdicts.outline import Code, outline

Files = Mapping[str, str]

_DOCUMENTS = (".md", ".rst", ".adoc")
_ENTRY_POINT = re.compile(r"(^|/)(__init__\.pyi?|(index|main|mod)(\.d)?\.[cm]?[jt]s)$")
_ASKS_FOR_AN_ADDITION = re.compile(
    r"(^[\W\d]*?|[.:!] +|\b(please|should|could|can|to|we|you) )(?<!`)"
    r"(add|implement|introduce|provide|expose|export|create|write|offer|feat(ure)?|support)[ :(!]"
    r"|\b(new|need an?|want an?) (\w+ )?(function|method|class|helper|api|command)",
    re.I | re.M,
)
_ASKS_FOR_AN_OPTION = re.compile(
    rf"{_ASKS_FOR_AN_ADDITION.pattern}|\b(option|opt.in|param|argument|keyword|flag|allow|configur|custom|cho[io]"
    r"|let\b|way to|able to|possible)",
    re.I | re.M,
)
_INTROSPECTION = {
    *("getsource", "getsourcelines", "getsourcefile", "getdoc", "getcomments"),
    *("__code__", "__doc__", "get_instructions"),
}
_DOCSTRINGS = {"__doc__", "getdoc"}
_KEEPS_DOCSTRINGS = re.compile(r"__doc__|docstring|\bwraps\b|metadata", re.I)
# A test that makes files or runs a program names a source file for another reason than to read it.
_MAKES_OR_RUNS_FILES = re.compile(
    r"write(_text|_bytes|File\w*)|touch|subprocess|(exec|spawn)(a|File)?(Sync)?"
)
_GLOBAL_OBJECTS = {"global", "globalThis", "window", "console", "process", "builtins"}
_LOOKS_UP_A_NAME = {"hasattr", "getattr", "toHaveProperty"}
_READING = {"open", "read_text", "read_bytes", "readFileSync", "readFile", "getlines"}
_MOCKING = {"patch", "setattr", "spyOn", "stub", "replaceProperty"}
_MOCKING_MEMBERS = {("patch", "object"), ("patch", "multiple"), ("mock", "method")}
_MOCKING_MODULES = {"mock", "doMock", "unstable_mockModule", "module"}
_DECLARES_A_TEST = {"test", "it", "specify"}


@dataclass(frozen=True)
class _Test:
    """One test, with the helpers, fixtures and constants of its file that the test uses."""

    path: str
    title: str
    code: Code
    names: frozenset[str]
    is_new: bool


@dataclass(frozen=True)
class OwnTests:
    """The candidate's tests, read together with the source files that the candidate changes."""

    task: str
    base: Files
    candidate: Files
    """`base` and `candidate` each hold the changed files that are not tests."""
    base_tests: Files
    tests: Files

    def objection(self, test: str | None) -> str | None:
        """Why this test's failure on the base is not proof, or None. Pass None as `test` to ask about all new tests."""
        if self._changes_only_comments:
            return "the change edits only comments and docstrings"
        objections = [self._objection(each) for each in self._matching(test)]
        return objections[0] if objections and all(objections) else None

    def needs_a_new_name(self, test: str) -> bool:
        """Whether the test uses a name that the base lacks, and so cannot pass there.

        Also true if the test is not found.
        """
        found = self._matching(test)
        return not found or any(each.names & self._new_names for each in found)

    def base_with_placeholders(self) -> dict[str, str]:
        """The base's source files, each with an empty value for every new name that the tests import."""
        wanted = {word for text in self.tests.values() for word in re.findall(r"[\w$]+", text)}
        files = {}
        for path, tree in self._trees.items():
            old = self.base.get(path, "")
            had = _top_level(self._base_trees[path]) if path in self._base_trees else set()
            names = sorted((_top_level(tree) - had) & wanted)
            if path.endswith(PYTHON):
                line = "{} = None"
            elif re.search(r"(?m)^export\b", self.candidate[path]):
                line = f"export const {{}}{': any' * path.endswith(('ts', 'tsx'))} = undefined;"
            else:
                line = "module.exports.{} = undefined;"
            if names or path not in self.base:
                files[path] = "\n".join((old, *map(line.format, names), ""))
        return files

    def _objection(self, test: _Test) -> str | None:
        if self._reads_source(test):
            return "it reads the source text"
        ours = {name for owners, name in _mocked(test.code) if not owners & self._foreign_objects}
        if mocked := sorted(ours & self._changed):
            return f"it mocks `{mocked[0]}`, which is part of the change"
        if unasked := sorted(self._unasked_parameters(test.code)):
            return f"it passes `{unasked[0]}`, a new parameter that the task's example does not pass"
        new = test.names & self._new_names
        if not new or any(map(self._is_public, new)):
            return None
        if unused := sorted(new - self._used_by_old_code):
            return f"it tests `{unused[0]}`, a new helper that no existing code calls"
        if not test.names & self._definitions.keys() - new:
            return f"it fails on the base only because the helper `{min(new)}` is new"
        return None

    def _unasked_parameters(self, code: Code) -> Iterator[str]:
        """The new arguments and options that the code gives to a function that the task calls without them.

        A fix behind such an argument leaves the task's own call as it was.
        """
        for call in code.walk():
            old = self._old_definitions.get(call.callee)
            if old and f"{call.callee}(" in self.task and not _ASKS_FOR_AN_OPTION.search(self.task):
                now = self._definitions.get(call.callee, [])
                added = set[str]().union(*map(Code.names, now)) - set[str]().union(*map(Code.names, old))
                passed = {
                    each.text.removeprefix("keyword ") for each in call.children if each.kind == "other"
                }
                # JavaScript has no keywords. It passes one more argument, or an object of options.
                further = _parameters(now)[len(_parameters(old)) : len(call.children) - 1]
                passed |= {name for each in further for name in each.names()}
                tables = (each for each in call.children[2:] if each.kind == "table")
                keys = {pair.children[0].text for table in tables for pair in table.children}
                passed |= {key for key in keys if not any(key in text for text in self.base.values())}
                yield from (name for name in added & passed if name not in self.task)

    def _reads_source(self, test: _Test) -> bool:
        nodes = list(test.code.walk())
        files = {PurePosixPath(path).name for path in self._trees}
        points_at_source = any(
            (node.kind == "string" and node.text.rpartition("/")[2] in files)
            or (node.kind == "member" and node.text == "__file__")
            or (node.kind == "member" and node.text == "resolve" and node.children[0].text == "require")
            for node in nodes
        )
        as_text = {
            node.children[0].text for node in nodes if node.kind == "member" and node.text == "toString"
        }
        as_text |= {each.text for node in nodes if node.callee == "String" for each in node.children[1:]}
        asked_about = _DOCSTRINGS if _KEEPS_DOCSTRINGS.search(self.task) else set()
        reads_files = test.names & _READING and not any(map(_MAKES_OR_RUNS_FILES.fullmatch, test.names))
        return bool(
            test.names & _INTROSPECTION - self._words_of_the_source - asked_about
            or as_text & self._changed
            or (points_at_source and reads_files)
        )

    def _is_public(self, name: str) -> bool:
        """Whether a new name is part of the interface that the task asks for."""
        if re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", self.task, re.I * (len(name) > 3)):
            return True
        if name.startswith(("_", "#")):
            return False
        is_requested = not self.task or bool(_ASKS_FOR_AN_ADDITION.search(self.task))
        if self._is_published(name):
            return is_requested or name in self._used_by_old_code
        as_code = {a or b for a, b in re.findall(r"`[\w.]*?(\w+)`|(\w+)\(", self.task)}
        return is_requested and not as_code & self._old_definitions.keys()

    def _is_published(self, name: str) -> bool:
        """Whether the change documents the name, lists it in `__all__`, or exports it from an entry point."""
        word = re.compile(rf"\b{re.escape(name)}\b")
        return any(
            word.search(text)
            if path.endswith(_DOCUMENTS) or _ENTRY_POINT.search(path)
            else "__all__" in text and re.search(rf"""['"]{re.escape(name)}['"]""", text)
            for path, text in self.candidate.items()
        )

    @cached_property
    def _trees(self) -> dict[str, Code]:
        return _outlines(self.candidate)

    @cached_property
    def _base_trees(self) -> dict[str, Code]:
        return _outlines(self.base)

    @cached_property
    def _changes_only_comments(self) -> bool:
        paths = {path for path in (*self.base, *self.candidate) if not path.endswith(_DOCUMENTS)}
        # A docstring is behaviour where a program prints the docstring as its help.
        prints_help = any(re.search(r"__doc__|\b(click|typer|docopt)\b", text) for text in self.base.values())
        same = (
            self._trees.get(path) == self._base_trees.get(path)
            and path in self._base_trees
            and _code(path, self.base[path]) == _code(path, self.candidate[path])
            for path in paths
        )
        return bool(paths) and all(same) and not prints_help

    @cached_property
    def _definitions(self) -> dict[str, list[Code]]:
        return _definitions(self._trees.values())

    @cached_property
    def _old_definitions(self) -> dict[str, list[Code]]:
        return _definitions(self._base_trees.values())

    @cached_property
    def _words_of_the_source(self) -> set[str]:
        return {name for tree in self._trees.values() for name in tree.names()}

    @cached_property
    def _foreign_objects(self) -> set[str]:
        """Libraries and other objects whose members the changed code uses, as `requests` in `requests.get`."""
        members = (node for tree in self._trees.values() for node in tree.walk() if node.kind == "member")
        used = {node.children[0].text for node in members if node.text in self._changed}
        modules = {part for path in self._trees for part in PurePosixPath(path).with_suffix("").parts}
        return (used | _GLOBAL_OBJECTS) - modules - self._definitions.keys() - {"self", "cls", "this"}

    @cached_property
    def _new_names(self) -> set[str]:
        """Names that the change defines, and that neither the changed files nor their tests mentioned before."""
        old = (*self._base_trees.values(), *_outlines(self.base_tests).values())
        known = {name for tree in old for name in tree.names()} | self._old_definitions.keys()
        return {name for name in self._definitions.keys() - known if not name.endswith("__")}

    @cached_property
    def _changed(self) -> set[str]:
        """The functions that the change adds or edits, and the modules that it touches."""
        functions = {
            name
            for name, codes in self._definitions.items()
            if codes[0].kind == "function" and codes != self._old_definitions.get(name)
        }
        return functions | {f"./{PurePosixPath(path).stem}" for path in self._trees}

    @cached_property
    def _used_by_old_code(self) -> set[str]:
        """The names that existing code reaches, directly or through new definitions."""
        new = {id(code) for name in self._new_names for code in self._definitions[name]}
        used: set[str] = set()
        waiting = list(self._trees.values())
        while waiting:
            node = waiting.pop()
            if node.kind in ("name", "member") and node.text not in used:
                used.add(node.text)
                if node.text in self._new_names:
                    waiting += [child for code in self._definitions[node.text] for child in code.children]
            is_new_function = node.kind == "assign" and id(node.children[1]) in new
            if id(node) not in new and not is_new_function and not _is_export(node):
                waiting += node.children
        return used

    @cached_property
    def _all(self) -> list[_Test]:
        found = []
        for path, tree in _outlines(self.tests).items():
            before = outline(path, self.base_tests.get(path, ""))
            old = {code for _, code in _tests_in(before)} if before else set()
            helpers = _definitions([tree])
            aliases = {node.text: node.children[0].text for node in tree.walk() if node.kind == "import"}
            for title, code in _tests_in(tree):
                parts, names = [code], set[str]()
                for part in parts:
                    for name in part.names() - names:
                        names.add(name)
                        parts += helpers.get(name, ())
                lookups = (node for node in code.walk() if node.callee in _LOOKS_UP_A_NAME)
                names |= {each.text for node in lookups for each in node.children if each.kind == "string"}
                names |= {aliases[name] for name in names & aliases.keys()}
                whole = Code(
                    "block", "", (*parts, *(each for each in tree.children if _mocks_a_module(each)))
                )
                found.append(_Test(path, title, whole, frozenset(names), code not in old))
        return found

    def _matching(self, test: str | None) -> list[_Test]:
        """The tests that a runner's id may stand for: those with its title, or else the new ones in its file."""
        if test is None:
            return [each for each in self._all if each.is_new]
        if file_of(test).endswith(PYTHON) and file_of(test) not in self.tests:
            return []
        near = [each for each in self._all if each.path == file_of(test)] or self._all
        titled = [each for each in near if each.title and without_parameters(test).endswith(each.title)]
        longest = max((len(each.title) for each in titled), default=0)
        return [each for each in titled if len(each.title) == longest] or [
            each for each in near if each.is_new
        ]


def _outlines(files: Files) -> dict[str, Code]:
    return {path: tree for path, text in files.items() if (tree := outline(path, text))}


def _code(path: str, text: str) -> object:
    """A value that is equal for two valid files that differ only in comments, docstrings and layout."""
    if not path.endswith(PYTHON):
        return syntax.tokens(syntax.parse(path, text))
    module = ast.parse(text)
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    return ast.dump(module)


def _statements(block: Code) -> Iterator[Code]:
    """The statements of a module or class, without the wrappers for exports and declarations."""
    for node in block.children:
        yield from _statements(node) if node.kind in ("other", "block") else [node]


def _definitions(trees: Collection[Code]) -> dict[str, list[Code]]:
    """Functions, classes, methods and module-level variables, by name."""
    found: dict[str, list[Code]] = {}
    nodes = [node for tree in trees for node in _statements(tree)]
    for node in nodes:
        if node.kind == "class":
            nodes += _statements(node)
        elif node.kind == "assign":
            target, value = node.children
            if value.kind == "table":
                nodes += [pair.children[1] for pair in value.children if pair.children[1].kind == "function"]
            if value.kind in ("function", "class"):
                nodes.append(value)
            elif target.kind == "name" and not _is_require(value):
                found.setdefault(target.text, []).append(node)
        if node.kind in ("function", "class") and node.text:
            found.setdefault(node.text, []).append(node)
    return found


def _parameters(definitions: list[Code]) -> tuple[Code, ...]:
    """The parameters of a JavaScript function. The longest list counts if several functions share the name."""
    lists = (
        each for code in definitions for each in code.children if each.text.startswith("formal_parameters")
    )
    return max((each.children for each in lists), key=len, default=())


def _top_level(tree: Code) -> set[str]:
    named = (node.children[0] if node.kind == "assign" else node for node in _statements(tree))
    return {node.text for node in named if node.kind in ("function", "class", "import", "name", "member")}


def _is_require(value: Code) -> bool:
    return value.callee == "require" or (value.kind == "member" and _is_require(value.children[0]))


def _is_export(node: Code) -> bool:
    """Whether the statement only names things, as `module.exports = { a }` and `const { a } = require()` do."""
    if node.kind != "assign":
        return False
    target, value = node.children
    only_names = all(each.kind != "function" for each in value.walk())
    return _is_require(value) or ("exports" in target.names() and only_names)


def _tests_in(tree: Code) -> list[tuple[str, Code]]:
    """Each test with its title. In a script without test functions, each statement counts as a test."""
    found = []
    for node in tree.walk():
        if node.kind == "function" and node.text.startswith("test"):
            found.append((node.text, node))
        elif node.kind == "call" and len(node.children) > 2 and node.children[-1].kind == "function":
            callee, title = node.children[:2]
            if callee.names() & _DECLARES_A_TEST:
                found.append((title.text if title.kind == "string" else "", node))
    is_check = (node for node in tree.children if node.kind == "call" or node.text.startswith("Assert"))
    return found or [("", node) for node in is_check]


def _mocks_a_module(node: Code) -> bool:
    return node.callee in _MOCKING_MODULES and len(node.children) > 1 and node.children[1].kind == "string"


def _mocked(code: Code) -> Iterator[tuple[set[str], str]]:
    """Each name that the code replaces, after the names of its owner. A whole module is given as `./stem`."""
    for node in code.walk():
        if node.kind == "assign" and (target := node.children[0]).kind == "member":
            # Plain data sets a property, and cannot stand in for a function.
            is_data = node.children[1].kind in ("string", "number", "constant", "list", "table")
            if not is_data and target.children[0].text not in ("self", "cls", "this"):
                yield target.children[0].names(), target.text
        elif _mocks_a_module(node):
            yield set(), f"./{PurePosixPath(node.children[1].text).stem}"
        elif node.kind == "call":
            owner = "".join(each.text for each in node.children[0].children[:1])
            is_mock = node.callee in _MOCKING or (owner, node.callee) in _MOCKING_MEMBERS
            strings = (each.text for each in node.children[1:3] if is_mock and each.kind == "string")
            for *path, name in (text.split(".") for text in strings):
                yield {*path, *node.children[1].names()}, name
