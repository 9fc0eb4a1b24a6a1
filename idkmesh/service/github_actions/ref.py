"""The git ref that stores the ledger. Only signed commits count, and each push is a compare-and-swap."""

import asyncio
import logging
import os
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.model import Model
from idkmesh.execution.git.process import Git, environment, lines, split_records
from idkmesh.store.ledger_ref.key import LedgerKey

# This is not a branch, so a push to it starts no workflow and a clone does not fetch it.
REF = "refs/idkmesh/ledger"
_ALL_HISTORY = 2**31 - 1
_AUTHOR = ("user.name=idkmesh", "user.email=idkmesh@invalid")

Online = Callable[..., Awaitable[str]]
"""Runs a command of the given `Git` with the remote's credentials."""

log = logging.getLogger(__name__)


class SignedLedgerHead(Model):
    """The signed statement in each commit's message, which also serves as the lock."""

    tree: str
    parent: str
    serial: int
    writer: str
    until: float
    """Nobody else may write before this time."""


class Ref:
    """A local copy of the ledger ref, whose files are encrypted with the ledger key."""

    def __init__(self, folder: Path, key: LedgerKey, url: str, online: Online, name: str = REF) -> None:
        """`folder` must be empty. It will hold the local copy."""
        self.key, self.url, self.name, self.writer = key, url, name, secrets.token_hex(8)
        self.seal: SignedLedgerHead | None = None
        self.paths: set[str] = set()
        self._folder, self._online = folder, online
        self._tip = self._parent = self._tree = ""
        env = environment(("GIT_SSL_",)) | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        git = Git(folder, env).with_env(
            GIT_DIR=folder, GIT_INDEX_FILE=folder / f"index-{name.rpartition('/')[2]}"
        )
        self._git = git.with_config("gc.auto=0", *_AUTHOR)

    def sibling(self, name: str) -> "Ref":
        """Another ref of the same remote, which shares this copy's git objects."""
        return Ref(self._folder, self.key, self.url, self._online, name)

    @property
    def is_locked_by_another(self) -> bool:
        return bool(self.seal and self.seal.writer != self.writer and self.seal.until > time.time())

    async def read(self) -> None:
        """Find the newest commit whose message has a valid signature."""
        if not (self._folder / "HEAD").exists():
            await self._git("init", "--quiet", "--bare", "--template=")
        listed = (await self._online(self._git, "ls-remote", "--", self.url, self.name)).splitlines()
        tip = next((line.split()[0] for line in listed if line.endswith(f"\t{self.name}")), "")
        if not tip:
            self._tip, self._parent, self.seal = "", "", None
        elif tip != self._tip:
            tip = await self._fetch(depth=1)
            seal, parents = await self._newest([tip])
            if not seal or seal.parent != parents:
                log.warning("The tip of %s is not sealed with this key, and is passed over.", self.name)
                tip = await self._fetch(depth=_ALL_HISTORY)
                seal, _ = await self._newest((await self._git.text("rev-list", tip, "--")).split())
            is_commit = await self._git.text("cat-file", "-t", tip) == "commit"
            self._tip, self._parent, self.seal = tip, tip if is_commit else "", seal

    async def _fetch(self, depth: int) -> str:
        options = ("--quiet", "--no-tags", "--no-auto-maintenance", f"--depth={depth}")
        await self._online(self._git, "fetch", *options, "--", self.url, f"+{self.name}:{self.name}")
        return await self._git.text("rev-parse", self.name)

    async def _newest(self, commits: Iterable[str]) -> tuple[SignedLedgerHead | None, str]:
        """Among `commits`, find the validly signed statement with the highest serial number, and its commit's parents.

        An old statement that someone copied into a new commit has a lower number, so it is not chosen.
        """
        found: list[tuple[SignedLedgerHead, str]] = []
        async for content in self._objects(commits):
            head, _, message = content.decode(errors="replace").partition("\n\n")
            statement, _, signature = message.strip().partition("\n\n")
            if self.key.has_signed(statement, signature):
                seal, (tree, *rest) = SignedLedgerHead.model_validate_json(statement), head.split("\n")
                if tree == f"tree {seal.tree}":
                    found.append((seal, " ".join(line[7:] for line in rest if line.startswith("parent "))))
        return max(found, key=lambda each: each[0].serial) if found else (None, "")

    async def _objects(self, names: Iterable[str]) -> AsyncIterator[bytes]:
        with tempfile.TemporaryFile(dir=self._folder) as output:
            await self._git("cat-file", "--batch", stdin=lines(names), stdout=output)
            output.seek(0)
            while header := output.readline():
                yield output.read(int(header.split()[2]) + 1)[:-1]

    async def open(self) -> None:
        """Load the files of the newest signed commit into git's index."""
        await self._git("read-tree", self.seal.tree if self.seal else "--empty")
        self._tree = await self._git.text("write-tree")
        self.paths = set(split_records(await self._git("ls-files", "-z")))

    async def load(self, paths: Iterable[str]) -> AsyncIterator[bytes]:
        async for stored in self._objects(f"{self._tree}:{path}" for path in paths):
            yield self.key.decrypt(stored)

    async def stage(self, files: Mapping[str, bytes | Path], without: Iterable[str] = ()) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            staged = [Path(folder, str(number)) for number in range(len(files))]
            for file, content in zip(staged, files.values(), strict=True):
                await asyncio.to_thread(self._encrypt, content, file)
            names = await self._git.text(
                "hash-object", "-w", "--no-filters", "--stdin-paths", stdin=lines(map(str, staged))
            )
        await self._update_index(dict(zip(files, names.split(), strict=True)), set(without))

    async def copy_from(self, sibling: "Ref", paths: set[str]) -> None:
        rows = (
            row.split(maxsplit=3) for row in split_records(await sibling._git("ls-files", "-z", "--stage"))
        )
        await self._update_index({path: blob for _, blob, _, path in rows if path in paths}, set())

    async def _update_index(self, files: Mapping[str, str], gone: set[str]) -> None:
        rows = [f"100644 {blob}\t{path}" for path, blob in files.items()]
        rows += [f"0 {'0' * len(self._tree)}\t{path}" for path in gone]
        await self._git("update-index", "--index-info", stdin=lines(rows))
        self._tree = await self._git.text("write-tree")
        self.paths = (self.paths - gone) | files.keys()

    def _encrypt(self, content: bytes | Path, into: Path) -> None:
        into.write_bytes(self.key.encrypt(content.read_bytes() if isinstance(content, Path) else content))

    async def write(self, hold_seconds: float, retry_seconds: float) -> bool:
        """Push what is staged. False if another holder of the key has written since `read`."""
        known, pause = self.seal, 0.0
        serial, deadline = known.serial if known else 0, time.monotonic() + retry_seconds
        while True:
            try:
                await self._push(serial := serial + 1, time.time() + hold_seconds if hold_seconds else 0)
                return True
            except IdkmeshError as error:
                fault = error
            # After a failed push, read the ref again. The push may have succeeded with its reply lost, or someone
            # without the key may have moved the ref.
            with suppress(IdkmeshError):
                await self.read()
            if self.seal and self.seal != known and self.seal.writer != self.writer:
                return False
            if fault.code is FailureCode.AUTHORIZATION_ERROR or time.monotonic() + pause > deadline:
                raise IdkmeshError(f"The ledger could not be pushed to {self.name}. {fault}", fault.code)
            await asyncio.sleep(pause)
            pause = pause * 2 or 0.25

    async def _push(self, serial: int, until: float) -> None:
        seal = SignedLedgerHead(
            tree=self._tree, parent=self._parent, serial=serial, writer=self.writer, until=until
        )
        statement = seal.model_dump_json()
        commit = await self._git.text(
            *("commit-tree", seal.tree, *(("-p", seal.parent) if seal.parent else ())),
            stdin=f"{statement}\n\n{self.key.sign(statement)}\n".encode(),
        )
        swap = ("--quiet", "--no-verify", f"--force-with-lease={self.name}:{self._tip}")
        await self._online(self._git, "push", *swap, "--", self.url, f"{commit}:{self.name}")
        self._tip, self._parent, self.seal = commit, commit, seal
