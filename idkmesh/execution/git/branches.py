"""Creates a candidate's branch in the user's repository, and checks whether the candidate merges or was merged."""

from contextlib import suppress

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import Refused
from idkmesh.execution.git import lfs
from idkmesh.execution.git.diffs import raw_changes
from idkmesh.execution.git.listing import list_commit
from idkmesh.execution.git.names import original, printable
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import Git, GitFailed, lines, split_records
from idkmesh.execution.git.repository import Repository
from idkmesh.util.disk import in_thread, read_words

_MAX_PATHS_COMPARED = 50


async def create_branch(
    objects: Objects, repository: Repository, name: str, commit: str, replaces: str | None = None
) -> None:
    ref = f"refs/heads/{original(name)}"
    if "\0" in ref or (await repository.git.run("check-ref-format", ref, ok=(0, 1)))[0]:
        raise Refused(
            f"{name!r} is not a valid branch name. Choose another.", FailureCode.CONFIGURATION_ERROR
        )
    tips = await repository.branch_tips()
    if tips.get(name) == replaces:
        await send_commit(objects, repository, commit)
        try:
            await _create_ref(repository, ref, commit, replaces or "")
            return
        except GitFailed as error:
            tips = await repository.branch_tips()
            if tips.get(name) == replaces:
                raise Refused(
                    f"The branch {name} cannot be made ({error.detail}). Fix that, then try again.",
                    FailureCode.CONFLICT,
                ) from None
    if tips.get(name) != commit:
        raise Refused(
            f"The branch {name} exists and points at another commit. "
            "Rename or delete it and retry, or approve it with another branch name.",
            FailureCode.CONFLICT,
        )


async def send_commit(objects: Objects, repository: Repository, commit: str) -> None:
    """Copy into the user's repository the commit's objects that none of the user's refs reaches."""
    listing = await list_commit(objects, commit)
    if listing.lfs:
        store = await lfs.store_of(repository, repository.git_dir)
        await in_thread(lfs.copy, listing.lfs.values(), objects.lfs, store)
    known = (await repository.git("rev-parse", "--all", "HEAD", ok=(0, 128))).decode().split()
    revisions = lines([commit, *{f"^{each}" for each in known if each != "HEAD"}])
    git = await _with_user_objects(objects, repository)
    with objects.scratch() as scratch:
        with (scratch / "list").open("wb") as listed:
            options = ("--objects", "--missing=allow-any", "--ignore-missing", "--stdin")
            await git("rev-list", *options, stdin=revisions, stdout=listed)
        with (scratch / "pack").open("wb") as pack:
            await git(
                "pack-objects", "--quiet", "--window=0", "--stdout", stdin=scratch / "list", stdout=pack
            )
        await repository.git("unpack-objects", "-q", stdin=scratch / "pack")


async def _create_ref(repository: Repository, ref: str, commit: str, old: str) -> None:
    git = repository.git.with_config("core.filesRefLockTimeout=1000")
    create = ("update-ref", "--no-deref", "-m", "idkmesh: approved", ref, commit, old)
    try:
        await git(*create)
    except GitFailed:
        # A killed attempt may have left the ref's lock file. Git has already waited a second for the lock, so remove
        # the file and retry, but only if the file is empty or names this commit.
        lock = repository.git_dir / f"{ref}.lock"
        if not lock.is_file() or read_words(lock) not in ([], [commit]):
            raise
        lock.unlink(missing_ok=True)
        await git(*create)


async def _with_user_objects(objects: Objects, repository: Repository) -> Git:
    """The mirror's git, with the user's objects as an alternate. Use it only for commands that write no object."""
    await objects.add_shallow(read_words(repository.git_dir / "shallow"))
    return objects.writing_to(objects.private, reading=[repository.git_dir / "objects"])


async def missing_from(
    objects: Objects, repository: Repository, tip: str, commit: str
) -> tuple[list[str], list[str]]:
    """One line for each commit that `commit` reaches and `tip` does not, and the paths that those commits change."""
    git, span = await _with_user_objects(objects, repository), (commit, f"^{tip}", "--")
    commits = split_records(await git("log", "-z", "--format=%h %s", *span))
    paths = (
        split_records(await git("log", "-z", "--format=", "--name-only", "--no-renames", *span))
        if commits
        else []
    )
    return list(map(printable, commits)), sorted(map(printable, set(paths) - {""}))


async def is_unrelated(objects: Objects, repository: Repository, commit: str) -> bool:
    """Whether the commit shares no history with the repository.

    False for a shallow clone, whose history is too incomplete to tell.
    """
    if (repository.git_dir / "shallow").exists():
        return False
    tips = set((await repository.git("rev-parse", "--all", "HEAD", ok=(0, 128))).decode().split()) - {"HEAD"}
    git, revisions = (
        await _with_user_objects(objects, repository),
        lines([commit, *(f"^{tip}" for tip in tips)]),
    )
    walked = await git("rev-list", "--boundary", "--ignore-missing", "--stdin", stdin=revisions)
    return bool(walked) and b"-" not in walked


async def merges_cleanly(objects: Objects, repository: Repository, commit: str, branch: str) -> bool | None:
    if tip := (await repository.branch_tips()).get(branch):
        git = await _with_user_objects(objects, repository)
        if await _is_ancestor(git, tip, commit):
            return True
        # The trial merge fails with git before 2.38, with unrelated histories, or if a partial clone lacks files.
        with suppress(GitFailed):
            return await _merged_tree(objects, repository, tip, commit) is not None
    return None


async def is_merged(objects: Objects, repository: Repository, base: str, commit: str, branch: str) -> bool:
    tip = (await repository.branch_tips()).get(branch)
    if tip is None or tip == base:
        return False
    git = await _with_user_objects(objects, repository)
    if await _is_ancestor(git, commit, tip):
        return True
    paths = [change.path for change in await raw_changes(objects, base, commit)][:_MAX_PATHS_COMPARED]
    with suppress(GitFailed):
        git = git.with_env(GIT_LITERAL_PATHSPECS="1")
        touching_commits = await git(
            "rev-list", "--no-merges", "--full-history", tip, f"^{base}", "--", *paths
        )
        if not paths or not touching_commits:
            return False
        # The change counts as merged if a commit on the branch has the same patch (even if later commits altered
        # those lines), or if merging the candidate now would change nothing.
        if await _patch_ids(git, lines([f"{commit} {base}"])) & await _patch_ids(git, touching_commits):
            return True
        return await _merged_tree(objects, repository, tip, commit) == await git.text(
            "rev-parse", f"{tip}^{{tree}}"
        )
    return False


async def _is_ancestor(git: Git, ancestor: str, commit: str) -> bool:
    return not (await git.run("merge-base", "--is-ancestor", ancestor, commit, ok=(0, 1)))[0]


async def _patch_ids(git: Git, commits: bytes) -> set[bytes]:
    patches = await git("diff-tree", "--stdin", "-p", "--full-index", stdin=commits)
    return {line.split()[0] for line in (await git("patch-id", "--stable", stdin=patches)).splitlines()}


async def _merged_tree(objects: Objects, repository: Repository, tip: str, commit: str) -> str | None:
    """The tree of a trial merge, or None for a conflict.

    The user's objects are copied first, because git updates the modification time of an existing object that it
    would write, and the user's repository must stay untouched.
    """
    with objects.scratch() as scratch:
        source = [objects.private, repository.git_dir / "objects"]
        await objects.copy([tip, f"^{commit}"], source=source, into=scratch)
        git = objects.writing_to(scratch, reading=[objects.private])
        code, output = await git.run("merge-tree", "--write-tree", tip, commit, ok=(0, 1))
    return None if code else output.decode().strip()
