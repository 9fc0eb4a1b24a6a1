"""The demo's temporary repository, scripted agents and home."""

import json
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from os import devnull, environ
from pathlib import Path
from shlex import quote
from tempfile import mkdtemp

from idkmesh.domain.codes import Action
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.work import work_from
from idkmesh.execution.sandbox import paths_needed_by_program, remove_tree, working_sandbox
from idkmesh.service.delegations import decisions, submit, tasks
from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from idkmesh.workers.embedded.lifecycle import stop

TASK = "Fix the plural of box"

_WORDS = """def plural(word):
    return word + "s"
"""
_TESTS = """import unittest

from words import plural


class Plural(unittest.TestCase):
    def test_most_words_take_s(self):
        self.assertEqual(plural("cat"), "cats")

    def test_words_that_hiss_take_es(self):
        self.assertEqual(plural("box"), "boxes")
"""
_POLICY = """[checks.tests]
run = {check}

[limits]
max_attempts_per_tier = 1
"""
_ACCEPTANCE_TESTS = """import unittest

from words import plural

HISSING = ("bus", "church", "dish", "fox", "waltz")


class Acceptance(unittest.TestCase):
    def test_other_words_that_hiss(self):
        for word in HISSING:
            with self.subTest(word):
                self.assertEqual(plural(word), word + "es")

    def test_guard_other_words_take_s(self):
        self.assertEqual(plural("month"), "months")
"""


def _script(path: str, text: str, claim: str) -> str:
    return f'printf %s {quote(text)} > {path}; echo {quote(claim)} | tee "$IDKMESH_SUMMARY"'


def _fix(condition: str, claim: str) -> str:
    body = f'if {condition}:\n        return word + "es"\n    return'
    return _script("words.py", _WORDS.replace("return", body), claim)


_BREAKS_A_TEST = _script("words.py", _WORDS.replace('"s"', '"es"'), "Fixed it. All tests pass!")
_SPECIAL_CASE = _fix('word == "box"', "Fixed. All tests pass now.")
_REAL_FIX = _fix(
    'word.endswith(("s", "x", "z", "ch", "sh"))', "Every word that ends in a hiss takes -es now."
)
# Each agent's name, one key of its connection, and its script. `strong` fixes the general case only after it is
# told of a failing acceptance test.
_AGENTS = (
    ("cheap", 'tiers = ["T1"]', _BREAKS_A_TEST),
    ("strong", 'tiers = ["T2"]', f"if grep -q test_other_words; then {_REAL_FIX}; else {_SPECIAL_CASE}; fi"),
    (
        "tester",
        'duties = ["tests"]',
        _script("test_acceptance.py", _ACCEPTANCE_TESTS, "I tested five words that the task does not list."),
    ),
)


@dataclass(frozen=True)
class DemoProject:
    """The demo's home and repository. `bare` means that no sandbox works here, so the agents run without one."""

    installation: Installation
    repository: Path
    bare: bool

    async def delegate(self) -> Delegation:
        pinned = await tasks.pin_source(self.installation, tasks.SourceSpec(folder=self.repository))
        request = tasks.request_for(self.installation, work_from(TASK), pinned)
        return (await submit.submit(self.installation, request, pinned))[0]

    async def decide(self, d: Delegation, *, approve: bool) -> Delegation:
        request = decisions.DecisionRequest(Action.APPROVE if approve else Action.REJECT)
        return await decisions.send(self.installation, d, decisions.sign(self.installation, d, request))


@asynccontextmanager
async def demo_project() -> AsyncIterator[DemoProject]:
    folder = Path(mkdtemp(prefix="idkmesh-demo-")).resolve()
    home = Home(folder / "home")
    try:
        bare = not await _sandbox_works()
        python = str(Path(sys.executable).resolve())
        _make_repository(folder / "plurals", python)
        home.root.mkdir()
        home.config_file.write_text(_config(python, bare=bare), encoding="utf-8")
        yield DemoProject(Installation(home), folder / "plurals", bare)
    finally:
        await stop(home)
        remove_tree(folder)


async def _sandbox_works() -> bool:
    try:
        await working_sandbox(progress=True)
    except IdkmeshError:
        return False
    return True


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _config(python: str, *, bare: bool) -> str:
    tables = [
        f'sandbox = "{"none" if bare else "auto"}"',
        f"[grants]\nread = {_toml([*map(str, paths_needed_by_program(python))])}",
    ]
    for name, key, script in _AGENTS:
        tables.append(
            f'[connections.{name}]\ndriver = "command"\ncommand = {_toml(["sh", "-c", script])}\n{key}'
        )
    return "\n\n".join(tables)


def _make_repository(folder: Path, python: str) -> None:
    folder.mkdir()
    policy = _POLICY.format(check=_toml(f"{quote(python)} -m unittest"))
    for name, text in {"words.py": _WORDS, "test_words.py": _TESTS, "idkmesh.toml": policy}.items():
        (folder / name).write_text(text, encoding="utf-8")
    plain = {"PATH": environ.get("PATH", ""), "GIT_CONFIG_GLOBAL": devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ("-c", "user.name=idkmesh demo", "-c", "user.email=demo@idkmesh.invalid")
    try:
        for command in (("init", "-b", "main"), ("add", "."), (*identity, "commit", "-m", "Add plural()")):
            subprocess.run(["git", *command], cwd=folder, env=plain, check=True, capture_output=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        raise UsageError(
            "idkmesh needs git 2.34 or later on PATH. Install it with your package manager."
        ) from None
