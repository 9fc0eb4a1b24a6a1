"""When `approve --test-changes` is enough for a candidate."""

from collections.abc import Sequence

from idkmesh.domain.codes import Verdict
from idkmesh.domain.evidence import Concern, Ground
from idkmesh.policy.verdicts.classified_change import ClassifiedChange
from idkmesh.policy.verdicts.findings import TABLE

_ABOUT_TEST_EDITS = {Ground.EXPECTATIONS_CHANGED, Ground.NEEDS_OWN_EDITS, Ground.TESTS_REMOVED}


def doubts_only_test_edits(concerns: Sequence[Concern], change: ClassifiedChange) -> bool:
    """Whether edits to existing tests are the only reason why the candidate did not pass.

    A change to the test config, or a new file that affects other tests, does not count as such an edit.
    """
    doubts = {each.ground for each in concerns if TABLE[each.ground].verdict is not Verdict.PASSED}
    if doubts == {Ground.EXPECTATIONS_CHANGED}:
        return True
    edits_tests = bool(change.edited_tests or change.edited_inline)
    return bool(doubts) and doubts <= _ABOUT_TEST_EDITS and edits_tests and not change.test_config
