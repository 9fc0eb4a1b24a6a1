"""Copies the operator's skills to a run. A skill is a folder with a SKILL.md, and the files that it refers to."""

import os
import shutil
from pathlib import Path

from idkmesh.domain.errors import UsageError

MAX_SKILLS_BYTES = 50 * 1024**2
_LEFT_OUT = (".git", ".env", ".env.*", ".venv", "__pycache__")


def skills_in(folder: Path) -> list[Path]:
    return sorted(file.parent for file in folder.glob("[!.]*/SKILL.md") if file.is_file())


def checked_skills(folder: Path) -> list[Path]:
    if not (skills := skills_in(folder)):
        raise UsageError(f"{folder} has no skills. Let `skills` name a folder that holds NAME/SKILL.md.")
    if sum(map(_size, skills)) > MAX_SKILLS_BYTES:
        raise UsageError(
            f"The skills in {folder} are over {MAX_SKILLS_BYTES // 1024**2} MiB, and each run gets a copy. "
            "Let `skills` name a folder with links to the ones that you need."
        )
    return skills


def copy_skills(folder: Path, destination: Path) -> list[str]:
    """Copy the skills, and return their names.

    A skill and its SKILL.md may be symlinks, as dotfile managers make them. Any other symlink is copied as a link, so
    that it brings no file from elsewhere into the sandbox.
    """
    skills, ignore = checked_skills(folder), shutil.ignore_patterns(*_LEFT_OUT)
    for skill in skills:
        try:
            shutil.copytree(skill, copy := destination / skill.name, symlinks=True, ignore=ignore)
            copy.chmod(0o700)
            (copy / "SKILL.md").unlink()
            shutil.copyfile(skill / "SKILL.md", copy / "SKILL.md")
        except OSError as error:
            raise UsageError(f"Cannot copy the skill {skill}: {error}. Fix it, or move it away.") from None
    return [skill.name for skill in skills]


def _size(skill: Path) -> int:
    total, ignore = 0, shutil.ignore_patterns(*_LEFT_OUT)
    for parent, folders, files in os.walk(skill):
        left_out = ignore(parent, folders + files)
        folders[:] = set(folders) - left_out
        total += sum(Path(parent, name).lstat().st_size for name in set(files) - left_out)
    return total
