"""Choosing a backend. These pass whether or not the system has a bubblewrap of its own."""

import platform

import pytest

from idkmesh.connectors.registry import Registry
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.operator import OperatorConfig
from idkmesh.execution.host import Host
from idkmesh.execution.sandbox import bubblewrap, choose, working_sandbox
from idkmesh.execution.sandbox.backends import BACKENDS, BackendSpec
from idkmesh.store.home import Home


@pytest.fixture
async def real_bwrap(monkeypatch):
    """The bubblewrap that works here. The test then starts with no backend chosen."""
    program = (await working_sandbox()).program
    monkeypatch.setattr(choose, "_working", {})
    monkeypatch.delenv("IDKMESH_BWRAP", raising=False)
    return program


@pytest.fixture
def broken_bwrap(tmp_path, real_bwrap, monkeypatch):
    broken = tmp_path / "bwrap"
    broken.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(bubblewrap, "_SYSTEM_BWRAP", str(tmp_path / "missing"))
    return broken


async def test_a_broken_bubblewrap_is_reported_with_its_own_words_and_a_remedy(broken_bwrap):
    with pytest.raises(IdkmeshError, match="uid map: Permission denied") as raised:
        await working_sandbox()
    assert bubblewrap.remedy() in str(raised.value)
    assert raised.value.code == FailureCode.SANDBOX_FAILURE


async def test_the_systems_bubblewrap_replaces_a_broken_one_unless_that_one_was_chosen(
    broken_bwrap, real_bwrap, monkeypatch
):
    monkeypatch.setattr(bubblewrap, "_SYSTEM_BWRAP", str(real_bwrap))
    for chosen, cause in ((broken_bwrap, "uid map"), ("/no/such/bwrap", "IDKMESH_BWRAP names /no/such")):
        monkeypatch.setenv("IDKMESH_BWRAP", str(chosen))
        with pytest.raises(IdkmeshError, match=cause):
            await working_sandbox()
    monkeypatch.delenv("IDKMESH_BWRAP")
    assert (await working_sandbox()).program == real_bwrap


async def test_a_new_backend_needs_only_a_row(broken_bwrap, real_bwrap, monkeypatch, tmp_path):
    class Jail(bubblewrap.Bubblewrap):
        name = "jail"

    async def find(progress):
        return [lambda toolchains, settings: Jail(toolchains, settings, real_bwrap)]

    monkeypatch.setitem(BACKENDS, "jail", BackendSpec((platform.system(),), find))
    for setting in ("jail", "auto"):
        host = Host(Home(tmp_path), OperatorConfig(sandbox=setting))
        assert (await host.sandbox()).name == "jail"


async def test_a_backend_that_is_unknown_or_for_another_system_is_refused(tmp_path):
    Home(tmp_path).config_file.write_text('sandbox = "docker"\n')
    with pytest.raises(UsageError, match='one of "auto", "bubblewrap", "seatbelt", "none"'):
        Registry.load(Home(tmp_path))
    with pytest.raises(IdkmeshError, match="does not run on Linux"):
        await working_sandbox("seatbelt")


async def test_the_self_test_refuses_a_backend_that_isolates_nothing():
    with pytest.raises(IdkmeshError, match="a file of the host shows inside"):
        await choose.self_test(await working_sandbox("none"))


@pytest.mark.parametrize(
    ("file", "text", "advice"),
    [
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser -r"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "0\n", "Install your system's"),
        ("proc/sys/user/max_user_namespaces", "0\n", "sysctl -w user.max_user_namespaces"),
        (".dockerenv", "", "--security-opt"),
    ],
)
def test_the_remedy_fits_the_host(tmp_path, file, text, advice):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text)
    assert advice in bubblewrap.remedy(tmp_path)
