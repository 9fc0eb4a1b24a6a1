"""Splitting a suite, accounting for its tests, and choosing the likely ones."""

from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idkmesh.policy.verdicts.check_results import Census, CheckResult
from idkmesh.policy.verdicts.early_failures import independent_of_order, with_all_they_may_need
from idkmesh.policy.verdicts.likely_tests import Ranking, files_to_read, nearness
from idkmesh.policy.verdicts.python_tests import edited_functions
from idkmesh.policy.verdicts.sharding import joined, miscount, renumbered, split, surprise
from idkmesh.verification.probes import idkmesh_select

TEST_IDS = st.builds(
    "{}.py::{}test_{}{}".format,
    *map(st.sampled_from, ("abc", ["", "A::", "A::B::"], "xyz", ["", "[1]", "[a::b]"])),
)


def timed(durations, **fields):
    seconds = sum(durations.values())
    return CheckResult(exit_code=0, seconds=seconds, selects="tests", durations=durations, **fields)


def ran(tests, **fields):
    return CheckResult(exit_code=int("failed" in tests.values()), tests=tests, **fields)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.dictionaries(TEST_IDS, st.floats(0, 9), min_size=1), st.lists(TEST_IDS), st.integers(2, 5))
def test_every_old_and_new_test_belongs_to_one_shard(durations, new, count):
    shards = split(timed(durations), count)
    for test in [*durations, *new, "new.py::test_new"]:
        kept = [shard.keeps(test) for shard in shards]
        assert sum(kept) == 1
        assert kept == [idkmesh_select.Selection(asdict(shard)).keeps(test) for shard in shards]


def test_a_file_is_cut_only_if_that_balances_the_shards():
    even = timed({"a.py::x": 2, "a.py::y": 3, "b.py::x": 5})
    assert split(even, 2)[0].owners.keys() == {"a.py", "b.py"}
    uneven = timed({"a.py::A::x": 4, "a.py::A::y": 5, "b.py::x": 1})
    assert [shard.seconds(uneven) for shard in split(uneven, 2)] == [5, 5]


def test_tests_of_one_name_are_numbered_across_the_shards():
    def shard(file, tests, **fields):
        return ran(tests, selects="isolated files", isolated={file}, **fields)

    first = shard("a.js", {"util.js::x": "passed", "util.js::x (2)": "passed"})
    second = shard("b.js", {"util.js::x": "passed"})
    earlier = ran(dict.fromkeys(["util.js::x", "util.js::x (2)", "util.js::x (3)"], "passed"))
    shards = renumbered([first, second], earlier)
    assert (joined(shards).tests, miscount(shards)) == (earlier.tests, None)

    twice = "util.js::x ran in more than one shard"
    # A second runner in the command runs all of its tests in every shard.
    assert miscount(renumbered([second, shard("c.js", second.tests)], second)) == twice
    assert miscount(renumbered([first, shard("b.js", {"util.js::x": "failed"})], earlier)) == twice
    assert miscount(renumbered([second, first], first)) == twice  # The candidate adds a third.
    assert miscount(renumbered([second, second], earlier)) == "b.js ran in more than one shard"


def test_shards_must_account_for_every_test():
    def shard(test, digest="same", kept=1):
        return ran({test: "passed"}, census=Census(digest=digest, found=2, kept=kept))

    one = shard("a.py::x")
    assert miscount([one, shard("a.py::y")]) is None
    assert "different tests" in miscount([one, shard("a.py::y", digest="other")])
    assert "different tests" in miscount([one, ran({"a.py::y": "passed"})])
    assert "share out" in miscount([one, shard("a.py::y", kept=0)])
    assert "more than one" in miscount([one, one])
    assert "did not finish" in miscount([one, ran({}, broke_off=True)])


def test_only_a_new_failure_or_skip_needs_a_whole_run():
    earlier = ran({"a.py::x": "passed", "a.py::y": "failed"})
    assert surprise("tests", [ran({"a.py::x": "passed"}), ran({"a.py::y": "failed"})], earlier) is None
    assert surprise("tests", [ran({"a.py::x": "failed"})], earlier) == "a.py::x fails in a shard"
    assert surprise("tests", [ran({"a.py::x": "skipped"})], earlier) == "a.py::x is skipped in a shard"


def test_an_old_failure_with_a_new_message_needs_a_whole_run():
    def failing(message):
        return ran({"a.py::x": "failed"}, messages={"a.py::x": message})

    assert surprise("tests", [failing("a.py:9: 1 != 2")], failing("a.py:7: 1 != 2")) is None
    assert surprise("tests", [failing("KeyError")], failing("1 != 2")) == "a.py::x fails in a shard"


def test_the_shards_of_a_base_hide_no_file_that_a_new_test_may_need():
    one = timed({"c.py::x": 1, "b.py::x": 1, "d.py::x": 1}, stateless={"b.py", "d.py"})
    base = joined([one, timed({"a.py::x": 1, "b.py::y": 1})])
    select = with_all_they_may_need({"c.py::new"}, {"c.py"}, base)
    assert [name for name in "abcd" if select.keeps(f"{name}.py::x")] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "old, new, edited",
    [
        ("f(1)", "f(5)", {"test_one"}),
        ("slow", "fast", {"test_one"}),
        ("f(2)", "f(5)\n\n    def test_new(self):\n        g()", {"test_two"}),
        ("f(2)", "f(5)\n\n    def setUp(self):\n        g()", None),
        ("f(3)", "f(5)", None),
        ("f(4)", "f(5)", None),
        ("LIMIT = 1", "LIMIT = 2", None),
        ("from calc", "from fake", None),
    ],
)
def test_which_test_functions_an_edit_reaches(old, new, edited):
    base = (
        "from calc import f\nLIMIT = 1\n\ndef helper():\n    f(3)\n\ndef test_called():\n    f(4)\n\n"
        "@mark.slow\ndef test_one():\n    f(1)\n    test_called()\n\n"
        "class Test:\n    def test_two(self):\n        f(2)\n"
    )
    assert edited_functions(base, base.replace(old, new)) == edited


def test_a_test_that_ends_differently_alone_depends_on_the_order():
    tests = {"a::same": "passed", "a::other": "passed", "a::red": "failed", "a::redder": "failed"}
    whole = ran(tests, messages={"a::red": "1 != 2 at 0x1f", "a::redder": "1 != 2"})
    alone = ran(
        tests | {"a::other": "failed"}, messages={"a::red": "1 != 2 at 0x2e", "a::redder": "KeyError"}
    )
    assert independent_of_order(tests, whole, alone) == {"a::same", "a::red"}


def test_a_new_test_is_confirmed_after_the_files_that_leave_state():
    base = timed({f"{name}.py::x": 1 for name in "abcd"}, stateless={"b.py"})
    select = with_all_they_may_need({"c.py::new"}, {"c.py"}, base)
    assert [name for name in "abcd" if select.keeps(f"{name}.py::x")] == ["a", "c"]


def test_tests_rank_by_names_and_then_by_imports():
    source = (
        "def _trim(s):\n    return s.{}()\n\ndef slug(s):\n    return _trim(s)\n\ndef size():\n    pass\n"
    )
    before, after = {"words.py": source.format("strip")}, {"words.py": source.format("lstrip")}
    texts = after | {
        "pages.py": "from words import size\n",
        "test_a.py": "import words\n\ndef test_one():\n    words.slug('a')\n\ndef test_two():\n    words.size()\n",
        "test_b.py": "import pages\n",
        "test_c.py": "import json\n",
    }
    tests = ["test_a.py::test_one", "test_a.py::test_two", "test_b.py::test_x", "test_c.py::test_x"]
    one, two, indirect, unrelated = map(nearness(before, after, texts, tests).get, tests)
    assert one > two > indirect > unrelated == 0


def test_many_test_files_leave_room_to_read_the_code_around_the_change():
    tests = {f"tests/{number}.{suffix}" for number in range(3000) for suffix in ("py", "txt")}
    others = [*(f"far/{number}.py" for number in range(3000)), "src/caller.py"]
    read = files_to_read(["src/changed.py"], [*sorted(tests), *others], tests)
    assert {"src/changed.py", "src/caller.py", "tests/0.py"} <= set(read)
    assert len(read) == 2001 and not any(path.endswith(".txt") for path in read)


def scoring(scores):
    return lambda functions: {function: scores.get(function, 0) for function in functions}


def test_the_many_cases_of_a_near_test_leave_room_for_other_tests():
    earlier = timed({f"a.py::near[{number}]": 0.1 for number in range(1000)} | {"b.py::further": 0.1})
    first, _ = Ranking(earlier, scoring({"a.py::near": 9, "b.py::further": 3}), [], {}).stages()
    assert first.keeps("b.py::further") and first.keeps("a.py::near[0]")
    assert first.seconds(earlier) == pytest.approx(3)


def test_the_first_stage_has_the_nearest_the_failed_and_the_new_tests():
    earlier = timed({"a.py::near": 2, "a.py::failed": 2, "b.py::old": 0.1, "c.py::slow": 96})
    ranking = Ranking(
        earlier,
        scoring({"a.py::near": 30, "c.py::slow": 30}),
        ["a.py::failed"],
        {"b.py": True, "b.py::old": False},
    )
    first, second = ranking.stages()
    tests = [*earlier.durations, "b.py::new"]
    assert list(filter(first.keeps, tests)) == ["a.py::near", "a.py::failed", "b.py::new"]
    assert list(filter(second.keeps, tests)) == ["b.py::old"]
