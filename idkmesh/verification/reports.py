"""Parses per-test results from the events that idkmesh's probes write, and from JUnit XML."""

import html
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from junitparser import JUnitXml, JUnitXmlError

from idkmesh.domain.evidence import clipped, shortened
from idkmesh.policy.verdicts.check_results import FAILING_OUTCOMES, ReportedOutcome, without_parameters

_MESSAGES_KEPT = 50
_MESSAGE_BYTES = 4000
_ID_BYTES = 2000
_WEIGHT = {outcome: weight for weight, outcome in enumerate(ReportedOutcome)}
# Matches the names of the dummy test cases that runners report for a file or package that they could not load.
_STAND_IN = re.compile(r"\.[cm]?[jt]sx?$|^TestMain$|Test suite failed to run|\[(build|setup) failed\]")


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

    def add(self, test: str, outcome: ReportedOutcome, message: str = "") -> None:
        test = clipped(test, _ID_BYTES)
        self.tests = tests = self.tests or {}
        tests[test] = max(outcome, tests.get(test, outcome), key=_WEIGHT.__getitem__)
        if outcome in FAILING_OUTCOMES and message and len(self.messages) < _MESSAGES_KEPT:
            self.messages.setdefault(test, shortened(message, _MESSAGE_BYTES))

    def read_events(self, content: bytes) -> None:
        """Reads the events of one process, and ignores lines that are not events."""
        running = False
        for line in content.splitlines():
            with suppress(ValueError, RecursionError):
                match json.loads(line):
                    case {"begin": True, **manner}:
                        self.runs_whole |= "whole" in manner
                        running, self.narrowable, self.tests = True, not self.runs_whole, self.tests or {}
                    case {"end": True}:
                        running = False
                    case {"test": str(test), "outcome": str(outcome), "message": str(message)}:
                        self.add(test, ReportedOutcome(outcome), message)
                    case {"leak": True}:
                        self.leaks = True
                    case {"isolated": str(path)}:
                        self.isolated.add(clipped(path, _ID_BYTES))
                    case {"intrusion": str(intrusion)}:
                        self.intrusions.add(clipped(intrusion, _ID_BYTES))
                    case {"test_config": str(path)}:
                        self.test_config.add(clipped(path, _ID_BYTES))
                    case {"libraries": list(names)}:
                        self.libraries.update(clipped(str(name), _ID_BYTES) for name in names)
        self.broke_off |= running

    def read_junit(self, documents: Iterable[bytes]) -> None:
        """Adds the cases that the probes have not already reported."""
        known = {test.rpartition("::")[2] for test in map(without_parameters, self.tests or ())}
        for document in documents:
            try:
                cases = list(_cases(document))
            except (SyntaxError, JUnitXmlError, ValueError, LookupError, RecursionError):
                self.broke_off = True
                continue
            self.tests = self.tests or {}
            for test, name, outcome, message in cases:
                if not known or not _is_echo(test, name, outcome, known):
                    self.add(test, outcome, message)
                    self.narrowable = False


def _is_echo(test: str, name: str, outcome: ReportedOutcome, known: Collection[str]) -> bool:
    """Whether a JUnit case repeats a test or a file that the probes reported under another id."""
    bare = without_parameters(f"::{html.unescape(name)}")[2:]
    return (
        bare in known
        or outcome is ReportedOutcome.UNLOADED
        or bool(_STAND_IN.search(name))
        or (test == name and "." in name)
    )


def _cases(document: bytes) -> Iterator[tuple[str, str, ReportedOutcome, str]]:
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
            yield test if seen[test] == 1 else f"{test} ({seen[test]})", name, outcome, message
        suites += [(suite, (*groups, suite.get("name", ""))) for suite in element.findall("testsuite")]
