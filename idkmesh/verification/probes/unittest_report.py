"""Makes unittest's own runner report each test as it ends.

Every Python that a check starts loads this as `sitecustomize`, so it does little until that runner is imported.
"""

# ruff: noqa: PTH109, PTH118, PTH120, PTH123 - pathlib and json would slow the start of every process
from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(__file__)
_MESSAGES_KEPT = 50
_OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addSubTest": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}


class Reporter:
    """Reports one run. Saves the functions and paths that it needs first, as tests may patch them."""

    def __init__(self, folder: str) -> None:
        import json
        import time

        with open(os.path.join(folder, "order.json"), encoding="utf-8") as file:
            order = json.load(file)
        self.checkout = os.path.realpath(order["checkout"])
        self.selection = _load(PathFinder.find_spec("idkmesh_select", [_HERE])).Selection(order["selection"])
        self.durations: dict[str, float] = {}
        self.clock, self.last_ended = time.perf_counter, time.perf_counter()
        self.start = os.getcwd()
        path = os.path.join(folder, "events", os.urandom(8).hex() + ".jsonl")
        self.events = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        self.write, self.dumps = os.write, json.dumps
        self.failures = 0

    def emit(self, **event: object) -> None:
        self.write(self.events, self.dumps(event).encode() + b"\n")

    def select(self, suite: Any) -> list[str]:
        """Removes the tests that are not selected from the suite. Returns the names of all of its tests."""
        names, kept = [], []
        for test in suite._tests:
            if hasattr(test, "_tests"):
                names += self.select(test)
            else:
                names.append(self.name(test)[0])
            if hasattr(test, "_tests") or self.selection.keeps(names[-1]):
                kept.append(test)
        suite._tests[:] = kept
        return names

    def listen_to(self, result: Any) -> Any:
        for method, outcome in _OUTCOMES.items():
            if hasattr(result, method):
                setattr(result, method, self.recording(result, method, outcome))
        return result

    def recording(self, result: Any, method: str, outcome: str) -> Any:
        original = getattr(result, method)

        def record(test: Any, *details: Any) -> None:
            original(test, *details)
            passing_subtest = method == "addSubTest" and details[-1] is None
            if passing_subtest or type(test).__name__ == "_SubTest":
                return
            name, is_test = self.name(test)
            self.durations[name] = self.durations.get(name, 0) + self.clock() - self.last_ended
            self.last_ended = self.clock()
            self.failures += outcome == "failed"
            explained = outcome == "failed" and details and self.failures <= _MESSAGES_KEPT
            message = result._exc_info_to_string(details[-1], test) if explained else ""
            if len(message) > 4000:
                message = "[the start is cut]\n" + message[-3900:]
            unloaded = outcome == "failed" and not is_test
            self.emit(test=name, outcome="unloaded" if unloaded else outcome, message=message)

        return record

    def name(self, test: Any) -> tuple[str, bool]:
        """The id as pytest would give it, and whether the id names a test, not a module or a class."""
        kind = type(test)
        if kind.__module__ == "unittest.loader":
            return self.file(test._testMethodName), False
        if kind.__name__ == "_ErrorHolder":
            step, _, holder = test.description.rstrip(")").partition(" (")
            module, _, group = holder.rpartition(".")
            return self.file(holder) if step.endswith("Module") else self.file(module) + "::" + group, False
        if hasattr(test, "_dt_test"):
            doctest = test._dt_test
            return self.relative(doctest.filename or "") + "::" + doctest.name, True
        own_name = test.id().rpartition(kind.__qualname__ + ".")[2]
        return "::".join((self.file(kind.__module__), kind.__qualname__, own_name)), True

    def file(self, module: str) -> str:
        stem = module.replace(".", "/")
        loaded = getattr(sys.modules.get(module), "__file__", None)
        places = (os.path.join(self.start, root, stem + end) for root in sys.path for end in (".py", ""))
        return self.relative(loaded or next(filter(os.path.exists, places), stem))

    def relative(self, path: str) -> str:
        whole = os.path.normpath(os.path.join(self.start, path))
        return whole.rpartition("site-packages/")[2].replace(self.checkout + "/", "", 1)


def _assertions() -> dict[str, object]:
    return {
        name: part for name, part in vars(sys.modules["unittest.case"].TestCase).items() if callable(part)
    }


def _reporting(run: Any) -> Any:
    genuine = _assertions()

    def run_and_report(runner: Any, suite: Any) -> Any:
        # Remove the variable, so that a run started by a test does not write to this report.
        folder = os.environ.pop("IDKMESH_RUN", None)
        if not folder:
            return run(runner, suite)
        reporter, make_result = Reporter(folder), runner._makeResult
        runner._makeResult = lambda: reporter.listen_to(make_result())
        runner.failfast = False  # One failure must not hide the results of the other tests.
        reporter.emit(begin=True, whole=True)
        if reporter.selection.is_given and hasattr(suite, "_tests"):
            found = reporter.select(suite)
            reporter.emit(**reporter.selection.census(found, sum(map(reporter.selection.keeps, found))))
        try:
            result = run(runner, suite)
        finally:
            del runner._makeResult
            os.environ["IDKMESH_RUN"] = folder
        now = _assertions()
        for name in (name for name in genuine if now.get(name) is not genuine[name]):
            reporter.emit(intrusion="unittest.TestCase." + name + " is replaced")
        reporter.emit(selects="tests", durations=reporter.durations)
        if not result.shouldStop:
            reporter.emit(end=True)
        if reporter.selection.stop_code and result.testsRun and result.wasSuccessful():
            sys.exit(reporter.selection.stop_code)
        return result

    return run_and_report


class _RunnerFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec = PathFinder.find_spec(name, path, target) if name == "unittest.runner" else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_instrument(module: Any) -> None:
                load(module)
                module.TextTestRunner.run = _reporting(module.TextTestRunner.run)

            spec.loader.exec_module = load_and_instrument  # type: ignore[method-assign]
        return spec


def _load(spec: Any) -> Any:
    from importlib.util import module_from_spec

    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _load_the_one_we_hide() -> None:
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != _HERE])
    if spec and spec.loader:
        _load(spec)


if os.environ.get("IDKMESH_RUN"):
    sys.meta_path.insert(0, _RunnerFinder)
_load_the_one_we_hide()
