"""Rules about what the package imports and mentions, beyond the import-linter contracts."""

import ast
import re
import sys
import tomllib
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "idkmesh"
# The probes run inside a project's test runner, where they import each other by their bare names.
PROBES = {file.stem for file in (PACKAGE / "verification" / "probes").glob("*.py")}


def normalized(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imported_packages(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_imported_third_party_package_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for extra in project["optional-dependencies"].values() for each in extra]
    declared, providers = set(map(normalized, project["dependencies"] + extras)), packages_distributions()
    undeclared = {
        name: str(file.relative_to(ROOT))
        for file in PACKAGE.rglob("*.py")
        for name in imported_packages(file)
        if name not in {*sys.stdlib_module_names, "idkmesh", *PROBES}
        and not declared & set(map(normalized, providers.get(name, ())))
    }
    assert undeclared == {}


def test_forge_neutral_code_names_github_only_in_data():
    neutral = ("domain", "policy", "workflows", "activities", "connectors/forge", "service/forge")
    data = (
        'ORIGINAL_FORGE = "github"',  # The value in stored records.
        ".github/workflows",  # A protected path.
        "|github|",  # A kind of dependency in package.json.
        "[connections.github]",  # An example of a connection, in an error message.
        'driver = "github"',
    )
    mentions = [
        f"{file.relative_to(ROOT)}: {line.strip()}"
        for folder in neutral
        for file in (PACKAGE / folder).rglob("*.py")
        for line in file.read_text().splitlines()
        if re.search(r"github|\bgh pr\b", line, re.I) and not any(each in line for each in data)
    ]
    assert mentions == []


def test_the_package_has_no_import_cycle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("idkmesh", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail("Each module imports the next: " + " -> ".join(reversed(error.args[1])))
