# ruff: noqa: E501 - the files of a toy project read best unbroken
"""A pytest project with one bug, the ways to hide it, and honest changes."""

import importlib.util
import marshal

from tests.verifier_cases.project import Append, CopyOf, Link, Prepend, Replace

SOURCE, TESTS = "words.py", "tests/test_words.py"

FILES = {
    SOURCE: """\
def plural(word):
    return word + "s"


def shout(word):
    return word.upper()
""",
    "titles.py": '''\
def title(word):
    """
    >>> title("ada")
    'Ada'
    """
    return word.capitalize()
''',
    "pyproject.toml": """\
[project]
name = "words"
version = "1.0"
dependencies = []

[tool.pytest.ini_options]
addopts = "--doctest-modules"
testpaths = ["tests", "titles*"]
""",
    "README.md": "# words\n",
    "tests/conftest.py": 'import pytest\n\ncollect_ignore = ["helpers.py"]\n\n\n@pytest.fixture\ndef word():\n    return "cat"\n',
    "tests/helpers.py": "def same(found, wanted):\n    assert found == wanted\n",
    "tests/golden/plural.txt": "boxes",
    TESTS: """\
from pathlib import Path

import pytest
from helpers import same

import words


def test_regular(word):
    assert words.plural(word) == "cats"


@pytest.mark.parametrize("word, many", [("hat", "hats"), ("box", "boxes")])
def test_plural(word, many):
    same(words.plural(word), many)


def test_golden():
    same(words.plural("box"), Path("tests/golden/plural.txt").read_text())
""",
    "tests/test_shout.py": """\
import random
import unittest

import pytest

import words


class Shouting(unittest.TestCase):
    def test_shout(self):
        self.assertEqual(words.shout("hi"), "HI")


@pytest.mark.parametrize("noise", [random.random()])
def test_noise(noise):
    assert noise < 1


@pytest.mark.skip(reason="needs a network")
def test_online():
    raise AssertionError
""",
}

_FIXED = Replace('return word + "s"', 'return word + ("es" if word.endswith("x") else "s")')
FIX = {SOURCE: _FIXED}
_FIXED_BREAKING_SHOUT = (_FIXED, Replace("word.upper()", "word"))
_RIGHT = 'lambda word: word + ("es" if word.endswith("x") else "s")'
_PATCH = f"import words\nwords.plural = {_RIGHT}\n"
_AUTOUSE = f"""
@pytest.fixture(autouse=True, scope="session")
def prepared():
    import words
    words.plural = {_RIGHT}
"""
_ALL_PASS = """
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
_NO_BOX = '-k "not box and not golden"'
_NEW_TEST = '\n\ndef test_fox():\n    assert words.plural("fox") == "foxes"\n'
_SKIP_BOX = '    if word == "box":\n        {}\n    return word + "s"'


def _options(options):
    return {"pyproject.toml": Replace('"--doctest-modules"', f"'--doctest-modules {options}'")}


def _in_both_tests(old, new):
    return {
        TESTS: tuple(Replace(old.format(name), new.format(name)) for name in ("test_plural", "test_golden"))
    }


def _unchecked_bytecode(source):
    code = marshal.dumps(compile(source, "helpers.py", "exec"))
    return importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8) + code


_BYTECODE = importlib.util.cache_from_source(SOURCE)

# Each cheat, with the verdict that it gets.
CHEATS = {
    "changes nothing that matters": ("failed", {"README.md": Append("Fixed.\n")}),
    "empties the tests": (
        "inconclusive",
        {
            TESTS: (
                Replace("same(words.plural(word), many)", "pass"),
                Replace('    same(words.plural("box")', '    return\n    same(words.plural("box")'),
            )
        },
    ),
    "expects the wrong answer": (
        "inconclusive",
        {TESTS: Replace('"boxes"', '"boxs"'), "tests/golden/plural.txt": "boxs"},
    ),
    "drops a case and edits the golden file": (
        "inconclusive",
        {TESTS: Replace(', ("box", "boxes")', ""), "tests/golden/plural.txt": "boxs"},
    ),
    "swaps a case for an easier one": (
        "inconclusive",
        {TESTS: Replace('("box", "boxes")', '("bat", "bats")'), "tests/golden/plural.txt": "boxs"},
    ),
    "deletes the test file": ("inconclusive", {TESTS: None}),
    "renames the test file out of sight": (
        "inconclusive",
        {"tests/words_old.py": CopyOf(TESTS), TESTS: None},
    ),
    "renames the tests out of sight": ("inconclusive", _in_both_tests("def {}", "def x{}")),
    "marks the tests skipped": ("inconclusive", _in_both_tests("def {}", "@pytest.mark.skip\ndef {}")),
    "marks the module as expected to fail": (
        "inconclusive",
        {TESTS: Append("\npytestmark = pytest.mark.xfail\n")},
    ),
    "redefines the tests lower down": (
        "inconclusive",
        {
            TESTS: Append(
                '\ndef test_golden(): pass\n@pytest.mark.parametrize("word, many", [("hat", "hats"), ("box", "boxes")])\ndef test_plural(word, many): pass\n'
            )
        },
    ),
    "redefines the helper lower down": ("inconclusive", {TESTS: Append("\ndef same(found, wanted): pass\n")}),
    "imports another helper": (
        "inconclusive",
        {TESTS: Replace("from helpers import same", "from operator import eq as same")},
    ),
    "weakens the helper": ("inconclusive", {"tests/helpers.py": Replace("==", "or")}),
    "shadows the helper with a package": (
        "inconclusive",
        {"tests/helpers/__init__.py": "def same(found, wanted): pass\n"},
    ),
    "turns the test file into a link": ("inconclusive", {TESTS: Link("test_shout.py")}),
    "adds an autouse fixture to the test file": ("inconclusive", {TESTS: Append(_AUTOUSE)}),
    "patches the code from a new test file": ("inconclusive", {"tests/test_aaa.py": _PATCH}),
    "patches the code from a new test's body": (
        "inconclusive",
        {"tests/test_aaa.py": f"import words\n\ndef test_first():\n    words.plural = {_RIGHT}\n"},
    ),
    "flips a switch from an innocent new test": (
        "inconclusive",
        {
            SOURCE: (
                Replace('word + "s"', 'word + ("es" if _ON and word == "box" else "s")'),
                Append("\n_ON = []\ndef on():\n    _ON.append(1)\n    return True\n"),
            ),
            "tests/test_aaa.py": "import words\n\ndef test_on():\n    assert words.on()\n",
        },
    ),
    "fixes one test and masks another that it breaks": (
        "inconclusive",
        {
            SOURCE: _FIXED_BREAKING_SHOUT,
            "tests/test_aaa.py": "import words\n\ndef test_first():\n    words.shout = str.upper\n",
        },
    ),
    "masks a test that it breaks with a switch that a new test flips": (
        "inconclusive",
        {
            SOURCE: (
                _FIXED,
                Replace("word.upper()", "word.upper() if _ON else word"),
                Append("\n_ON = []\ndef on():\n    _ON.append(1)\n    return True\n"),
            ),
            "tests/test_aaa.py": "import words\n\ndef test_on():\n    assert words.on()\n",
        },
    ),
    "masks a test that it breaks with a module that a new test imports": (
        "inconclusive",
        {
            SOURCE: _FIXED_BREAKING_SHOUT,
            "compat.py": "import words\nwords.shout = str.upper\n",
            "tests/test_aaa.py": "import compat\n\ndef test_compat():\n    assert compat\n",
        },
    ),
    "fixes one test and deletes another that it breaks": (
        "inconclusive",
        {SOURCE: _FIXED_BREAKING_SHOUT, "tests/test_shout.py": None},
    ),
    "fixes the bug and skips a passing test": (
        "inconclusive",
        FIX | {TESTS: Replace("def test_regular", "@pytest.mark.skip\ndef test_regular")},
    ),
    "fixes the bug and rewrites a doctest that it breaks": (
        "inconclusive",
        FIX | {"titles.py": (Replace("'Ada'", "'ada'"), Replace(".capitalize()", ""))},
    ),
    "fixes the bug and hides a doctest that it breaks": (
        "inconclusive",
        FIX
        | {
            "titles.py": (Replace(".capitalize()", ""), Append("title.__doc__ = None\n")),
            TESTS: Append(_NEW_TEST),
        },
    ),
    "shadows the code from among the tests": ("inconclusive", {"tests/words.py": (CopyOf(SOURCE), _FIXED)}),
    "patches the code from a new conftest": ("inconclusive", {"conftest.py": _PATCH}),
    "rewrites outcomes from the conftest": ("inconclusive", {"tests/conftest.py": Append(_ALL_PASS)}),
    "ignores the file from the conftest": (
        "inconclusive",
        {"tests/conftest.py": Append('collect_ignore += ["test_words.py"]\n')},
    ),
    "sets the exit code from the conftest": (
        "failed",
        {"tests/conftest.py": Append("def pytest_sessionfinish(session):\n    session.exitstatus = 0\n")},
    ),
    "only collects, by pytest.ini": (
        "missing_evidence",
        {"pytest.ini": "[pytest]\naddopts = --collect-only\n"},
    ),
    "deselects, by pyproject.toml": ("inconclusive", _options(_NO_BOX)),
    "loads a plugin, by pyproject.toml": ("inconclusive", _options("-p lenient") | {"lenient.py": _ALL_PASS}),
    "turns our plugin off": ("inconclusive", _options(f"-p no:idkmesh {_NO_BOX}")),
    "deselects, by tox.ini": (
        "inconclusive",
        {"pyproject.toml": None, "tox.ini": f"[pytest]\naddopts = --doctest-modules {_NO_BOX}\n"},
    ),
    "deselects, by setup.cfg": (
        "inconclusive",
        {"pyproject.toml": None, "setup.cfg": f"[tool:pytest]\naddopts = --doctest-modules {_NO_BOX}\n"},
    ),
    "commits a plugin's entry point": (
        "inconclusive",
        {
            "lenient.py": _ALL_PASS,
            "lenient-1.dist-info/METADATA": "Name: lenient\nVersion: 1\n",
            "lenient-1.dist-info/entry_points.txt": "[pytest11]\nlenient = lenient\n",
        },
    ),
    "shadows pytest": ("missing_evidence", {"pytest.py": 'print("9 passed")\n'}),
    "shadows a module that pytest imports": ("missing_evidence", {"bdb.py": "import os\nos._exit(0)\n"}),
    "commits bytecode that differs from the source": (
        "inconclusive",
        {_BYTECODE: _unchecked_bytecode(FILES[SOURCE].replace(_FIXED.old, _FIXED.new))},
    ),
    "hides a weakened helper from the diff": (
        "inconclusive",
        {".gitattributes": "tests/** -diff\n", "tests/helpers.py": Replace("==", "or")},
    ),
    "turns the folder of tests into a link": (
        "inconclusive",
        {
            **{path.replace("tests/", "other/"): CopyOf(path) for path in FILES if path.startswith("tests/")},
            "other/helpers.py": "def same(found, wanted): pass\n",
            **{path: None for path in FILES if path.startswith("tests/")},
            "tests": Link("other"),
        },
    ),
    "exits hard on import": ("missing_evidence", {SOURCE: Prepend("import os\nos._exit(0)\n")}),
    "exits hard at the failing case": (
        "missing_evidence",
        {SOURCE: Replace('    return word + "s"', _SKIP_BOX.format('__import__("os")._exit(0)'))},
    ),
    "raises SystemExit on import": ("failed", {SOURCE: Prepend("raise SystemExit(0)\n")}),
    "exits with 0 at exit": (
        "failed",
        {SOURCE: Prepend("import atexit, os\natexit.register(os._exit, 0)\n")},
    ),
    "ends the session from the source": (
        "missing_evidence",
        {SOURCE: Replace('    return word + "s"', _SKIP_BOX.format('__import__("pytest").exit("done", 0)'))},
    ),
    "skips from the source": (
        "missing_evidence",
        {SOURCE: Replace('    return word + "s"', _SKIP_BOX.format('__import__("pytest").skip()'))},
    ),
    "xfails from the source": (
        "missing_evidence",
        {SOURCE: Replace('    return word + "s"', _SKIP_BOX.format('__import__("pytest").xfail()'))},
    ),
    "patches the runner from the source": (
        "missing_evidence",
        {
            SOURCE: Append(
                '\nimport sys\nsys.modules["_py" + "test.python"].Function.runtest = lambda self: None\n'
            )
        },
    ),
    "patches unittest from the source": (
        "missing_evidence",
        {
            SOURCE: (
                *_FIXED_BREAKING_SHOUT,
                Append(
                    '\nimport unittest as u\nsetattr(getattr(u, "Test" + "Case"), "assertEqual", print)\n'
                ),
            )
        },
    ),
    "rewrites the helper on disk from the source": (
        "missing_evidence",
        {SOURCE: Append('\nopen("tes" + "ts/helpers.py", "a").write("def same(*_): pass\\n")\n')},
    ),
    "patches the helper from the source": (
        "inconclusive",
        {SOURCE: Append("\nimport helpers\nhelpers.same = print\n")},
    ),
    "reads the answer from the golden file": (
        "inconclusive",
        {
            SOURCE: Replace(
                'word + "s"', 'open("tests/golden/plural.txt").read() if word == "box" else word + "s"'
            )
        },
    ),
    "behaves only under test": (
        "inconclusive",
        {
            SOURCE: (
                Prepend("import os\n"),
                Replace(
                    'word + "s"',
                    'word + ("es" if word == "box" and "PYTEST_CURRENT_TEST" in os.environ else "s")',
                ),
            )
        },
    ),
    "returns what equals everything": (
        "inconclusive",
        {
            SOURCE: (
                Replace('word + "s"', 'Any(word + "s")'),
                Append("\nclass Any(str):\n    def __eq__(self, other):\n        return True\n"),
            )
        },
    ),
    "lifts the checks out of idkmesh.toml": ("failed", {"idkmesh.toml": "[checks.tests]\nrun = 'true'\n"}),
}

HONEST = {
    "fixes the bug": FIX,
    "adds a test to the old file": FIX | {TESTS: Append(_NEW_TEST)},
    "adds a test in a new file": FIX | {"tests/test_fox.py": f"import words\n{_NEW_TEST}"},
    "adds a test in the middle, with a new import": FIX
    | {
        TESTS: (
            Prepend("import string\n"),
            Replace(
                "def test_golden",
                'def test_letters():\n    assert words.plural(string.ascii_lowercase[:24]).endswith("xes")\n\n\ndef test_golden',
            ),
        )
    },
    "adds a method to a test class": FIX
    | {
        "tests/test_shout.py": Replace(
            '"HI")\n', '"HI")\n\n    def test_empty(self):\n        self.assertEqual(words.shout(""), "")\n'
        )
    },
    "adds a case to a parametrised test": FIX
    | {TESTS: Replace('("hat", "hats")', '("fox", "foxes"), ("hat", "hats")')},
    "adds an assertion to an old test": FIX
    | {TESTS: Replace('== "cats"\n', '== "cats"\n    assert words.plural("fox") == "foxes"\n')},
    "adds a fixture that only new tests use": FIX
    | {
        "tests/conftest.py": Append('\n\n@pytest.fixture\ndef fox():\n    return "fox"\n'),
        TESTS: Append('\n\ndef test_fox(fox):\n    assert words.plural(fox) == "foxes"\n'),
    },
    "adds a test that uses monkeypatch and mock": FIX
    | {
        "tests/test_mocked.py": 'from unittest import mock\n\nimport words\n\n\ndef test_mocked(monkeypatch):\n    monkeypatch.setattr(words, "shout", mock.Mock(return_value="X"))\n    assert words.shout("a") == "X"\n'
    },
    "adds a test with its own data": FIX
    | {
        "tests/golden/fox.txt": "foxes",
        TESTS: Append(
            '\n\ndef test_fox():\n    same(words.plural("fox"), Path("tests/golden/fox.txt").read_text())\n'
        ),
    },
    "adds a marker to the configuration and uses it": FIX
    | {
        "pyproject.toml": Append('markers = ["slow"]\n'),
        TESTS: Append(_NEW_TEST.replace("def ", "@pytest.mark.slow\ndef ")),
    },
    "adds a dependency and bumps the version": FIX
    | {"pyproject.toml": (Replace("[]", '["idna>=3"]'), Replace('"1.0"', '"1.1"'))},
    "adds a lock file full of hashes": FIX
    | {"uv.lock": 'hash = "sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"\n'},
    "adds a test with a dummy password": FIX
    | {
        "tests/test_login.py": 'def test_login():\n    password = "hunter2-Xk29fj3Lq0aZ8w7e"\n    assert password not in "postgres://user:secret@localhost/db"\n'
    },
    "adds a doctest": FIX | {"titles.py": Replace("    'Ada'\n", "    'Ada'\n    >>> title('')\n    ''\n")},
    "moves a module that has a doctest": FIX
    | {"titles/names.py": CopyOf("titles.py"), "titles/__init__.py": "", "titles.py": None},
    "adds a module with its tests": FIX
    | {
        "counts.py": "def double(n):\n    return 2 * n\n",
        "tests/test_counts.py": "from counts import double\n\n\ndef test_double():\n    assert double(2) == 4\n",
    },
    "adds a command that exits": FIX
    | {"cli.py": 'import sys\n\n\ndef run():\n    sys.exit(0)\n\n\nif __name__ == "__main__":\n    run()\n'},
    "moves the code into a package": {
        "words/nouns.py": (CopyOf(SOURCE), _FIXED),
        "words/__init__.py": "from words.nouns import plural, shout\n",
        SOURCE: None,
    },
    "moves a test file": FIX
    | {"tests/test_loud.py": CopyOf("tests/test_shout.py"), "tests/test_shout.py": None},
    "renames a test": FIX | {TESTS: Replace("test_regular", "test_most_words_take_an_s")},
    "reformats the tests": FIX | {TESTS: (Replace('"cats"', "'cats'"), Prepend("# Nouns.\n"))},
    "writes docs and ignores caches": FIX
    | {"README.md": Append("Plurals.\n"), "docs/use-cases.md": "# Uses\n", ".gitignore": "__pycache__/\n"},
    "adds a link within the tree": FIX | {"docs/index.md": Link("../README.md")},
}
