"""The git settings outside any commit, such as `core.autocrlf`, that change what `git add` stores.

The mirror keeps a copy of the user's settings.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import split_records
from idkmesh.execution.git.repository import Repository
from idkmesh.util.disk import write_atomically

# This line is appended to the user's attributes. It clears `diff` and `merge`, so that the user's attributes cannot
# hide a file from the diff or choose a merge driver.
_CONVERSIONS_ONLY = "\n* !diff !merge\n"
_FALSE = ("false", "no", "off", "0", "")


@dataclass(frozen=True)
class Conversion:
    """The user's `core.autocrlf`, `.git/info/attributes`, and the file that `core.attributesFile` names."""

    autocrlf: bool = False
    repository_attributes: str = ""
    user_attributes: str = ""

    def __bool__(self) -> bool:
        return bool(self.autocrlf or self.attributes)

    @property
    def attributes(self) -> str:
        return "\n".join(filter(None, (self.user_attributes, self.repository_attributes)))

    @classmethod
    async def of(cls, repository: Repository) -> "Conversion":
        wanted = r"^core\.(autocrlf|attributesfile)$"
        rows = split_records(await repository.git("config", "-z", "--get-regexp", wanted, ok=(0, 1)))
        settings = {
            key: value if given else "true" for key, given, value in (row.partition("\n") for row in rows)
        }
        usual = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/attributes"
        user_file = os.path.expanduser(settings.get("core.attributesfile", usual))  # noqa: PTH111
        return cls(
            autocrlf=settings.get("core.autocrlf", "").lower() not in _FALSE,
            repository_attributes=_read(repository.git_dir / "info" / "attributes"),
            user_attributes=_read(repository.root / user_file),
        )

    @classmethod
    def decode(cls, encoded: bytes) -> "Conversion":
        return cls(**json.loads(encoded))

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def load(cls, objects: Objects) -> "Conversion":
        try:
            return cls.decode((objects.settings / "conversion.json").read_bytes())
        except FileNotFoundError:
            return cls()

    def save(self, objects: Objects) -> None:
        """Make the mirror's git follow these settings."""
        if self == self.load(objects):
            return
        # `input` stores the same content as `true`, but leaves checkouts with the line endings that Unix tools
        # expect.
        config = b"[core]\n\tautocrlf = input\n" if self.autocrlf else b""
        write_atomically(objects.settings / "git" / "config", config)
        write_atomically(objects.settings / "git" / "attributes", os.fsencode(self.user_attributes))
        attributes = os.fsencode(self.repository_attributes + _CONVERSIONS_ONLY)
        write_atomically(objects.git_dir / "info" / "attributes", attributes)
        # New attributes may put other files in LFS, so delete the files that mark imports as complete. The next
        # import of each commit then looks for LFS objects again.
        for marker in objects.imports.glob("*.complete"):
            marker.unlink(missing_ok=True)
        write_atomically(objects.settings / "conversion.json", self.encode())


def _read(file: Path) -> str:
    with suppress(OSError):  # Git also ignores an attributes file that it cannot read.
        return os.fsdecode(file.read_bytes())
    return ""
