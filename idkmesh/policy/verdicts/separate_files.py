"""Shortens the run with the base's tests, for a runner that gives each test file its own process.

The test files that a change leaves alone then end as they did in the candidate's own run.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePosixPath

from idkmesh.policy.verdicts.check_results import CheckResult, Comparison
from idkmesh.policy.verdicts.classified_change import ClassifiedChange
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, is_test_file
from idkmesh.policy.verdicts.javascript_tests import may_write_files


def files_to_run_again(change: ClassifiedChange, seen: Comparison) -> set[str] | None:
    """The base's test files that the change edits or makes pass. None if its tests may affect the other files.

    The caller has to make sure that no file imports a changed one, and that the tests share no service.
    """
    base, own = seen.base, seen.after
    if change.test_config or seen.intrusions or own.runs_in_turn or seen.check in base.red(seen.check):
        return None
    if not all(run.tests and run.runners == 1 and not run.broke_off for run in (base, own)):
        return None
    if not (_files(base, base.tests or ()) <= base.isolated and _files(own, seen.gone) <= change.tests):
        return None
    for path in change.tests:
        versions = change.files[path]
        if versions.opaque or not (path.endswith(JAVASCRIPT) and is_test_file(path)):
            return None
        for text, run in ((versions.base, base), (versions.candidate, own)):
            if text is not None and (path not in run.isolated or may_write_files(path, text)):
                return None
    # A changed test could also reach the disk through the changed source.
    sources = change.source_versions[1].items()
    if any(path.endswith(JAVASCRIPT) and may_write_files(path, text) for path, text in sources):
        return None
    return (change.tests | _files(own, seen.fixed)) & base.isolated


def import_pattern(path: str) -> str:
    """An extended regular expression that finds the file's name at the end of a string, as in an import."""
    stem = re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", PurePosixPath(path).stem)
    return rf"{stem}(\.[a-z]+)?['\"`?]"


def as_a_whole_run(change: ClassifiedChange, part: Comparison, own: CheckResult) -> CheckResult | None:
    """The passing run of some files, with the candidate's own outcomes for the others. None if tests are missing."""
    run = part.after
    if not run.tests or run.broke_off or not _files(run, run.tests) <= run.isolated:
        return None
    replaced = change.tests | run.isolated
    others = {
        test: each for test, each in (own.tests or {}).items() if own.selectable_name(test) not in replaced
    }
    whole = run.model_copy(update={"tests": others | run.tests, "partial": False})
    return None if replace(part, after=whole).gone else whole


def _files(run: CheckResult, tests: Collection[str]) -> set[str]:
    return set(map(run.selectable_name, tests))
