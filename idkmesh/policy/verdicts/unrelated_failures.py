"""Finds the base's failures that neither the task nor the change concerns. In doubt, a failure is concerned.

A candidate need not fix such failures, so they use up no attempts. Its verdict is then `inconclusive`, never `passed`.
"""

import posixpath
import re
from collections.abc import Collection, Mapping

from idkmesh.policy.verdicts.check_results import CheckResult, file_of, without_parameters
from idkmesh.policy.verdicts.classified_change import ClassifiedChange
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, PYTHON, is_test_file
from idkmesh.policy.verdicts.likely_tests import nearness

_CHECKS = (
    r"\b(tests?|specs?|checks?|suite|ci|build|pipeline|lint\w*|type ?check\w*|pytest|jest|vitest|mocha)\b"
)
_RED = r"\b(fail\w*|red|green|pass\w*|broken?|breaks?|flaky|errors?)\b"
_ABOUT_THE_CHECKS = re.compile(
    rf"(?i){_CHECKS}[^.\n]{{0,60}}{_RED}|{_RED}[^.\n]{{0,60}}{_CHECKS}"
    rf"|\b(fix|repair|unbreak)( \S+){{0,3}} {_CHECKS}|\b(failures?|regressions?)\b"
)
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_CALLED = re.compile(r"\b(\w{2,})\(")
_COMMON = frozenset(
    "test tests spec specs src lib the and for with without from that this when then not are has have should "  # noqa: SIM905
    "does can its into only all any mjs cjs tsx jsx".split()
)
_PROSE = re.compile(r"(?i)\.(md|rst|adoc)$|(^|/)(readme|changelog|changes|news|authors|licen[sc]e)(\.txt)?$")
# `nearness` gives at least this to a test whose file imports a changed module or uses a changed name.
_NEAR = 1


def _stems(text: str) -> set[str]:
    return {word[:5].rstrip("s") for word in map(str.lower, _WORD.findall(text)) if word not in _COMMON}


def not_in_task(
    task: str, check: str, command: str, failures: Collection[str], messages: Mapping[str, str]
) -> set[str]:
    """The failures whose name shares no word with the task, and whose message calls no function that the task names.

    Empty if the task asks to fix the checks in general, or is mostly in a script in which tests are not named.
    """
    letters = list(filter(str.isalpha, task))
    if 2 * sum(map(str.isascii, letters)) <= len(letters) or _ABOUT_THE_CHECKS.search(task):
        return set()
    words, names = _stems(task), set(re.findall(r"\w+", task)) - _COMMON

    def name_of(failure: str) -> str:
        path, _, rest = without_parameters(failure).partition("::")
        return f"{check} {command}" if failure == check else f"{posixpath.basename(path)} {rest}"

    return {
        failure
        for failure in failures
        if words.isdisjoint(_stems(name_of(failure)))
        and names.isdisjoint(_CALLED.findall(messages.get(failure, "")))
        and (failure == check or file_of(failure) not in task)
    }


def changes_only_prose(change: ClassifiedChange) -> bool:
    return all(map(_PROSE.search, change.files))


def not_in_change(
    change: ClassifiedChange, command: str, base: CheckResult, failures: set[str], texts: Mapping[str, str]
) -> set[str]:
    """The failures that nothing links to the changed files. `texts` holds the code and the failing tests."""
    names = {posixpath.basename(path) for path in change.files}

    def is_named(failure: str) -> bool:
        said = (command, base.messages.get(failure, base.output), texts.get(file_of(failure), ""))
        return file_of(failure) in change.files or any(name in text for name in names for text in said)

    unnamed = {failure for failure in failures if not is_named(failure)}
    if changes_only_prose(change):
        return unnamed
    # Only the imports of Python and JavaScript are followed. Any test may depend on data, settings or helpers.
    code = {path for path in change.files if not _PROSE.search(path)}
    helpers = {path for path in change.tests if not is_test_file(path)}
    if change.test_config or helpers or not all(path.endswith((*PYTHON, *JAVASCRIPT)) for path in code):
        return set()
    readable = {failure for failure in unnamed if file_of(failure) in texts}
    scores = nearness(*change.source_versions, texts, readable)
    return {failure for failure in readable if scores[failure] < _NEAR}
