"""Finds the files that one module needs in a shared site-packages folder, such as that of `pip --user`."""

import re
from glob import glob
from pathlib import Path

SITE_PACKAGES = "lib/python*/site-packages"
_IMPORTS_THE_PROJECT = ("pytest", "coverage", "mypy", "pylint")
"""Tools that need the whole site-packages folder.

They load plugins and the project's dependencies, which their own metadata does not list.
"""


def find_module(name: str, prefix: str) -> list[Path]:
    """The package or module of that name beneath an installation prefix, once for each Python version."""
    patterns = (f"{SITE_PACKAGES}/{name}{end}" for end in ("", ".py") if name.isidentifier())
    return [Path(prefix, match) for pattern in patterns for match in glob(pattern, root_dir=prefix)]  # noqa: PTH207


def paths_needed_by(module: Path) -> set[Path]:
    """The module, the distribution that installed it, and the installed distributions that it depends on."""
    site = module.parent
    if module.stem in _IMPORTS_THE_PROJECT:
        return {site}
    installed = {_normalized(each.name.partition("-")[0]): each for each in site.glob("*.dist-info")}
    entries = {name: _top_level_entries(folder) for name, folder in installed.items()}
    waiting = [name for name in installed if module.name in entries[name]]
    needed, seen = {module.name}, set()
    while waiting:
        if (name := waiting.pop()) in installed and name not in seen:
            seen.add(name)
            needed |= entries[name]
            required = re.findall(r"(?m)^Requires-Dist: *([\w.-]+)", _text(installed[name] / "METADATA"))
            waiting += map(_normalized, required)
    return {site / name for name in needed}


def _top_level_entries(dist_info: Path) -> set[str]:
    listed = re.findall(r'(?m)^"?([^/,"\n]+)', _text(dist_info / "RECORD"))
    return {dist_info.name, *listed} - {".", "..", "__pycache__"}


def _normalized(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
