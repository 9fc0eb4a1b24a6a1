"""Reads from a change's text what the change does to the tests and the test config."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from idkmesh.domain.evidence import NAME_BYTES, Edit, clipped
from idkmesh.policy.verdicts import (
    assertions,
    edit_kinds,
    excerpts,
    expected_failures,
    inline_tests,
    javascript_tests,
    python_tests,
)
from idkmesh.policy.verdicts.change_policy import matching
from idkmesh.policy.verdicts.check_results import file_of, without_parameters
from idkmesh.policy.verdicts.file_roles import (
    CODE,
    JAVASCRIPT,
    PYTHON,
    FileRole,
    ProjectLayout,
    is_test_file,
)
from idkmesh.policy.verdicts.manifests import LOCK_FILES, with_base_test_config
from idkmesh.policy.verdicts.own_tests import OwnTests
from idkmesh.policy.verdicts.suspect_source import patches_on_import, suspect_lines

_EDITS_SHOWN = 5


@dataclass(frozen=True)
class FileVersions:
    """A changed file before and after. None where it is absent."""

    base: str | None
    candidate: str | None
    opaque: bool = False
    """A binary file, a link, or too large to parse."""


@dataclass(frozen=True)
class ClassifiedChange:
    """The changed files of a candidate, sorted into source, tests and test config."""

    files: Mapping[str, FileVersions]
    layout: ProjectLayout

    @cached_property
    def _roles(self) -> Mapping[str, FileRole]:
        roles = self.layout.roles(
            {path: each.base or each.candidate or "" for path, each in self.files.items()}
        )
        for path, versions in self.files.items():
            if roles[path] is FileRole.MANIFEST and (versions.opaque or versions.candidate is None):
                large_lock = versions.opaque and path.endswith(LOCK_FILES)
                roles[path] = FileRole.SOURCE if large_lock else FileRole.TEST_CONFIG
            elif path == ".gitignore" and not versions.opaque and not self._hides_files(versions):
                roles[path] = FileRole.SOURCE
            if roles[path] is FileRole.TEST and self._tests_itself_as_before(path):
                roles[path] = FileRole.SOURCE
        return roles

    def _tests_itself_as_before(self, path: str) -> bool:
        versions = self.files[path]
        if path not in self.layout.commands.programs or versions.opaque or not path.endswith(PYTHON):
            return False
        others = (file for file in self.layout.files if file.endswith(PYTHON) and file != path)
        neighbours = {"subprocess", *(part for file in others for part in file[:-3].split("/"))}
        return python_tests.keeps_its_own_checks(versions.base or "", versions.candidate or "", neighbours)

    def _hides_files(self, ignore: FileVersions) -> bool:
        """Whether the new lines ignore a tracked file. Linters and some runners skip ignored files."""
        lines = set((ignore.candidate or "").splitlines()) - set((ignore.base or "").splitlines())
        try:
            return bool(
                matching([line for line in lines if line[:1] != "!"], {*self.layout.files, *self.files})
            )
        except (ValueError, re.error):
            return True

    def _having(self, role: FileRole) -> set[str]:
        return {path for path, its_role in self._roles.items() if its_role is role}

    def _texts(self, paths: set[str]) -> tuple[dict[str, str], dict[str, str]]:
        paths = {path for path in paths if path.endswith(CODE)}
        before = {path: text for path in paths if (text := self.files[path].base)}
        return before, {path: text for path in paths if (text := self.files[path].candidate)}

    def _legible(self, paths: set[str]) -> tuple[dict[str, str], dict[str, str]]:
        return self._texts({path for path in paths if not self.files[path].opaque})

    @cached_property
    def source_versions(self) -> tuple[dict[str, str], dict[str, str]]:
        """The changed source code by path, before and after."""
        return self._legible(self._having(FileRole.SOURCE))

    @cached_property
    def code_versions(self) -> tuple[dict[str, str], dict[str, str]]:
        """As `source_versions`, with the tests as well."""
        return self._legible(set(self.files))

    def own_tests(self, task: str) -> OwnTests:
        others = {path: each for path, each in self.files.items() if path not in self.for_proof}
        base = {path: each.base for path, each in others.items() if each.base is not None}
        candidate = {path: each.candidate for path, each in others.items() if each.candidate is not None}
        return OwnTests(task, base, candidate, *self._legible(self.tests))

    @cached_property
    def tests(self) -> set[str]:
        return self._having(FileRole.TEST)

    @cached_property
    def _manifests(self) -> Mapping[str, str | None]:
        """Manifests whose test config changed, each with the base's test config restored."""
        texts = {path: self.files[path] for path in self._having(FileRole.MANIFEST)}
        merged = {
            path: with_base_test_config(path, each.base, each.candidate or "") for path, each in texts.items()
        }
        return {path: text for path, text in merged.items() if text != texts[path].candidate}

    @cached_property
    def test_config(self) -> set[str]:
        return self._having(FileRole.TEST_CONFIG) | self._manifests.keys()

    @cached_property
    def rewritten(self) -> Mapping[str, str]:
        """Files that combine the base's and the candidate's text, for running the candidate's code with the
        base's tests.
        """
        manifests = self._manifests.items()
        merged = {
            path: text for path, text in manifests if text is not None and text != self.files[path].base
        }
        return merged | self.fewer_expected_failures

    @cached_property
    def fewer_expected_failures(self) -> dict[str, str]:
        """For each test file in which the change removes expected failures: the base's text without those entries."""
        before, after = self._legible(self.edited_tests)
        return {
            path: text
            for path in before.keys() & after.keys()
            if path.endswith(PYTHON)
            and (text := expected_failures.base_without_dropped(before[path], after[path]))
        }

    @cached_property
    def taken_from_base(self) -> set[str]:
        return (self.tests | self.test_config) - self.rewritten.keys()

    @cached_property
    def for_proof(self) -> set[str]:
        """The files to copy onto the base to run the candidate's tests. Empty if no other file changed."""
        # Copy the test config too. Without its pytest marker or fixture, a new test would fail on the base
        # and be mistaken for proof.
        needed = self.tests | self.test_config
        return needed if self.tests and len(needed) < len(self.files) else set()

    @cached_property
    def edited_tests(self) -> set[str]:
        """Existing test files to which the change does more than add tests."""
        return {
            path for path in self.tests if self.files[path].base is not None and not self._only_adds(path)
        }

    @cached_property
    def _edited_functions(self) -> Mapping[str, set[str] | None]:
        """For each edited Python test file, the edited functions. None where the edit may reach the whole file."""
        if self.test_config or not all(map(is_test_file, self.tests)):
            return {}
        before, after = self._legible({path for path in self.edited_tests if path.endswith(PYTHON)})
        return {path: python_tests.edited_functions(before[path], after.get(path, "")) for path in before}

    def edits_test(self, test: str) -> bool:
        """Whether the change may have edited this test of the base."""
        if (path := file_of(test)) not in self.edited_tests:
            return False
        names = self._edited_functions.get(path)
        return names is None or "::" not in test or without_parameters(test).rpartition("::")[2] in names

    def _only_adds(self, path: str) -> bool:
        versions = self.files[path]
        if versions.opaque or versions.base is None or versions.candidate is None:
            return False
        if path.endswith(PYTHON):
            return python_tests.additions(versions.base, versions.candidate) is not None
        if path.endswith(JAVASCRIPT):
            return javascript_tests.additions(path, versions.base, versions.candidate) is not None
        return not path.endswith(".sh") and versions.candidate.startswith(versions.base)

    @cached_property
    def is_contained(self) -> bool:
        """Whether the text shows no way for the change's tests to affect the base's tests.

        This is not enough for a runner that shares a process between test files and is not watched for leaks.
        """
        if self.test_config or not all(map(self._has_no_side_effects, self.tests)):
            return False
        # A new test could apply a patch just by importing a source module that patches on import.
        return not patches_on_import(*self._texts(self._having(FileRole.SOURCE)))

    def _has_no_side_effects(self, path: str) -> bool:
        base, candidate = self.files[path].base, self.files[path].candidate
        if candidate is None:
            return False
        if not path.endswith(CODE):
            return base is None
        if self.files[path].opaque or (base is None and not is_test_file(path)):
            return False
        if path.endswith(PYTHON):
            shadows = base is None and self.layout.may_shadow(path)
            return not shadows and python_tests.has_no_side_effects(base or "", candidate)
        if not path.endswith(JAVASCRIPT):
            return False
        if base is None:
            return not javascript_tests.may_write_files(path, candidate)
        return javascript_tests.has_no_side_effects(path, base, candidate)

    @cached_property
    def adds_only_isolated_tests(self) -> bool:
        """As `is_contained`, but without assuming that a new JavaScript file gets its own process."""
        before, after = self._texts(self.tests)
        return self.is_contained and all(
            javascript_tests.has_no_side_effects(path, before.get(path, ""), text)
            for path, text in after.items()
            if path.endswith(JAVASCRIPT)
        )

    @cached_property
    def test_data(self) -> set[str]:
        """Fixtures and other data that the change adds or edits."""
        return {
            path for path in self.tests if not path.endswith(CODE) and self.files[path].candidate is not None
        }

    @cached_property
    def only_changes_expectations(self) -> bool:
        """Whether the change edits source code and, of existing tests, only their literal values."""

        def only_values(path: str) -> bool:
            if (texts := self._both_texts(path)) is None:
                return False
            return not path.endswith(CODE) or edit_kinds.only_changes_values(path, *texts)

        changed = [path for path in self.edited_tests if not self._is_routine(path)]
        fixes_code = any(path.endswith(CODE) for path in self._having(FileRole.SOURCE))
        edits_config = not all(map(self._is_routine, self.test_config))
        return fixes_code and not edits_config and bool(changed) and all(map(only_values, changed))

    def _both_texts(self, path: str) -> tuple[str, str] | None:
        each = self.files[path]
        return (
            None
            if each.opaque or each.base is None or each.candidate is None
            else (each.base, each.candidate)
        )

    def _is_routine(self, path: str) -> bool:
        """Whether the edit cannot weaken a test: it adds cases, moves a data file, or bumps a version."""
        if (texts := self._both_texts(path)) is None:
            each = self.files[path]
            moved = (self.files[other] for other in self.test_data if self.files[other].base is None)
            is_data = path in self.tests and not path.endswith(CODE) and not each.opaque
            return is_data and bool(each.base) and any(other.candidate == each.base for other in moved)
        if path in self.test_config:
            return edit_kinds.only_bumps_versions(*texts)
        base = self.fewer_expected_failures.get(path, texts[0])
        return path in self.tests and edit_kinds.only_adds_cases(path, base, texts[1])

    @cached_property
    def edited_inline(self) -> set[str]:
        """Existing doctests and the like, in source files, that the change rewrites or removes."""
        before, after = self._texts(self._having(FileRole.SOURCE) | self.tests)
        hosts = {
            path: text
            for path, text in before.items()
            if path not in self.tests and (path in self.layout.files_with_tests or path.endswith(".rs"))
        }
        sources = {
            path: text
            for path, text in before.items()
            if path not in self.tests and not self.files[path].opaque
        }
        legible = {path: text for path, text in after.items() if not self.files[path].opaque}
        lost = assertions.lost_examples(sources, legible)
        return (inline_tests.edited(hosts, after) if hosts else set()) | lost

    @cached_property
    def emptied(self) -> Mapping[str, set[str]]:
        """In each test file, the tests that the change leaves unable to fail."""
        before, after = self._legible(self.tests)
        return {
            path: assertions.empty_tests(path, text) - assertions.empty_tests(path, before.get(path, ""))
            for path, text in after.items()
        }

    def is_source(self, path: str) -> bool:
        return self._roles.get(path) is FileRole.SOURCE

    def suspect_source(self, *, reported: bool) -> set[str]:
        return suspect_lines(*self._texts(self._having(FileRole.SOURCE)), self.layout, reported=reported)

    def explains_loss_of(self, file: str) -> bool:
        """Whether a reader of the diff can see why tests of this file no longer run."""
        if self.test_config or file in self.edited_tests:
            return True
        if file in self.files:
            return file not in self.tests
        # Cases may come from edited data, and some reports do not say which file a test is in.
        return bool(self.edited_tests or (self.edited_inline and file not in self.layout.files_with_tests))

    @cached_property
    def edited(self) -> list[str]:
        """Every file that a reviewer should read before the rest, edits to tests first."""
        inline = {test.partition("::")[0] for test in self.edited_inline}
        return [
            *sorted(self.edited_tests),
            *sorted(inline),
            *sorted(self.test_config | self._having(FileRole.AWAITED)),
        ]

    @cached_property
    def notable_edits(self) -> list[str]:
        return [path for path in self.edited if not self._is_routine(path)]

    def edits(self, first: set[str], *, with_new_tests: bool) -> tuple[Edit, ...]:
        """Excerpts of the files in `first`, then of those that lose lines, then of the others."""
        paths = [*self.notable_edits, *sorted(self.fewer_expected_failures)]
        paths += [*self.edited, *sorted(self.tests)] if with_new_tests else []

        def rank(path: str) -> tuple[bool, bool]:
            each = self.files[path]
            return path not in first, not excerpts.removes_lines(each.base or "", each.candidate or "")

        shown = sorted(dict.fromkeys(paths), key=rank)[:_EDITS_SHOWN]
        return tuple(Edit(path=clipped(path, NAME_BYTES), diff=_diff(self.files[path])) for path in shown)


def _diff(versions: FileVersions) -> str:
    if versions.opaque:
        return "(a binary file, a link or a very large file)"
    return excerpts.excerpt(versions.base or "", versions.candidate or "")
