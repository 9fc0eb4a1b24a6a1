"""Picks the source file that a project's tests most probably load."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from idkmesh.policy.verdicts.file_roles import CODE, FileRole, ProjectLayout, module_name

_NOT_THE_PRODUCT = re.compile(
    r"(?i)(^|/)(\.[^/]*|bench\w*|demos?|docs?|examples?|samples?|fuzz\w*|vendor|third_?party|dist|website)/"
    r"|\.(sh|d\.[cm]?ts)$|(^|/)(\.[^/]*|[^/]*\.config\.\w+|\w*(file|bench\w*)\.[cm]?js|(package|module)-info\.java)$"
)
_ENTRY_POINT = re.compile(r"(src/|lib/)?(index\.\w+|lib\.rs|\w+/__init__\.py)")


def source_files(layout: ProjectLayout) -> list[str]:
    code = (path for path in layout.files if path.endswith(CODE) and not _NOT_THE_PRODUCT.search(path))
    roles = layout.roles(dict.fromkeys(code, ""))
    sources = (path for path, role in roles.items() if role is FileRole.SOURCE)
    return sorted(sources, key=lambda path: (path.count("/"), path))


def most_central(sizes: Mapping[str, int], tests: Iterable[str]) -> str:
    """The package's entry point if the tests name it, or else the file that the most tests name, or the largest."""
    mentions = Counter(word for text in tests for word in set(re.findall(r"\w+", text)))

    def rank(path: str) -> tuple[bool, int, int]:
        count = mentions[module_name(path)]
        is_entry = bool(_ENTRY_POINT.fullmatch(path)) and (count > 0 or not path.endswith(".py"))
        return is_entry, count, sizes[path]

    return max(sizes, key=rank)
