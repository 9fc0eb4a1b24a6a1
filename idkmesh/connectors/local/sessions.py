"""Stores an agent program's session files as an artifact, and restores them for the run that resumes them."""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from idkmesh.domain.conversation import CONVERSATION_ID, Conversation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.jobs import Dispatch
from idkmesh.execution.bundles import scratch
from idkmesh.execution.host import Host
from idkmesh.execution.sandbox import read_untrusted_file, remove_tree

MAX_BYTES = 128 * 1024**2
MAX_ENTRIES = 5000


class SessionUnusable(Exception):
    """Session files cannot be stored or restored. The message is a clause that says why."""


@dataclass(frozen=True)
class SessionFiles:
    """The files in which one run's program keeps its conversation.

    Each of `paths` is below the exchange folder or, if it starts with "~/", below the sandbox's home.
    """

    paths: Sequence[str]
    exchange: Path
    home: Path

    def store(self, host: Host, dispatch: Dispatch, name: str, secrets: Iterable[str]) -> Conversation | None:
        if not self.paths or not re.fullmatch(CONVERSATION_ID, name):
            return None
        with scratch(host) as folder:
            try:
                self.pack(archive := Path(folder, "session.zip"), secrets)
            except SessionUnusable:
                return Conversation(id=name, files=None)
            files = host.artifacts.attest(
                archive, kind="session", producer=dispatch.run, revision=dispatch.source.base
            )
        return Conversation(id=name, files=files)

    def restore(self, host: Host, conversation: Conversation) -> None:
        if not conversation.files:
            raise SessionUnusable(f"its files were missing, or over {MAX_BYTES // 1024**2} MB")
        try:
            archive = host.artifacts.path(conversation.files.digest)
        except IdkmeshError:
            raise SessionUnusable("its files are missing on this host, or damaged") from None
        self.unpack(archive)

    def pack(self, archive: Path, secrets: Iterable[str]) -> None:
        room, forms = MAX_BYTES, _written_forms(secrets)
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
            names = list(islice(self._entries(), MAX_ENTRIES + 1))
            for name in names:
                root, relative = self._place(name)
                if (
                    not name.isprintable()
                    or (content := read_untrusted_file(root, relative, room + 1)) is None
                ):
                    continue
                if (room := room - len(content)) < 0 or len(names) > MAX_ENTRIES:
                    raise SessionUnusable("its files are too large")
                if not any(form in name.encode() for form in forms):
                    packed.writestr(name, _masked(content, forms))
            if not packed.namelist():
                raise SessionUnusable("it left no files")

    def unpack(self, archive: Path) -> None:
        try:
            with zipfile.ZipFile(archive) as packed:
                for name in packed.namelist():
                    is_own = any(PurePosixPath(name).is_relative_to(path) for path in self.paths)
                    if not is_own or not (target := self._unlinked(name)):
                        raise SessionUnusable("its files do not fit this agent's folders")
                    target.parent.mkdir(parents=True, exist_ok=True)
                    remove_tree(target)
                    target.write_bytes(packed.read(name))
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise SessionUnusable(f"its files could not be unpacked: {error}") from None

    def _place(self, name: str) -> tuple[Path, str]:
        return (self.home, name[2:]) if name.startswith("~/") else (self.exchange, name)

    def _unlinked(self, name: str) -> Path | None:
        """The host's path for `name`, or None if a symlink or ".." would lead elsewhere."""
        root, relative = self._place(name)
        path = root.resolve() / relative
        return path if Path(os.path.realpath(path)) == path else None

    def _entries(self) -> Iterator[str]:
        waiting = list(self.paths)
        while waiting:
            yield (name := waiting.pop())
            try:
                if path := self._unlinked(name):
                    waiting += [f"{name}/{child.name}" for child in path.iterdir()]
            except OSError:
                continue  # It is a file, or it is missing.


def _written_forms(secrets: Iterable[str]) -> list[bytes]:
    """Each secret as it is, in a JSON string, and in JSON that is itself in a JSON string. The longest come first."""
    forms = set(filter(None, secrets))
    for _ in range(2):
        forms |= {json.dumps(form, ensure_ascii=only)[1:-1] for form in forms for only in (True, False)}
    return sorted((form.encode(errors="surrogatepass") for form in forms), key=len, reverse=True)


def _masked(content: bytes, forms: Sequence[bytes]) -> bytes:
    """Overwrite secrets without changing any length, so that a binary file, such as a database, stays valid."""
    for form in forms:
        content = content.replace(form, b"*" * len(form))
    return content
