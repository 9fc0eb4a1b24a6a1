"""No test here runs Seatbelt itself: only the profile's text, and what happens around the program."""

import os
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.sandbox import Network, Service, choose, seatbelt, working_sandbox
from idkmesh.execution.sandbox.bare import kill_orphans
from idkmesh.execution.sandbox.profile import profile
from idkmesh.execution.sandbox.seatbelt import Seatbelt

STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')


def may(text, operation, path):
    """Evaluates the profile's path rules as Seatbelt does: the last matching rule decides."""
    answer = False
    for action, operations, filters in re.findall(r"(?m)^\((allow|deny) ([\w* -]+) (\(.*)\)$", text):
        for kind, quoted in re.findall(rf"\((subpath|literal) {STRING.pattern}\)", filters):
            named = re.sub(r"\\(.)", r"\1", quoted)
            fits = path == named or (kind == "subpath" and path.startswith(f"{named}/"))
            answer = action == "allow" if fits and operation in operations.split() else answer
    return answer


def test_the_innermost_rule_wins_and_only_the_runs_folders_are_writable():
    shows = {"/opt/a/state/history": True, "/opt/a/state": False, "/opt/a": True, "/opt/a/.npmrc": False}
    text = profile(shows=shows, links=["/tmp"], writable=["/opt/a/state/checkout"])
    assert text.startswith("(version 1)\n(deny default)\n")
    paths = ["bin/tool", ".npmrc", "state/keys", "state/history/pack", "state/checkout/f", "../b"]
    paths = [os.path.normpath(f"/opt/a/{path}") for path in paths]
    assert [may(text, "file-read*", path) for path in paths] == [True, False, False, True, True, False]
    assert [path for path in paths if may(text, "file-write*", path)] == ["/opt/a/state/checkout/f"]
    assert may(text, "file-read-metadata", "/opt/a/state")
    assert not may(text, "file-read-metadata", "/opt/a/state/keys")


def test_only_the_named_ports_are_open():
    assert "tcp" not in profile(shows={}, links=[], writable=[])
    text = profile(shows={}, links=[], writable=[], reach=[5001, 5002], serve=[5432])
    assert [line for line in text.splitlines() if "network" in line] == [
        '(allow network-outbound (remote tcp "localhost:5001") (remote tcp "localhost:5002") '
        '(remote tcp "localhost:5432"))',
        '(allow network-bind network-inbound (local tcp "localhost:5432"))',
    ]


@given(st.text(st.sampled_from('a "\\();#|é'), min_size=1))
def test_a_path_stays_a_string(name):
    text, plain = (profile(shows={f"/{each}": True}, links=[], writable=[f"/{each}"]) for each in (name, "a"))
    assert STRING.sub("", text) == STRING.sub("", plain)
    assert may(text, "file-write*", f"/{name}")


def test_a_path_that_cannot_be_written_down_is_refused():
    with pytest.raises(IdkmeshError, match="Rename it"):
        profile(shows={"/a\nb": False}, links=[], writable=[])


def stand_in(folder, script):
    program = folder / "sandbox-exec"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return program


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ('shift 2; exec "$@"', "a file of the host shows inside"),
        (
            'for a; do case $a in */canary) rm "$a"; esac; done; shift 2; exec "$@"',
            "a port of the host answers inside",
        ),
        ("echo unbound variable; exit 65", "unbound variable"),
        ("exit 0", "the command did not run"),
    ],
)
async def test_a_seatbelt_that_does_not_hold_is_never_used(tmp_path, monkeypatch, script, words):
    monkeypatch.setattr(choose, "_working", {})
    monkeypatch.setattr(choose.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(seatbelt, "SANDBOX_EXEC", stand_in(tmp_path, script))
    with pytest.raises(IdkmeshError, match=f"{words}.*Seatbelt is used only once it passes"):
        await working_sandbox()
    assert not choose._working


async def test_a_launch_gets_a_profile_of_its_own_folders_and_ports(box, tmp_path):
    bare = await working_sandbox("none")
    program = stand_in(tmp_path, f'cp "$2" {tmp_path}/profile; shift 2; exec "$@"')
    launch = box.launch(
        "echo $HTTPS_PROXY",
        network=Network(),
        hide=[tmp_path],
        services=[Service("db", "touch up", "test -e up")],
    )
    assert (await Seatbelt(bare.toolchains, bare.settings, program).run(launch)).code == 0
    text = (tmp_path / "profile").read_text()
    assert re.findall(r"localhost:(\d+)", text) == [box.log.read_text().strip().rpartition(":")[2]]
    assert may(text, "file-write*", f"{box.checkout}/file")
    assert may(text, "file-read*", "/usr/bin/env")
    assert not may(text, "file-read*", str(box.log))


def test_where_orphans_go_astray_those_of_the_launch_are_ended_and_no_others(tmp_path):
    (tmp_path / "ours/data").mkdir(parents=True)
    options = [{"env": {"TMPDIR": f"{tmp_path}/ours"}}, {"cwd": tmp_path / "ours/data"}, {"cwd": tmp_path}]
    started = [
        subprocess.Popen(["/bin/sh", "-c", "echo; read _"], stdin=-1, stdout=-1, **each) for each in options
    ]
    for process in started:
        process.stdout.readline()
    kill_orphans(f"{tmp_path}/ours")
    for process in started:
        process.communicate(b"\n")
    assert [process.returncode for process in started] == [-9, -9, 0]
