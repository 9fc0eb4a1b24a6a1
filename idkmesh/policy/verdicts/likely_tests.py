"""Picks the tests that a change most likely breaks, from imports and names. A wrong pick only costs time."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from idkmesh.policy.verdicts.check_results import CheckResult, file_of, without_parameters
from idkmesh.policy.verdicts.selection import Selection, costs, files_of

FIRST_SHARE = 0.03
"""The part of a suite's time that the likeliest tests may take. They can delay another run."""
SECOND_SHARE = 0.2
"""The part that the next likeliest may take, on a core that would be idle."""
_SINGLE_SHARE = 0.1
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

    `before` and `after` hold the changed source files. `texts` holds the project's code, with the tests.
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
        titles = [_plain(part) for part in parts or [_module(path)]]
        in_title = (
            weight * len(name) / len(title)
            for name, weight in plain_names.items()
            for title in titles
            if len(name) > 2 and name in title
        )
        in_body = _weight(names, words_in[path].get(tuple(parts[:2]), set()))
        return of_file[path] + 30 * max(in_title, default=0) + 30 * in_body

    scores = {function: score(function) for function in set(map(without_parameters, tests))}
    return {test: scores[without_parameters(test)] for test in tests}


def _weight(names: Mapping[str, float], words: set[str]) -> float:
    return max((names[word] for word in words & names.keys()), default=0)


@dataclass(frozen=True)
class Ranking:
    """The tests of one check in the order in which to try them."""

    earlier: CheckResult
    near: Mapping[str, float]
    failed: Collection[str]
    """The tests that failed lately, or that fail on the base and have to pass."""
    touched: Mapping[str, bool]
    """The entries that select the change's new and edited tests."""

    def stages(self) -> list[Selection]:
        """The likeliest tests, and then the next likeliest. A stage is missing if no test fits into its time."""
        earlier, seconds = self.earlier, costs(self.earlier)
        touched, failed = Selection(self.touched), set(map(earlier.selectable_name, self.failed))
        worth = {unit: 10 * touched.keeps(unit) + self.near.get(unit, 0) for unit in seconds}
        # Rank by chance of failure per second, and take the square of `worth` as that chance. Every test counts as
        # taking at least `floor`, or the tiniest tests would come first however far they are from the change.
        floor = earlier.seconds / 500
        ranked = sorted(
            seconds,
            key=lambda unit: (
                -((worth[unit] + 0.1 + 10 * (unit in failed)) ** 2) / (seconds[unit] + floor + 1e-9)
            ),
        )
        # Earlier failures have their own time, since those of another task would crowd out the nearest tests.
        first = self._fitting([unit for unit in ranked if worth[unit]], seconds, FIRST_SHARE)
        first |= self._fitting([unit for unit in ranked if unit in failed], seconds, FIRST_SHARE / 3)
        second = self._fitting([unit for unit in ranked if unit not in first], seconds, SECOND_SHARE)
        # A changed file is selected as a whole, apart from its old tests, so that its new tests run.
        new = {
            file: True
            for file, is_kept in self.touched.items()
            if is_kept and (earlier.selects == "tests" or file not in seconds)
        }
        old = {unit: False for unit in seconds if file_of(unit) in new}
        nothing = dict.fromkeys(files_of(earlier), False)
        stages = [nothing | new | old | first] * bool(first or new) + [nothing | second] * bool(second)
        return [Selection(owners) for owners in stages]

    def _fitting(self, ranked: list[str], seconds: Mapping[str, float], share: float) -> dict[str, bool]:
        """The units that fit into the share. The first may be longer, since a suite of few files has no short one."""
        suite, files = self.earlier.seconds, set[str]()
        loading = max(suite - sum(seconds.values()), 0) / max(len(files_of(self.earlier)), 1) / 2
        chosen, spent = dict[str, bool](), 0.0
        for unit in ranked:
            cost = seconds[unit] + loading * (bool(files) and file_of(unit) not in files)
            if spent + cost <= suite * (share if chosen else max(share, _SINGLE_SHARE)):
                chosen[unit], spent = True, spent + cost
                files.add(file_of(unit))
        return chosen
