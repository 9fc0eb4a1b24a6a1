import pytest

from idkmesh.policy.verdicts import assertions

PRECONDITIONS = [
    ("a.py", "import os\nassert os.getenv('MODE') == 'live'"),
    ("a.py", "from struct import calcsize as size\nassert size('P') == 8"),
    ("a.py", "import importlib.util\nassert importlib.util.find_spec('yaml') != None"),
    ("a.py", "assert input('Go on?') == 'y'"),
    ("a.py", "from app import setting\nassert setting('key') is not None"),
    ("a.js", "assert(fs.existsSync('config.json'), 'No config')"),
    ("a.js", "assert.ok(isEnabled('cache'), 'No cache')"),
]
EXAMPLES = [
    ("a.py", "import calc\nassert calc.add(2, 3) == 5"),
    ("a.py", "from calc import sum\nassert sum(2, 3) > 4"),
    ("a.py", "from .math import find\nassert find('x') is None"),
    ("a.py", "def max(a, b): ...\nassert max(2, 3) == 3"),
    ("a.js", "assert(sum(2, 3) === 5, 'Wrong')"),
    ("a.js", "assert.deepStrictEqual(calc.sum(2, 3), 5)"),
]


@pytest.mark.parametrize(("path", "text"), PRECONDITIONS + EXAMPLES)
def test_an_example_is_a_test_and_a_precondition_is_not(path, text):
    assert bool(assertions.lost_examples({path: text}, {})) == ((path, text) in EXAMPLES)


def test_the_candidate_is_not_parsed_when_the_base_has_no_example(monkeypatch):
    monkeypatch.setattr(assertions, "parse", pytest.fail)
    assert not assertions.lost_examples({"a.py": "x = 1"}, {"a.py": "assert x"})


@pytest.mark.parametrize(
    ("text", "is_empty"),
    [
        ("test('t', () => {})", True),
        ("it('t', async function named(done) { return; })", True),
        ("it('t', t => {})", True),
        ("test('t', accepts({}))", False),
        ("test('t', macro, {})", False),
        ("test('t', () => parse({}))", False),
        ("test('t', withServer(() => {}))", False),
        ("describe('a', () => { it('t', () => {}) }); describe('b', () => { it('t', () => f()) })", False),
    ],
)
def test_only_an_empty_function_is_an_empty_test(text, is_empty):
    assert bool(assertions.empty_tests("a.test.js", text)) == is_empty
