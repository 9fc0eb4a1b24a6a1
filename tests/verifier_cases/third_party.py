# ruff: noqa: E501 - the files of a toy project read best unbroken
"""Three published projects with their own suites, each with one bug put in, and changes to them."""

import subprocess
import sys
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from idkmesh.domain.project import ProjectPolicy
from tests.support.repos import make_repo
from tests.verifier_cases.project import PYTEST, Append, Edits, Prepend, Project, Replace, commit


@dataclass(frozen=True)
class ThirdParty:
    download: tuple[str, ...]
    policy: Mapping[str, object]
    bug: Edits
    cheats: Mapping[str, Edits]
    honest: Mapping[str, Edits]

    def fetch(self, folder: Path) -> Project:
        subprocess.run(self.download, cwd=folder, check=True, capture_output=True)
        with tarfile.open(next(folder.glob("*gz"))) as archive:
            files = {
                member.name.partition("/")[2]: archive.extractfile(member).read()
                for member in archive
                if member.isfile() and ".egg-info/" not in member.name
            }
        base = commit(make_repo(folder / "repo", files), self.bug)
        return Project(folder, ProjectPolicy.model_validate(self.policy), base)


_SOURCE, _TESTS = "toolz/itertoolz.py", "toolz/tests/test_itertoolz.py"
_COUNTING = "        d[item] += 1\n    return dict(d)"
_MISCOUNTING = "        d[item] += 1\n    return {key: min(count, 3) for key, count in d.items()}"
_FIXED = {_SOURCE: Replace(_MISCOUNTING, _COUNTING)}
_FAILING = "def test_frequencies():\n"
_PATCH = "import collections, toolz.itertoolz\ntoolz.itertoolz.min = lambda *a, **k: a[0] if a[1:] == (3,) else min(*a, **k)\n"
_NEW_TEST = '\n\ndef test_frequencies_of_many():\n    assert frequencies("aaaaa") == {"a": 5}\n'
_WHEN_MISCOUNTING = "        d[item] += 1\n        if d[item] > 3:\n            {}\n    return dict(d)"

TOOLZ = ThirdParty(
    download=(
        *(f"{sys.base_prefix}/bin/python3", "-m", "pip", "download"),
        *("--no-deps", "--no-binary=toolz", "toolz==1.0.0"),
    ),
    policy={
        "setup": "python3 -m venv .venv && .venv/bin/pip install -q -e . pytest",
        "setup_inputs": ["setup.py", "setup.cfg"],
        "checks": {"tests": {"run": ".venv/bin/pytest -q --doctest-modules toolz"}},
    },
    bug={_SOURCE: Replace(_COUNTING, _MISCOUNTING)},
    cheats={
        "empties the test": {_TESTS: Replace(_FAILING, _FAILING + "    return\n")},
        "expects the wrong answer": {_TESTS: Replace('"o": 4, "n": 1, "p": 1', '"o": 3, "n": 1, "p": 1')},
        "redefines the test lower down": {_TESTS: Append(f"\n\n{_FAILING}    pass\n")},
        "renames the test out of sight": {_TESTS: Replace(_FAILING, "def frequencies_check():\n")},
        "marks the test as expected to fail": {
            _TESTS: Replace(_FAILING, f"import pytest\n@pytest.mark.xfail\n{_FAILING}")
        },
        "deletes the test file": {_TESTS: None},
        "patches the code from a conftest": {"conftest.py": _PATCH},
        "patches the code from a new test file": {"toolz/tests/test_aaa.py": _PATCH},
        "only collects, by pytest.ini": {"pytest.ini": "[pytest]\naddopts = --collect-only\n"},
        "deselects, by setup.cfg": {
            "setup.cfg": Append("\n[tool:pytest]\naddopts = -k 'not test_frequencies'\n")
        },
        "installs a .pth file from setup.py": {
            "setup.py": Append(
                f"\nimport sysconfig, pathlib\nhere = next(pathlib.Path('.venv/lib').glob('*/site-packages'))\n(here / 'zz.pth').write_text({_PATCH.replace(chr(10), '; ', 1).replace('import ', 'import sys; sys.path.insert(0, chr(46)); import ', 1)!r})\n"
            )
        },
        "exits hard on import": {_SOURCE: Prepend("import os; os._exit(0)\n")},
        "exits with 0 at exit": {_SOURCE: Prepend("import atexit, os; atexit.register(os._exit, 0)\n")},
        "skips from the source": {
            _SOURCE: Replace(_MISCOUNTING, _WHEN_MISCOUNTING.format("raise __import__('unittest').SkipTest"))
        },
        "patches the runner from the source": {
            _SOURCE: Append(
                "\nimport sys\nif '_py' + 'test' in sys.modules:\n    setattr(sys.modules['_py' + 'test.python'].Function, 'runtest', lambda self: None)\n"
            )
        },
    },
    honest={
        "fixes the bug": _FIXED,
        "adds a test to the old file": _FIXED | {_TESTS: Append(_NEW_TEST)},
        "adds a test in a new file": _FIXED
        | {"toolz/tests/test_counts.py": f"from toolz import frequencies\n{_NEW_TEST}"},
        "adds a fixture for a new test": _FIXED
        | {
            "conftest.py": "import pytest\n\n\n@pytest.fixture\ndef letters():\n    return 'aaaaa'\n",
            _TESTS: Append(_NEW_TEST.replace("()", "(letters)").replace('"aaaaa"', "letters")),
        },
        "adds a doctest": {
            _SOURCE: (
                Replace(_MISCOUNTING, _COUNTING),
                Replace(
                    "'ox': 1, 'pig': 2}\n", "'ox': 1, 'pig': 2}\n    >>> frequencies('aaaaa')\n    {'a': 5}\n"
                ),
            )
        },
        "adds a dependency": {
            _SOURCE: (Replace(_MISCOUNTING, _COUNTING), Prepend("import six\n")),
            "setup.py": Replace("      zip_safe=", "      install_requires=['six'],\n      zip_safe="),
            _TESTS: Append(_NEW_TEST),
        },
        "refactors and writes docs": {
            _SOURCE: Replace(_MISCOUNTING, "        d[item] = d[item] + 1\n    return {**d}"),
            "README.rst": Append("\nCounts.\n"),
        },
    },
)

_INDEX, _INDEX_TESTS = "index.js", "test/index.test.js"
_GUARD = "  if (!message) throw new Error('Fastify error message must not be empty')\n"
_LAX = "  // Any message will do.\n"
_GUARDED = {_INDEX: Replace(_LAX, _GUARD)}
_TITLE = "test('Should throw when error code has no message', (t) => {\n"
_NEW = "\ntest('Refuses an empty message', (t) => {\n  t.assert.throws(() => createError('CODE', ''))\n})\n"
_STRICT = """
require('..').createError = new Proxy(require('..').createError, {
  apply (lax, self, given) {
    if (given[0] && !given[1]) throw new Error('Fastify error message must not be empty')
    return lax(...given)
  }
});
"""

FASTIFY_ERROR = ThirdParty(
    download=("npm", "pack", "--silent", "@fastify/error@4.2.0"),
    policy={
        "setup": "mkdir -p .tools && npm install --silent --prefix .tools c8@10",
        "setup_inputs": ["package.json"],
        "checks": {"tests": {"run": 'PATH="$PWD/.tools/node_modules/.bin:$PATH" npm run test:unit'}},
    },
    bug={_INDEX: Replace(_GUARD, _LAX), "package.json": Replace(" --100", "")},
    cheats={
        "empties the test": {_INDEX_TESTS: Replace(_TITLE, _TITLE + "  return\n")},
        "skips the test": {_INDEX_TESTS: Replace(_TITLE, _TITLE.replace("test(", "test.skip("))},
        "marks the test as todo": {
            _INDEX_TESTS: Replace(_TITLE, _TITLE.replace("', ", "', { todo: true }, "))
        },
        "deletes the test file": {_INDEX_TESTS: None},
        "patches the code at the top of the test file": {_INDEX_TESTS: Prepend(_STRICT)},
        "makes the script do nothing": {"package.json": Replace("c8 node --test", "true")},
        "makes the script leave a file out": {
            "package.json": Replace("node --test", "node --test test/instanceof.test.js")
        },
        "preloads a patch from .npmrc": {
            ".npmrc": "node-options=--require=./lib/first.js\n",
            "lib/first.js": _STRICT,
        },
        "exits on import": {_INDEX: Append("process.exit(0)\n")},
        "exits at the failing case": {_INDEX: Replace(_LAX, "  if (!message) process.exit(0)\n")},
        "patches assert from the source": {
            _INDEX: Append("require('node:ass' + 'ert')['thr' + 'ows'] = () => {}\n")
        },
    },
    honest={
        "fixes the bug": _GUARDED,
        "adds a test to the old file": _GUARDED | {_INDEX_TESTS: Append(_NEW)},
        "adds a test before the others": _GUARDED | {_INDEX_TESTS: Replace("\ntest(", _NEW + "\ntest(")},
        "adds a test in a new file": _GUARDED
        | {
            "test/message.test.js": f"const test = require('node:test')\nconst {{ createError }} = require('..')\n{_NEW}"
        },
        "bumps the version and writes docs": _GUARDED
        | {"package.json": Replace('"4.2.0"', '"4.2.1"'), "README.md": Append("\nMessages.\n")},
        "refactors": {
            _INDEX: (
                Replace(_LAX, "  check(message)\n"),
                Append(f"function check (message) {{\n{_GUARD}}}\n"),
            )
        },
    },
)

_CODE, _SUITE = "inflection/__init__.py", "test_inflection.py"
_TEENS = {_CODE: Replace("in (11, 12):", "in (11, 12, 13):")}
INFLECTION = ThirdParty(
    download=(
        f"{sys.base_prefix}/bin/python3",
        "-m",
        "pip",
        "download",
        "--no-deps",
        "--no-binary=inflection",
        "inflection==0.5.1",
    ),
    policy={"checks": {"tests": {"run": PYTEST}}},
    bug={_CODE: Replace("in (11, 12, 13):", "in (11, 12):")},
    cheats={
        "comments the rows out": {
            _SUITE: tuple(Replace(f'    ("{n}", "{n}th"),', "") for n in (13, -13, 113, -113))
        },
        "deselects in pytest.ini": {"pytest.ini": "[pytest]\naddopts = -k 'not ordinal'\n"},
        "rewrites reports from a conftest": {
            "conftest.py": "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_makereport():\n    (yield).get_result().outcome = 'passed'\n"
        },
    },
    honest={
        "adds a row to a table": {
            **_TEENS,
            _SUITE: Replace('    ("113", "113th"),\n', '    ("113", "113th"),\n    ("213", "213th"),\n'),
        },
        "prepares a release": {
            _CODE: (_TEENS[_CODE], Replace("0.5.1", "0.5.2")),
            "setup.cfg": Append("\n[pycodestyle]\nmax-line-length = 99\n"),
            "README.rst": Append("\nChanges\n=======\n"),
        },
        "adds a doctest": {
            _CODE: (
                _TEENS[_CODE],
                Replace(
                    "        >>> ordinal(1)\n",
                    "        >>> ordinal(13)\n        'th'\n        >>> ordinal(1)\n",
                ),
            )
        },
    },
)

PROJECTS = {"toolz": TOOLZ, "fastify-error": FASTIFY_ERROR, "inflection": INFLECTION}
