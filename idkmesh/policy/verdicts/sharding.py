"""Splits a suite into shards by recorded durations, and joins the shards' results."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from idkmesh.policy.verdicts.check_results import CheckResult, ReportedOutcome, file_of
from idkmesh.policy.verdicts.selection import Selection, costs, files_of, groups_of

COVERAGE_TABLE = re.compile(r"% Stmts|Stmts +Miss|Coverage summary|coverage report|Required test coverage")
COVERAGE_THRESHOLD = re.compile(
    r"fail[_-]under|coverageThreshold|thresholds|check-?[cC]overage|--100|--test-coverage-(lines|branches|functions)"
)
COVERAGE_SETTINGS = (
    *("*.toml", "*.cfg", "*.ini", "*rc", "*rc.*", "*.config.*", "*package.json", "*Makefile", "*.sh"),
)
"""Git's patterns for the files that may set a coverage threshold."""

_NUMBER = re.compile(r" \(\d+\)$")
_IMBALANCE = 1.03
_MOST_CUTS = 50
# The delay is an estimate, so trust it only up to this share of the suite.
_LONGEST_DELAY = 0.15


def split(earlier: CheckResult, count: int, last_starts_after: float = 0) -> list[Selection]:
    """At most `count` selections that hold every test exactly once, including tests that `earlier` lacks.

    Files stay whole, unless cutting one into classes, functions or cases balances the shards better.
    """
    seconds = costs(earlier)
    last_starts_after = min(last_starts_after, _LONGEST_DELAY * sum(seconds.values()))
    pieces = _grouped(seconds, depth=0)
    depths = dict.fromkeys(pieces, 0)
    best, shortest = _assigned(pieces, count, last_starts_after)
    fair = (sum(seconds.values()) + last_starts_after) / count
    for _ in range(_MOST_CUTS):
        divisible = [name for name, tests in pieces.items() if len(tests) > 1]
        if shortest <= fair * _IMBALANCE or not divisible:
            break
        largest = max(divisible, key=lambda name: sum(pieces[name].values()))
        parts = _grouped(pieces.pop(largest), depth := depths[largest] + 1)
        pieces |= parts
        depths |= dict.fromkeys(parts, depth)
        owners, longest = _assigned(pieces, count, last_starts_after)
        if longest * _IMBALANCE**0.5 < shortest:
            best, shortest = owners, longest
    used = sorted(set(best.values()))
    # A test that no entry covers is new, and belongs to the first shard.
    return [
        Selection({name: owner == shard for name, owner in best.items()}, shard == used[0], is_shard=True)
        for shard in used
    ]


def _grouped(seconds: Mapping[str, float], depth: int) -> dict[str, dict[str, float]]:
    groups: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for test, cost in seconds.items():
        names = list(dict.fromkeys(groups_of(test)))[::-1] if depth else [file_of(test)]
        groups[names[min(depth, len(names) - 1)]][test] = cost
    return dict(groups)


def _assigned(
    pieces: Mapping[str, Mapping[str, float]], count: int, last_starts_after: float
) -> tuple[dict[str, int], float]:
    """Gives each piece, longest first, to the shard that ends first. Also returns when the last shard ends."""
    ends = [0.0] * (count - 1) + [last_starts_after]
    owners = {}
    for seconds, name in sorted(((sum(each.values()), name) for name, each in pieces.items()), reverse=True):
        owners[name] = shard = ends.index(min(ends))
        ends[shard] += seconds
    return owners, max(ends)


def renumbered(shards: Sequence[CheckResult], earlier: CheckResult) -> list[CheckResult]:
    """The results, with the tests of one name numbered across the shards.

    Tests of two files share a name if a helper declares them, or if the runner leaves the file out of the name.
    Tests keep their common name, which `miscount` then reports, if `earlier` had fewer of that name, or if they
    end differently, since only a whole run knows their order.
    """
    if any(shard.selects == "tests" for shard in shards):
        return list(shards)
    outcomes: defaultdict[str, set[ReportedOutcome]] = defaultdict(set)
    for shard in shards:
        for test, outcome in (shard.tests or {}).items():
            outcomes[_NUMBER.sub("", test)].add(outcome)
    taken: set[str] = set()
    last_numbers: dict[str, int] = {}

    def unique(test: str) -> str:
        name, stem = test, _NUMBER.sub("", test)
        while name in taken and test != file_of(test) and len(outcomes[stem]) == 1:
            last_numbers[stem] = last_numbers.get(stem, 1) + 1
            name = f"{stem} ({last_numbers[stem]})"
        taken.add(name)
        return name if name in (earlier.tests or ()) else test

    def renamed(shard: CheckResult) -> CheckResult:
        names = {test: unique(test) for test in shard.tests or ()}
        if len(set(names.values())) < len(names):
            return shard
        tests = shard.tests and {names[test]: outcome for test, outcome in shard.tests.items()}
        messages = {names.get(test, test): text for test, text in shard.messages.items()}
        return shard.model_copy(update={"tests": tests, "messages": messages})

    return list(map(renamed, shards))


def joined(shards: Sequence[CheckResult]) -> CheckResult:
    """One result for the whole suite. Its `seconds` are the sum, as if the shards had run in turn."""
    worst = max(shards, key=lambda shard: shard.exit_code != 0)
    tests: dict[str, ReportedOutcome] = {}
    for shard in sorted(shards, key=lambda shard: shard is worst):
        tests |= shard.tests or {}
    sets = ("isolated", "intrusions", "steering", "libraries")
    stateful = {file for shard in shards for file in files_of(shard) if file not in shard.stateless}
    tables = ("messages", "durations", "places")
    update: dict[str, object] = {
        **{name: frozenset().union(*(getattr(shard, name) for shard in shards)) for name in sets},
        **{name: dict(item for shard in shards for item in getattr(shard, name).items()) for name in tables},
        "tests": tests,
        "stateless": frozenset(file for shard in shards for file in shard.stateless) - stateful,
        "seconds": round(sum(shard.seconds for shard in shards), 3),
        "leaks": any(shard.leaks for shard in shards),
        "narrowable": all(shard.narrowable for shard in shards),
        "partial": False,
        "shards": len(shards),
        "census": None,
    }
    return worst.model_copy(update=update)


def miscount(shards: Sequence[CheckResult]) -> str | None:
    """Why the shards cannot be shown to have run every test exactly once. None if they did."""
    if any(shard.tests is None or shard.broke_off or shard.stopped_by for shard in shards):
        return "a shard did not finish its report"
    censuses = [shard.census for shard in shards]
    if any(censuses):
        found = {(census.digest, census.found) if census else None for census in censuses}
        if len(found) > 1:
            return "the shards found different tests"
        if {sum(census.kept for census in censuses if census)} != {each[1] for each in found if each}:
            return "the shards did not share out all of the tests"
    # Each shard loads every file, so each reports a file that is skipped or does not load.
    reported = Counter(
        test
        for shard in shards
        for test, outcome in (shard.tests or {}).items()
        if test != file_of(test) or outcome is ReportedOutcome.PASSED
    )
    isolated = Counter(file for shard in shards for file in shard.isolated)
    twice = [name for name, times in (*reported.items(), *isolated.items()) if times > 1]
    return f"{min(twice)} ran in more than one shard" if twice else None


def surprise(name: str, shards: Sequence[CheckResult], earlier: CheckResult) -> str | None:
    """A failure or a skip that `earlier` did not have. The split may have caused it, so a whole run must decide.

    A test that fails with another message counts too: the change may have fixed the test, and the split broken it.
    """
    expected = earlier.red(name) - {name}
    if failing := {
        each
        for shard in shards
        for each in shard.red(name)
        if each not in expected or _fails_differently(each, shard, earlier)
    }:
        return "a shard fails" if failing == {name} else f"{min(failing - {name})} fails in a shard"
    skipped = {test for shard in shards for test in shard.having(ReportedOutcome.SKIPPED)}
    if skipped := skipped & earlier.having(ReportedOutcome.PASSED):
        return f"{min(skipped)} is skipped in a shard"
    return None


def _fails_differently(test: str, one: CheckResult, other: CheckResult) -> bool:
    texts = {one.failure_text(test), other.failure_text(test)}
    return len(texts) > 1 and all(texts)  # A run keeps the messages of its first failures only.


def difference(name: str, shards: Sequence[CheckResult], whole: CheckResult) -> str | None:
    """How the shards' result differs from a whole run's on the same commit."""
    if found := miscount(shards) or surprise(name, shards, whole):
        return found
    usual, now = whole.tests or {}, joined(shards).tests or {}
    differing = [test for test in usual.keys() | now.keys() if usual.get(test) != now.get(test)]
    return f"{min(differing)} ends differently in a shard" if differing else None
