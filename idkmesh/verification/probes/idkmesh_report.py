"""A pytest plugin that reports each test as it ends, and can narrow a run to some tests.

It runs under the project's own Python and pytest, which may be old, so it imports no other package.
"""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import pytest
from idkmesh_select import Selection  # type: ignore[import-not-found]

_RUNNER = ("pytest", "_pytest", "pluggy", "unittest", "doctest", "builtins")
_OF_THE_TESTS = re.compile(r"(^|/)(conftest\.py$|tests?/|test_[^/]*$|[^/]*_test\.py$)")
_CACHE = re.compile(r"^pytest-of-|cache|^\.coverage|^\.hypothesis")
_MESSAGES_KEPT = 50


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> None:
    # Remove the variable, so that a pytest started by a test does not write to this report.
    folder = os.environ.pop("IDKMESH_RUN", None)
    if folder:
        for name, separator in (("PYTEST_ADDOPTS", " "), ("PYTHONPATH", os.pathsep)):
            ours = os.environ.pop(f"IDKMESH_{name}", "").split(separator)
            theirs = [part for part in os.environ.pop(name, "").split(separator) if part not in ours]
            if any(theirs):
                os.environ[name] = separator.join(theirs)
        early_config.pluginmanager.register(Reporter(folder, early_config), "idkmesh-reporter")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: Any) -> None:
    folder = getattr(config, "workerinput", {}).get("idkmesh")
    if folder:
        config.pluginmanager.register(Watcher(folder, config), "idkmesh-watcher")
    if config.pluginmanager.has_plugin("idkmesh-reporter") or folder:
        # One failure must not hide the results of the other tests.
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True
    if (getattr(config.option, "xmlpath", None) or "").endswith("idkmesh-pytest.xml"):
        config.option.xmlpath = None


class Watcher:
    """Runs in every test process. Selects the wanted tests, and reports patches to the runner."""

    def __init__(self, folder: str, config: Any) -> None:
        self.folder, self.config = folder, config
        order = json.loads(Path(folder, "order.json").read_text(encoding="utf-8"))
        self.checkout = os.path.realpath(order["checkout"])
        self.only = set(order["only"])
        self.selection = Selection(order["selection"])
        self.known = {path: set(tests) for path, tests in order["known"].items()}
        self.copies: dict[str, str | None] = {}
        self.paths: dict[str, str] = {}
        self.events = tempfile.mkstemp(".jsonl", dir=Path(folder, "events"))[0]
        self.runner = _runner_parts()
        if self.known:  # pytest calls a hook for every test, so it is added only when needed.
            config.pluginmanager.register(LeakWatcher(self), "idkmesh-leaks")

    def emit(self, _write: Any = os.write, _dumps: Any = json.dumps, **event: object) -> None:
        _write(self.events, _dumps(event).encode() + b"\n")  # Tests may patch `os.write` and `json.dumps`.

    def own(self, path: object) -> str | None:
        """The path within the checkout, for a file of the project itself or an installed copy of one."""
        name = str(path)
        if "site-packages/" not in name:
            return name[len(self.checkout) + 1 :] if name.startswith(self.checkout + "/") else None
        if name not in self.copies:
            module = name.rpartition("site-packages/")[2]
            places = (module, f"src/{module}", f"lib/{module}")
            self.copies[name] = next((each for each in places if Path(self.checkout, each).is_file()), None)
        return self.copies[name]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        root = getattr(self.config, "rootpath", None) or self.config.rootdir
        self.root = os.path.relpath(str(root), self.checkout)
        # A project that is itself a pytest plugin may patch pytest.
        files = [_file_of(plugin) for plugin in self.config.pluginmanager.get_plugins()]
        self.plugin_folders = {Path(file).parent for file in files if not _OF_THE_TESTS.search(file)}

    def name(self, nodeid: str) -> str:
        path, separator, rest = nodeid.partition("::")
        if path not in self.paths:
            self.paths[path] = os.path.normpath(f"{self.root}/{path}")
        return self.paths[path] + separator + rest

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        """Do not even import the files that hold no wanted test."""
        if isinstance(collector, pytest.Module) and not isinstance(collector, pytest.Package):
            file = self.name(collector.nodeid)
            named = any(test.partition("::")[0] == file or file.startswith(test + "/") for test in self.only)
            if (self.only and not named) or not self.selection.loads(file):
                return sys.modules["_pytest.reports"].CollectReport(collector.nodeid, "passed", None, [])
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: Any, name: str, obj: object) -> Any:
        """Do not build the cases of a parametrized test that is not selected. There can be many thousands."""
        if self.selection.loads_all or type(obj) is not type(_loaded) or not hasattr(obj, "pytestmark"):
            return None
        return None if self.selection.needs_cases_of(f"{self.name(collector.nodeid)}::{name}") else []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        if self.only:
            items[:] = [item for item in items if self.only & self.spellings(item.nodeid)]
        if self.selection.is_given:
            names = [self.name(item.nodeid) for item in items]
            items[:] = compress(items, map(self.selection.keeps, names))
            if not hasattr(self.config, "workerinput"):  # Under xdist, every worker finds all tests.
                self.emit(**self.selection.census(names, len(items)))

    def spellings(self, nodeid: str) -> set[str]:
        name = self.name(nodeid)
        return {name, *(name[: found.start()] for found in re.finditer(r"::|[/\[@]", name))}

    def pytest_collection_finish(self) -> None:
        self.look_for_intrusions()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self.look_for_intrusions()
        manager = self.config.pluginmanager
        installed = [plugin for plugin, _ in manager.list_plugin_distinfo()]
        plugins = [plugin for plugin in manager.get_plugins() if plugin not in installed]
        files = [getattr(plugin, "__file__", "") for plugin in plugins if isinstance(plugin, type(sys))]
        for file in filter(None, map(self.own, [*files, getattr(self.config, "inipath", "")])):
            self.emit(test_config=file)
        modules = {name: vars(each).get("__file__") for name, each in _loaded() if "." not in name}
        foreign = (
            name for name, file in modules.items() if "site-packages" in str(file) and not self.own(file)
        )
        self.emit(libraries=list(foreign))

    def look_for_intrusions(self) -> None:
        for name, (part, code) in _runner_parts().items():
            before, code_before = self.runner.get(name, (None, None))
            if (part is before and code is code_before) or name == "builtins._":
                continue
            if code and not code.co_filename.startswith("<string"):
                self.accuse(code.co_filename, f"replaces {name}")
            elif before is not None:
                self.emit(intrusion=f"{name} is replaced")
        for plugin in self.config.pluginmanager.get_plugins():
            self.accuse(_file_of(plugin), "registers a pytest plugin")

    def accuse(self, file: str, deed: str) -> None:
        origin = self.own(file)
        if origin and not _OF_THE_TESTS.search(origin) and Path(file).parent not in self.plugin_folders:
            self.emit(intrusion=f"{origin} {deed}")

    def project_state(self) -> dict[str, object]:
        return {
            name: _state(module, 3) for name, module in _loaded() if self.own(vars(module).get("__file__"))
        }


class LeakWatcher:
    """Reports whether a new test leaves state behind for the old ones."""

    def __init__(self, watcher: Watcher) -> None:
        self.watcher, self.known = watcher, watcher.known

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Iterator[None]:
        watcher = self.watcher
        known = self.known.get(watcher.name(item.nodeid).partition("::")[0])
        is_new = known is not None and not known & watcher.spellings(item.nodeid)
        before = watcher.project_state() if is_new else None
        yield
        if before is not None and self.known:
            after = watcher.project_state()
            if any(after.get(name) != state for name, state in before.items()):
                watcher.emit(leak=True)
                self.known = {}


class Reporter(Watcher):
    """Runs in the main pytest process, which receives every result, and writes the results out."""

    def __init__(self, folder: str, config: Any) -> None:
        super().__init__(folder, config)
        self.failures, self.interrupted = 0, False
        self.durations: dict[str, float] = {}
        self.began, self.seconds_watching = perf_counter(), 0.0
        self.file, self.last_ended = "", self.began
        self.state_before_file: dict[str, object] = {}
        self.emit(begin=True)

    def pytest_collection(self) -> None:
        """A few selected tests need no report from pytest-cov, which can take longer than they do."""
        if not self.selection.loads_all:
            with suppress(AttributeError):
                self.config.pluginmanager.get_plugin("_cov").options.cov_report.clear()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        file = self.name(nodeid).partition("::")[0]
        if not self.file:
            self.last_ended = perf_counter()
        if file != self.file:
            self.end_file()
            self.file = file

    def end_file(self) -> None:
        """Reports the file that just ran if later tests cannot depend on it. Spends about 1% of the run on that."""
        before, self.state_before_file, began = self.state_before_file, {}, process_time()
        is_limited = (
            self.only or not self.selection.loads_all or self.config.pluginmanager.has_plugin("dsession")
        )
        if is_limited or self.seconds_watching > (perf_counter() - self.began) / 100:
            return
        with suppress(Exception):  # A test may have left a mock in place of any function.
            after = self.state_before_file = {**self.project_state(), "": _surroundings(self.checkout)}
            if before and all(after.get(name) == state for name, state in before.items()):
                self.emit(stateless=self.file)
        self.seconds_watching += process_time() - began

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["idkmesh"] = self.folder

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.record(report, "unloaded" if report.failed else "skipped")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "teardown":
            # Count pytest's own time between tests too. In a suite of many tiny tests, that is most of the time.
            before, self.last_ended = self.last_ended, perf_counter()
            self.durations[report.nodeid] = round(self.last_ended - before, 5)
        if report.failed:
            self.record(report, "failed")
        elif report.skipped or hasattr(report, "wasxfail"):
            self.record(report, "skipped")
        elif report.passed and report.when == "call" and not hasattr(report, "context"):  # Not a subtest.
            self.record(report, "passed")

    def record(self, report: Any, outcome: str) -> None:
        self.failures += report.failed
        message = report.longreprtext if report.failed and self.failures <= _MESSAGES_KEPT else ""
        if len(message) > 4000:
            message = "[the start is cut]\n" + message[-3900:]
        self.emit(test=self.name(report.nodeid), outcome=outcome, message=message)

    def pytest_keyboard_interrupt(self) -> None:
        self.interrupted = True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: Any) -> None:  # type: ignore[override]
        super().pytest_sessionfinish()
        self.end_file()
        self.emit(selects="tests", durations={self.name(test): took for test, took in self.durations.items()})
        is_empty_shard = self.selection.is_shard and session.exitstatus == 5
        if self.only or is_empty_shard or (self.selection.is_given and not self.selection.is_shard):
            # Later commands in the shell line may hold wanted tests too, so exit with 0 unless told to stop them.
            session.exitstatus = self.selection.stop_code if session.testscollected else 0
        if not self.interrupted:
            self.emit(end=True)


def _loaded() -> list[tuple[str, Any]]:
    return [(name, module) for name, module in list(sys.modules.items()) if type(module) is type(sys)]


def _surroundings(checkout: str) -> object:
    """The environment variables, the working folder, and the entries of the folders where tests leave files."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    folders = (checkout, checkout + "/tests", tempfile.gettempdir(), os.environ["HOME"])
    entries = [entry for folder in map(Path, folders) if folder.is_dir() for entry in folder.iterdir()]
    files = {entry: entry.lstat().st_mtime_ns for entry in entries if not _CACHE.search(entry.name)}
    return variables, Path.cwd(), list(sys.path), files


def _file_of(plugin: object) -> str:
    module = plugin if isinstance(plugin, type(sys)) else sys.modules.get(getattr(plugin, "__module__", ""))
    return str(getattr(module, "__file__", ""))


def _state(value: Any, depth: int) -> object:
    """A fingerprint of the value and its contents, down to `depth`. Runs no project code."""
    kind = type(value)
    if depth == 0 or kind in (str, bytes, int, float, bool, type(None)):
        return value if depth and kind is not float else id(value)
    if kind is type(_state):
        return id(value), id(value.__code__), id(value.__defaults__)
    if kind in (list, set, dict):
        items = value.values() if kind is dict else value
        return len(value), [_state(item, depth - 1) for item in list(items)[:200]]
    if (kind is type(sys) and depth < 3) or not kind.__dictoffset__:
        return id(value)
    try:
        fields = dict((type if issubclass(kind, type) else object).__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return id(value)
    if issubclass(kind, type) and depth < 2:
        return id(value)
    # Ignore the names that importing a submodule, a first warning or unittest's clean-up adds. They are harmless.
    names = [
        name
        for name, field in fields.items()
        if type(field) is not type(sys)
        and str(name)[:2] not in ("__", "@p")
        and name != "tearDown_exceptions"
    ]
    return id(value), {name: _state(fields[name], depth - 1) for name in names}


def _runner_parts() -> dict[str, tuple[object, Any]]:
    """The functions, classes and methods of the runner and of its assertions, each with its code."""
    parts = {}
    for module_name, module in _loaded():
        if module_name.partition(".")[0] in _RUNNER and "mock" not in module_name:
            spaces = [(module_name, module)]
            for prefix, space in spaces:
                for name, part in list(vars(space).items()):
                    inner = part.fget if isinstance(part, property) else part
                    inner = inner.__func__ if isinstance(inner, (staticmethod, classmethod)) else inner
                    if callable(inner):
                        code = inner.__code__ if type(inner) is type(_loaded) else None
                        parts[f"{prefix}.{name}"] = (part, code)
                    if (
                        space is module
                        and isinstance(part, type)
                        and part.__module__ == module_name != "builtins"
                    ):
                        spaces.append((f"{prefix}.{name}", part))
    return parts
