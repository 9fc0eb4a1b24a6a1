"""Whether a build backend can tell which files make up a project that does not list them."""

import re
from fnmatch import fnmatchcase

from idkmesh.service.onboarding.files import Files, Table, at, string, table

# The top-level names that setuptools passes over when it looks for a project's code.
_NEVER_CODE = "[._]* benchmark benchmarks build example examples exercise exercises fabfile tasks test tests"
_NOT_PACKAGES = f"""{_NEVER_CODE} bin changelog ci debian dist doc docs documentation env htmlcov manpages news
    newsfragments python requirements scripts site_scons tools unit_test unit_tests util utils venv""".split()
_NOT_MODULES = (
    f"{_NEVER_CODE} [Ss][Cc]onstruct conanfile conftest dodo manage noxfile pavement setup toxfile".split()
)

_NEED_THE_PROJECTS_NAME = {
    # Backends that look for a module with the project's name, each with the settings under `[tool]` that name others.
    "hatchling.build": ("hatch.build",),
    "flit_core.buildapi": ("flit",),
    "poetry.core.masonry.api": ("poetry.packages", "poetry.include"),
}


def backend_finds_code(files: Files, pyproject: Table, name: str) -> bool:
    """False if the backend is known to refuse this layout, so that `pip install -e .` would fail."""
    backend = string(pyproject, "build-system", "build-backend") or "setuptools.build_meta"
    if backend.startswith("setuptools.build_meta"):
        return _is_listed_for_setuptools(files, pyproject) or not _has_several_top_level_names(files)
    if (settings := _NEED_THE_PROJECTS_NAME.get(backend)) is None or "hatch.toml" in files:
        return True
    module = re.sub(r"\W", "_", name).lower()
    paths = (f"/{path.lower()}" for path in files.named("*.py"))
    return any(at(pyproject, "tool", *setting.split(".")) for setting in settings) or any(
        f"/{module}/" in path or path.endswith(f"/{module}.py") for path in paths
    )


def _is_listed_for_setuptools(files: Files, pyproject: Table) -> bool:
    keys = [*table(pyproject, "tool", "setuptools"), *table(files.ini("setup.cfg"), "options")]
    listings = {"packages", "py_modules", "package_dir", "ext_modules"}
    return any(key.replace("-", "_") in listings for key in keys)


def _has_several_top_level_names(files: Files) -> bool:
    """Whether setuptools finds several packages or, with no package, several modules, and no `src` folder.

    It takes any folder for a package, even one that holds no Python file.
    """
    if files.starting("src/"):
        return False
    folders = {path.partition("/")[0] for path in files.paths if "/" in path}
    modules = {path.removesuffix(".py") for path in files.named("*.py") if "/" not in path}
    return len(_importable(folders, _NOT_PACKAGES) or _importable(modules, _NOT_MODULES)) > 1


def _importable(names: set[str], excluded: list[str]) -> list[str]:
    return [
        name
        for name in names
        if name.isidentifier() and not any(fnmatchcase(name, each) for each in excluded)
    ]
