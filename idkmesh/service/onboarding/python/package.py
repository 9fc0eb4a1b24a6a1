"""How a Python project is packaged."""

import ast
import re
from dataclasses import dataclass
from functools import cached_property

from idkmesh.service.onboarding.files import Files, Table, at, members, string, strings, syntax, table
from idkmesh.service.onboarding.python.backends import backend_finds_code

_COMPILING_TOOLS = re.compile(
    r"(?i)maturin|meson|scikit.build|cython|setuptools.rust|pybind11|nanobind|mypyc"
)
_COPYING_KEYWORDS = ("ext_modules", "rust_extensions", "cffi_modules", "scripts", "data_files")
_COPYING_SETTINGS = (
    ("setuptools", "ext-modules"),
    ("setuptools", "script-files"),
    ("setuptools", "data-files"),
    ("poetry", "build"),
    ("hatch", "build", "force-include"),
    ("hatch", "build", "hooks", "custom"),
    ("hatch", "build", "targets", "wheel", "force-include"),
    ("hatch", "build", "targets", "wheel", "shared-scripts"),
    ("hatch", "build", "targets", "wheel", "hooks", "custom"),
)
_VERSION_VARIABLES = (
    # A pattern in the packaging files, and the variable that gives that tool a version when there is no git tag.
    (r"hatch.vcs", "SETUPTOOLS_SCM_PRETEND_VERSION"),
    (r"setuptools.scm|flit.scm|use_scm_version", "SETUPTOOLS_SCM_PRETEND_VERSION_FOR_{name}"),
    (r"poetry.dynamic.versioning", "POETRY_DYNAMIC_VERSIONING_BYPASS"),
    (r"uv.dynamic.versioning", "UV_DYNAMIC_VERSIONING_BYPASS"),
    (r"""source\s*=\s*["']scm""", "PDM_BUILD_SCM_VERSION"),
    (r"""["']pbr\b""", "PBR_VERSION"),
)
_VERSION = re.compile(r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?", re.ASCII)
_NEWER_THAN_ANY = "9999"
"""The version to use when none is known. It is high enough for any minimum version that a dependent requires."""
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
PROJECT_MARKERS = (*_MANIFESTS, "requirements.txt", "Pipfile", "manage.py")


def literals(node: ast.AST | None) -> list[str]:
    constants = (each.value for each in (ast.walk(node) if node else ()) if isinstance(each, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


@dataclass(frozen=True)
class Package:
    """A Python project, as its pyproject.toml, setup.cfg and setup.py describe it."""

    files: Files

    @cached_property
    def pyproject(self) -> Table:
        return self.files.toml("pyproject.toml")

    @cached_property
    def setup_cfg(self) -> Table:
        return self.files.ini("setup.cfg")

    @cached_property
    def setup_keywords(self) -> dict[str, ast.expr]:
        """The keyword arguments in setup.py, with a plain variable replaced by its value."""
        nodes = list(syntax(self.files.text("setup.py")))
        assigned = {
            target.id: node.value
            for node in nodes
            if isinstance(node, ast.Assign)
            for target in node.targets
            if isinstance(target, ast.Name)
        }
        return {
            node.arg: assigned.get(node.value.id, node.value)
            if isinstance(node.value, ast.Name)
            else node.value
            for node in reversed(nodes)
            if isinstance(node, ast.keyword) and node.arg
        }

    def tool(self, *keys: str) -> object:
        return at(self.pyproject, "tool", *keys)

    @cached_property
    def installable(self) -> bool:
        if self.tool("uv", "package") is False or self.tool("poetry", "package-mode") is False:
            return False
        # If no build system is declared, only a conventional layout is sure to install.
        is_described = "build-system" in self.pyproject or (
            "pyproject.toml" in self.files and self.has_module_of_same_name
        )
        return "setup.py" in self.files or (
            is_described and bool(self.name) and not self.is_refused_by_backend
        )

    @cached_property
    def is_refused_by_backend(self) -> bool:
        return "setup.py" not in self.files and not backend_finds_code(self.files, self.pyproject, self.name)

    @property
    def has_module_of_same_name(self) -> bool:
        """Whether a module or package has the project's name, at the root or in src/."""
        module = re.sub(r"\W", "_", self.name).lower()
        places = (f"{folder}{module}{end}" for folder in ("", "src/") for end in (".py", "/__init__.py"))
        return any(place in self.files for place in places)

    @property
    def name(self) -> str:
        return (
            string(self.pyproject, "project", "name")
            or string(self.tool("poetry", "name"))
            or string(self.setup_cfg, "metadata", "name")
            or "".join(literals(self.setup_keywords.get("name")))
        )

    @cached_property
    def extras(self) -> list[str]:
        given = self.setup_keywords.get("extras_require")
        keys = given.keys if isinstance(given, ast.Dict) else []
        return [
            *table(self.pyproject, "project", "optional-dependencies"),
            *table(self.tool("setuptools", "dynamic", "optional-dependencies")),
            *table(self.tool("poetry", "extras")),
            *table(self.setup_cfg, "options.extras_require"),
            *(name for key in keys for name in literals(key)),
            *(each.arg or "" for each in (given.keywords if isinstance(given, ast.Call) else ())),
        ]

    @property
    def groups(self) -> list[str]:
        return list(table(self.pyproject, "dependency-groups"))

    @property
    def is_workspace(self) -> bool:
        return self.tool("uv", "workspace") is not None

    @cached_property
    def members(self) -> list["Package"]:
        """The project and, in a uv workspace, its members."""
        wanted, unwanted = (strings(self.tool("uv", "workspace", key)) for key in ("members", "exclude"))
        inside = members(self.files, "pyproject.toml", wanted, unwanted)
        return [self, *(Package(self.files.under(folder)) for folder in inside)]

    @property
    def build_requirements(self) -> list[str]:
        return strings(self.pyproject, "build-system", "requires") or ["setuptools", "wheel"]

    @property
    def needs_building(self) -> bool:
        """Whether even an editable install compiles or copies files, and so must be repeated for each candidate."""
        return self.installable and bool(
            _COMPILING_TOOLS.search(" ".join(self.build_requirements))
            or any(keyword in self.setup_keywords for keyword in _COPYING_KEYWORDS)
            or re.search(r"\bExtension\(|\bext_modules\b", self.files.text("setup.py"))
            or string(self.setup_cfg, "options", "scripts")
            or any(self.tool(*keys) for keys in _COPYING_SETTINGS)
        )

    @cached_property
    def packaging_text(self) -> str:
        return "\n".join(map(self.files.text, _MANIFESTS))

    @property
    def version_setting(self) -> str:
        """A `VARIABLE=version` for build tools that read the version from git tags, in a repository with no tag."""
        found = (name for sign, name in _VERSION_VARIABLES if re.search(sign, self.packaging_text))
        variable = next(found, None)
        if not variable:
            return ""
        name = re.sub(r"[^A-Z0-9]+", "_", self.name.upper())
        released = re.search(r"(?m)^Version: (.*)", self.files.text("PKG-INFO"))
        version = _VERSION.search(released[1] if released else "")
        variable = variable.format(name=name).removesuffix("_FOR_")
        return f"{variable}={version[0] if version else _NEWER_THAN_ANY}"

    @property
    def inputs(self) -> tuple[str, ...]:
        if self.is_workspace:
            return ("**/pyproject.toml",)
        return ("pyproject.toml", *self.files.present("setup.py", "setup.cfg"))

    @property
    def is_loose_in_src(self) -> bool:
        """Whether src/ must be put on PYTHONPATH, because the project is not installable."""
        sources = any(path.startswith("src/") for path in self.files.named("*.py"))
        return sources and not self.installable and "src/__init__.py" not in self.files

    @property
    def copied_folders(self) -> list[str]:
        """Local dependencies that uv or Poetry installs as copies."""
        groups = (table(group, "dependencies") for group in table(self.tool("poetry", "group")).values())
        lists = (table(self.tool("uv", "sources")), table(self.tool("poetry", "dependencies")), *groups)
        sources = (table(source) for each in lists for source in each.values())
        return [string(each, "path") for each in sources if not (each.get("editable") or each.get("develop"))]
