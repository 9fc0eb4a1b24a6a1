"""Reports a step that was missed in one of the recipes of docs/architecture.md."""

import ast
import re
from inspect import getmembers, getsource, isfunction
from pathlib import Path
from pkgutil import resolve_name
from textwrap import dedent

import pytest

from idkmesh.connectors.forge.driver import ForgeDriver
from idkmesh.connectors.forge.protocol import Forge, IssueTracker
from idkmesh.connectors.presets import PRESETS
from idkmesh.connectors.presets.preset import preset
from idkmesh.connectors.registry import BUILT_IN
from idkmesh.domain.evidence import Ground, Names, Proof, ProofLevel
from idkmesh.domain.operator import OperatorConfig
from idkmesh.execution.host import Host
from idkmesh.execution.sandbox.backends import BACKENDS
from idkmesh.policy.verdicts.findings import proven
from idkmesh.presentation.evidence import _proven
from idkmesh.store.home import Home
from tests.agents.programs import NPM, PYPI

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "idkmesh"
FORGES = [name for name, target in BUILT_IN.items() if issubclass(resolve_name(target), ForgeDriver)]


def manual(page):
    return (ROOT / "docs" / page).read_text()


def is_placeholder(function):
    """Whether the body has only a docstring, `...` or `raise NotImplementedError`."""
    body = ast.parse(dedent(getsource(function))).body[0].body
    return all(
        (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        or ast.unparse(line) == "raise NotImplementedError"
        for line in body
    )


def not_implemented(interface, implementation):
    missing = []
    for name, member in getmembers(interface):
        declared = member.fget if isinstance(member, property) else member
        if name.startswith(("_", "model_")) or not isfunction(declared) or not is_placeholder(declared):
            continue
        if getattr(type(implementation), name, member) is member:
            missing.append(name)
    return missing


def test_every_driver_package_is_registered():
    shared_bases = {"forge", "gateway", "local"}
    packages = {file.parent.name for file in PACKAGE.glob("connectors/*/driver*.py")} - shared_bases
    assert packages - {target.split(".")[2] for target in BUILT_IN.values()} == set()


@pytest.mark.parametrize("name", FORGES)
def test_a_forge_implements_every_method(name, tmp_path):
    driver = resolve_name(BUILT_IN[name])(driver=name, secret="env:UNUSED", base_url="http://127.0.0.1:1")
    host = Host(Home(tmp_path), OperatorConfig())
    assert not_implemented(ForgeDriver, driver) == []
    assert not_implemented(Forge, driver.forge(host, "owner/name")) == []
    assert not_implemented(IssueTracker, driver.tracker(host, "owner/name")) == []


def test_a_method_that_is_only_inherited_from_the_protocol_is_reported():
    class Partial(IssueTracker):
        async def labels(self):
            return []

    missing = not_implemented(IssueTracker, Partial())
    assert "remove_label" in missing and "labels" not in missing


def test_every_preset_is_listed_pinned_and_documented():
    assert {file.stem for file in PACKAGE.glob("connectors/presets/data/*.toml")} == set(PRESETS)
    for name in PRESETS:
        assert f"`{name}`" in manual("agents.md"), f"describe {name} in docs/agents.md"
        if version := preset(name).tested_with:
            assert (NPM | PYPI).get(name, "").endswith(version), f"pin {name} in tests/agents/programs.py"


def test_every_driver_is_documented():
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in BUILT_IN if not re.search(f'[`"]{name}[`"]', pages)] == []


def test_every_sandbox_backend_has_a_row_and_is_documented():
    modules = PACKAGE.glob("execution/sandbox/*.py")
    written = {file.stem for file in modules if "\nasync def find(" in file.read_text()}
    assert written == {spec.find.__module__.rpartition(".")[2] for spec in BACKENDS.values()}
    assert [name for name in BACKENDS if not re.search(f'[`"]{name}[`"]', manual("sandbox.md"))] == []


def test_every_ground_is_used_by_a_rule():
    files = [*PACKAGE.glob("verification/*.py"), *PACKAGE.glob("policy/verdicts/**/*.py")]
    rules = "".join(file.read_text() for file in files if file.stem not in ("findings", "feedback"))
    assert set(Ground.__members__) - set(re.findall(r"\b(?:Ground|G)\.(\w+)", rules)) == set()


# `fixed_checks` is a subset of `checks`, and is shown with it.
@pytest.mark.parametrize("kind", sorted(Proof.model_fields.keys() - {"fixed_checks"}))
def test_every_kind_of_proof_is_ranked_and_shown(kind):
    proof = Proof(**{kind: Names.of(["test_one"])})
    assert proof.level() is not ProofLevel.NONE
    assert proven(proof) != proven(Proof())
    assert [item.lines for item in _proven(proof, is_public=False)] == [("test_one",)]
