"""Reading and storing the acceptance tests that a person gives with a task."""

import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from idkmesh.domain.acceptance import MAX_FILE_BYTES, MAX_FILES, AcceptanceFile, AcceptanceTests, checked_path
from idkmesh.domain.errors import UsageError
from idkmesh.domain.text import one_line
from idkmesh.execution.git import Repository
from idkmesh.execution.git.process import split_records
from idkmesh.store.artifacts import Artifacts


def _refusal(name: object, why: str) -> UsageError:
    return UsageError(f"{one_line(str(name), 200) or 'An empty path'} cannot be an acceptance test: {why}.")


def read_files(root: Path, files: Iterable[Path]) -> dict[str, bytes]:
    """The contents of the files of `--accept`, by their paths from `root`, the top of the work tree."""
    contents = {}
    for file in files:
        try:
            place = Path(os.path.realpath(file.absolute().parent), file.name)
            mode = place.lstat().st_mode
            if stat.S_ISLNK(mode):
                raise _refusal(file, "it is a symbolic link. Name a real file in the repository")
            if not stat.S_ISREG(mode):
                raise _refusal(file, "it is not a regular file. Give --accept once for each test file")
            if not place.is_relative_to(root.resolve()):
                raise _refusal(file, f"it is outside {root}. Put it where the checks look for tests")
            with place.open("rb") as opened:
                contents[place.relative_to(root.resolve()).as_posix()] = opened.read(MAX_FILE_BYTES + 1)
        except FileNotFoundError:
            raise _refusal(file, f"there is no such file. The path starts from {Path.cwd()}") from None
        except OSError as error:
            raise _refusal(file, f"it cannot be read ({error.strerror})") from None
    return contents


def by_path(files: Iterable[tuple[str, str]]) -> dict[str, bytes]:
    """The contents of files that a person typed or sent, given as pairs of a path and a text."""
    contents: dict[str, bytes] = {}
    for typed, text in files:
        if (path := typed.strip().removeprefix("./")) in contents:
            raise _refusal(path, "it is given twice. Give each file once")
        contents[path] = text.encode(errors="replace")
    return contents


async def store(
    artifacts: Artifacts, repository: Repository, base: str, contents: Mapping[str, bytes]
) -> AcceptanceTests | None:
    """Checks the files against the limits and the base, and puts them in the artifact store."""
    if not contents:
        return None
    if len(contents) > MAX_FILES:
        raise UsageError(
            f"A task takes at most {MAX_FILES} acceptance files, not {len(contents)}. Join some."
        )
    for path, content in contents.items():
        try:
            checked_path(path)
        except ValueError as error:
            raise _refusal(path, str(error)) from None
        if len(content) > MAX_FILE_BYTES:
            raise _refusal(path, f"it is over the limit of {MAX_FILE_BYTES // 1024} KB. Split it")
        if not content.strip() and not path.endswith("__init__.py"):
            raise _refusal(path, "it is empty. Write the test first")
    await _require_free_paths(repository, base, contents)
    files = (AcceptanceFile(path=path, digest=artifacts.put(contents[path])) for path in sorted(contents))
    return AcceptanceTests(author="person", files=tuple(files))


async def _require_free_paths(repository: Repository, base: str, paths: Iterable[str]) -> None:
    folders = {path: [str(folder) for folder in PurePosixPath(path).parents][:-1] for path in paths}
    wanted = sorted({*folders, *(folder for each in folders.values() for folder in each)})
    git = repository.git.with_env(GIT_LITERAL_PATHSPECS="1")
    listing = split_records(await git("ls-tree", "-t", "-z", "--full-tree", base, "--", *wanted))
    kinds = {line.partition("\t")[2]: line.split()[1] for line in listing}
    for path, parents in folders.items():
        if path in kinds:
            raise _refusal(
                path, "the base has it, so the agent would see it. Put the test in a new, uncommitted file"
            )
        if blocked := next((f for f in parents if f in folders or kinds.get(f, "tree") != "tree"), None):
            raise _refusal(path, f"{blocked} is a file, a link or a submodule. Put it in an ordinary folder")
