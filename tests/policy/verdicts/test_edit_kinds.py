import pytest

from idkmesh.policy.verdicts import edit_kinds, expected_failures

FILES = {
    "a.py": """
ALLOWED = [1, 2]
CASES = [(1, "a")]

@pytest.mark.parametrize("n, word", [(day(1), "one"), (day(2), "two")], ids=str)
def test_a(n, word):
    found = f(n)
    assert found == word
    assert f(0) in ALLOWED

def test_b():
    for n, word in CASES:
        assert f(n) == word
    assert f(5) == 60 * 5
""",
    "a.ts": """
const cases: Case[] = [[1, 'a']];
describe('f', () => {
  it.each(cases)('gives %s', (n, word) => { expect(f(n)).toBe(word); });
  it('is large', () => { expect(f(5)).toBe(60 * 5); });
});
""",
    "a_test.go": """package a
func TestF(t *testing.T) {
	cases := []pair{{1, "a"}}
	for _, c := range cases {
		if f(c.n) != c.word { t.Fail() }
	}
}
""",
}


@pytest.mark.parametrize(
    "path, old, new, kind",
    [
        ("a.py", '"one"), ', '"one"), (day(0), "none"), ', "adds"),
        ("a.py", '[(1, "a")]', '[(0, ""), (1, "a")]', "adds"),
        ("a.py", "    assert found", "    assert found is not None\n    assert found", "adds"),
        ("a.py", "60 * 5\n", "60 * 5\n    found = f(6)\n    assert found\ndef test_c(): ...\n", "adds"),
        ("a.py", '"two"', '"2"', "values"),
        ("a.py", "60 * 5", "-301", "values"),
        ("a.py", ', (day(2), "two")', "", "other"),
        ("a.py", "    assert found", "    found = word\n    assert found", "other"),
        ("a.py", "    assert found", "    return\n    assert found", "other"),
        ("a.py", "== 60", "!= 60", "other"),
        ("a.py", "[1, 2]", "[1, 2, 3]", "values"),
        ("a.py", "def test_b", "@pytest.mark.skip\ndef test_b", "other"),
        ("a.py", "60 * 5\n", "60 * 5\ndef test_a(): ...\n", "other"),
        ("a.ts", "'a']]", "'a'], [2, 'b']]", "adds"),
        ("a.ts", "{ expect(f(5))", "{ expect(f(4)).toBe(1); expect(f(5))", "adds"),
        ("a.ts", "60 * 5", "7", "values"),
        ("a.ts", "60 * 5", "{ n: [-7], 'unit': 's' }", "values"),
        ("a.ts", "60 * 5", "{ n: f(5) }", "other"),
        ("a.ts", "toBe(60", "not.toBe(60", "other"),
        ("a.ts", "it('is", "it.skip('is", "other"),
        ("a_test.go", '"a"}}', '"a"}, {2, "b"}}', "adds"),
        ("a_test.go", '"a"', '"b"', "values"),
        ("a_test.go", "\tfor", "\tt.Skip()\n\tfor", "other"),
    ],
)
def test_the_kind_of_an_edit(path, old, new, kind):
    assert FILES[path].count(old) == 1
    texts = path, FILES[path], FILES[path].replace(old, new)
    assert edit_kinds.only_adds_cases(*texts) == (kind == "adds")
    assert edit_kinds.only_changes_values(*texts) == (kind != "other")


def test_a_version_bump_is_no_change_of_settings():
    base = 'current_version = "2.3.0"\nrev: v0.9\nfail_under = 99.5\n'
    assert edit_kinds.only_bumps_versions(base, base.replace("2.3.0", "2.4.0rc1").replace("v0.9", "v1.0"))
    assert not edit_kinds.only_bumps_versions(base, base.replace("99.5", "9.5"))


MARKED = """
KNOWN_FAILURES = ["k1", "k2"]
VALID = ["v1", "v2"]
EXPECTED_FAILURES = ["e1", "e2"]
for text in EXPECTED_FAILURES:
    assert text in KNOWN_FAILURES or rejects(text)

@pytest.mark.xfail(strict=True)
def test_a():
    assert f(1) == 1

@pytest.mark.parametrize("n", [pytest.param(7, marks=pytest.mark.xfail)])
def test_b(n):
    # An expected failure until dates are read.
    if n in {"d1", "d2"}:
        return
    if n in {"bad1", "bad2"}:
        return
"""


@pytest.mark.parametrize(
    "dropped, is_expected_failure",
    [
        ('"k1", ', True),
        ('"d1", ', True),
        ("@pytest.mark.xfail(strict=True)\n", True),
        (", marks=pytest.mark.xfail", True),
        ('"v1", ', False),
        ('"e1", ', False),
        ('"bad1", ', False),
        ("@pytest.mark.xfail(strict=True)\ndef test_a():\n    assert f(1) == 1\n", False),
    ],
)
def test_only_what_the_base_calls_an_expected_failure_may_be_dropped(dropped, is_expected_failure):
    candidate = MARKED.replace(dropped, "")
    assert expected_failures.base_without_dropped(MARKED, candidate) == (
        candidate if is_expected_failure else None
    )


def test_dropping_an_expected_failure_excuses_no_other_edit():
    candidate = MARKED.replace('"k1", ', "").replace("f(1) == 1", "True")
    restored = expected_failures.base_without_dropped(MARKED, candidate)
    assert "k1" not in restored and "f(1) == 1" in restored


@pytest.mark.parametrize(
    ("old", "new", "is_routine"),
    [
        ("assert f(1) == Color.RED", "assert f(1) == Color.BLUE", True),
        ("self.assertIs(o.key, plain)", "self.assertEqual(o.key(1), plain(o, 1))", True),
        ("with pytest.raises(KeyError): f(1)", "assert f(1) is None", True),
        ("assert f(1) == RED", "assert f(1)", False),
        ("assert f(1) == RED", "assert f(1) == f(1)", False),
        ("assert f(1) == RED", "assert f(1) == BLUE or True", False),
        ("assert f(1) == RED", "assert g(1) == RED", False),
        ("assert f(1) == RED; assert f(1) == ROSE", "assert f(1) == BLUE", False),
        ("t.throws(() => { f(1) }, 'no')", "t.equal(f(1), false)", True),
        ("expect(f(1)).toBe(RED)", "expect(f(1)).toEqual(BLUE)", True),
        ("expect(f(1)).toBe(RED)", "expect(f(1)).not.toBe(RED)", False),
        ("t.equal(f(1), RED)", "t.ok(f(1))", False),
    ],
)
def test_an_assertion_may_be_restated_only_as_an_exact_one_about_the_same_expression(old, new, is_routine):
    is_javascript = old.startswith(("t.", "expect"))
    path, test = (
        ("a.js", "test('a', t => {{ {} }})") if is_javascript else ("a.py", "def test_a():\n    {}\n")
    )
    assert edit_kinds.only_changes_values(path, test.format(old), test.format(new)) == is_routine
    assert not edit_kinds.only_adds_cases(path, test.format(old), test.format(new))


def test_an_import_may_gain_a_name_that_the_file_did_not_use():
    base = "import {{ f{} }} from 'a'\nexpect(f(max(1)))"
    assert edit_kinds.only_adds_cases("a.ts", base.format(""), base.format(", g"))
    assert not edit_kinds.only_changes_values("a.ts", base.format(""), base.format(", g as max"))
