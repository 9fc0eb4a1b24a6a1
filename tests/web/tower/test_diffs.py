import html
import random
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.web.tower.diffs import LONGEST_ROW, PIECE_ROWS, Row, files_of, rows_in_gap, rows_of
from idkmesh.web.tower.highlight import _LANGUAGES, highlighted
from tests.support.repos import commit_files, make_repo

NUMBERS = "".join(f"{number}\n" for number in range(1, 1001))


def patch_of(repo):
    patch = repo.parent / "patch"
    command = ["git", "-c", "core.quotePath=false", "diff-tree", "-p", "-M", "--binary", "HEAD^", "HEAD"]
    patch.write_bytes(subprocess.run(command, cwd=repo, check=True, capture_output=True).stdout)
    return patch


def test_every_kind_of_change_is_named(tmp_path):
    repo = make_repo(
        tmp_path / "repo", {"old name": NUMBERS, "gone": "x\n", "run.sh": "a\n", "b/c b/d": "1\n"}
    )
    (repo / "old name").rename(repo / 'new "námé"')
    (repo / "gone").unlink()
    (repo / "run.sh").chmod(0o755)
    (repo / "link").symlink_to("run.sh")
    commit_files(repo, {"tab\there": "y", "logo.png": b"\0\1", "empty": "", "b/c b/d": "2\n"})
    found = {f.path: (f.status, f.old_path, f.notes, f.added, f.deleted) for f in files_of(patch_of(repo))}
    assert found == {
        "b/c b/d": ("modified", None, [], 1, 1),
        "empty": ("added", None, [], 0, 0),
        "gone": ("deleted", None, [], 0, 1),
        "link": ("added", None, ["symbolic link"], 1, 0),
        "logo.png": ("added", None, ["binary"], 0, 0),
        'new "námé"': ("renamed", "old name", [], 0, 0),
        "run.sh": ("modified", None, ["now executable"], 0, 0),
        "tab\there": ("added", None, [], 1, 0),
    }


def test_line_numbers_hold_across_pieces_and_lines_that_look_like_headers(tmp_path):
    old = [*NUMBERS.split(), "-- a/x"]
    new = [line for line in old[:-1] if int(line) % 9] + [
        "++ b/x",
        "diff --git a/y b/y",
        "@@ -1 +1 @@",
        "a\rb",
    ]
    repo = make_repo(tmp_path / "repo", {"a": "\n".join(old) + "\n"})
    commit_files(repo, {"a": "\n".join(new)})
    (file,) = files_of(patch := patch_of(repo))
    rows = [row for piece in file.pieces for row in rows_of(patch, piece)]
    assert len(file.pieces) > 2 and all(piece.rows <= PIECE_ROWS for piece in file.pieces)
    assert all(old[row.old - 1] == row.text for row in rows if row.old)
    assert all(new[row.new - 1] == row.text for row in rows if row.new)
    assert [row.text for row in rows if row.kind == "added"] == new[-4:] and rows[-1].kind == "remark"


def test_a_very_long_line_says_how_much_is_left_out(tmp_path):
    repo = make_repo(tmp_path / "repo", {"a": ""})
    commit_files(repo, {"a": b"\xff" + b"x" * 100_000 + b"\n"})
    (file,) = files_of(patch := patch_of(repo))
    row = list(rows_of(patch, file.pieces[0]))[-1]
    assert row.text.startswith("\\xffx") and (len(row.text), row.left_out) == (
        LONGEST_ROW,
        100_004 - LONGEST_ROW,
    )


def test_a_change_of_line_ends_alone_can_be_seen(tmp_path):
    repo = make_repo(tmp_path / "repo", {"a": "x\r\n"})
    commit_files(repo, {"a": "x\n"})
    (file,) = files_of(patch := patch_of(repo))
    assert [(row.text, row.crlf) for row in rows_of(patch, file.pieces[0])][1:] == [("x", True), ("x", False)]


def coloured(path, text):
    return next(highlighted(path, [Row("added", None, 1, text)]))[1]


def test_code_gets_colours():
    assert coloured("src/a.py", "def f(): pass").startswith('<i class="k">def</i> <i class="f">f</i>')


@given(st.sampled_from(sorted(_LANGUAGES)), st.text("<>&\"'/*#\\ \tab1=\ufeff\u202e\x1b\r", max_size=30))
def test_colours_never_change_the_text(ending, text):
    markup = re.sub(r'<i class="\w">|</?[iu]>', "", coloured(f"a.{ending}", text))
    assert "<" not in markup and html.unescape(markup) == "".join(
        c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text
    )


@pytest.mark.parametrize(
    ("old", "new", "marked"),
    [
        (["total = price * 2"], ["total = cost * 2"], [["price"], ["cost"]]),
        (["f(a)"], ["# A comment", "f(a, b)"], [[], [], [", b"]]),
        (["import os"], ["return 12 + size"], [[], []]),
        (["is_ok = 1 + 2 + 3"], ["is_ok\u200b = 1 + 2 + 3"], [[], ["<u>\\u200b</u>"]]),
    ],
)
def test_changed_words_stand_out_only_in_lines_that_are_alike(old, new, marked):
    rows = [Row("deleted", 1, None, text) for text in old] + [Row("added", None, 1, text) for text in new]
    assert [re.findall("<b>(.*?)</b>", code) for _, code in highlighted("a.txt", rows)] == marked


def test_an_emoji_is_left_alone_and_names_in_hebrew_keep_their_order_in_code():
    assert coloured("a.md", "\u2764\ufe0f a\ufe0f") == "\u2764\ufe0f a<u>\\ufe0f</u>"
    assert re.findall("<bdi>(.*?)</bdi>", coloured("a.py", "f(אב, גד)  # אב, גד")) == ["אב", "גד", "אב, גד"]


def test_binary_files_have_their_sizes(tmp_path):
    noise = b"\0" + random.Random(1).randbytes(70_000)
    repo = make_repo(tmp_path / "repo", {"grown": noise, "gone": b"\0gone"})
    (repo / "gone").unlink()
    commit_files(repo, {"grown": noise + NUMBERS.encode(), "new": b"\0\1"})
    patch = patch_of(repo)
    assert b"\ndelta " in patch.read_bytes()
    sizes = {file.path: file.sizes for file in files_of(patch)}
    assert sizes == {"gone": [5], "grown": [70_001, 70_001 + len(NUMBERS)], "new": [2]}


def test_the_gaps_hold_exactly_the_lines_that_the_hunks_leave_out(tmp_path):
    old = NUMBERS.split()
    new = [line for line in old if int(line) % 13 or not 30 < int(line) < 900]
    repo = make_repo(tmp_path / "repo", {"0": "x\n", "a": NUMBERS})
    commit_files(repo, {"0": "y\n", "a": "\n".join(new) + "\n"})

    def expanded(rows):
        for row in rows:
            yield from expanded(rows_in_gap(new, row.gap, *row.gap.offers()[0][1:])) if row.gap else [row]

    file = files_of(patch := patch_of(repo))[1]
    rows = list(expanded(row for piece in file.pieces for row in rows_of(patch, piece)))
    assert [(row.old, row.text) for row in rows if row.old] == list(enumerate(old, 1))
    assert [(row.new, row.text) for row in rows if row.new] == list(enumerate(new, 1))
