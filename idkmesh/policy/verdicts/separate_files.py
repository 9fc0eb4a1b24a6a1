"""Shortens the run with the base's tests, for a runner that gives each test file its own process.

The test files that a change leaves alone then end as they did in the candidate's own run.
"""

from collections.abc import Collection

from idkmesh.policy.verdicts.check_results import CheckResult, Comparison
from idkmesh.policy.verdicts.classified_change import ClassifiedChange
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, is_test_file
from idkmesh.policy.verdicts.javascript_tests import may_write_files


def files_to_run_again(change: ClassifiedChange, seen: Comparison) -> set[str] | None:
    """The base's test files that the change edits or makes pass. None if its tests may affect the other files.

    The caller has to make sure that no file imports a changed one, and that the tests share no service.
    """
    base, own = seen.base, seen.after
    if change.test_config or seen.intrusions or seen.check in base.red(seen.check):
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
    return (change.tests | _files(own, seen.fixed)) & base.isolated


def as_a_whole_run(part: CheckResult, own: CheckResult, replaced: Collection[str]) -> CheckResult | None:
    """`part` with the candidate's own outcomes for all but the `replaced` files. None if a whole run has to decide."""
    if not part.tests or part.broke_off or part.stopped_by or not _files(part, part.tests) <= {*replaced}:
        return None
    others = {
        test: each for test, each in (own.tests or {}).items() if own.selectable_name(test) not in replaced
    }
    return part.model_copy(update={"tests": others | part.tests, "partial": False})


def _files(run: CheckResult, tests: Collection[str]) -> set[str]:
    return set(map(run.selectable_name, tests))
