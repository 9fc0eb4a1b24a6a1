import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idkmesh.domain.evidence import shortened
from idkmesh.policy.verdicts.excerpts import EXCERPT_BYTES, excerpt
from idkmesh.policy.verdicts.feedback import failure_excerpt, feedback
from tests.policy.verdicts.test_change import change

OLD, NEW = "    assert add(2, 3) == 5", "    assert add(2, 3) == 6"


def many(first, count):
    return "".join(
        f"def test_{n}():\n    assert add({n}, 1) == {n + 1}\n\n" for n in range(first, first + count)
    )


def file(line, before="", after=""):
    return f"{before}def test_add():\n{line}\n\n{after}"


@pytest.mark.parametrize("count", [22, 400, 4000])
def test_a_changed_assertion_comes_before_the_added_tests_around_it(count):
    lines = excerpt(file(OLD), file(NEW, many(100, count), many(9000, count))).split("\n")
    assert lines[:2] == [f"-{OLD}", f"+{NEW}"]
    assert lines[-1].startswith("… cut: ") and "added lines are not shown" in lines[-1]


def test_a_changed_assertion_comes_before_reformatted_and_removed_lines():
    filler, comments = many(100, 60), "# A comment.\n" * 300
    shown = excerpt(file(OLD, comments + filler), file(NEW, filler.replace("    ", "\t")))
    assert shown.startswith(f"-{OLD}\n+{NEW}\n-# A comment.")


def test_a_change_far_down_a_long_file_is_shown():
    filler = many(100, 3000)
    assert excerpt(file(OLD, filler), file(NEW, "import os\n" + filler)).startswith(f"-{OLD}\n+{NEW}")


def test_a_long_line_is_shown_where_it_differs():
    row = "TABLE = [" + "1, " * 900 + "{}, " + "2, " * 900 + "]"
    removed, added, _ = excerpt(row.format(555), row.format(777)).split("\n")
    assert "555" in removed and "777" in added


def test_an_added_skip_comes_before_added_tests():
    assert excerpt(file(OLD), file(OLD, many(100, 90) + "@pytest.mark.skip\n")).startswith(
        "+@pytest.mark.skip"
    )


def test_a_diff_that_fits_is_whole():
    assert excerpt(file(OLD), file(NEW)) == f" def test_add():\n-{OLD}\n+{NEW}\n "


def test_files_that_lose_lines_get_an_excerpt_first():
    edits = {f"tests/test_{n}.py": "def test(): ..." for n in range(9)} | {
        "tools/verify.py": "#",
        "helpers.py": "",
    }
    assert change(edits).edits(set(), with_new_tests=True)[0].path == "helpers.py"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(*[st.lists(st.sampled_from(["", "-- a", "é" * 700, "assert x", "\0", "@@"]), max_size=30)] * 2)
def test_an_excerpt_stays_within_its_size(old, new):
    assert len(excerpt("\n".join(old), "\n".join(new)).encode()) <= EXCERPT_BYTES


def test_every_cut_of_output_says_so():
    quiet = "".join(f"line {n}\n" for n in range(1000))
    for text in (quiet, f"an error\n{quiet}"):
        for part in (failure_excerpt(text, 500), shortened(text, 500)):
            assert " cut\n" in part and len(part.encode()) <= 500
    assert feedback([], {str(n): f"output {n}" for n in range(9)}).endswith("3 more failures is cut")
