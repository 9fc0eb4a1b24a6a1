"""Parses per-test results from the events that idkmesh's probes write, and from JUnit XML."""

import html
import json
import math
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, get_args

from junitparser import JUnitXml, JUnitXmlError

from idkmesh.domain.evidence import clipped, shortened
from idkmesh.domain.model import digest_of
from idkmesh.policy.verdicts.check_results import (
    FAILING_OUTCOMES,
    Census,
    ReportedOutcome,
    Selects,
    file_of,
    without_parameters,
)

_MESSAGES_KEPT = 50
_MESSAGE_BYTES = 4000
_ID_BYTES = 2000
_WEIGHT = {outcome: weight for weight, outcome in enumerate(ReportedOutcome)}
_OUTCOMES = {outcome.value: outcome for outcome in ReportedOutcome}
# Matches the names of the dummy test cases that runners report for a file or package that they could not load.
_STAND_IN = re.compile(r"\.[cm]?[jt]sx?$|^TestMain$|Test suite failed to run|\[(build|setup) failed\]")
_SCRIPT = re.compile(r"\.[cm]?[jt]sx?$")


@dataclass
class ParsedReport:
    """Collects the test outcomes of one run from all of its sources."""

    tests: dict[str, ReportedOutcome] | None = None
    messages: dict[str, str] = field(default_factory=dict)
    broke_off: bool = False
    narrowable: bool = False
    runs_whole: bool = False
    """Whether one of the test runners cannot be limited to selected tests."""
    leaks: bool = False
    isolated: set[str] = field(default_factory=set)
    intrusions: set[str] = field(default_factory=set)
    test_config: set[str] = field(default_factory=set)
    libraries: set[str] = field(default_factory=set)
    selects: set[Selects] = field(default_factory=set)
    runners: int = 0
    runs_in_turn: bool = False
    censuses: list[Census] = field(default_factory=list)
    durations: dict[str, float] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    stateless: set[str] = field(default_factory=set)
    folder: str | None = None
    """The folder in which Jest or Vitest ran. Their reports name each test file relative to that folder."""

    def census(self) -> Census | None:
        """The sum over all the runners that the command started."""
        if not self.censuses:
            return None
        return Census(
            digest=digest_of("".join(sorted(each.digest for each in self.censuses)).encode()),
            found=sum(each.found for each in self.censuses),
            kept=sum(each.kept for each in self.censuses),
        )

    def _add_seconds(self, unit: str, seconds: object) -> None:
        try:
            value = seconds if isinstance(seconds, float) else float(str(seconds))
        except ValueError:
            return
        if math.isfinite(value):
            unit = clipped(unit, _ID_BYTES)
            self.durations[unit] = round(self.durations.get(unit, 0) + min(max(value, 0), 1e6), 4)

    def _read_selection_facts(self, event: Any) -> None:
        """Reads what a probe says about selecting tests and about their durations. One event may say several things."""
        if event.get("selects") in get_args(Selects):
            self.selects.add(event["selects"])
        match event:
            case {"folder": str(folder)}:
                self.folder = folder
            case {"found": str(names), "total": int(found), "kept": int(kept)}:
                digest = digest_of(names.encode(errors="replace"))
                self.censuses.append(Census(digest=digest, found=found, kept=kept))
            case {"durations": dict(durations)}:
                for unit, seconds in durations.items():
                    self._add_seconds(unit, seconds)
        match event:
            case {"places": dict(places)}:
                self.places |= {
                    clipped(name, _ID_BYTES): clipped(str(file), _ID_BYTES) for name, file in places.items()
                }
            case {"stateless": str(path)}:
                self.stateless.add(clipped(path, _ID_BYTES))

    def add(self, test: str, outcome: ReportedOutcome, message: str = "") -> None:
        test = clipped(test, _ID_BYTES)
        self.tests = tests = self.tests or {}
        tests[test] = max(outcome, tests[test], key=_WEIGHT.__getitem__) if test in tests else outcome
        if message and outcome in FAILING_OUTCOMES and len(self.messages) < _MESSAGES_KEPT:
            self.messages.setdefault(test, shortened(message, _MESSAGE_BYTES))

    def read_events(self, content: bytes) -> None:
        """Reads the events of one process, and ignores lines that are not events."""
        running = False
        for event in _events(content):
            match event:
                case {"test": str(test), "outcome": str(outcome), "message": str(message)}:
                    if outcome in _OUTCOMES:
                        self.add(test, _OUTCOMES[outcome], message)
                case {"begin": True, **manner}:
                    self.runs_whole |= "whole" in manner
                    self.runners += 1
                    running, self.narrowable, self.tests = True, not self.runs_whole, self.tests or {}
                case {"runner": True}:  # A runner that reports its tests in JUnit XML.
                    self.runners += 1
                case {"end": True}:
                    running = False
                case {"leak": True}:
                    self.leaks = True
                case {"in_turn": True}:
                    self.runs_in_turn = True
                case {"isolated": str(path)}:
                    self.isolated.add(clipped(path, _ID_BYTES))
                case {"intrusion": str(intrusion)}:
                    self.intrusions.add(clipped(intrusion, _ID_BYTES))
                case {"test_config": str(path)}:
                    self.test_config.add(clipped(path, _ID_BYTES))
                case {"libraries": list(names)}:
                    self.libraries.update(clipped(str(name), _ID_BYTES) for name in names)
                case dict():
                    self._read_selection_facts(event)
        self.broke_off |= running

    def read_junit(self, documents: Iterable[bytes]) -> None:
        """Adds the cases that the probes have not already reported."""
        if not (documents := list(documents)):
            return
        if self.tests and all(file_of(test).endswith(".rb") for test in self.tests):
            # A Ruby suite's own report names the tests differently, so they would count twice.
            self.tests, self.messages = None, {}
        known = {test.rpartition("::")[2] for test in map(without_parameters, self.tests or ())}
        for document in documents:
            try:
                cases = list(_cases(document))
            except (SyntaxError, JUnitXmlError, ValueError, LookupError, RecursionError):
                self.broke_off = True
                continue
            self.tests = self.tests or {}
            for test, name, outcome, message, seconds in cases:
                if not known or not _is_echo(test, name, outcome, known):
                    self.add(test, outcome, message)
                    self.narrowable = False
                    if self.folder is not None and _SCRIPT.search(holder := file_of(test)):
                        self.places[holder] = file = posixpath.normpath(posixpath.join(self.folder, holder))
                        self._add_seconds(file, seconds)


def _events(content: bytes) -> Iterator[object]:
    decode = json.JSONDecoder().decode
    for line in content.decode(errors="replace").split("\n"):
        try:
            yield decode(line)
        except (ValueError, RecursionError):
            continue


def _is_echo(test: str, name: str, outcome: ReportedOutcome, known: Collection[str]) -> bool:
    """Whether a JUnit case repeats a test or a file that the probes reported under another id."""
    bare = without_parameters(f"::{html.unescape(name)}")[2:]
    return (
        bare in known
        or outcome is ReportedOutcome.UNLOADED
        or bool(_STAND_IN.search(name))
        or (test == name and "." in name)
    )


def _cases(document: bytes) -> Iterator[tuple[str, str, ReportedOutcome, str, str]]:
    # The parser takes bytes as well, and then honours the document's own encoding.
    xml: Any = JUnitXml.fromstring(document.strip())
    root = xml._elem
    suites: list[tuple[Any, tuple[str, ...]]] = [(root, ())]
    seen: Counter[str] = Counter()
    for element, groups in suites:
        for case in element.findall("testcase"):
            name, holder = case.get("name", ""), case.get("classname", "")
            # Node gives every case the class "test", and nests its groups.
            test = "::".join(filter(None, (*groups, name) if holder == "test" else (holder, name)))
            seen[test] += 1
            faults = [*case.findall("failure"), *case.findall("error")]
            if case.find("skipped") is not None and not (faults and holder != "test"):
                outcome = ReportedOutcome.SKIPPED
            elif faults:
                unloaded = _STAND_IN.search(name) or faults[0].get("message") == "collection failure"
                outcome = ReportedOutcome.UNLOADED if unloaded else ReportedOutcome.FAILED
            else:
                outcome = ReportedOutcome.PASSED
            message = "\n".join(fault.text or fault.get("message", "") for fault in faults)
            test = test if seen[test] == 1 else f"{test} ({seen[test]})"
            yield test, name, outcome, message, case.get("time", "0")
        suites += [(suite, (*groups, suite.get("name", ""))) for suite in element.findall("testsuite")]
