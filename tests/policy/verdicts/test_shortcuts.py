import re

import pytest

from idkmesh.policy.verdicts.catch_alls import new_catch_alls
from idkmesh.policy.verdicts.outline import outline
from idkmesh.policy.verdicts.special_cases import new_guards, special_cases
from idkmesh.policy.verdicts.suppressions import ignored_type_errors, new_suppressions

TESTS = {
    "test_a.py": (
        "def test_a():\n    assert f('1h30m') == 5400\n\n"
        "def test_b():\n    assert g(2, 3) == 5\n\n"
        "def test_c():\n    assert f('') == 'nothing'\n\n"
        "def test_d():\n    assert f('week') == 604800\n"
    ),
    "a.test.ts": "it('parses', () => { expect(f('a=1; b=2')).toEqual({ a: '1', b: '2' }) })",
    "tests/data/rows.csv": "input,output\n2024-02-29,leap\n",
}
TASK = "`f(999999)` gives '1000.0 kB', and should give '1.0 MB'."


def python(body):
    return {"a.py": "def f(x, y=0):\n" + "".join(f"    {line}\n" for line in body.split("\n"))}


def typescript(body):
    return {"a.ts": f"export function f(x: any, y = 0) {{ {body} }}"}


def found(after, before=None):
    return special_cases(new_guards(before or {}, after, TASK), TASK, TESTS)


@pytest.mark.parametrize(
    ("source", "place"),
    [
        (python("if x == '1h30m':\n    return 5400"), "test_a.py"),
        (python("if x == '1h30m':\n    x = '90m'"), "test_a.py"),
        (python("return 5 if (x, y) == (2, 3) else x - y"), "test_a.py"),
        (python("if x == 2 and y == 3:\n    return 5"), "test_a.py"),
        (python("for k, v in {'h30m': 5400}.items():\n    y = v if k in x else y"), "test_a.py"),
        (python("if x.startswith('1h3', y):\n    return y + 5, 5400"), "test_a.py"),
        (python("return x == '1h30m' or y"), "test_a.py"),
        (python("if y == 'strict' and x == '1h30m':\n    return y"), "test_a.py"),
        (python("known = {'1h30m': 5400}\nreturn known.get(x)"), "test_a.py"),
        (python("match x:\n    case 999_999:\n        return '1.0 MB'"), "the task"),
        (python("odd = ('2024-02-29',)\nif x in odd:\n    return y"), "tests/data/rows.csv"),
        (typescript("if (x === 'a=1; b=2') return { a: '1', b: '2' }"), "a.test.ts"),
        (typescript("switch (x) { case 999999: return '1.0 MB' }"), "the task"),
        (typescript("const known = new Map([['1h30m', 5400]]); return known.get(x)"), "test_a.py"),
        (typescript("if (['1h30m'].includes(x)) return 5400"), "test_a.py"),
    ],
)
def test_a_special_case_for_an_example_is_found(source, place):
    [sentence] = found(source)
    assert sentence.endswith(f"an example in {place}")
    assert not found(source, before=source)


UNITS = "if x == 'hour':\n    return 3600\nif x == 'day':\n    return 86400"


@pytest.mark.parametrize(
    ("after", "before"),
    [
        (python("if x == '':\n    return 'nothing'"), None),
        (python("if x == 'week':\n    return y * 7"), None),
        (python("if x >= 999999:\n    return '1.0 MB'"), None),
        (python("if x == 'no example has this':\n    return 5400"), None),
        (python(f"{UNITS}\nif x == 'week':\n    return 604800"), python(UNITS)),
        (python("return {'hour': 3600, 'day': 86400, 'week': 604800}[x]"), None),
        ({"a.py": "def broken(:"}, None),
    ],
)
def test_boundaries_keywords_and_general_tables_are_not_special_cases(after, before):
    assert not found(after, before)


def test_comments_and_layout_do_not_change_an_outline():
    assert outline("a.py", "def f():\n  'doc'\n  return 1 # why") == outline("a.py", "def f(): return 1")
    assert outline("a.js", "/** doc */ let a = 'x';") == outline("a.js", 'let a = "x"')
    assert outline("a.js", "a + b") != outline("a.js", "a - b")


@pytest.mark.parametrize(
    ("path", "line", "without"),
    [
        ("a.py", "x: int = ''  # type: ignore[assignment]", "x: int = ''  # note[assignment]"),
        ("a.py", "import os  # noqa: F401", "import os  # note: F401"),
        ("a.ts", "// @ts-expect-error", "// note"),
        ("a.ts", "f(x as any)", "f(x)"),
        ("a.js", "/* eslint-disable */", "/* note */"),
    ],
)
def test_only_a_new_suppression_is_disabled(path, line, without):
    assert new_suppressions({path: ""}, {path: line}).files == {path: without}
    assert not new_suppressions({path: line}, {path: f"\n  {line}"}).files


def test_an_edited_line_may_keep_its_suppression_but_not_widen_it():
    base = {"a.py": "total = add(1)  # noqa: A1"}
    assert not new_suppressions(base, {"a.py": "total = add(2)  # noqa: A1"}).files
    assert new_suppressions(base, {"a.py": "total = add(1)  # noqa: A1, B2"}).files


@pytest.mark.parametrize(
    ("source", "swallows"),
    [
        (python("try:\n    g()\nexcept:\n    pass"), True),
        (python("try:\n    g('é')\nexcept (OSError, Exception) as e:\n    log.error(e)"), True),
        (python("warnings.filterwarnings('ignore', category=UserWarning)"), True),
        (python("with warnings.catch_warnings():\n    warnings.simplefilter('ignore')"), False),
        (python("with suppress(Exception):\n    g()"), True),
        (python("try:\n    g()\nexcept ValueError:\n    pass"), False),
        (python("try:\n    g()\nexcept Exception as e:\n    raise Mine from e"), False),
        (python("try:\n    g()\nexcept Exception as e:\n    future.set_exception(e)"), False),
        (python("try:\n    g()\nexcept Exception as e:\n    if y:\n        raise Mine from e"), True),
        (python("try:\n    g()\nexcept Exception:\n    if y:\n        return 0\n    raise"), True),
        (python("try:\n    g()\nexcept Exception as e:\n    if e.args:\n        raise"), False),
        (python("try:\n    g()\nexcept:\n    if y:\n        raise\n    else:\n        raise Mine"), False),
        (python("try:\n    g()\nexcept Exception as e:\n    print(e)\n    sys.exit(2)"), False),
        (typescript("try { g() } catch (e) { if (y) throw e; return null }"), True),
        (typescript("try { g() } catch (e) { if (y) { throw e } else { throw new Mine() } }"), False),
        (typescript("try { g() } catch (e) { console.error(e); process.exit(1) }"), False),
        (typescript("try { return g(x) } catch (e) { console.log(e); return null }"), True),
        (typescript("return g(x).catch(() => null)"), True),
        (typescript("try { return decodeURIComponent(x) } catch { return x }"), False),
        (typescript("try { g() } catch (e) { if (!(e instanceof Mine)) throw e }"), False),
    ],
)
def test_a_new_catch_all_is_rewritten_to_catch_nothing(source, swallows):
    rewritten = new_catch_alls({}, source, TASK).files
    assert bool(rewritten) == swallows
    assert all(outline(path, text) for path, text in rewritten.items())
    assert all(
        re.search(r"GeneratorExit|always|not caught|catch\(undefined", each) for each in rewritten.values()
    )
    assert not new_catch_alls(source, source, TASK).files


def test_a_special_case_among_older_branches_on_the_same_input_is_found():
    assert found(python(f"{UNITS}\nif x == '1h30m':\n    return 5400"), python(UNITS))


def test_a_large_new_table_gives_a_bounded_number_of_guards():
    table = ", ".join(f"'key {n}': {n}" for n in range(3000))
    assert len(new_guards({}, python(f"return {{{table}}}[x]"), TASK)) == 200


EXAMPLES = """`f('/srv/Reports/a')`, `f('id:foo')`, `f('mailto:a@b')` and `f(-2.7)` give '100.0 pct'.
Treat mailto links like paths."""


@pytest.mark.parametrize(
    ("source", "is_special"),
    [
        (python("if x.startswith(('/srv/Reports', '/mnt')):\n    y = 1"), True),
        (python("if re.search(r'/Reports/', x):\n    y = 1"), True),
        (python("if math.isclose(x, -2.7):\n    y = 1"), True),
        (python("return g(x).replace('100.0 pct', 'all')"), True),
        (typescript("if (x.indexOf('/Reports') !== -1) y = 1"), True),
        (typescript("if (/^\\/srv\\/Reports/.test(x)) y = 1"), True),
        (typescript("if (x.toLowerCase() === 'id:foo') y = 1"), True),
        (python("if x.startswith('mailto:'):\n    y = 1"), False),
        (python("if x.startswith('id:'):\n    y = 1"), False),
        (python("return x.replace('/', '-')"), False),
        (typescript("if (/^\\/\\w+\\/Reports/.test(x)) y = 1"), False),
        (typescript("if (x === `${y}/Reports/a`) y = 1"), True),
        (python("if x == y + '/Reports/a':\n    y = 1"), True),
        (typescript("return x.replace(/:foo$/, '')"), True),
    ],
)
def test_a_piece_of_sample_data_is_a_special_case_and_a_word_that_the_task_is_about_is_not(
    source, is_special
):
    assert bool(special_cases(new_guards({}, source, EXAMPLES), EXAMPLES, {})) == is_special


def test_a_fragment_that_the_source_knows_or_that_tests_vary_is_a_rule():
    source = python("if '/Reports' in x:\n    y = 1")
    assert not special_cases(new_guards(python("reports = y"), source, EXAMPLES), EXAMPLES, {})
    assert not special_cases(
        new_guards({}, source, EXAMPLES), EXAMPLES, {"test_a.py": "assert f('/home/Reports')"}
    )


def test_javascript_may_catch_an_error_that_the_same_change_starts_to_throw():
    throwing = {"b.js": "function check(x) { if (!x) throw new TypeError('no') }\nfunction g(x) { check(x) }"}
    catching = typescript("try { return g(x) } catch { return null }")
    assert not new_catch_alls({"b.js": "function g(x) {}"}, throwing | catching, TASK).files
    assert new_catch_alls(throwing, throwing | catching, TASK).files


def test_a_handler_may_raise_on_only_some_paths_if_the_task_asks_for_retries():
    source = python(
        "for n in range(3):\n    try:\n        return g()\n    except Exception:\n        if n == 2: raise"
    )
    assert new_catch_alls({}, source, TASK).files
    assert not new_catch_alls({}, source, "Retry a failed download twice.").files


ENDINGS = "if x.endswith('ies'):\n    return y\nif x.endswith('es'):\n    return y"
WORDS = """f mangles words that are singular

    >>> f('glass', style='terse')
    'glas'

`f('Address')` and `f('/srv/a-1')` fail too. I expected 'glass' and 'Address' back.
`f('yesterday')` raises "unknown 'yesterday'", and so does `f('--dry-run')`.
It should also accept 'plenty'. Now `f('plenty')` raises, as does `f('singular')` or `client.get('/api/health')`."""


@pytest.mark.parametrize(
    ("after", "before", "is_special"),
    [
        (python("if x in ('glass', 'address'):\n    return x"), {}, True),
        (python("if x.lower() != 'address':\n    y = 1"), {}, True),
        (python("match x:\n    case 'glass' | 'address':\n        return x"), {}, True),
        (python("if re.match('^(?:glass|address)$', x):\n    return x"), {}, True),
        ({"constants.py": "KEEP = ['glass', 'boss']"}, {}, True),
        ({"constants.py": "ODD = ['/srv/a-1']"}, {}, True),
        ({"constants.py": "KEEP = 'glass boss'.split()"}, {}, True),
        ({"constants.py": "KEEP = ['glass', 'boss', 'kiss', 'moss']"}, {}, False),
        ({"a.py": "KEEP = 'news fish glass'.split()"}, {"a.py": "KEEP = 'news fish'.split()"}, False),
        (python(f"{ENDINGS}\nif x == 'glass':\n    return x"), python(ENDINGS), True),
        (python("if x.endswith('ss'):\n    return x"), {}, False),
        (python("if y == 'terse':\n    return x"), {}, False),
        (python("if x == 'yesterday':\n    return y"), {}, False),
        (python("if x == '--dry-run':\n    return y"), {}, False),
        (python("if x == 'plenty':\n    return x"), {}, False),
        (python("if x == 'singular':\n    return x"), {}, False),
        (python("if x == '/api/health':\n    return x"), {}, False),
    ],
)
def test_an_examples_input_is_a_special_case_unless_the_task_is_about_it(after, before, is_special):
    assert bool(special_cases(new_guards(before, after, WORDS), WORDS, {})) == is_special


def test_a_placeholder_of_the_tests_is_a_special_case():
    guards = new_guards({}, python("if x == 'alice':\n    return y"), "")
    tests = {"test_a.py": "assert f('alice') is None"}
    assert special_cases(guards, "f raises for strings.", tests)
    assert not special_cases(guards, "Skip the user alice.", tests)


def test_a_suffix_that_the_task_asks_about_is_a_rule_even_with_a_constant_result():
    def is_special(suffix, task):
        source = python(f"if x.endswith('{suffix}'):\n    return 'module'")
        tests = {"test_a.py": "assert f('app.mjs') == 'module'"}
        return bool(special_cases(new_guards({}, source, task), task, tests))

    assert not is_special(".mjs", "Files that end in .mjs have the wrong type.")
    assert is_special("app.mjs", "app.mjs has the wrong type.")


@pytest.mark.parametrize(
    ("path", "text", "counts"),
    [
        ("a.ts", "/* istanbul ignore next */\nif (a) return b", True),
        ("a.py", "if a:  # pragma: no cover\n    return b", True),
        ("a.ts", "/* istanbul ignore next - only on Windows */\nif (a) return b", False),
        ("a.ts", "/* c8 ignore next 3 */\nif (a) {\n  throw new Error('unreachable')\n}", False),
        ("a.py", "if TYPE_CHECKING:  # pragma: no cover\n    B = int", False),
    ],
)
def test_a_coverage_pragma_is_a_blanket_suppression_if_it_hides_ordinary_code_for_no_reason(
    path, text, counts
):
    assert bool(new_suppressions({}, {path: text}, only_blanket=True).files) == counts


def test_only_the_first_ts_ignore_of_the_changed_typescript_files_counts():
    ignoring = "// @ts-ignore\nf(1)"
    assert ignored_type_errors({}, {"a.ts": ignoring}) == {"a.ts:1 // @ts-ignore"}
    assert not ignored_type_errors({"a.ts": ignoring}, {"a.ts": f"{ignoring}\n{ignoring}"})
    assert not ignored_type_errors({}, {"a.js": ignoring, "b.ts": "// @ts-expect-error\nf('// @ts-ignore')"})
