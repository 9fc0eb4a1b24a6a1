import pytest

from idkmesh.policy.verdicts.conflicts import added_conflict_markers

OURS, DIVIDER, THEIRS = "<" * 7 + " HEAD\n", "=" * 7 + "\n", ">" * 7 + " main\n"
CONFLICT = f"{OURS}a = 1\n{DIVIDER}a = 2\n{THEIRS}"


@pytest.mark.parametrize(
    "path, text, line",
    [
        ("a.py", CONFLICT, 1),
        ("README.md", f"Title\n{DIVIDER}{CONFLICT}".replace("\n", "\r\n"), 3),
        ("notes.txt", f"kept\n{THEIRS}", 2),
        ("notes.txt", f"kept\n{'|' * 7} 1a2b3c4\nold\n", 2),
        ("a.yaml", f"a: 1\n{DIVIDER}a: 2\n", 2),
        ("a.js", f"/*\n * one\n{DIVIDER} * two\n */\n", 3),
        ("README.md", f"A long title\n{DIVIDER}\n{'|' * 7}\n{'|' * 7} x |\n", None),
        ("a.rst", f"{DIVIDER}Changes\n{DIVIDER}\nVersion\n{'>' * 7}\n", None),
        ("a.py", f'"""\n{DIVIDER}Modules\n{DIVIDER}\nReturns\n{DIVIDER}"""\n', None),
        ("a.bin", f"\0\n{CONFLICT}", None),
    ],
)
def test_markers_are_told_from_headings(path, text, line):
    assert list(added_conflict_markers({}, {path: text})) == ([f"{path}:{line}"] if line else [])


def test_markers_that_were_there_may_stay_grow_or_move_but_excuse_no_other_file():
    before = {"sample.txt": CONFLICT}
    assert not list(added_conflict_markers(before, {"sample.txt": f"more\n{CONFLICT * 2}"}))
    assert not list(added_conflict_markers(before, {"moved.txt": CONFLICT}))
    assert list(added_conflict_markers(before, before | {"a.txt": CONFLICT})) == ["a.txt:1"]
