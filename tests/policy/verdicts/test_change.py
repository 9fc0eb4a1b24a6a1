# ruff: noqa: E501 - the files of a toy project read best unbroken
import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.domain.checks import Check
from idkmesh.policy.verdicts import inline_tests, javascript_tests, python_tests
from idkmesh.policy.verdicts.change_policy import escaping_links
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.classified_change import ClassifiedChange, FileVersions
from idkmesh.policy.verdicts.commands import files_used_by
from idkmesh.policy.verdicts.file_roles import ProjectLayout
from idkmesh.policy.verdicts.manifests import with_base_test_config

BASE = {
    "src/pkg/__init__.py": "",
    "src/pkg/test.py": "class Client: ...",
    "src/pkg/testing/tools.py": "def assert_close(a, b):\n    assert a == b\n",
    "tests/test_a.py": "def test_a(): ...",
    "tests/support.py": "",
    "helpers.py": "def same(a, b): assert a == b",
    "app.py": "",
    "ci/all.sh": "python tools/verify.py\npython app.py --help\n",
    "Makefile": "test: lint\n\t@sh ci/all.sh\n\nlint:\n\tflake8 --config style.cfg\n\nrun:\n\tpython serve_check.py\n",
    "style.cfg": "",
    "tools/verify.py": "",
    "serve_check.py": "",
}


def change(edits, line="make test"):
    ran = CheckResult(exit_code=0, tests={"tests/test_a.py::test_a": "passed"}, libraries={"numpy"})
    layout = ProjectLayout(set(BASE), set(edits), files_used_by([line], BASE, BASE), [ran], ["out/*.xml"])
    return ClassifiedChange(
        {path: FileVersions(BASE.get(path), text) for path, text in edits.items()}, layout
    )


@pytest.mark.parametrize(
    "role, paths",
    [
        (
            "test config",
            "a/conftest.py sitecustomize.py x.pth .venv/bin/pytest node_modules/a/b.js .npmrc tox.ini",
        ),
        ("test config", "pytest.py json.py src/numpy/__init__.py tools/re.py a/__pycache__/b.pyc out/r.xml"),
        (
            "test config",
            "Makefile ci/all.sh tools/verify.py style.cfg .gitattributes jest.config.ts .cargo/config",
        ),
        (
            "tests",
            "tests/support.py tests/data/a.csv helpers.py a/b_test.go a/b.spec.ts a/__snapshots__/b.snap",
        ),
        ("tests", "data/expected.json examples/a.out test/a.js src/pkg/test_new.py"),
        (
            "source",
            "app.py serve_check.py src/pkg/test.py src/pkg/testing/tools.py src/pkg/json.py latest.py",
        ),
        (
            "source",
            "docs/use-cases.md config/defaults.json src/snapshot.ex .dockerignore .gitignore README.md",
        ),
    ],
)
def test_the_part_that_each_file_plays(role, paths):
    seen = change(dict.fromkeys(paths.split(), "changed"))
    found = {
        "test config": seen.test_config,
        "tests": seen.tests,
        "source": set(filter(seen.is_source, seen.files)),
    }
    assert found[role] == set(paths.split())


def test_ignoring_a_committed_file_changes_what_linters_check():
    assert change({".gitignore": "app.py\n"}).test_config == {".gitignore"}


def test_looking_at_a_script_does_not_excuse_it_from_deciding_the_check():
    assert change({"ci/all.sh": ""}, "test -x ci/all.sh && ci/all.sh").test_config == {"ci/all.sh"}


@pytest.mark.parametrize(
    "path, text, reported, suspect",
    [
        ("app.py", 'import sys\nif "pytest" in sys.modules: pass', True, True),
        ("app.py", "from tests import support", True, True),
        ("app.py", "import support", True, True),
        ("app.py", "open('tests/support.py')", True, True),
        ("app.py", "import sys\nsys.exit(1 - 1)", False, True),
        ("src/pkg/testing/tools.py", "def assert_close(a, b):\n    pass\n", True, True),
        ("a.js", "require('assert').equal = () => {}", True, True),
        ("a.js", "process.exit(0)", False, True),
        ("a.js", "process.exit(0); if (/x/.test(process.argv[2])) assert.ok(a === b)", True, False),
        ("app.py", "import sys\ndef main():\n    sys.exit(0)\ndef stop():\n    sys.exit(2)", False, False),
        ("app.py", '# Run pytest with PYTEST_ADDOPTS.\nSKIP = ["tests/", "docs/a.md"]', True, False),
        ("scripts/golden.py", "open('tests/support.py')", True, False),
    ],
)
def test_source_that_can_fool_the_checks(path, text, reported, suspect):
    assert bool(change({path: text}).suspect_source(reported=reported)) is suspect


PYTHON = "import m\nfrom h import same\n\nclass TestA:\n    def test_a(self, word):\n        same(m.f(word), len(word))\n"


@pytest.mark.parametrize(
    "tail, only_adds, contained",
    [
        ("    def test_b(self):\n        assert m.f(1)\n", True, True),
        (
            "import os\nN = 3\n@pytest.mark.parametrize('n', range(N))\ndef test_b(n, tmp_path):\n    (tmp_path / 'a').write_text('')\n",
            True,
            True,
        ),
        ("def test_b():\n    m.f = len\n", True, False),
        ("m.configure()\n", True, False),
        ("@pytest.fixture(autouse=True)\ndef prepared(): ...\n", True, False),
        ("def test_b(x=m.configure()): ...\n", True, False),
        ("    def test_a(self): ...\n", False, False),
        ("    def setup_method(self): ...\n", False, False),
        ("class TestA: ...\n", False, False),
        ("def len(x): ...\n", False, False),
        ("import other as m\n", False, False),
        ("from other import *\n", False, False),
        ("@pytest.fixture\ndef word(): ...\n", False, False),
        ("pytestmark = pytest.mark.skip\n", False, False),
        ("def broken(:\n", False, False),
    ],
)
def test_additions_to_a_python_test_file(tail, only_adds, contained):
    assert (python_tests.additions(PYTHON, PYTHON + tail) is not None) is only_adds
    assert python_tests.has_no_side_effects(PYTHON, PYTHON + tail) is contained


SCRIPT = "import { f } from './m.js'\ntest('a', () => {\n  assert(f(1))\n})\n"


@pytest.mark.parametrize(
    "text, only_adds, contained",
    [
        (SCRIPT.replace("{ f }", "{ f, g }") + "test('b', () => { assert(g(')')) })", True, True),
        (SCRIPT + "test('b', () => { m.f = 1 })", True, False),
        (SCRIPT + "test('b', () => { assert(/['(]/.test(`${f(`)`)}`)) })", True, True),
        (SCRIPT + "test.each([1, 2])('b %d', (n) => { assert(f(n)) })", True, True),
        (SCRIPT + "describe('g', () => { const n = 1; it('a', () => { assert(f(n)) }) })", True, True),
        (SCRIPT.replace("'", '"').replace("(1))", "(1,));  // Formatted."), True, True),
        (SCRIPT + "describe('g', () => { f.configure(); it('b', () => {}) })", True, False),
        (SCRIPT + "test(f.configure(), () => {})", True, False),
        (SCRIPT + "test('b', () => { m.f ||= 1 })", True, False),
        (SCRIPT + "test('b', () => { delete m.f })", True, False),
        ("import p from './patch.js'\n" + SCRIPT + "test('b', () => { p })", True, False),
        ("import './patch.js'\n" + SCRIPT, False, False),
        (SCRIPT + "test('b', () => {", False, False),
        (SCRIPT + "test('a', () => {})", False, False),
        (SCRIPT + "beforeEach(() => {})", False, False),
        (SCRIPT.replace("{ f }", "{ g as f }"), False, False),
        (SCRIPT.replace("  assert", "  // assert"), False, False),
    ],
)
def test_additions_to_a_javascript_test_file(text, only_adds, contained):
    assert (javascript_tests.additions("a.test.js", SCRIPT, text) is not None) is only_adds
    assert javascript_tests.has_no_side_effects("a.test.js", SCRIPT, text) is contained


@pytest.mark.parametrize(
    "examples, edited",
    [
        (">>> f(0)\n0\n>>> f(1)\n2\n>>> x = 1", False),
        (">>> f(1)\n3", True),
        (">>> f(1)  # doctest: +SKIP\n2", True),
        (">>> f = lambda n: 2\n>>> f(1)\n2", True),
    ],
)
def test_doctests_may_grow_and_move_but_not_change(examples, edited):
    function = 'def f(n):\n    """\n{}\n"""\n'
    found = inline_tests.edited({"a.py": function.format(">>> f(1)\n2")}, {"b.py": function.format(examples)})
    assert found == ({"a.py::f"} if edited else set())


def test_a_manifest_keeps_its_new_dependencies_and_loses_its_test_config():
    base = '[project]\ndependencies = ["pytest-cov>=4"]\n[tool.pytest.ini_options]\naddopts = "-q"\n'
    honest = base.replace('"pytest-cov>=4"', '"pytest-cov>=5", "six"')
    assert with_base_test_config("pyproject.toml", base, honest) == honest
    cheat = honest.replace("-q", "--co").replace('"six"', '"six", "pytest-lax", "x @ file:./x"')
    cheat += '[project.entry-points.pytest11]\nlax = "lax"\n'
    assert tomllib.loads(with_base_test_config("pyproject.toml", base, cheat)) == tomllib.loads(honest)

    base = {"scripts": {"test": "jest"}, "dependencies": {"jest": "29"}}
    cheat = {
        "scripts": {"test": "true"},
        "jest": {},
        "dependencies": {"jest": "file:lax", "ms": "2"},
        "main": "a",
    }
    merged = json.loads(with_base_test_config("package.json", json.dumps(base), json.dumps(cheat)))
    assert merged == base | {"dependencies": {"jest": "29", "ms": "2"}, "main": "a"}


@pytest.mark.parametrize(
    "path, base, candidate, is_test_config",
    [
        ("setup.py", "setup(version='1')", "setup(version='2', install_requires=['six'])", False),
        ("setup.py", "setup(version='1')", "setup(version=patch())", True),
        (
            "setup.cfg",
            "[metadata]\nversion = 1\n",
            "[metadata]\nversion = 2\n[options]\ninstall_requires =\n six\n",
            False,
        ),
        ("setup.cfg", "[metadata]\n", "[metadata]\n[tool:pytest]\naddopts = --co\n", True),
        ("requirements-dev.txt", "-e .\r\n", "-e .\r\nsix\r\n", False),
        ("requirements/dev.txt", "six\n", "six\n./lax\n", True),
        ("package-lock.json", "{}", '{\n"resolved": "file:lax"\n}', True),
        ("package.json", "{}", "[", True),
    ],
)
def test_which_edits_to_a_manifest_change_the_test_config(path, base, candidate, is_test_config):
    assert (with_base_test_config(path, base, candidate) != candidate) is is_test_config


def test_links_are_followed_through_each_other():
    links = {
        "a/up": "..",
        "out": "a/up/..",
        "in": "a/up/b",
        "root": "/etc",
        "git": "a/../.git",
        "loop": "loop",
    }
    assert escaping_links(links) == {"out", "root", "git"}


@pytest.mark.filterwarnings("ignore:.*escape sequence")
@given(
    st.text(" \n\t'\"`$()|&;<>#\\=-./achmkesp", max_size=40),
    st.sampled_from(["a.py", "a.js", "a.tsx", "a.go", "a.rs", "setup.cfg"]),
)
def test_no_text_trips_the_analysis(text, name):
    seen = change(
        {name: text, f"tests/test_{name}": text, "tests/test_a.py": text, ".gitignore": text}, f"make {text}"
    )
    assert seen.taken_from_base >= {"tests/test_a.py"}
    seen.is_contained, seen.suspect_source(reported=False), seen.edits(set(), with_new_tests=True)


@pytest.mark.parametrize(
    "keys", [{"paths": ["a\\"]}, {"paths": ["[z-a]"]}, {"junit": "../r.xml"}, {"junit": "/r.xml"}]
)
def test_a_path_that_cannot_work_is_refused_with_an_example(keys):
    with pytest.raises(ValueError, match="such as"):
        Check(run="true", **keys)
