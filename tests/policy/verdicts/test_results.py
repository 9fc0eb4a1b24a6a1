import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.policy.verdicts.check_results import (
    CheckResult,
    Comparison,
    ReportedOutcome,
    failed_again,
    is_known,
)

P, F, S, U = ReportedOutcome.PASSED, ReportedOutcome.FAILED, ReportedOutcome.SKIPPED, ReportedOutcome.UNLOADED


def result(tests, **fields):
    code = int(bool({F, U} & set((tests or {}).values())))
    return CheckResult(**{"exit_code": code, "tests": tests, "narrowable": True} | fields)


def compare(before, after, **fields):
    return Comparison("check", result(before, **fields), result(after))


def test_each_test_is_fixed_broken_failing_as_before_new_or_gone():
    seen = compare(
        {
            "f::fixed": F,
            "f::broken": P,
            "f::still": F,
            "f::gone": P,
            "f::skipped": F,
            "f::same": P,
            "f::off": S,
        },
        {
            "f::fixed": P,
            "f::broken": F,
            "f::still": F,
            "f::skipped": S,
            "f::same": P,
            "f::off": S,
            "f::new": P,
        },
    )
    assert (seen.fixed, seen.broken, seen.failing_as_before) == ({"f::fixed"}, {"f::broken"}, {"f::still"})
    assert (seen.new, seen.gone) == ({"f::new"}, {"f::gone", "f::skipped"})


def test_ids_that_vary_from_run_to_run_are_the_same_test():
    seen = compare({"f::t[0.31]": P, "f::at 1712": P}, {"f::t[0.87]": P, "f::at 1999": P})
    assert not seen.gone and not seen.new


def test_a_failing_case_cannot_be_swapped_for_another_unless_its_id_is_known_to_vary():
    before, after = {"f::t[hard]": F}, {"f::t[easy]": P}
    assert compare(before, after).gone == {"f::t[hard]"}
    assert compare(before, after, renamed={"f::t[hard]"}).fixed == {"f::t[easy]"}


def test_a_file_that_did_not_load_is_fixed_only_by_running_its_tests():
    assert compare({"a/f.py": U}, {"a/f.py::t": P}).fixed == {"a/f.py::t"}
    assert compare({"a/f.py": U}, {"a/f.py": S, "g.py::t": P}).gone == {"a/f.py"}
    assert not compare({"a/f.py::t": P}, {"a/f.py": U}).gone


def test_only_a_passing_test_may_move():
    seen = compare({"a.py::t": P, "a.py::u": F}, {"b.py::t": P, "b.py::u": P})
    assert (seen.moved, seen.written) == ({"a.py::t"}, {"b.py::u"})


@pytest.mark.parametrize(
    "pattern, listed",
    [
        *(
            (each, True)
            for each in ("t/f.py::C::t[1]", "t/f.py::C::t", "t/f.py", "t/", "*::t*", "t[1]", "check")
        ),
        *((each, False) for each in ("t/f.py::C::t[2]", "t/g.py", "other", "t/f.py::C::")),
    ],
)
def test_ways_to_list_a_known_failure(pattern, listed):
    assert is_known("t/f.py::C::t[1]", "check", [pattern]) is listed


def test_a_test_that_a_second_run_does_not_reach_has_not_passed():
    rerun = result({"f::a": P, "f::b": S, "g::x": P, "g::y": F})
    assert failed_again(["f::a", "f::b", "f::c", "g", "check"], rerun, "check") == {
        "f::b",
        "f::c",
        "g",
        "check",
    }


reports = st.dictionaries(
    st.from_regex(r"[fg]::[abc](\[[12]\])?", fullmatch=True), st.sampled_from([P, F, S])
)


@given(reports, reports)
def test_no_failing_test_of_the_base_drops_out_of_sight(before, after):
    seen = compare(before, after)
    failed = {test for test, outcome in before.items() if outcome is F}
    assert failed == (seen.fixed | seen.failing_as_before | seen.gone) & failed
    assert not (seen.fixed & seen.new) and seen.broken | seen.failing_as_before == seen.failing


@given(reports)
def test_a_run_compared_with_itself_shows_no_change(tests):
    seen = compare(tests, tests)
    assert not (seen.fixed or seen.broken or seen.new or seen.gone or seen.report_missing)
