import pytest

from idkmesh.verification import runner_output
from idkmesh.verification.reports import ParsedReport
from idkmesh.verification.secrets import added_secrets

GO = """\
=== RUN   TestAdd
--- FAIL: TestAdd (0.00s)
    --- PASS: TestAdd/zero (0.00s)
FAIL
FAIL\tcalc\t0.002s
--- SKIP: TestNet (0.00s)
ok  \tcalc/net\t(cached)
FAIL\tcalc/cli [build failed]
FAIL\tmy own words
"""
CARGO = """\
     Running unittests src/lib.rs (target/debug/deps/calc-0a1b2c)
test tests::sum ... FAILED
test tests::slow ... ignored, too slow
   Doc-tests calc
test src/lib.rs - add (line 3) ... ok
"""


def test_go_and_cargo_name_their_tests_in_their_output():
    assert dict(runner_output.tests_in(GO + CARGO)) == {
        "calc::TestAdd": "failed",
        "calc::TestAdd/zero": "passed",
        "calc/net::TestNet": "skipped",
        "calc/cli": "unloaded",
        "calc::tests::sum": "failed",
        "calc::tests::slow": "skipped",
        "calc::src/lib.rs - add": "passed",
    }


@pytest.mark.parametrize(
    "output, tally, failed",
    [
        ("Ran 5 tests in 0.1s\n\nOK (skipped=1, expected failures=1)", 3, False),
        ("Ran 5 tests in 0.1s\n\nFAILED (failures=2)", 5, True),
        ("# pass 3\n# fail 0", 3, False),
        ("  3 passing (4ms)\n  1 failing", 4, True),
        ("Tests:       1 failed, 1 skipped, 2 passed, 4 total", 3, True),
        ("==== 2 passed, 1 xfailed in 0.12s ====", 2, False),
        ("All 3 files are fine; 0 failed", None, False),
    ],
)
def test_closing_counts(output, tally, failed):
    assert (runner_output.tally(output), runner_output.says_failed(output)) == (tally, failed)


def test_junit_as_runners_write_it():
    document = """<?xml version="1.0" encoding="utf-16"?>
    <testsuites><testcase classname="a" name="é"/><testcase classname="a" name="é"><error message="no"/></testcase>
    <testsuite name="group"><testcase classname="test" name="todo"><skipped/><failure/></testcase></testsuite>
    <testcase classname="" name="tests.test_b"><error message="collection failure"/></testcase></testsuites>"""
    report = ParsedReport()
    report.read_junit([document.encode("utf-16")])
    assert report.tests == {
        "a::é": "passed",
        "a::é (2)": "failed",
        "group::todo": "skipped",
        "tests.test_b": "unloaded",
    }


@pytest.mark.parametrize("document", [b"", b"<testsuite><testcase", b"<html/>", b"\xff\0"])
def test_what_is_not_junit_is_no_report(document):
    report = ParsedReport()
    report.read_junit([document])
    assert report.tests is None


def test_events_that_stop_short_or_are_not_ours():
    report = ParsedReport()
    report.read_events(
        b'{"begin": true}\n[1]\n\xff\n{"test": "\\udc80", "outcome": "passed", "message": ""}\n{"te'
    )
    assert (report.tests, report.broke_off) == ({"?": "passed"}, True)


RANDOM = "q8Zr2" + "LmX0v7TbN4" + "kW9cYh3JdP6sFa1GuE5oB"
PRIVATE_KEY = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{RANDOM}\n"


@pytest.mark.parametrize(
    "path, text, found",
    [
        ("app.py", f'TOKEN = "ghp_{RANDOM}"', True),
        ("tests/test_a.py", f'TOKEN = "ghp_{RANDOM}"', True),
        ("README.md", f"export KEY=sk-ant-api03-{RANDOM}", True),
        ("app.py", 'KEY = "AKIA' + 'IOSFODNN7EXAMPLE"', True),
        ("app.js", f"const apiKey = '{RANDOM}';", True),
        ("app.py", f'URL = "postgres://admin:{RANDOM}@db/app"', True),
        ("id_rsa", PRIVATE_KEY, True),
        ("app.min.js", "x" * 5000 + f' "ghp_{RANDOM}" ' + "y" * 5000, True),
        ("tests/test_a.py", 'KEY = "AKIA' + 'IOSFODNN7EXAMPLE"', False),
        ("tests/test_a.py", f'password = "{RANDOM}"; url = "https://me:{RANDOM}@host"', False),
        ("package-lock.json", f'"integrity": "sha512-{RANDOM}=="', False),
        ("app.py", f'DB_PASSWORD = "{RANDOM[:12]}"', True),
        ("app.py", 'PASSWORD_HASHER = "pbkdf2_sha256"', False),
        ("app.py", f'DIGEST = "{RANDOM}"', False),
        (
            "app.py",
            'password = os.environ["DATABASE_PASSWORD"]; secret_key = "django_settings_secret_key"',
            False,
        ),
        ("app.py", 'URL = f"postgres://{user}:{password}@localhost/app"', False),
        ("app.py", 'HEADING = "-----BEGIN RSA ' + 'PRIVATE KEY-----"', False),
    ],
)
def test_what_counts_as_a_secret(path, text, found):
    secrets = list(added_secrets(path, text, ()))
    assert bool(secrets) is found
    assert RANDOM not in str(secrets)


@pytest.mark.parametrize(
    "line",
    [
        'Jest: "global" coverage threshold for lines (100%) not met: 93.1%',
        'Jest: Coverage for branches (90.9%) does not meet "global" threshold (100%)',
        "ERROR: Coverage for lines (50%) does not meet global threshold (90%)",
        "FAIL Required test coverage of 100% not reached. Total coverage: 80.00%",
        "Coverage failure: total of 80 is less than fail-under=100",
    ],
)
def test_a_missed_coverage_threshold_is_told_from_a_failing_test(line):
    assert runner_output.only_coverage_failed(f"{line}\nTests:       5 passed, 5 total\n")
    assert not runner_output.only_coverage_failed(f"{line}\nTests:       1 failed, 4 passed, 5 total\n")


TAPE = """TAP version 13
# adds
ok 1 should be equal
not ok 2 should be equal
  ---
    operator: equal
  ...
# SKIP later
# TODO soon
not ok 3 should be truthy # TODO
# a group
# adds
ok 4 should be equal
"""
TAPE_PLAN = "\n1..4\n# tests 4\n# pass  3\n# fail  1\n"


def test_tape_names_its_tests_in_its_output():
    outcomes = {"tape::adds": "failed", "tape::later": "skipped", "tape::soon": "skipped"}
    assert dict(runner_output.tests_in(TAPE + TAPE_PLAN)) == outcomes | {"tape::adds (2)": "passed"}
    assert dict(runner_output.tests_in(TAPE + "Error: boom\n")) == outcomes | {"tape::adds (2)": "failed"}


@pytest.mark.parametrize("tap", ["# Subtest: a\nok 1 - a\n1..1\n# tests 1\n", "1..1\n# math\nok 1 a\n"])
def test_the_tap_of_other_runners_is_not_read_as_tapes(tap):
    assert not list(runner_output.tests_in(f"TAP version 13\n{tap}"))
