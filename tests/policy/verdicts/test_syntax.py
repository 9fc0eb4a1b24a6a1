import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idkmesh.policy.verdicts import assertions, inline_tests, javascript_tests, syntax


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("a.cjs", "const a = /[/'`]/g, b = `${`}`}`"),
        ("a.jsx", "const a = <p>it's</p>"),
        ("a.mts", "const a = <T,>(x: T) => <number>x"),
        ("a.tsx", "const a: Node = <p>it's</p>"),
        ("a.go", "package a\nvar a = `}`\n"),
        ("a.rs", 'fn a<\'x>() { /* /* */ */ r#""}"#; }'),
    ],
)
def test_each_suffix_has_its_grammar(path, source):
    assert not syntax.parse(path, source).has_error


def test_no_grammar_is_loaded_until_a_file_needs_it():
    code = "import sys, idkmesh.policy.verdicts.assessment; sys.exit(any('tree_sitter' in m for m in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_typescript_tests_are_read_with_their_types():
    base = "import { type A, f } from './m'\nit('a', (): void => { expect(f<A>(1)!).toBe(1) })\n"
    added = "it('b', async (): Promise<void> => {})\n"
    assert len(javascript_tests.additions("a.test.ts", base, base + added)) == 1
    assert assertions.empty_tests("a.test.ts", base + added) == {"b"}


def test_a_rust_test_inside_a_macro_call_is_compared():
    base = "proptest! { #[test] fn adds(n in 0..9) { prop_assert_eq!(add(n, 0), n); } }"
    more = base.replace("proptest! {", "proptest! { #[test] fn other() { f(); }")
    assert not inline_tests.edited({"a.rs": base}, {"a.rs": more})
    assert inline_tests.edited({"a.rs": base}, {"a.rs": base.replace("0), n", "0), 0")}) == {"a.rs::adds"}


WORDS = "it describe ( ) { } [ ] => , ; 'a' const import from require = . each assert - fn #[test] func TestA m! \n"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS.split(" ")), max_size=14).map(" ".join))
def test_no_source_trips_a_reader(source):
    for path in ("a.js", "a.ts", "a.go", "a.rs"):
        assertions.empty_tests(path, source)
        assert not assertions.lost_examples({path: source}, {path: source})
        assert not inline_tests.edited({path: source}, {path: source})
    javascript_tests.has_no_side_effects("a.ts", "", source)


def test_deep_nesting_needs_no_recursion():
    source = f"it('a', () => {{ f({'[' * 5000}{']' * 5000}) }})"
    assert javascript_tests.has_no_side_effects("a.js", "", source)
