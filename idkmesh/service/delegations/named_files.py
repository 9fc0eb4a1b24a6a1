"""Finds files on this machine that a task names, but that its agent will not have."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from idkmesh.domain.text import one_line
from idkmesh.domain.work import WorkUnit
from idkmesh.execution.git.process import split_records
from idkmesh.service.delegations.tasks import PinnedSource

# Text in quotes, or else a word, in which a backslash escapes a space as it does in a path dropped on a terminal.
_QUOTED = re.compile(r"""(['"`])([^'"`\n]{1,500})\1""")
_WORD = re.compile(r"""(?:\\ |[^\s'"`()\[\]<>,;]){1,500}""")
_SYSTEM_FOLDERS = ("/usr/", "/bin/", "/lib/", "/etc/", "/proc/", "/dev/", "/sys/")
_MAX_PATHS = 500
_LISTED = 5


def _paths_in(text: str) -> list[str]:
    words = [found[2] for found in _QUOTED.finditer(text)] + _WORD.findall(text)
    plain = (unquote(w[7:]) if w.startswith("file://") else w.replace("\\ ", " ") for w in words)
    paths = (re.sub(r"(:\d+)*[.:!?]*$", "", word) for word in plain)
    return list(dict.fromkeys(path for path in paths if "/" in path or "." in path))[:_MAX_PATHS]


async def warnings(work: WorkUnit, pinned: PinnedSource, folder: Path) -> list[str]:
    """A warning that names those files. For a caller on this machine only, since it shows which files exist."""
    root, given = pinned.repository.root.resolve(), {each.name for each in work.attachments}
    hidden = {file.path for file in pinned.acceptance.files} if pinned.acceptance else set()
    outside, inside = [], {}
    for typed in _paths_in(work.text):
        path = os.path.join(folder, os.path.expanduser(typed))  # noqa: PTH111, PTH118 - these never raise
        if typed.startswith(_SYSTEM_FOLDERS) or not os.path.isfile(path) or Path(path).name in given:  # noqa: PTH113
            continue
        if not (place := Path(path).parent.resolve() / Path(path).name).is_relative_to(root):
            outside.append(typed)
        elif (name := place.relative_to(root).as_posix()) not in hidden:
            inside[name] = typed
    if inside:
        git = pinned.repository.git.with_env(GIT_LITERAL_PATHSPECS="1")
        asked = (
            ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
            if pinned.source.is_uncommitted
            else ("ls-tree", "-z", "--name-only", pinned.source.base)
        )
        present = set(split_records(await git(*asked, "--", *inside)))
        outside += [typed for name, typed in inside.items() if name not in present]
    if not outside:
        return []
    names = ", ".join(one_line(name, 200) for name in outside[:_LISTED])
    more = f" and {len(outside) - _LISTED} more" * (len(outside) > _LISTED)
    return [f"The task names {names}{more}, which the agent will not have. --attach gives it a file."]
