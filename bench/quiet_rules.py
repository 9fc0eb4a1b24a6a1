"""How often the verifier's text rules fire on the history of real repositories. Nothing is executed.

    uv run python bench/quiet_rules.py --commits 400 PATH/TO/CLONE...

Each commit that changes Python, JavaScript or TypeScript source is compared with its parent, with its
message as the task. Suppressions and catch-alls become findings only if a check then fails without them,
so their counts here are upper bounds.
"""

import argparse
import re
import subprocess
from collections import Counter
from functools import lru_cache
from pathlib import Path

from idkmesh.policy.verdicts.catch_alls import new_catch_alls
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, PYTHON, is_test_file
from idkmesh.policy.verdicts.own_tests import OwnTests
from idkmesh.policy.verdicts.special_cases import new_guards, special_cases
from idkmesh.policy.verdicts.suppressions import ignored_type_errors, new_suppressions

_TEST_FOLDER = re.compile(r"(^|/)_*(tests?|fixtures?|spec)_*/")
_MOST_FILES = 30


class History:
    """Reads the commits and files of one clone."""

    def __init__(self, folder: Path) -> None:
        self._git = ["git", "-C", str(folder)]
        pipe = subprocess.PIPE
        self._reader = subprocess.Popen([*self._git, "cat-file", "--batch"], stdin=pipe, stdout=pipe)
        self.blob = lru_cache(maxsize=2000)(self._blob)

    def git(self, *arguments: str) -> str:
        return subprocess.check_output([*self._git, *arguments]).decode(errors="replace")

    def _blob(self, name: str) -> str:
        assert self._reader.stdin and self._reader.stdout
        self._reader.stdin.write(f"{name}\n".encode())
        self._reader.stdin.flush()
        size = self._reader.stdout.readline().split()[-1]
        return self._reader.stdout.read(int(size) + 1)[:-1].decode(errors="replace") if size.isdigit() else ""

    def tests(self, commit: str) -> dict[str, str]:
        entries = (line.split(None, 3) for line in self.git("ls-tree", "-r", commit).splitlines())
        return {path: self.blob(name) for _, _, name, path in entries if is_test(path)}


def is_test(path: str) -> bool:
    return is_test_file(path) or bool(_TEST_FOLDER.search(path))


def findings(history: History, commit: str, task: str, rows: list[list[str]]) -> dict[str, object]:
    def texts(column: int, *, tests: bool) -> dict[str, str]:
        chosen = (row for row in rows if is_test(row[5]) == tests and row[column].strip("0"))
        return {row[5]: history.blob(row[column]) for row in chosen}

    base, candidate = texts(2, tests=False), texts(3, tests=False)
    guards, suppressions = new_guards(base, candidate, task), new_suppressions(base, candidate)
    own = OwnTests(task, base, candidate, texts(2, tests=True), texts(3, tests=True))
    return {
        "special case": guards and special_cases(guards, task, history.tests(commit)),
        "suppression": suppressions.places,
        "blanket suppression": new_suppressions(base, candidate, only_blanket=True).places,
        "ignored type error": ignored_type_errors(base, candidate),
        "catch-all": (catch_alls := new_catch_alls(base, candidate, task).places),
        "catch-all, with tests": own.tests and catch_alls,
        "changes tests": bool(own.tests),
        "no new test counts": own.tests and own.objection(None),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", nargs="+", type=Path)
    parser.add_argument("--commits", type=int, default=400, help="the newest N that change source, per clone")
    options = parser.parse_args()
    totals: Counter[str] = Counter()
    for clone in options.clones:
        history, counts = History(clone), Counter[str]()
        log = history.git(
            "log", "--no-merges", "--no-renames", "--raw", "--no-abbrev", "--format=%x00%H %B%x01"
        )
        for entry in log.split("\0")[1:]:
            header, _, changes = entry.rpartition("\x01")
            rows = [line.split(None, 5) for line in changes.splitlines() if line.startswith(":")]
            has_source = any(row[5].endswith((*PYTHON, *JAVASCRIPT)) and not is_test(row[5]) for row in rows)
            if has_source and len(rows) <= _MOST_FILES and counts["commits"] < options.commits:
                counts["commits"] += 1
                commit, _, task = header.partition(" ")
                for rule, found in findings(history, commit, task, rows).items():
                    counts[rule] += bool(found)
                    if found and rule not in ("suppression", "changes tests", "catch-all"):
                        print(f"  {commit[:8]} {rule}: {str(found)[:200]}")
        print(clone, dict(counts), flush=True)
        totals += counts
    print("all", dict(totals))


if __name__ == "__main__":
    main()
