"""Puts the untracked files that the operator grants, such as .env, in a checkout, and finds the secrets in them."""

import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import unquote

from idkmesh.domain.errors import UsageError
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import lines
from idkmesh.execution.workspaces.folder_stamps import OPEN_FOLDER
from idkmesh.execution.workspaces.safe_reads import opened_folder
from idkmesh.execution.workspaces.tree import CHECKOUT

MAX_BYTES = 64 * 1024
_MIN_SECRET_LENGTH, _MIN_NAMED_SECRET_LENGTH = 12, 6

_SETTING = re.compile(r"""[#\s]*(?:export\s+)?["']?([\w.-]+)["']?\s*(?:=|:(?!//))\s*([^=\s].*)""")
_VALUE = re.compile(r"""(["'])(.*?)(?<!\\)\1|(.*?),?(?:\s+#.*)?$""")
_SECRET_NAME = re.compile(r"key|token|secret|pass|pwd|credential|auth|private|salt", re.I)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")
_ORDINARY = re.compile(r"[A-Za-z ._/-]*|[\d.:]*|(\w+://)?(localhost|127\.0\.0\.1)[:\d]*(/[a-z_\d]*)?")
"""Matches words, names, paths and local addresses. A legitimate change may contain these, so they are not secrets."""


def read_granted(files: Mapping[str, Path]) -> dict[str, bytes]:
    contents = {}
    for path, source in files.items():
        try:
            with os.fdopen(os.open(source, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                contents[path] = file.read(MAX_BYTES + 1) or b""
        except OSError as error:
            raise _grant_error(f"Cannot read {source}: {error.strerror}") from None
        if len(contents[path]) > MAX_BYTES:
            raise _grant_error(f"{source} is over the limit of {MAX_BYTES // 1024} KiB")
    return contents


def secrets_in(content: bytes) -> set[str]:
    """The strings to treat as secret: the whole file, and each value in the file that may be a credential."""
    text = content.decode("utf-8-sig", errors="replace")
    found = {text.strip()} if len(text.strip()) >= _MIN_NAMED_SECRET_LENGTH else set()
    for line in re.split("[\r\n\0\ufffd]", text):
        name, value = "", line.strip()
        if setting := _SETTING.fullmatch(value):
            name, written = setting[1], _VALUE.match(setting[2])
            value = (written[2] or written[3] or "") if written else ""
        elif value.startswith("#") or re.fullmatch(r"(export\s+)?[A-Z_\d]+\s*=", value):
            continue
        named = [word for raw in _URL_PASSWORD.findall(value) for word in (raw, unquote(raw))]
        named += [value] if _SECRET_NAME.search(name) else []
        found.update(each for each in named if len(each) >= _MIN_NAMED_SECRET_LENGTH)
        # A multi-line key that JSON stores with escaped newlines is printed as separate lines, so match each line.
        parts = (value, *value.split("\\n"))
        found.update(
            each for each in parts if len(each) >= _MIN_SECRET_LENGTH and not _ORDINARY.fullmatch(each)
        )
    return found


async def secrets_not_in_base(objects: Objects, base: str, contents: Mapping[str, bytes]) -> tuple[str, ...]:
    """The secrets in the granted files, except values that the base also contains, for example in .env.example."""
    found = {secret for content in contents.values() for secret in secrets_in(content)}
    parts = {
        secret: [
            line
            for line in map(str.strip, re.split("[\n\0]", secret))
            if len(line) >= _MIN_NAMED_SECRET_LENGTH
        ]
        for secret in found
    }
    known = ""
    if sought := {line for each in parts.values() for line in each}:
        options = ("--fixed-strings", "-h", "-I", "-f", "-")
        known = os.fsdecode(await objects.git("grep", *options, base, "--", stdin=lines(sought), ok=(0, 1)))
    return tuple(sorted(secret for secret in found if not all(line in known for line in parts[secret])))


def place(root: Path, contents: Mapping[str, bytes]) -> None:
    """Write the granted files into the checkout, without following any symlink that setup may have left."""
    for path, content in contents.items():
        *folders, name = f"{CHECKOUT}{path}".split("/")
        try:
            with ExitStack() as opened:
                folder = opened.enter_context(opened_folder(root, folders[0]))
                for each in folders[1:]:
                    with suppress(FileExistsError):
                        os.mkdir(each, dir_fd=folder)
                    folder = os.open(each, OPEN_FOLDER, dir_fd=folder)
                    opened.callback(os.close, folder)
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=folder)
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with os.fdopen(os.open(name, flags, 0o600, dir_fd=folder), "wb") as file:
                    file.write(content)
        except OSError as error:
            raise _grant_error(f"Cannot put {path} in the checkout: {error.strerror}") from None


def withdraw(root: Path, path: str) -> None:
    parent, _, name = f"{CHECKOUT}{path}".rpartition("/")
    with suppress(OSError), opened_folder(root, parent) as folder:
        os.unlink(name, dir_fd=folder)


def tracked(path: str) -> UsageError:
    return _grant_error(f"git tracks {path}, so it cannot be granted")


def _grant_error(cause: str) -> UsageError:
    return UsageError(f"{cause}. Fix that, or remove it from this repository's `files` in config.toml.")
