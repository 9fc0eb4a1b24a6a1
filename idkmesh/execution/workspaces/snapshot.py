"""Finds an agent's edits in a checkout. It reads only the files, never the checkout's untrusted `.git`."""

import errno
import mmap
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.git.commits import Content
from idkmesh.execution.git.conversion import Conversion
from idkmesh.execution.git.diffs import raw_changes
from idkmesh.execution.git.entries import ATTRIBUTES, EXECUTABLE, FILE, SYMLINK, id_of
from idkmesh.execution.git.filters import refuse_filtered, rule_files, rules_in
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.git.names import is_dot_git, parents, printable
from idkmesh.execution.git.staging import Blob, Stage, entry_of
from idkmesh.execution.sandbox import read_untrusted_file
from idkmesh.execution.workspaces.caches import CACHE_MARKERS, is_bookkeeping, is_cache_name
from idkmesh.execution.workspaces.folder_stamps import UNREADABLE, Stamps
from idkmesh.execution.workspaces.initial_state import InitialState
from idkmesh.execution.workspaces.left_out import LeftOut, LeftOutReason
from idkmesh.execution.workspaces.safe_reads import copy_out
from idkmesh.execution.workspaces.stamps import FolderListings, differing, list_known_folders, scan
from idkmesh.execution.workspaces.tree import CHECKOUT, Tree
from idkmesh.util.disk import in_thread

_TEXT_BYTES = 8 * 1024**2
_IGNORE = ".gitignore"


class Snapshot:
    """Finds an agent's edits by comparing a checkout with its state when the agent started.

    Paths start with `checkout/`, except for those passed to or from the `Stage`, which are relative to the
    repository's root.
    """

    def __init__(
        self,
        root: Path,
        stage: Stage,
        initial: InitialState,
        *,
        tree: Tree,
        base: Tree,
        granted: Collection[str],
        limits: ChangeLimits,
    ) -> None:
        self._root, self._stage, self._initial, self._tree, self._base = root, stage, initial, tree, base
        self._granted = {CHECKOUT + path for path in granted}
        self.listings: FolderListings = {}
        self._found: Stamps = {}
        self._copies: dict[str, Content | None] = {}
        self._limits, self._bytes_left = limits, limits.size
        self._left_out = LeftOut()

    async def find(self, forbidden: Sequence[str]) -> tuple[list[str], dict[str, Blob]]:
        """The removed paths and the changed files, relative to the checkout. Nothing is stored."""
        tracked, new = await in_thread(self._possibly_changed)
        rules = await in_thread(self._copy_rules, [*tracked, *new])
        has_attributes = ATTRIBUTES in rules or bool(Conversion.load(self._stage.objects))
        if new and _IGNORE in rules:
            ignored = {
                CHECKOUT + path
                for path in await self._stage.ignored([_repository_path(path) for path in new])
            }
            new = self._without(LeftOutReason.IGNORED, new, ignored)
        if made := [path for path in new if path in self._initial.stamps]:
            generated = await in_thread(lambda: {path for path in made if not self._is_agents_work(path)})
            new = self._without(LeftOutReason.GENERATED, new, generated)
        await self._refuse_early(tracked, new, has_attributes, forbidden)
        removed, blobs = await in_thread(self._copy_changed, [*tracked, *new])
        before = {path: entry for path in blobs if (entry := self._tree.files.get(CHECKOUT + path))}
        if blobs and has_attributes:
            blobs |= await self._stage.convert(blobs, before)
        blobs = {path: blob for path, blob in blobs.items() if blob.entry != before.get(path)}
        await self._refuse_oversized(removed, blobs)
        await in_thread(_refuse_secrets, blobs, forbidden)
        removed = self._outside_submodules(removed, blobs)
        await self._refuse_filtered(removed, blobs)
        return removed, blobs

    def left_out(self, forbidden: Sequence[str]) -> list[str]:
        """List the agent's changes that `find` excluded from the edits, each with the reason. Call after `find`."""
        return self._left_out.described(self._is_tracked, forbidden)

    def _without(self, why: LeftOutReason, paths: list[str], unwanted: set[str]) -> list[str]:
        self._left_out.add(why, unwanted)
        return [path for path in paths if path not in unwanted]

    async def _refuse_early(
        self, tracked: list[str], new: list[str], has_attributes: bool, forbidden: Sequence[str]
    ) -> None:
        """Raise if file names and sizes alone show that the change is too large or leaks a secret. Reads no file."""
        limits = self._limits
        limits.check_count(len(new))
        if any(secret in _repository_path(path) for path in new for secret in forbidden):
            # Check names first, because a later error message could quote a name and so reveal the secret.
            raise secret_found("A file's name")
        sizes = await in_thread(self._sizes, [*tracked, *new])
        self._bytes_left += sum(sizes.values())
        if sum(sizes.values()) <= limits.size:
            return
        # Subtract the old size of tracked files from the total, because those files may only have been touched or
        # moved. Subtract it twice, because a working-tree encoding such as UTF-16 can double a file's size.
        ids = [id_of(entry) for path in tracked if (entry := self._tree.files.get(path))]
        old = await self._stage.objects.sizes(ids)
        pointers = self._tree.parts[0].listing.lfs
        old_in_lfs = sum(
            pointer.size for path in tracked if (pointer := pointers.get(_repository_path(path)))
        )
        found = await self._stage.attributes(sizes) if has_attributes else {}
        in_lfs = {path: sizes.pop(path) for path, each in found.items() if each.get("filter") == "lfs"}
        limits.check_sizes(in_lfs, in_lfs=True, replaced=old_in_lfs)
        limits.check_sizes(sizes, replaced=2 * sum(old.get(each, 0) for each in ids))

    def _sizes(self, paths: Iterable[str]) -> dict[str, int]:
        sizes = {}
        for path in paths:
            if self._found.get(path, -1) > 0:
                with suppress(OSError):  # `_copy` reports the error later.
                    sizes[_repository_path(path)] = os.lstat(f"{self._root}/{path}").st_size
        return sizes

    async def _refuse_oversized(self, removed: list[str], blobs: Mapping[str, Blob]) -> None:
        limits, files = self._limits, self._tree.files
        old = {path: id_of(entry) for path in (*removed, *blobs) if (entry := files.get(CHECKOUT + path))}
        limits.check_paths(old, blobs)
        known = set(old.values())
        fresh = {path: blob for path, blob in blobs.items() if id_of(blob.entry) not in known}
        limits.check_sizes(
            {path: blob.pointer.size for path, blob in fresh.items() if blob.pointer}, in_lfs=True
        )
        plain = {path: blob for path, blob in fresh.items() if not blob.pointer}
        sizes = {id_of(blob.entry): blob.content.size for blob in plain.values()}
        if sum(blob.content.size for blob in plain.values()) > limits.size:
            new = {path: id_of(blob.entry) for path, blob in plain.items()}
            limits.check_growth(old, new, sizes | await self._stage.objects.sizes(known))

    async def _refuse_filtered(self, removed: list[str], blobs: Mapping[str, Blob]) -> None:
        """Refuse changes to paths with a git filter.

        The whole change from the base is checked, because this run may add a filter to a file that an earlier run
        changed.
        """
        objects, base, start = self._stage.objects, self._base.parts[0].listing, self._tree.parts[0].listing
        earlier = await raw_changes(objects, self._base.commit, self._tree.commit)
        entries = {each.path: each.new for each in earlier} | dict.fromkeys(removed)
        entries |= {path: blob.entry for path, blob in blobs.items()}
        paths = [
            path
            for path, entry in entries.items()
            if entry
            and entry.startswith((FILE, EXECUTABLE))
            and id_of(entry) != id_of(base.files.get(path, ""))
        ]
        rules = await rules_in(objects, start, paths)
        for name in rule_files(paths).intersection([*removed, *blobs]):
            rules.pop(name, None)
            if name in blobs and blobs[name].content.mode != SYMLINK:
                with blobs[name].content.open() as file:
                    rules[name] = file.read()
        await refuse_filtered(objects, paths, await rules_in(objects, base, paths), rules)

    def _why_unwanted(self, path: str) -> LeftOutReason | None:
        """Why this path's own name excludes it from the candidate, if it does.

        Its parent folders are not considered.
        """
        name = path.rpartition("/")[2]
        if is_dot_git(name):
            return LeftOutReason.REPOSITORY
        why = (
            LeftOutReason.GRANTED
            if path in self._granted
            else LeftOutReason.CACHE
            if is_cache_name(name)
            else None
        )
        return None if not why or self._is_tracked(path) else why

    def _is_agents_work(self, path: str) -> bool:
        """Whether the agent created this untracked file, or changed the text that setup wrote in it.

        Build outputs never count, since `build` recreates them. Neither do binary files and lock files, which
        change merely by being used.
        """
        initial = self._initial
        if initial.stamps.get(path, -1) < 0:
            return True
        if path in initial.by_build or is_bookkeeping(path.rpartition("/")[2]):
            return False
        now = read_untrusted_file(self._root, path, _TEXT_BYTES + 1)
        if now is None or len(now) > _TEXT_BYTES or b"\0" in now:
            return False
        return now != read_untrusted_file(Path(f"{initial.setup_folder}/files"), path, _TEXT_BYTES + 1)

    def _is_tracked(self, path: str) -> bool:
        return self._tree.tracks(path) or self._base.tracks(path)

    def _possibly_changed(self) -> tuple[list[str], list[str]]:
        """The tracked files that may have changed, and the untracked files that are new or may have changed."""
        tree, before = self._tree, self._initial.stamps
        self.listings = list_known_folders(self._root, before, lambda path: path.startswith(CHECKOUT))
        found = self._found = scan(
            self._root,
            # Also scan the folders that setup installed, so that an edit there can be reported as left out.
            lambda path, _: (
                f"{path}/".startswith(CHECKOUT) and (path in before or not self._why_unwanted(path))
            ),
            self.listings,
        )
        if not any(path.startswith(CHECKOUT) for path in found):
            raise checkout_gone()

        @cache
        def is_cache(folder: str) -> bool:
            if not folder or self._is_tracked(folder):
                return False
            marked = any(all(f"{folder}/{name}" in found for name in group) for group in CACHE_MARKERS)
            return marked or bool(self._why_unwanted(folder)) or is_cache(folder.rpartition("/")[0])

        tracked, new = [], []
        for path in differing(before, found):
            if path in tree.files or (path in tree.folders and found.get(path) == UNREADABLE):
                tracked.append(path)
            elif path not in found or not path.startswith(CHECKOUT) or path in tree.git_dirs:
                continue
            elif path in self._base.files and found[path] >= 0:
                tracked.append(path)
            elif why := self._why_unwanted(path) or (
                is_cache(path.rpartition("/")[0]) and LeftOutReason.CACHE
            ):
                if found[path] >= 0 or not self.listings.get(path):
                    self._left_out.add(why, [path])
            elif found[path] >= 0:
                new.append(path)
            elif path not in before and self.listings.get(path) == ({}, []):
                self._left_out.add(LeftOutReason.EMPTY, [path])
        return tracked, new

    def _copy_rules(self, paths: Iterable[str]) -> set[str]:
        """Copy the .gitignore and .gitattributes files that apply to `paths`. Returns which of the two names exist."""
        self._stage.folder.mkdir()
        nearest = {path.rpartition("/")[0] for path in paths}
        folders = {folder for each in nearest for folder in (each, *parents(each))}
        rules = [(name, f"{folder}/{name}") for folder in folders for name in (_IGNORE, ATTRIBUTES)]
        return {name for name, path in rules if self._found.get(path, -1) > 0 and self._copy(path)}

    def _copy(self, path: str) -> Content | None:
        if path not in self._copies:
            if self._found.get(path) == UNREADABLE:
                raise _refusal(f"The folder {_shown(path)} is unreadable or nested too deeply. Remove it")
            try:
                content = copy_out(
                    self._root, path, self._stage.folder / _repository_path(path), self._bytes_left
                )
            except OSError as error:
                if error.errno == errno.EFBIG:
                    raise _refusal(
                        f"{_shown(path)} is over the limit of a change's size. Remove it"
                    ) from None
                if error.errno in (
                    errno.EACCES,
                    errno.ENAMETOOLONG,
                    errno.EEXIST,
                    errno.EISDIR,
                    errno.ENOTDIR,
                ):
                    raise _refusal(f"{_shown(path)} cannot be read ({error.strerror}). Remove it") from None
                raise
            self._bytes_left -= content.size if content else 0
            self._copies[path] = content
        return self._copies[path]

    def _copy_changed(self, paths: list[str]) -> tuple[list[str], dict[str, Blob]]:
        removed, blobs = [], {}
        for path in paths:
            content = self._copy(path) if self._found.get(path, -1) >= 0 else None
            if content is None:
                if self._found.get(path, -1) > 0 and os.path.lexists(f"{self._root}/{path}"):
                    self._left_out.add(LeftOutReason.SPECIAL, [path])
                removed.append(_repository_path(path))
                continue
            entry = entry_of(content, self._tree.commit)
            if entry not in (self._tree.files.get(path), self._initial.rewritten.get(path)):
                blobs[_repository_path(path)] = Blob(entry, content)
        return removed, blobs

    def _outside_submodules(self, removed: list[str], blobs: Mapping[str, Blob]) -> list[str]:
        """Refuse changes inside a submodule, which a commit cannot hold. A whole submodule may be removed."""
        submodules = set(self._tree.parts[0].listing.submodules)
        if not submodules:
            return removed
        gone = {
            path
            for path in submodules
            if self._found.get(CHECKOUT + path, 1) > 0 and CHECKOUT + path in self._initial.stamps
        }
        for path in (*removed, *blobs):
            if (
                submodule := next((each for each in parents(path) if each in submodules), None)
            ) and submodule not in gone:
                raise _refusal(
                    f"{printable(path)} was changed inside the submodule {printable(submodule)}, "
                    "which a candidate cannot hold. Delegate that part in the submodule's own repository"
                )
        return [*gone, *(path for path in removed if gone.isdisjoint(parents(path)))]


def _refuse_secrets(blobs: Mapping[str, Blob], forbidden: Sequence[str]) -> None:
    secrets = [os.fsencode(secret) for secret in forbidden]
    for path, blob in blobs.items():
        data = blob.content.data
        if isinstance(data, bytes):
            leaked = any(secret in data for secret in secrets)
        elif leaked := bool(secrets and blob.content.size):
            with data.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                leaked = any(mapped.find(secret) >= 0 for secret in secrets)
        if leaked:
            raise secret_found(printable(path))


def _repository_path(path: str) -> str:
    return path.removeprefix(CHECKOUT)


def _shown(path: str) -> str:
    return printable(_repository_path(path))[:200]


def _refusal(advice: str) -> IdkmeshError:
    return IdkmeshError(f"{advice}, then run the task again.", FailureCode.RESULT_NORMALIZATION_ERROR)


def secret_found(where: str) -> IdkmeshError:
    return IdkmeshError(
        f"{where} holds one of the run's secrets, so nothing was stored. The run's log may show the cause.",
        FailureCode.POLICY_DENIED,
    )


def checkout_gone() -> IdkmeshError:
    return IdkmeshError("The run's checkout was deleted. Run the task again.", FailureCode.SANDBOX_FAILURE)
