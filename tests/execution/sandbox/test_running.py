import asyncio
import os
import pickle
import subprocess
import sys

import psutil
import pytest

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.sandbox import Limits, paths_needed_by_program, working_sandbox

MIB = 1024**2
SUPERVISOR = """
import asyncio, pickle, sys
sandbox, launch = pickle.load(sys.stdin.buffer)
asyncio.run(sandbox.run(launch))
print(*sys.modules)
"""


async def test_a_command_gets_its_input_and_gives_its_output_and_code(either, tmp_path):
    (tmp_path / "task").write_text("do it\n")
    ended = await either.run("cat; echo oops >&2; echo made > file; exit 3", stdin=tmp_path / "task")
    assert (ended.code, ended.stopped_by) == (3, None)
    assert either.log.read_text() == "do it\noops\n"
    assert (either.checkout / "file").read_text() == "made\n"
    assert sorted(path.name for path in either.folder.iterdir()) == ["checkout", "home", "log"]


async def test_folders_appear_where_inside_says(either, tmp_path):
    sandbox = await working_sandbox(either.kind)
    exchange = tmp_path / "exchange"
    exchange.mkdir()
    report = f"{sandbox.inside('exchange', exchange)}/report"
    await either.output(f'echo "$PWD $HOME" > {report}', exchange=exchange)
    places = [sandbox.inside("checkout", either.checkout), sandbox.inside("home", either.home)]
    assert (exchange / "report").read_text().split() == places
    assert sandbox.fixed_paths == (places[0] != str(either.checkout))


async def test_a_missing_program_is_the_commands_failure(either):
    assert (await either.run(["no-such-program", "--help"])).code == 127
    assert "no-such-program" in either.log.read_text()


async def test_a_signal_is_reported_as_a_shell_would(either):
    assert (await either.run("kill -TERM $$")).code == 143


async def test_arguments_stay_text(either):
    words = ["a b", "$(id)", "", "--help", "é\n*"]
    assert await either.output(["printf", "<%s>", *words]) == "".join(f"<{word}>" for word in words)


async def test_the_environment_is_cleared_and_the_launchs_own_is_on_no_command_line(either, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", "from-the-service")
    secret = f"given-{os.urandom(8).hex()}"
    run = asyncio.create_task(either.run(f"env; {either.sleep}", env={"TOKEN": secret}))
    await either.until(either.sleepers)
    command_lines = str([process.info for process in psutil.process_iter(["cmdline"])])
    run.cancel()
    await asyncio.wait([run])
    assert secret not in command_lines
    assert f"TOKEN={secret}" in either.log.read_text()
    assert "from-the-service" not in either.log.read_text()


async def test_an_agent_can_commit(either):
    assert (
        await either.output("git init -q && git commit -q --allow-empty -m x && git log --format=%an")
        == "idkmesh"
    )


async def test_children_left_holding_the_output_neither_delay_the_end_nor_survive(either):
    ended = await either.run(f"{either.sleep} & (setsid {either.sleep} &); sleep 0.1; echo done")
    assert (ended.code, either.log.read_text(), either.sleepers()) == (0, "done\n", [])


async def test_the_time_limit_ends_everything(either):
    ended = await either.run(f"trap '' TERM; setsid {either.sleep} & {either.sleep}", timeout_seconds=0.2)
    assert (ended.code, ended.stopped_by, either.sleepers()) == (None, "timeout", [])


async def test_cancelling_twice_still_kills_everything_first(either):
    run = asyncio.create_task(either.run(f"echo begun; setsid {either.sleep} & {either.sleep}"))
    await either.until(lambda: len(either.sleepers()) == 2 and either.log.read_text() == "begun\n")
    run.cancel()
    await asyncio.sleep(0)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert either.sleepers() == []


async def test_cancelling_at_any_point_of_the_start_leaks_nothing(either):
    sandbox = await working_sandbox(either.kind)
    await either.run("true")
    descriptors = psutil.Process().num_fds()
    for milliseconds in range(0, 30, 2):
        run = asyncio.create_task(sandbox.run(either.launch(either.sleep)))
        await asyncio.sleep(milliseconds / 1000)
        run.cancel()
        await asyncio.wait([run])
        assert run.cancelled()
        assert either.sleepers() == []
    assert not list(either.folder.glob("sandbox-tmp*"))
    await either.until(lambda: psutil.Process().num_fds() <= descriptors)


async def test_killing_the_supervisor_kills_the_command_and_the_next_launch_tidies_up(either):
    with subprocess.Popen([sys.executable, "-c", SUPERVISOR], stdin=subprocess.PIPE) as supervisor:
        launch = either.launch(f"setsid {either.sleep} & {either.sleep}")
        pickle.dump((await working_sandbox(either.kind), launch), supervisor.stdin)
        supervisor.stdin.close()
        await either.until(lambda: len(either.sleepers()) == 2)
        supervisor.kill()
    await either.until(lambda: not either.sleepers())
    assert len(list(either.folder.glob("sandbox-tmp*"))) == 1
    await either.run("true")
    assert not list(either.folder.glob("sandbox-tmp*"))


async def test_a_supervisor_with_no_environment_runs_the_same_and_imports_little(box):
    sent = pickle.dumps((await working_sandbox(), box.launch("echo $PATH")))
    ran = subprocess.run(
        [sys.executable, "-B", "-c", SUPERVISOR], input=sent, env={}, capture_output=True, check=True
    )
    heavy = {"pydantic", "httpx", "rich", "rattler", "h11", "cryptography", "platformdirs"}
    assert not heavy & set(ran.stdout.decode().split())
    assert box.log.read_text().strip() == await box.output("echo $PATH")


async def test_the_memory_limit(either):
    code = "import time; held = b'x' * 100_000_000; time.sleep(100)"
    command, read = [sys.executable, "-S", "-c", code], paths_needed_by_program(sys.executable)
    ended = await either.run(command, read=read, limits=Limits(memory_bytes=50 * MIB))
    assert (ended.code, ended.stopped_by) == (None, "memory")


async def test_memory_that_is_only_reserved_or_is_shared_counts_once_at_most(box):
    code = (
        "import mmap, os, time; reserved = mmap.mmap(-1, 1 << 30); shared = b'x' * 30_000_000\n"
        "os.fork(); os.fork(); os.fork(); time.sleep(0.6)"
    )
    await box.python(code, limits=Limits(memory_bytes=120 * MIB))
    assert box.exit.stopped_by is None


async def test_the_process_limit(either):
    ended = await either.run(
        f"for i in $(seq 30); do {either.sleep} & done; wait", limits=Limits(processes=20)
    )
    assert (ended.stopped_by, either.sleepers()) == ("processes", [])


@pytest.mark.parametrize(
    "write",
    [
        "for f in a $HOME/b /tmp/c /dev/shm/d; do head -c 3000000 /dev/zero > $f; done",
        "exec 3> gone; rm gone; head -c 12000000 /dev/zero >&3",
    ],
)
async def test_the_disk_limit_counts_all_folders_together(box, write, monkeypatch):
    monkeypatch.setattr("idkmesh.execution.sandbox.usage.WALK_SECONDS", 0)  # Others share the volume.
    ended = await box.run(f"{write}; {box.sleep}", limits=Limits(disk_bytes=10 * MIB))
    assert ended.stopped_by == "disk"


async def test_what_was_there_before_is_not_growth(box):
    (box.checkout / "old").write_bytes(b"x" * 3 * MIB)
    ended = await box.run("cat old > /dev/null; echo > new", limits=Limits(disk_bytes=MIB))
    assert (ended.code, ended.stopped_by) == (0, None)


async def test_a_flood_of_output_keeps_its_head_and_tail_and_no_secret(box):
    command = (
        r"printf 'first \377 '$KEY; head -c 100000000 /dev/zero; printf ${KEY%-*}; sleep 0.05; echo -2 last"
    )
    await box.run(command, env={"KEY": "hunter-2"}, redact=["hunter-2"], limits=Limits(output_bytes=MIB))
    log = box.log.read_bytes()
    assert log.startswith(b"first \xff [redacted]")
    assert log.endswith(b"[redacted] last\n")
    assert len(log) <= MIB


@pytest.mark.long
async def test_memory_stays_flat_for_a_gigabyte_of_output(box):
    sent = pickle.dumps(
        (await working_sandbox(), box.launch("yes | head -c 1000000000", redact=["hunter-2"]))
    )
    script = SUPERVISOR + "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    ran = subprocess.run([sys.executable, "-c", script], input=sent, capture_output=True, check=True)
    assert int(ran.stdout.split()[-1]) < 64 * 1024
    assert box.log.stat().st_size <= Limits().output_bytes


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"env": {"A": "x\0--bind\0/\0/host"}}, "NUL"),
        ({"env": {"A=B": "x"}}, "'A=B'"),
        ({"read": ["/no/such/folder"]}, "/no/such/folder does not exist"),
        ({"forwards": {70000: "socket"}}, "port"),
    ],
)
async def test_a_launch_that_cannot_start_is_a_sandbox_failure(either, options, cause):
    with pytest.raises(IdkmeshError, match=cause) as raised:
        await either.run("true", **options)
    assert raised.value.code == FailureCode.SANDBOX_FAILURE
