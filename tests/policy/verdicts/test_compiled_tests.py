import pytest

from idkmesh.policy.verdicts import assertions, inline_tests
from idkmesh.policy.verdicts.check_results import CheckResult, ReportedOutcome

GO = 'package a\n\nimport "testing"\n\nfunc TestA(t *testing.T) {{\n{}\n}}\n'
RUST = "use a::f;\n\n#[test]\nfn a() {{\n{}\n}}\n"
INLINE = """
pub fn f(x: &str) -> char { assert!(x != "}"); '{' }

#[cfg(test)]
mod tests {
    fn input() -> [u8; 1] { [1] }
    fn check(pair: [u8; 2]) { assert_eq!(pair[0], pair[1]); }

    #[test]
    fn plain() {
        let mut all = f("a  b");
        assert_eq!(all.len(), 2);
    }

    #[test]
    #[should_panic]
    fn panics() { f("panic"); }

    #[tokio::test]
    async fn returns() -> Result<(), E> { match f("r") { _ => g() } }
}
"""


@pytest.mark.parametrize(
    ("path", "body", "is_empty"),
    [
        ("a_test.go", "", True),
        ("a_test.go", "// t.Fatal()\n/* t.Fail() */", True),
        ("a_test.go", 't.Parallel()\nt.Log("later")', True),
        ("a_test.go", "return\nif f() { t.Fail() }", True),
        ("a_test.go", "t.Parallel()\nif f(`}`) { t.Fail() }", False),
        ("a_test.go", "t.Log(mustLoad())", False),
        ("a_test.go", "returned := f(t)", False),
        ("tests/a.rs", "", True),
        ("tests/a.rs", "assert!(true); Ok(())", True),
        ("tests/a.rs", "return; assert!(f());", True),
        ("tests/a.rs", "return f();", False),
        ("tests/a.rs", "f()?; Ok(())", False),
    ],
)
def test_a_test_that_cannot_fail(path, body, is_empty):
    text = (GO if path.endswith(".go") else RUST).format(body)
    assert bool(assertions.empty_tests(path, text)) == is_empty


@pytest.mark.parametrize(
    ("path", "skipped"),
    [
        ("big-box/a_test.go", {"x.test/m/big-box::same"}),
        ("tests/plural.rs", {"plural::same"}),
        ("a_test.go", {"x.test/m/big-box::same", "x.test/m::same", "plural::same"}),
        ("a.py", set()),
    ],
)
def test_an_emptied_test_is_found_under_its_package(path, skipped):
    tests = ["x.test/m/big-box::same", "x.test/m::same", "plural::same", "plural::other"]
    result = CheckResult(exit_code=0, tests=dict.fromkeys(tests, ReportedOutcome.PASSED))
    assert result.skipping({path: {"same"}}).having(ReportedOutcome.SKIPPED) == skipped


@pytest.mark.parametrize(
    ("old", "new", "edited"),
    [
        ("2);", '2);\n let b = f("b");\n assert!(b.is_empty());', None),
        ("let mut all =", "// Two words.\n let mut all\n =", None),
        ('assert!(x != "}");', "", None),
        ("{ [1] }", "{ [2] }", None),
        ("assert_eq!(all.len(), 2);", "", "plain"),
        ("assert_eq!(all.len(), 2);", "/* /* */ assert_eq!(all.len(), 2); */", "plain"),
        ("assert_eq!(all", "assert!(all.pop().is_some()); assert_eq!(all", "plain"),
        ("2);", "2); fn f(_: &str) -> Vec<u8> { vec![1, 2] }", "plain"),
        ('"a  b"', '"a b"', "plain"),
        ("assert_eq!(pair[0], pair[1]);", "", "check"),
        ('f("panic");', 'f("panic"); panic!();', "panics"),
        ("g() }", "g() }; Ok(())", "returns"),
    ],
)
def test_an_inline_rust_test_may_only_grow_at_its_end(old, new, edited):
    assert INLINE.count(old) == 1
    found = inline_tests.edited({"src/lib.rs": INLINE}, {"src/lib.rs": INLINE.replace(old, new)})
    assert found == ({f"src/lib.rs::{edited}"} if edited else set())
