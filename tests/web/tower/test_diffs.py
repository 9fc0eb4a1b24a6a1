import html
import re
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from idkmesh.domain.text import escape_controls
from idkmesh.web.tower.diffs import LONGEST_ROW, PIECE_ROWS, Row, files_of, rows_of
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
    markup = re.sub(r'<i class="\w">|</i>', "", coloured(f"a.{ending}", text))
    assert "<" not in markup and html.unescape(markup) == escape_controls(text)
