"""Recognises the caches and other files that tools generate."""

import fnmatch
import re

# Caches that a project's tools write on every run. Nobody edits them, so they are not even reported as left out.
_THROWAWAY = (
    *("__pycache__", "*.pyc", "*.egg-info", ".ipynb_checkpoints", ".DS_Store", ".aider.tags.cache.*"),
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage"),
    *(".eslintcache", ".nyc_output", ".parcel-cache", ".turbo"),
)

# Files and folders with these names are left out of a candidate, unless the repository tracks them.
CACHE_NAMES = (
    *_THROWAWAY,
    *(
        ".eggs",
        ".venv",
        ".tox",
        ".nox",
        "htmlcov",
        "node_modules",
        ".pnpm-store",
        ".next",
        ".gradle",
        ".terraform",
    ),
)

# Tools rewrite these files as a side effect. If setup created one, a later change to it is not taken as the agent's
# work.
_BOOKKEEPING = (
    "*.lock",
    "*-lock.json",
    "*-lock.yaml",
    "*.sum",
    "*.log",
    "*.pid",
    "*.tsbuildinfo",
    "*.d",
    "*.stamp",
)

# A folder that contains every name in one of these groups is a cache or a virtual environment, whatever its name.
CACHE_MARKERS = (("CACHEDIR.TAG",), ("pyvenv.cfg", "bin"))

# The parts of the base's home that a candidate's own setup starts with: download caches, never installed packages.
_DOWNLOADS = (
    *(".cache", ".npm/_cacache", ".yarn/berry/cache", ".local/share/pnpm/store", ".bun/install/cache"),
    *(".cargo/registry", ".cargo/git", "go/pkg/mod", ".local/share/uv/python"),
    *(".m2/repository", ".gradle/caches/modules-2", ".gradle/wrapper"),
)

# These caches hold builds of the project itself. If a candidate inherited them, its checks would test the base's
# code.
_BUILDS = (
    *(".cache/uv/sdists-*/path", ".cache/uv/sdists-*/editable", ".cache/uv/built-wheels-*"),
    *(".cache/uv/environments-*", ".cache/pypoetry/virtualenvs", ".cache/rattler/cache/uv-cache"),
)


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


_CACHE_NAME = _any_of(*CACHE_NAMES)
_THROWAWAY_NAME = _any_of(*_THROWAWAY, ".cache", ".vite", ".vite-temp")
_BOOKKEEPING_NAME = _any_of(*_BOOKKEEPING)
_DOWNLOAD = _any_of(*(f"{folder}/*" for folder in _DOWNLOADS))
_BUILD = _any_of(*(f"{folder}/*" for folder in _BUILDS))


def is_cache_name(name: str) -> bool:
    return bool(_CACHE_NAME.match(name))


def is_throwaway(name: str) -> bool:
    return bool(_THROWAWAY_NAME.match(name))


def is_bookkeeping(name: str) -> bool:
    return bool(_BOOKKEEPING_NAME.match(name))


def is_download(path_in_home: str) -> bool:
    return bool(_DOWNLOAD.match(path_in_home)) and not _BUILD.match(path_in_home)
