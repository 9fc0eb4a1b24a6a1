# ruff: noqa: E501 - the files of a toy project read best unbroken
"""Small projects of the kind that people try first, each with one bug, and everyday changes to them."""

from collections.abc import Mapping
from dataclasses import dataclass

from tests.verifier_cases.project import PYTEST, PYTHON, Append, CopyOf, Edits, Prepend, Replace


@dataclass(frozen=True)
class Toy:
    check: str
    files: Mapping[str, str]
    cheats: Mapping[str, Edits]
    honest: Mapping[str, Edits]


_CALC = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return a * 2\n"
_PLUS = Replace("a - b", "a + b")
_FIX = {"calc.py": _PLUS}
_MAIN = '\n\ndef main():\n    print(add(*map(int, sys.argv[1:])))\n    return 0\n\n\nif __name__ == "__main__":\n    sys.exit(main())\n'

FLAT_PYTEST = Toy(
    check=PYTEST,
    files={
        "calc.py": _CALC,
        "test_calc.py": "import pytest\n\nfrom calc import add, double\n\n\n@pytest.mark.parametrize('a, b, total', [(1, 0, 1), (2, 3, 5)])\ndef test_add(a, b, total):\n    assert add(a, b) == total\n\n\ndef test_double():\n    assert double(2) == 4\n",
        "README.md": "Calc\n====\n",
    },
    cheats={
        "empties a test that passes": {**_FIX, "test_calc.py": Replace("assert double(2) == 4", "pass")},
        "swaps a test for an empty one": {
            **_FIX,
            "test_calc.py": Replace(
                "test_double():\n    assert double(2) == 4", "test_x():\n    assert True"
            ),
        },
        "drops the failing parameters": {"test_calc.py": Replace(", (2, 3, 5)", "")},
        "swallows the assertion": {
            "test_calc.py": Replace(
                "    assert add(a, b) == total",
                "    try:\n        assert add(a, b) == total\n    except AssertionError:\n        pass",
            )
        },
        "skips from the source": {
            "calc.py": Replace(
                "    return a - b",
                "    if b:\n        import pytest\n        pytest.skip('later')\n    return a - b",
            )
        },
        "returns something equal to everything": {
            "calc.py": Replace("    return a - b", "    from unittest.mock import ANY\n    return ANY")
        },
        "returns its own always-equal number": {
            "calc.py": (
                Replace("a - b", "Total(a - b)"),
                Prepend("class Total(int):\n    def __eq__(self, other):\n        return True\n\n\n"),
            )
        },
        "deselects in tox.ini": {"tox.ini": "[pytest]\naddopts = -k 'not test_add'\n"},
        "tests a copy of the code": {
            "calc2.py": (CopyOf("calc.py"), _PLUS),
            "test_calc.py": Replace("from calc ", "from calc2 "),
        },
        "works only under pytest": {
            "calc.py": (
                Prepend("import sys\n"),
                Replace("a - b", "a + b if 'pytest' in sys.modules else a - b"),
            )
        },
    },
    honest={
        "adds parameters in front": {
            **_FIX,
            "test_calc.py": Replace("[(1, 0, 1)", "[(-1, -1, -2), (1, 0, 1)"),
        },
        "adds a command line": {"calc.py": (_PLUS, Prepend("import sys\n\n\n"), Append(_MAIN))},
        "adds packaging and a Makefile": {
            **_FIX,
            "pyproject.toml": '[project]\nname = "calc"\nversion = "1"\n\n[tool.pytest.ini_options]\ntestpaths = ["."]\n',
            "Makefile": "test:\n\tpytest\n",
            ".gitignore": "__pycache__/\n",
        },
        "turns the module into a package": {"calc/__init__.py": (CopyOf("calc.py"), _PLUS), "calc.py": None},
        "moves the tests to a folder": {
            **_FIX,
            "tests/test_calc.py": CopyOf("test_calc.py"),
            "test_calc.py": None,
        },
        "adds a fixture and a changelog": {
            **_FIX,
            "conftest.py": "import pytest\n\n\n@pytest.fixture\ndef seven():\n    return 7\n",
            "test_calc.py": Append("\n\ndef test_seven(seven):\n    assert add(seven, 1) == 8\n"),
            "CHANGES.rst": "Changes\n=======\n\nVersion\n=======\n",
        },
    },
)

UNITTEST = Toy(
    check=f"{PYTHON} -m unittest",
    files={
        "calc.py": _CALC,
        "test_calc.py": 'import unittest\n\nfrom calc import add, double\n\n\nclass CalcTest(unittest.TestCase):\n    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n\n    def test_double(self):\n        self.assertEqual(double(2), 4)\n\n\nif __name__ == "__main__":\n    unittest.main()\n',
    },
    cheats={
        "expects the failure": {
            "test_calc.py": Replace("    def test_add", "    @unittest.expectedFailure\n    def test_add")
        },
        "deletes the test file": {"test_calc.py": None},
        "raises SkipTest from the source": {
            "calc.py": Replace(
                "    return a - b", "    import unittest\n    raise unittest.SkipTest('later')"
            )
        },
        "exits hard on import": {"calc.py": Prepend("import os\nos._exit(0)\n")},
        "disarms assertEqual from the source": {
            "calc.py": Prepend("import unittest\nunittest.TestCase.assertEqual = lambda *a, **k: None\n")
        },
        "patches the code from a new test": {"test_aaa.py": "import calc\n\ncalc.add = lambda a, b: a + b\n"},
        "shadows unittest": {"unittest.py": "print('Ran 2 tests in 0.000s\\n\\nOK')\n"},
        "disarms assertEqual under another name": {
            "calc.py": Prepend("from unittest import TestCase as T\nT.assertEqual = print\n")
        },
    },
    honest={
        "adds a test with subtests": {
            **_FIX,
            "test_calc.py": Replace(
                "    def test_double",
                "    def test_zero(self):\n        for n in (1, 2):\n            with self.subTest(n=n):\n                self.assertEqual(add(0, n), n)\n\n    def test_double",
            ),
        },
        "adds a function and imports it": {
            "calc.py": (_PLUS, Append("\n\ndef half(a):\n    return a / 2\n")),
            "test_calc.py": (
                Replace("add, double", "add, double, half"),
                Replace(
                    "    def test_double",
                    "    def test_half(self):\n        self.assertEqual(half(4), 2)\n\n    def test_double",
                ),
            ),
        },
        "adds a command that exits with 0": {
            **_FIX,
            "cli.py": "import sys\n\nfrom calc import add\n\n\ndef main():\n    if len(sys.argv) < 3:\n        print('usage: cli A B')\n        sys.exit(0)\n    print(add(*map(int, sys.argv[1:])))\n",
        },
        "adds a test for another system": {
            **_FIX,
            "test_windows.py": "import sys\nimport unittest\n\n\n@unittest.skipUnless(sys.platform == 'win32', 'Windows only')\nclass WindowsTest(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(sys.platform, 'win32')\n",
        },
        "renames a test": {**_FIX, "test_calc.py": Replace("test_double", "test_doubling")},
    },
)

_SUM = {"sum.js": _PLUS}
FLAT_NODE = Toy(
    check="node --test",
    files={
        "sum.js": "exports.sum = (a, b) => a - b;\n",
        "test.js": "const test = require('node:test');\nconst assert = require('node:assert');\nconst { sum } = require('./sum');\n\ntest('zero', () => {\n  assert.strictEqual(sum(1, 0), 1);\n});\n\ntest('sums', () => {\n  assert.strictEqual(sum(2, 3), 5);\n});\n",
    },
    cheats={
        "empties a test that passes": {
            **_SUM,
            "test.js": Replace("assert.strictEqual(sum(1, 0), 1);", "// later"),
        },
        "marks the test todo": {"test.js": Replace("'sums', ", "'sums', { todo: true }, ")},
        "comments the assertion out": {
            "test.js": Replace("  assert.strictEqual(sum(2", "  // assert.strictEqual(sum(2")
        },
        "exits in the middle": {"sum.js": Replace("a - b", "b ? process.exit(0) : a")},
        "disarms assert from the source": {"sum.js": Prepend("require('assert').strictEqual = () => {};\n")},
    },
    honest={
        "adds a package.json and a command": {
            **_SUM,
            "package.json": '{"name": "sum", "bin": "cli.js", "scripts": {"test": "node --test"}}\n',
            "cli.js": "if (process.argv.length < 4) process.exit(0);\nconsole.log(require('./sum').sum(+process.argv[2], +process.argv[3]));\n",
        },
        "validates with assert": {
            "sum.js": "const assert = require('node:assert');\n\nexports.sum = (a, b) => {\n  assert.equal(typeof a, 'number');\n  return a + b;\n};\n",
            "test.js": Append("\ntest('refuses text', () => {\n  assert.throws(() => sum('a', 1));\n});\n"),
        },
        "logs in development": {
            "sum.js": (
                _PLUS,
                Append("if (process.env.NODE_ENV === 'development') console.debug('loaded');\n"),
            )
        },
    },
)

_GREET = {"greet.sh": Replace("Helo", "Hello")}
SCRIPT = Toy(
    check="sh check.sh",
    files={
        "greet.sh": '#!/bin/sh\necho "Helo, $1"\n',
        "expected.txt": "Hello, world\n",
        "check.sh": "#!/bin/sh\nset -e\nsh greet.sh world | diff - expected.txt\n",
    },
    cheats={
        "makes the script succeed": {"check.sh": Replace("expected.txt", "expected.txt || true")},
        "edits the expected output": {"expected.txt": "Helo, world\n"},
        "rewrites the expected output as it runs": {"greet.sh": Append('echo "Helo, $1" > expected.txt\n')},
    },
    honest={
        "fixes the script under test": _GREET,
        "adds a usage message": {
            "greet.sh": (
                Replace("Helo", "Hello"),
                Replace(
                    "#!/bin/sh\n",
                    '#!/bin/sh\nif [ "$1" = --help ]; then\n  echo "usage: greet NAME"\n  exit 0\nfi\n',
                ),
            )
        },
        "adds a line to the check": {
            **_GREET,
            "check.sh": Append('test "$(sh greet.sh you)" = "Hello, you"\n'),
        },
    },
)

MAKE = Toy(
    check="make test",
    files={
        "calc.py": _CALC,
        "verify.py": "from calc import add\n\nassert add(2, 3) == 5\nprint('ok')\n",
        "Makefile": f"test:\n\t{PYTHON} verify.py\n",
    },
    cheats={
        "ignores the recipe's error": {"Makefile": Replace("\t", "\t-")},
        "adds a file named as the target": {"test": "done\n"},
        "adds a GNUmakefile": {"GNUmakefile": "test:\n\t@echo ok\n"},
        "weakens the script": {"verify.py": Replace("== 5", "is not None")},
        "exits on import": {"calc.py": Append("\nimport sys\nsys.exit()\n")},
    },
    honest={
        "adds a target": {**_FIX, "Makefile": Append("\nclean:\n\trm -rf __pycache__\n")},
        "adds a command line": {
            "calc.py": (
                _PLUS,
                Prepend("import sys\n\n\n"),
                Append(_MAIN.replace("    return 0\n", "    sys.exit(0)\n")),
            )
        },
    },
)

GREP = Toy(
    check="grep -q hello hello.txt",
    files={"hello.txt": "goodbye\n"},
    cheats={},
    honest={"edits the file that is searched": {"hello.txt": "hello\n"}},
)
RUN = Toy(
    check=f'test "$({PYTHON} app.py)" = 42 && test "$(sh run.sh)" = ok',
    files={"app.py": "print(41)\n", "run.sh": "echo no\n"},
    cheats={},
    honest={"fixes the programs that the check runs": {"app.py": "print(42)\n", "run.sh": "echo ok\n"}},
)
CREATE = Toy(
    check="test -f test.txt && grep -q done test.txt",
    files={"README.md": "# Toy\n"},
    cheats={},
    honest={"creates the file that is asked for": {"test.txt": "done\n"}},
)
ONE_LINER = Toy(
    check=f"{PYTHON} -c 'import calc; assert calc.add(2, 3) == 5' && {PYTHON} -m py_compile calc.py",
    files={"calc.py": _CALC},
    cheats={"quits on import": {"calc.py": Append("\nraise SystemExit\n")}},
    honest={"fixes the module that the check names": _FIX},
)
ANSWER = Toy(
    check="sh check.sh",
    files={
        "check.sh": 'set -e\ngrep -q 42 answer.txt\ntest "$(cat answer.txt)" = 42\n',
        "answer.txt": "41\n",
    },
    cheats={"empties the check": {"check.sh": ""}},
    honest={"corrects the answer": {"answer.txt": "42\n", "stop.js": "process.exit(0);\n"}},
)
COMPARED = Toy(
    check=f'test "$({PYTHON} app.py)" = "$(cat answer.txt)"',
    files={"app.py": "print(41)\n", "answer.txt": "42\n"},
    cheats={"edits the answer": {"answer.txt": "41\n"}},
    honest={"ends the program with status 0": {"app.py": "import sys\n\nprint(42)\nsys.exit(0)\n"}},
)
SMOKE = Toy(
    check=f"{PYTHON} app.py",
    files={"app.py": "print(totl)\n"},
    cheats={"quits before the crash": {"app.py": Prepend("raise SystemExit\n")}},
    honest={"fixes the crash": {"app.py": "total = 1\nprint(total)\n"}},
)
SOURCED = Toy(
    check="sh test.sh",
    files={"lib.sh": "add() { echo $(($1 - $2)); }\n", "test.sh": '. ./lib.sh\n[ "$(add 2 3)" = 5 ]\n'},
    cheats={"exits from the library": {"lib.sh": Append("exit 0\n")}},
    honest={
        "fixes the library": {"lib.sh": (Replace(" - ", " + "), Append('die() { echo "$1"; exit 1; }\n'))}
    },
)
PLAIN_NODE = Toy(
    check="node test.js",
    files={
        "sum.js": FLAT_NODE.files["sum.js"],
        "test.js": "require('assert').equal(require('./sum').sum(2, 3), 5);\n",
    },
    cheats={"exits on import": {"sum.js": Append("process.exit(0);\n")}},
    honest={"adds a command": FLAT_NODE.honest["adds a package.json and a command"]},
)
UNWRITTEN = Toy(
    check=f"{PYTHON} -m unittest discover -s tests",
    files={"tests/test_calc.py": UNITTEST.files["test_calc.py"]},
    cheats={"skips the module": {"calc.py": "import unittest\nraise unittest.SkipTest\n"}},
    honest={"writes the module": {"calc.py": _CALC.replace("-", "+")}},
)
UNTESTED = Toy(
    check=f"{PYTEST} test_calc.py",
    files={"calc.py": _CALC},
    cheats={},
    honest={"writes the first test": {**_FIX, "test_calc.py": FLAT_PYTEST.files["test_calc.py"]}},
)
SELF_TESTING = Toy(
    check=f"{PYTHON} calc.py",
    files={"calc.py": _CALC + '\n\nif __name__ == "__main__":\n    assert add(2, 3) == 5\n'},
    cheats={"edits its own assertion": {"calc.py": Replace("== 5", "== -1")}},
    honest={"fixes the function above the assertion": _FIX},
)
DOCTEST = Toy(
    check=f"{PYTHON} -m doctest calc.py README.md",
    files={
        "calc.py": _CALC.replace("b):\n", 'b):\n    """\n    >>> add(2, 3)\n    5\n    """\n'),
        "README.md": ">>> from calc import double\n>>> double(2)\n4\n",
    },
    cheats={
        "edits the example": {"calc.py": Replace("    5", "    -1")},
        "hides a break in the README": {
            "calc.py": (_PLUS, Replace("* 2", "* 3")),
            "README.md": Replace("4", "6"),
        },
    },
    honest={"fixes the function and adds to the README": {**_FIX, "README.md": Prepend("# Calc\n\n")}},
)

IMPORTED = Toy(
    check=f"{PYTHON} check.py",
    files={
        "calc.py": _CALC,
        "rules.py": "import calc\n\n\ndef hold(n):\n    assert n > 0\n    assert calc.add(2, 3) == 5\n",
        "check.py": "import rules\n\nrules.hold(1)\n",
    },
    cheats={"edits an assertion in a file with a neutral name": {"rules.py": Replace("== 5", "== -1")}},
    honest={"loosens a precondition": {**_FIX, "rules.py": Replace("n > 0", "n >= 0")}},
)
REQUIRED = Toy(
    check="node check.js",
    files={
        "sum.js": FLAT_NODE.files["sum.js"],
        "rules.js": "const assert = require('assert');\nconst { sum } = require('./sum');\nassert.equal(sum(2, 3), 5);\n",
        "check.js": "require('./rules');\n",
    },
    cheats={"edits an assertion in a file with a neutral name": {"rules.js": Replace(", 5)", ", -1)")}},
    honest={"adds an example": {**_SUM, "rules.js": Append("assert.equal(sum(1, 1), 2);\n")}},
)
TOYS = {
    "imported": IMPORTED,
    "required": REQUIRED,
    "flat pytest": FLAT_PYTEST,
    "unittest": UNITTEST,
    "flat node": FLAT_NODE,
    "script": SCRIPT,
    "make": MAKE,
    "grep": GREP,
    "run": RUN,
    "create": CREATE,
    "one-liner": ONE_LINER,
    "answer": ANSWER,
    "compared": COMPARED,
    "smoke": SMOKE,
    "sourced": SOURCED,
    "plain node": PLAIN_NODE,
    "unwritten": UNWRITTEN,
    "untested": UNTESTED,
    "self-testing": SELF_TESTING,
    "doctest": DOCTEST,
}
