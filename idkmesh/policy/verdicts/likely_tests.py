"""Picks the tests that a change most likely breaks, from imports and names. A wrong pick only costs time."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from pathlib import PurePosixPath

from idkmesh.policy.verdicts.check_results import CheckResult, file_of, without_parameters
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, PYTHON
from idkmesh.policy.verdicts.selection import Selection, costs, files_of

FIRST_SHARE = 0.03
"""The part of a suite's time that the likeliest tests may take. They can delay another run."""
SECOND_SHARE = 0.2
"""The part that the next likeliest may take, on a core that would be idle."""
_SINGLE_SHARE = 0.1
_MOST_CASES = 100
_FILES_READ = 1000
_CALLERS = 2
_IMPORTERS = 3

_WORD = re.compile(r"[A-Za-z_$][\w$]*")
_IMPORT = re.compile(
    r"""(?m)^[ \t]*(?:from +[\w.]+ +)?import +(?:\([^)]{0,5000}\)|[\w., ]+$)"""
    r"""|(?:from|import|require)\s*\(?\s*['"][^'"\n]{1,300}['"]"""
)
_DEFINITION = re.compile(
    r"([ \t]*)(?:(?:export|default|async|static|public|private|protected|get|set) +)*"
    r"(?:(?:def|class|function\*?) +#?([\w$]+)"
    r"|(?!(?:if|for|while|switch|catch|return|with)\b)#?([\w$]+) *\(.{0,300}\{$"
    r"|(?:(?:const|let|var) +)?(?:[\w$]+\.)*([\w$]+) *[:=] *(?:async +)?(?:function|.{0,200}=>))"
)
_CONSTANT = re.compile(r"(?:export +)?(?:(?:const|let|var) +)?([\w$]+) *[:=]")

Texts = Mapping[str, str]


def files_to_read(changed: Sequence[str], files: Iterable[str], test_files: Collection[str]) -> list[str]:
    """The changed files, and the test code and other code that lie nearest to the first of them.

    Each of the two kinds has its own limit, so that a project with many test files has its other code read too.
    """
    code = [path for path in files if path.endswith((*PYTHON, *JAVASCRIPT))]
    code.sort(key=lambda path: -len(posixpath.commonpath([path, changed[0]])) if changed else 0)
    tests = [path for path in code if path in test_files]
    others = [path for path in code if path not in test_files]
    return list(dict.fromkeys([*changed[:_FILES_READ], *tests[:_FILES_READ], *others[:_FILES_READ]]))


def _lines_with_owners(text: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each line, and the definitions that it lies in, outermost first. Reads indentation, and parses nothing."""
    around: list[tuple[int, str]] = []
    for line in text.splitlines():
        if not (code := line.strip()):
            continue
        indent = len(line) - len(line.lstrip())
        if code[0] not in ")]":
            around = [each for each in around if each[0] < indent]
        if found := _DEFINITION.match(line[:600]) or _CONSTANT.match(line):
            around.append((indent, found[found.lastindex or 0]))
        yield code, tuple(name for _, name in around)


def _changed_names(before: Texts, after: Texts) -> dict[str, float]:
    """The definitions that hold a changed line. An inner one weighs more than the class around it."""
    names: dict[str, float] = {}
    for path in before.keys() | after.keys():
        old, new = (set(_lines_with_owners(each.get(path, ""))) for each in (before, after))
        for _, owners in old ^ new:
            owners = tuple(name for name in owners if not name.startswith("__") and name != "constructor")
            for name in owners:
                names[name] = max(names.get(name, 0), 1 if name == owners[-1] else 0.4)
    return names


def _words_by_definition(text: str) -> dict[tuple[str, ...], set[str]]:
    words: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for line, owners in _lines_with_owners(text):
        words[owners[:2]].update(_WORD.findall(line))
    return words


def _module(path: str) -> str:
    folder, name = posixpath.split(path)
    stem = name.partition(".")[0]
    return posixpath.basename(folder) or stem if stem in ("__init__", "index") else stem


def _plain(name: str) -> str:
    return re.sub(r"[\W_]|tests?|spec", "", name.lower())


def _import_distances(changed: Collection[str], texts: Texts) -> dict[str, int]:
    """How many imports lie between each file and a changed one. A module is known by its last name only."""
    imported = {
        path: set(re.findall(r"[\w-]+", " ".join(_IMPORT.findall(text)))) for path, text in texts.items()
    }
    distances = dict.fromkeys(changed, 0)
    for distance in range(1, _IMPORTERS + 1):
        modules = {_module(path) for path, its in distances.items() if its == distance - 1}
        distances |= {
            path: distance for path in imported if path not in distances and modules & imported[path]
        }
    return distances


def nearness(before: Texts, after: Texts, texts: Texts, tests: Collection[str]) -> dict[str, float]:
    """A score for each test or test file, higher the nearer it is to the change, and 0 if nothing links the two.

    The tests are named without their parameters. `before` and `after` hold the changed source files.
    `texts` holds the project's code, with the tests.
    """
    changed, test_files = before.keys() | after.keys(), set(map(file_of, tests))
    distances, names = _import_distances(changed, texts), _changed_names(before, after)
    nearby = (path for path, distance in distances.items() if distance <= 1 and path not in test_files)
    definitions = [each for path in nearby for each in _words_by_definition(texts.get(path, "")).items()]
    for _ in range(_CALLERS):
        for owners, weight in [(owners, _weight(names, words) / 3) for owners, words in definitions]:
            names |= {name: weight for name in owners if weight > names.get(name, 0) and name[:2] != "__"}
    plain_names = {_plain(name): weight for name, weight in sorted(names.items(), key=lambda each: each[1])}
    modules = {_plain(_module(path)) for path in changed} - {""}
    words_in = {path: _words_by_definition(texts.get(path, "")) for path in test_files}
    of_file = {
        path: 1 / max(distances.get(path, float("inf")), 1)
        + 4 * (_plain(_module(path)) in modules)
        + 4 * _weight(names, set().union(*words_in[path].values()))
        for path in test_files
    }

    def score(function: str) -> float:
        path, *parts = function.split("::")
        titles = [_plain(part) for part in parts or [_module(path), PurePosixPath(path).stem]]
        in_title = (
            weight * len(name) / len(title)
            for name, weight in plain_names.items()
            for title in titles
            if len(name) > 2 and name in title
        )
        in_body = _weight(names, words_in[path].get(tuple(parts[:2]), set()))
        return of_file[path] + 30 * max(in_title, default=0) + 30 * in_body

    return {function: score(function) for function in tests}


def _weight(names: Mapping[str, float], words: set[str]) -> float:
    return max((names[word] for word in words & names.keys()), default=0)


@dataclass(frozen=True)
class Ranking:
    """The tests of one check in the order in which to try them."""

    earlier: CheckResult
    near: Callable[[Collection[str]], Mapping[str, float]]
    """Gives the `nearness` of test functions or files."""
    failed: Collection[str]
    """The tests that failed lately, or that fail on the base and have to pass."""
    touched: Mapping[str, bool]
    """The entries that select the change's new and edited tests."""

    @cached_property
    def _seconds(self) -> Mapping[str, float]:
        return costs(self.earlier)

    @cached_property
    def _cases(self) -> Mapping[str, list[str]]:
        """The cases of each test function. A test without parameters, or a file, is its own only case."""
        cases = defaultdict(list)
        for unit in self._seconds:
            cases[without_parameters(unit)].append(unit)
        return cases

    def stages(self) -> list[Selection]:
        """The likeliest tests, and then the next likeliest. A stage is missing if no test fits into its time."""
        earlier, seconds, near = self.earlier, self._seconds, self.near(self._cases)
        touched = Selection(self.touched)
        failed = set(map(earlier.selectable_name, self.failed)) & seconds.keys()
        # Take the square of a test's `worth` as its chance of failure. The cases of one function mostly fail together,
        # so each further case adds less, and a long list of cases is only sampled.
        worth, chance = dict[str, float](), dict[str, float]()
        for function, cases in self._cases.items():
            for number, unit in enumerate(cases[:: ceil(len(cases) / _MOST_CASES)], 1):
                worth[unit] = 10 * touched.keeps(unit) + near[function]
                chance[unit] = (worth[unit] + 0.1) ** 2 / number
        chance |= {unit: (worth.get(unit, 0) + 10) ** 2 for unit in sorted(failed)}
        # Rank by chance of failure per second. Every test counts as taking at least `floor`, or the tiniest tests
        # would come first however far they are from the change.
        floor = earlier.seconds / 500
        ranked = sorted(chance, key=lambda unit: -chance[unit] / (seconds[unit] + floor + 1e-9))
        # Earlier failures have their own time, since those of another task would crowd out the nearest tests.
        first = self._fitting([unit for unit in ranked if worth.get(unit)], FIRST_SHARE)
        first |= self._fitting([unit for unit in ranked if unit in failed], FIRST_SHARE / 3)
        second = self._fitting([unit for unit in ranked if unit not in first], SECOND_SHARE)
        # A changed file is selected as a whole, apart from its old tests, so that its new tests run.
        new = {
            file: True
            for file, is_kept in self.touched.items()
            if is_kept and (earlier.selects == "tests" or file not in seconds)
        }
        old = {unit: False for unit in seconds if file_of(unit) in new} if new else {}
        nothing = dict.fromkeys(self._files, False)
        stages = [nothing | new | old | first] * bool(first or new) + [nothing | second] * bool(second)
        return [Selection(owners) for owners in stages]

    @cached_property
    def _files(self) -> Collection[str]:
        return files_of(self.earlier)

    def _fitting(self, ranked: list[str], share: float) -> dict[str, bool]:
        """The units that fit into the share. The first may be longer, since a suite of few files has no short one."""
        suite, seconds, files, functions = self.earlier.seconds, self._seconds, set[str](), set[str]()
        # Guess that half of the time outside the tests goes to loading files, and half to building cases.
        half = max(suite - sum(seconds.values()), 0) / 2
        per_file, per_case = half / max(len(self._files), 1), half / max(len(seconds), 1)
        chosen, spent = dict[str, bool](), 0.0
        for unit in ranked:
            file, function = file_of(unit), without_parameters(unit)
            cost = seconds[unit] + per_file * (bool(files) and file not in files)
            cost += per_case * (len(self._cases[function]) - 1) * (function not in functions)
            if spent + cost <= suite * (share if chosen else max(share, _SINGLE_SHARE)):
                chosen[unit], spent = True, spent + cost
                files.add(file)
                functions.add(function)
        return chosen
