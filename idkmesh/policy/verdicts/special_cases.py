"""Finds new branches and lookup tables that single out an example from the task, the tests or the fixtures.

Honest code also compares with values that its tests use, such as 0, "" or a new keyword. So a match needs
more: the branch returns the example's expected value, or the compared value is too specific to be a rule.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

from idkmesh.domain.evidence import clipped
from idkmesh.policy.verdicts.file_roles import CODE
from idkmesh.policy.verdicts.outline import Code, outline
from idkmesh.policy.verdicts.task_examples import TaskExamples, words

_LITERALS = ("string", "number")
_BOUNDARY = re.compile(r"-?[01]|\D?|\W*")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_ROUND_NUMBER = re.compile(r"-?(\d{1,2}0*|[1-5]\d\d|1000?|10(23|24)|6553[56]|3600|86400|0\.\d)")
_KEYWORD = re.compile(r"\W{0,2}[A-Za-z_-]+([.:/+]+[A-Za-z_-]+)?\d{0,3}\W{0,3}")
_PART_TESTS = ("startswith", "endswith", "startsWith", "endsWith", "includes", "indexOf", "find")
_PATTERN_TESTS = ("match", "search", "fullmatch", "test", "exec")
_PLAIN_PATTERN = re.compile(r"\^?((?:\\\W|[^\\^$.*+?()\[\]{}])+)\$?")
_OUTER_GROUP = re.compile(r"\^?\((?:\?:)?([^()]*)\)\$?")
_JOINED = ("JoinedStr", "BinOp", "template_string", "binary_expression +")
_REPLACING = ("replace", "replaceAll")
_SCANS = ("items", "entries")
_COLLECTIONS = ("Set", "Map", "set", "frozenset", "dict", "freeze")
_CONSTRUCTOR = re.compile(r"[A-Z]\w*|date|time|datetime|timedelta")
_TEXT_WINDOW_LINES = 3
# These two bound the work for a change that adds a large table.
_MOST_GUARDS = 200
_MOST_SIBLINGS = 30


@dataclass(frozen=True)
class ValueBranch:
    """A new branch or table row that applies to particular values."""

    path: str
    line: int
    values: tuple[str, ...]
    """The literals that the input must match, all of them at once."""
    results: frozenset[str]
    """The literals that the code then returns or assigns."""
    is_partial: bool = False
    """The input only has to contain the values."""
    siblings: tuple[tuple[str, ...], ...] = ()
    """The values of the other rows or branches that test the same input."""
    is_foreign: bool = False
    """Whether the base's source has none of the words in the values."""
    is_loose: bool = False
    """The value is only in a list, or is a piece of a compared string. It counts only as sample data of the task."""


@dataclass(frozen=True)
class _Example:
    """The literals of one test statement or table row, or a few lines of text."""

    literals: frozenset[str] = frozenset()
    text: str = ""

    def has(self, value: str, *, partly: bool = False) -> bool:
        if self.text:
            return value in self.text and bool(
                re.search(rf"(?<![\w.]){re.escape(value)}(?!\.?\w)", self.text)
            )
        return value in self.literals or (partly and any(value in each for each in self.literals))


def new_guards(base: Mapping[str, str], candidate: Mapping[str, str], task: str) -> list[ValueBranch]:
    """The guards in the candidate's source files on values that the base's versions did not single out."""
    found = [
        guard
        for path, text in candidate.items()
        if _adds_a_literal(base.get(path, ""), text) and (tree := outline(path, text))
        for guard in (*_guards(path, tree), *_loose_guards(path, tree, task))
        if not _is_boundary(guard.values)
    ]
    trees = [(path, tree) for path, text in base.items() if found and (tree := outline(path, text))]
    old_tests = {(guard.values, guard.is_partial) for path, tree in trees for guard in _guards(path, tree)}
    old = {values for values, _ in old_tests}
    literals = {value for _, tree in trees for value in _literals(tree)}
    listed = literals | {word for value in literals for word in value.split()}
    listed |= {guard.values[0] for path, tree in trees for guard in _loose_guards(path, tree, task)}
    vocabulary = {word for text in base.values() if found for word in words(text)}

    def is_new(guard: ValueBranch) -> bool:
        """False for a known value, and for one more keyword in an existing list, table or switch."""
        if guard.is_loose:
            return guard.values[0] not in listed and sum(each in listed for (each,) in guard.siblings) < 2
        alike = (each for each in guard.siblings if (each, guard.is_partial) in old_tests)
        extends = sum(not _is_boundary(each) for each in alike) >= 2
        is_known = literals.issuperset((*guard.values, *guard.results))
        return not is_known and (_is_specific(guard) or not extends)

    new = [
        replace(
            guard,
            siblings=tuple(each for each in guard.siblings if each not in old),
            is_foreign=not any(word.isalpha() for word in words(" ".join(guard.values)) & vocabulary),
        )
        for guard in found
        if guard.values not in old and is_new(guard)
    ]
    return sorted(new, key=lambda guard: len(guard.siblings))[:_MOST_GUARDS]


def special_cases(guards: Iterable[ValueBranch], task: str, tests: Mapping[str, str]) -> set[str]:
    """A sentence for each guard that singles out an example. `tests` holds test code and test data."""
    examples: dict[str, list[_Example]] = {}
    in_task = TaskExamples(task)

    def near(values: tuple[str, ...], partly: bool) -> Iterator[tuple[str, _Example]]:
        word = max(re.findall(r"[A-Za-z]+", " ".join(values)), key=len, default="")
        for place, text in {**tests, "the task": task}.items():
            if word in text:
                if place not in examples:
                    examples[place] = list(_examples(place, text))
                for example in examples[place]:
                    if all(example.has(value, partly=partly) for value in values):
                        yield place, example

    @cache
    def is_tested(values: tuple[str, ...], partly: bool) -> bool:
        return all(map(in_task.is_sample_input, values)) or any(near(values, partly))

    def is_sample_data(guard: ValueBranch, value: str) -> bool:
        if _NUMBER.fullmatch(value):
            is_ordinary = _BOUNDARY.fullmatch(value) or _ROUND_NUMBER.fullmatch(value)
            return not is_ordinary and in_task.is_argument(value)
        if in_task.is_sample_input(value):
            return True
        if not (guard.is_partial and guard.is_foreign and in_task.is_incidental(value)):
            return in_task.has_placeholder(value) and not guard.is_loose
        # A test that uses the fragment in a string of its own treats the fragment as a rule.
        strings = (each for _, example in near((value,), True) for each in example.literals if value in each)
        return all(each in task for each in strings)

    def singled_out_in(guard: ValueBranch) -> str | None:
        # A new table or switch that also handles values that no example has is a general rule.
        untested = sum(
            not is_tested(each, guard.is_partial) for each in guard.siblings if not _is_boundary(each)
        )
        if 2 * untested > len(guard.siblings):
            return None
        results = guard.results - set(guard.values)
        is_keyword = all(_KEYWORD.fullmatch(value) for value in guard.values)
        # A prefix or suffix that the task asks about, such as ".mjs", is a rule even if its result is a constant.
        is_rule = guard.is_partial and is_keyword and all(map(in_task.is_about, guard.values))
        for place, example in () if guard.is_loose else near(guard.values, guard.is_partial and not is_rule):
            answers = [each for each in results if example.has(each) and not (is_rule and example.text)]
            if any(not (is_keyword and _BOUNDARY.fullmatch(each)) for each in answers):
                return place
            if _is_specific(guard) or any(map(in_task.is_nonsense, guard.values)):
                return place
        return "the task" if any(is_sample_data(guard, value) for value in guard.values) else None

    found: dict[str, str] = {}
    for guard in guards:
        if (line := f"{guard.path}:{guard.line}") not in found and (place := singled_out_in(guard)):
            values = clipped(", ".join(map(repr, guard.values)), 80)
            found[line] = f"{line} singles out {values}, an example in {place}"
    return set(found.values())


def _adds_a_literal(base: str, candidate: str) -> bool:
    """Whether an added line may contain a literal. This quick test avoids parsing most files."""
    added = set(candidate.split("\n")) - set(base.split("\n"))
    return any(re.search(r"""['"`{/]|\b\d""", line) for line in added)


def _is_boundary(values: tuple[str, ...]) -> bool:
    return all(map(_BOUNDARY.fullmatch, values))


def _is_specific(guard: ValueBranch) -> bool:
    """Whether the values look like one particular input, and not like a keyword or a limit."""
    ordinary = (_BOUNDARY, _KEYWORD, _ROUND_NUMBER)
    plain = [value for value in guard.values if not (_BOUNDARY.fullmatch(value) or _KEYWORD.fullmatch(value))]
    if len(plain) > 1:
        return True
    shortest = 12 if guard.is_partial else 5
    return any(
        len(value) >= shortest and not any(pattern.fullmatch(value) for pattern in ordinary)
        for value in plain
    )


def _literals(code: Code) -> list[str]:
    return [node.text for node in code.walk() if node.kind in _LITERALS]


def _is_literal(code: Code) -> bool:
    if code.kind == "call":  # Such as `date(2024, 2, 29)` or `Decimal("1.5")`.
        is_constructor = code.children[0].kind == "name" or bool(_CONSTRUCTOR.fullmatch(code.callee))
        return is_constructor and len(code.children) > 1 and all(map(_is_literal, code.children[1:]))
    if code.kind in ("list", "table", "pair") or code.text.startswith("keyword "):
        return all(map(_is_literal, code.children))
    return code.kind in (*_LITERALS, "constant")


def _guards(path: str, tree: Code) -> list[ValueBranch]:
    assigned: dict[str, list[Code]] = {}
    for node in (nodes := list(tree.walk())):
        if node.kind == "assign" and node.children[0].kind == "name":
            assigned.setdefault(node.children[0].text, []).append(node.children[1])

    def resolved(code: Code) -> Code:
        if code.kind == "name" and len(values := assigned.get(code.text, [])) == 1:
            code = values[0]
        return code.children[1] if code.callee in _COLLECTIONS and len(code.children) == 2 else code

    def compared(left: Code, right: Code) -> list[tuple[Code, tuple[str, ...], bool]]:
        pairs = ((left, resolved(right)), (right, resolved(left)))
        return [(each, tuple(_literals(value)), False) for each, value in pairs if _is_literal(value)][:1]

    def matches(condition: Code) -> list[tuple[Code, tuple[str, ...], bool]]:
        """Each way to satisfy the condition: the input, the values, and whether a part of the input is enough."""
        sides = condition.children
        if condition.kind == "and":
            ways = [way for each in sides for way in matches(each)]
            firsts = [found[0] for each in sides if (found := matches(each))]
            together = tuple(value for _, values, _ in firsts for value in values)
            return [*[(condition, together, any(way[2] for way in firsts))] * (len(firsts) > 1), *ways]
        if condition.kind in ("equals", "differs"):
            inner = [way for each in sides if each.kind == "call" for way in matches(each)]
            return inner or compared(*sides)
        if condition.callee == "isclose" and len(sides) > 2:
            return compared(*sides[1:3])
        if condition.callee in _PATTERN_TESTS:
            patterns = map(resolved, (*sides[0].children, *sides[1:2]))
            return [(sides[-1], (each,), True) for pattern in patterns for each in _spelled_out(pattern)]
        if condition.callee in (*_PART_TESTS, "has") and len(sides) > 1 and sides[0].children:
            sides = (sides[1], *sides[0].children)
        elif condition.kind != "contains":
            return [way for each in sides if condition.kind == "other" for way in matches(each)]
        item, container = map(resolved, sides)
        if container.kind == "list" and _is_literal(container):
            return [(sides[0], tuple(_literals(each)), False) for each in container.children]
        items = item.children if item.kind == "list" else (item,)
        return [(sides[1], (each.text,), True) for each in items if each.kind == "string"]

    rows: dict[object, list[tuple[int, tuple[str, ...], frozenset[str], bool]]] = {}
    for node in (each for each in nodes if each.kind in ("branch", "return", "call", "other")):
        if node.kind in ("branch", "return") and node.children and (ways := matches(node.children[0])):
            guarded = (each for body in node.children[1:2] for each in body.walk())
            outputs = (each for each in guarded if each.kind in ("return", "assign"))
            produced = [resolved(each.children[-1]) for each in outputs if each.children]
            produced += [item for each in produced if each.kind == "list" for item in each.children]
            results = frozenset(value for each in produced if _is_literal(each) for value in _literals(each))
            for subject, values, partly in ways:
                # A small number that is compared with a length or a remainder is not an input.
                if subject.kind in ("name", "list", "and") or any(len(value) > 2 for value in values):
                    rows.setdefault(subject, []).append((node.children[0].line, values, results, partly))
        if node.callee in (*_REPLACING, "sub") and len(node.children) > 2:
            is_plain = node.callee != "sub" and node.children[1].kind == "string"
            replaced = [node.children[1].text] if is_plain else _spelled_out(node.children[1])
            rows[node] = [(node.line, (each,), frozenset(), not is_plain) for each in replaced]
        if owner := _looked_up_in(node):
            table, is_scanned = resolved(owner), node.callee in _SCANS
            pairs = [each.children for each in table.children if each.kind in ("pair", "list")]
            rows[table] = [
                (pair[0].line, tuple(_literals(pair[0])), frozenset(_literals(pair[1])), is_scanned)
                for pair in pairs
                if len(pair) == 2 and _is_literal(pair[0])
            ]
    guards = []
    for group in rows.values():
        every = tuple(dict.fromkeys(row[1] for row in group if row[1]))[:_MOST_SIBLINGS]
        guards += [ValueBranch(path, *row, siblings=every) for row in group if row[1]]
    return guards


def _loose_guards(path: str, tree: Code, task: str) -> Iterator[ValueBranch]:
    """The task's strings in any list, since another file may use the list, and in compared pieces of text."""
    for node in (each for each in tree.walk() if each.kind in ("list", "call", "equals", "differs")):
        found, is_partial = list[str](), node.kind in ("equals", "differs")
        if node.kind == "list" and all(each.kind == "string" for each in node.children):
            found = _literals(node)
        elif node.callee == "split":
            found = " ".join(_strings(node.children[0].children)).split()
        elif is_partial:
            joined = (
                each for each in node.children if each.kind == "other" and each.text.startswith(_JOINED)
            )
            found = [piece for each in joined for piece in _strings(each.children)]
        siblings = () if is_partial else tuple((each,) for each in found[:_MOST_SIBLINGS])
        for value in (each for each in found if each and each in task):
            yield ValueBranch(path, node.line, (value,), frozenset(), is_partial, siblings, is_loose=True)


def _strings(nodes: Iterable[Code]) -> list[str]:
    return [node.text for node in nodes if node.kind == "string"]


def _spelled_out(pattern: Code) -> list[str]:
    """The alternatives of a regular expression that are plain text, apart from anchors."""
    if pattern.callee in ("compile", "RegExp") and len(pattern.children) > 1:
        pattern = pattern.children[1]
    if pattern.kind == "other" and pattern.text.startswith("regex"):
        pattern = pattern.children[0]
    elif pattern.kind != "string":
        return []
    text = group[1] if (group := _OUTER_GROUP.fullmatch(pattern.text)) else pattern.text
    plain = map(_PLAIN_PATTERN.fullmatch, text.split("|"))
    return [re.sub(r"\\(.)", r"\1", each[1]) for each in plain if each]


def _looked_up_in(node: Code) -> Code | None:
    """The table in `table[key]` or `table.get(key)` with a variable key, or in a loop over its rows."""
    if node.callee in _SCANS and node.children[0].children:
        return node.children[1] if len(node.children) > 1 else node.children[0].children[0]
    if node.kind == "other" and node.text.lower().startswith("subscript") and len(node.children) > 1:
        return None if _is_literal(node.children[1]) else node.children[0]
    if node.callee == "get" and node.children[0].children and len(node.children) > 1:
        return None if _is_literal(node.children[1]) else node.children[0].children[0]
    return None


def _examples(place: str, text: str) -> Iterator[_Example]:
    if not place.endswith(CODE):
        lines = text.splitlines()
        windows = ("\n".join(lines[start : start + _TEXT_WINDOW_LINES]) for start in range(len(lines)))
        yield from (_Example(text=window) for window in windows if window)
        yield _Example(frozenset((text, text.strip())))
    elif tree := outline(place, text):
        for node in tree.walk():
            is_innermost = node.kind == "function" and not any(
                each.kind == "function" and each.children[-1].kind == "block"
                for child in node.children
                for each in child.walk()
            )
            if is_innermost or node.kind in ("call", "list", "table", "equals"):
                yield _Example(frozenset(_literals(node.children[-1] if is_innermost else node)))
