"""Where one installation keeps its configuration and state."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from idkmesh.domain.errors import UsageError
from idkmesh.store.home_path import home_path


class HomeGone(Exception):
    """The home was moved or deleted while a worker ran.

    This is not an `IdkmeshError`, because such an error would be recorded as the failure of a run.
    """


@dataclass(frozen=True)
class Home:
    """The folder that holds one installation."""

    root: Path
    may_be_made: bool = field(default=True, compare=False)
    """Whether a missing home is created.

    False in the service's worker, which must not replace a home that was moved or deleted with an empty one.
    """

    @classmethod
    def from_environment(cls) -> "Home":
        return cls(Path(home_path()).resolve())

    def folder(self, name: str) -> Path:
        """A folder of state that only its owner can enter, made on first use."""
        folder = self.root / name
        try:
            if not folder.is_dir():
                if not (self.may_be_made or self.root.is_dir()):
                    raise HomeGone(self.root)
                self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.hide_from_git()
                folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot keep state in {self.root}: {error.strerror}. "
                "Set IDKMESH_HOME to a folder that you can write."
            ) from error
        return folder

    def hide_from_git(self) -> None:
        """Add a .gitignore to a home that is inside a work tree, so that `git add` does not pick up its keys."""
        ignore, is_inside = (
            self.root / ".gitignore",
            any((above / ".git").exists() for above in self.root.parents),
        )
        if is_inside and self.root.is_dir() and not ignore.exists() and not (self.root / ".git").exists():
            ignore.write_text("*\n")

    def make_private(self) -> None:
        """Restrict the home to its owner, unless it is a shared folder such as /tmp or is the user's own `~`."""
        status = self.root.stat()
        if status.st_uid == os.getuid() and not status.st_mode & stat.S_ISVTX and self.root != Path.home():
            self.root.chmod(0o700)

    @property
    def config_file(self) -> Path:
        return self.root / "config.toml"

    def mirror_folder(self, project: str) -> Path:
        return self.folder("repos") / project

    def run_folder(self, dispatch: str) -> Path:
        return self.folder("runs") / dispatch
