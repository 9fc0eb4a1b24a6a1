"""Which of the files that a test writer added are its acceptance tests."""

import re
from collections.abc import Iterable

from idkmesh.domain.acceptance import MAX_FILES, checked_path
from idkmesh.policy.verdicts.file_roles import is_test_file

_SUPPORT = re.compile(
    r"(^|/)(_*(tests?|testing|specs?|e2e|checks?|acceptance|fixtures?|test[_-]?data|\w+[_-]tests?|tests?[_-]\w+)_*/"
    r"|conftest\.py$)"
)


def acceptance_paths(added: Iterable[str]) -> list[str]:
    """The test files, then their helpers and data.

    Other files are left out, since product code from the writer would replace the candidate's. If no file has
    a usual name, the project may have its own convention, so all are kept for the verifier to screen.
    """
    paths = sorted(filter(_is_valid, added), key=lambda path: (not is_test_file(path), path))
    return ([path for path in paths if is_test_file(path) or _SUPPORT.search(path)] or paths)[:MAX_FILES]


def beside(path: str) -> str:
    """Another path for a test file, in the same folder, that a runner collects by the same pattern."""
    return re.sub(r"([._-](test|spec)s?)?(\.\w+)?$", r"_acceptance\g<0>", path, count=1)


def _is_valid(path: str) -> bool:
    try:
        checked_path(path)
    except ValueError:
        return False
    return True
