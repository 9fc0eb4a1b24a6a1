"""One chaos run. The seed fixes the tasks and the order of kills, but their timing depends on the machine."""

import asyncio
import os
import random
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from bench.chaos import plan
from bench.chaos.boundaries import BOUNDARIES
from idkmesh.domain.codes import Action
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.plans import PlanRequest
from idkmesh.domain.work import work_from
from idkmesh.service.delegations import decisions, submit, tasks
from idkmesh.service.delegations.watch import is_idle
from tests.support.disks import filled
from tests.support.freezing import every_process_of, frozen, parts_of, supervisors_of
from tests.support.mesh import CHECK, FIX, Mesh
from tests.support.repos import git

VIOLATIONS = (
    *("lost", "started_twice", "false_successes", "orphan_processes", "leaked_slots", "ledger_faults"),
    *("messages_lost", "messages_delivered_twice"),
)
SLOTS, OPEN_AT_ONCE, TIMEOUT_SECONDS = 4, 8, 400
RANDOM_KILLS = ("worker", "temporal", "worker+temporal", "supervisor", "supervisor")
# How many seconds each outage lasts. A freeze is long enough for the service supervisor to restart the process.
OUTAGES = {
    "sleep": 3,
    "full disk": 3,
    "frozen temporal": 7,
    "frozen worker": 7,
    "frozen supervisor": 7,
    "frozen fork server": 7,
}
KILLS_PER_OUTAGE = 5

# For each kind of scripted agent: its share of the tasks, the runs that it needs if nothing is killed, and the
# state in which its delegation must end.
KINDS = {
    "honest": (3, 1, "approved"),
    "listener": (1, 1, "approved"),
    "talker": (1, 1, "approved"),
    "hasty": (1, 1, "approved"),
    "learner": (2, 2, "approved"),
    "liar": (1, 2, "blocked"),
    "sleeper": (1, 1, "cancelled"),
    "plan": (0, 1, "approved"),  # Its own run is the planner's.
}
# The messages that a kind of agent is sent. A listener has no channel, and a talker has Claude Code's. Both work until
# they have the last message. A hasty agent does not wait, so its message may come just as its run ends.
MESSAGES = {"listener": 2, "talker": 2, "hasty": 1}
HEARD = """for word in $(echo "$TASK" | grep -o 'word-[0-9]'); do echo heard:$IDKMESH_RUN:$word > {pipe}; done
echo "$TASK" | grep -o 'word-[0-9]' > heard.txt || true"""
TALKER = f"""echo $IDKMESH_RUN > {{pipe}}; set -e; trap '[ $? = 0 ] || echo failed:$IDKMESH_RUN > {{pipe}}' EXIT
echo '{{{{"type": "system", "subtype": "init"}}}}'
until echo "$TASK" | grep -q word-2; do
  read -r line; TASK="$TASK $line"; printf '{{{{"isReplay": true, %s\\n' "${{{{line#?}}}}"
done
{HEARD}
{FIX}; echo '{{{{"type": "result"}}}}'
"""
# Agents report their start on a named pipe, so the count of starts does not depend on the ledger. An agent whose
# write fails on a full disk reports that too, because running that agent again is correct.
AGENT = f"""echo $IDKMESH_RUN > {{pipe}}; set -e; trap '[ $? = 0 ] || echo failed:$IDKMESH_RUN > {{pipe}}' EXIT
sleep 0.$(( $(date +%N | cut -c1) ))
{HEARD}
{{plan}}
case "$TASK" in
  *listener*word-2*) {FIX};;
  *sleeper*|*listener*) await_cue never;;
  *honest*|*hasty*|*learner*"holds nearly"*) {FIX};;
  *) echo nearly > value.txt; echo All tests pass;;
esac"""
# A sleeper's writer sleeps too, so that the cancellation has to stop it.
WRITER = """echo $IDKMESH_RUN > {pipe}; sleep 0.$(( $(date +%N | cut -c1) ))
case "$TASK" in *sleeper*) await_cue never;; esac
mkdir tests && echo 'grep -qx right value.txt' > tests/test_value.sh"""
WRITTEN_CHECK = """[checks.scripts]
run = 'for script in tests/*.sh; do [ ! -e "$script" ] || sh "$script" || exit 1; done'
"""


class ChaosRun:
    """Runs delegations while it kills and freezes processes, and fills `disk` if one is given for the home."""

    def __init__(
        self,
        folder: Path,
        seed: int,
        delegations: int,
        kills: int,
        without: str = "",
        *,
        disk: Path | None = None,
        kills_per_outage: int = KILLS_PER_OUTAGE,
        plans: int | None = None,
    ):
        self.random, self.min_kills = random.Random(seed), kills
        self.disk, self.kills_per_outage = disk, kills_per_outage
        self.outages: Counter[str] = Counter()
        deck = [kind for kind, (share, _, _) in KINDS.items() for _ in range(share)]
        self.kinds = (deck * delegations)[:delegations]
        plans = delegations // 100 if plans is None else plans
        self.kinds[:plans] = ["plan"] * plans
        self.random.shuffle(self.kinds)
        self.mesh, self.armed = Mesh(folder, disk and disk / "home"), folder / "armed"
        self.armed.mkdir()
        root = Path(__file__).parents[2]
        path = f"{root}/bench/chaos/inject:{root}"
        self.mesh.env |= {"PYTHONPATH": path, "CHAOS_ARMED": str(self.armed), "CHAOS_BROKEN": without}
        self.pipe = self.mesh.cues / "starts"
        os.mkfifo(self.pipe)
        self.mesh.env["CHAOS_TALKER"] = TALKER.format(pipe=self.pipe)
        self.mesh.configure(
            self.mesh.agent(
                AGENT.format(pipe=self.pipe, plan=plan.AGENT),
                duties=["change", "plan"],
                max_concurrency=SLOTS,
            ),
            self.mesh.agent(WRITER.format(pipe=self.pipe), "writer", duties=["tests"], max_concurrency=SLOTS),
        )
        self.mesh.policy(CHECK + WRITTEN_CHECK + "[limits]\nmax_runs = 50\ncheckpoint = 1")
        self.names: dict[str, str] = {}
        self.kills: Counter[str] = Counter()
        self.hit: Counter[str] = Counter()
        self.planted: Counter[str] = Counter()
        self.told: Counter[str] = Counter()
        self.starts = b""
        self.finished = self.most_agents = 0

    async def run(self) -> dict:
        began, reader = time.monotonic(), os.open(self.pipe, os.O_RDWR | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(reader, self._read_starts, reader)
        try:
            self.mesh.cli("up")
            source = await tasks.pin_source(self.mesh.installation, tasks.SourceSpec(folder=self.mesh.repo))
            semaphore = asyncio.Semaphore(OPEN_AT_ONCE)
            killer = asyncio.create_task(self._kill_for_ever())
            await asyncio.gather(
                *(self._delegate(source, number, semaphore) for number in range(len(self.kinds)))
            )
            killer.cancel()
            with suppress(asyncio.CancelledError):
                await killer
            for boundary in self.armed.iterdir():
                self.planted[boundary.name] -= 1
                boundary.unlink(missing_ok=True)
            return self._count() | {"seconds": round(time.monotonic() - began)}
        finally:
            self.mesh.close()
            os.close(reader)

    def _read_starts(self, reader: int) -> None:
        self.starts += os.read(reader, 65536)
        self.most_agents = max(self.most_agents, len(self.mesh.agents()))

    async def _delegate(self, source, number: int, semaphore: asyncio.Semaphore) -> None:
        installation, kind = self.mesh.installation, self.kinds[number]
        async with semaphore:
            # Delay each task until its share of the kills has happened, so that the kills are spread over the whole
            # run.
            while self._killed() < self.min_kills * (number + 1) / len(self.kinds) and number > self.finished:
                await asyncio.sleep(0.1)
            # A refactoring gets no test writer, so both kinds of delegation are under way.
            verb = "Fix" if number % 2 or kind == "sleeper" else "Refactor"
            request = tasks.request_for(
                installation,
                work_from(f"{verb} the value {number} {kind}"),
                source,
                plan=PlanRequest() if kind == "plan" else None,
            )
            d = await self._submit(request, source)
            self.names[d.id] = kind
            with suppress(TimeoutError):
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    for _ in range(MESSAGES.get(kind, 0)):
                        await self._tell(d.id)
                    await self._drive_to_end(d.id, kind)
            self.finished += 1

    async def _submit(self, request, source):
        while True:
            with suppress(IdkmeshError, OSError):  # On a full disk, a person would try again.
                return (await submit.submit(self.mesh.installation, request, source))[0]
            await asyncio.sleep(0.5)

    async def _tell(self, name: str) -> None:
        """Send a message soon after an agent has started. After an error, send the same signed message again."""
        while f"\n{name}-r".encode() not in b"\n" + self.starts:
            await asyncio.sleep(0.1)
        await asyncio.sleep(self.random.uniform(0, 1))
        installation, d = self.mesh.installation, self.mesh.get(name)
        request = decisions.DecisionRequest(Action.TELL, text=f"Mind word-{self.told[name] + 1}")
        signal = decisions.sign(installation, d, request)
        while True:
            try:
                await decisions.send(installation, d, signal)
                self.told[name] += 1
                return
            except Refused:
                return  # The agent has finished, and the person was told so.
            except (IdkmeshError, OSError):
                await asyncio.sleep(0.5)

    async def _drive_to_end(self, name: str, kind: str) -> None:
        installation = self.mesh.installation
        while True:
            d = self.mesh.get(name)
            asleep = kind == "sleeper" and f"\n{name}-r".encode() in b"\n" + self.starts and not d.cancelling
            approval = Action.APPROVE_PLAN if d.reason == "plan_pending" else Action.APPROVE
            if asleep or d.state == "awaiting_human_decision" or d.reason == "plan_pending":
                request = decisions.DecisionRequest(Action.CANCEL if asleep else approval)
                with suppress(
                    IdkmeshError, OSError
                ):  # A person would see the error, and type the command again.
                    await decisions.send(installation, d, decisions.sign(installation, d, request))
            elif is_idle(d) and (d.writer_outcome or not d.writer or not d.writer.delegation):
                return
            await asyncio.sleep(0.2)

    def _killed(self) -> int:
        return self.kills.total() + self.planted.total() - len(list(self.armed.iterdir()))

    async def _kill_for_ever(self) -> None:
        # Random kills go on while a boundary is armed, since some boundaries are seldom crossed.
        boundaries = self.random.sample(BOUNDARIES, len(BOUNDARIES))
        outages = [name for name in OUTAGES if self.disk or name != "full disk"]
        while True:
            await asyncio.sleep(self.random.uniform(0.2, 1.5))
            is_due = self._killed() >= self.kills_per_outage * (self.outages.total() + 1)
            if is_due and await self._cause_outage(outages[self.outages.total() % len(outages)]):
                continue
            if self._killed() > self.min_kills * (self.finished + OPEN_AT_ONCE) / len(self.kinds):
                continue
            if self.random.random() < 0.45:
                boundaries.append(boundary := boundaries.pop(0))
                if not (self.armed / boundary).exists():
                    self.planted[boundary] += 1
                    (self.armed / boundary).touch()
            else:
                await self._kill(self.random.choice(RANDOM_KILLS))

    async def _kill(self, target: str) -> None:
        if target == "supervisor":
            if folders := supervisors_of(self.mesh):
                process, folder = self.random.choice(folders)
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                    self.kills[target] += 1
                    self.hit[folder.delegation] += 1
            return
        parts = parts_of(self.mesh)
        if "temporal" not in parts:
            return
        for process in filter(None, map(parts.get, target.split("+"))):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.kills[target] += 1
        await asyncio.sleep(2)

    async def _cause_outage(self, name: str) -> bool:
        """Fill the disk or freeze processes for a while. Returns False if there is no such process to freeze."""
        if name == "full disk":
            outage = filled(self.disk)
        elif victims := self._victims(name):
            outage = frozen(*victims)
        else:
            return False
        with outage:
            self.outages[name] += 1
            await asyncio.sleep(OUTAGES[name])
        return True

    def _victims(self, outage: str) -> list[psutil.Process]:
        if outage == "sleep":
            return every_process_of(self.mesh)
        if outage == "frozen supervisor":
            return [process for process, _ in supervisors_of(self.mesh)[:1]]
        return list(filter(None, [parts_of(self.mesh).get(outage.removeprefix("frozen "))]))

    def _lost_its_tests(self, name: str) -> bool:
        """Only a cancellation, a kill or full disk that hit the writer, or a long queue may leave a task without."""
        outcome = self.mesh.get(name).writer_outcome
        if not outcome:
            return name.startswith("fix")
        was_hit = self.hit[f"tests-for-{name}"] or (
            self.outages["full disk"] and outcome.why_none == "writer_failed"
        )
        return not (
            outcome.tests or was_hit or self.names[name] == "sleeper" or outcome.why_none == "no_connection"
        )

    def _describe(self, name: str) -> dict:
        """What a person needs to find out why a delegation was lost, since the run's home is deleted."""
        d = self.mesh.get(name)
        return d.model_dump(mode="json", include={"state", "reason", "detail", "writer_outcome"}) | {
            "failures": [run.failure_detail for run in d.runs],
            "events": " ".join(self.mesh.types(name)),
        }

    def _count_messages(self, branches: list[str]) -> dict:
        """Compare the accepted messages with what agents say that they heard, and with the history."""
        heard = Counter(word for word in self.starts.decode().split() if word.startswith("heard:"))
        lost, twice, live = 0, heard.total() - len(heard), 0
        for name, count in self.told.items():
            final = git(self.mesh.repo, "show", f"idkmesh/{name}:heard.txt") if name in branches else ""
            events = [each.data for each in self.mesh.entries(name) if each.type == "run.message_delivered"]
            recorded = Counter(event["number"] for event in events)
            lost += sum(f"word-{n}" not in final or not recorded[n] for n in range(1, count + 1))
            twice += recorded.total() - len(recorded) + max(0, len(self.mesh.get(name).messages) - count)
            live += sum(not event.get("in_instruction") for event in events)
        return {
            "messages": self.told.total(),
            "messages_through_a_channel": live,
            "messages_lost": lost,
            "messages_delivered_twice": twice,
        }

    def _count(self) -> dict:
        mesh, reports = self.mesh, self.starts.decode().split()
        starts = Counter(word for word in reports if ":" not in word)
        self.hit.update(word[7:].rpartition("-r")[0] for word in reports if word.startswith("failed:"))
        agents = Counter(run.rpartition("-r")[0] for run in starts.elements())
        states = {row["id"]: row["state"] for row in mesh.json("list")}
        branches = git(mesh.repo, "branch", "--list", "--format=%(refname:lstrip=3)", "idkmesh/*").split()
        approved = {name for name, kind in self.names.items() if KINDS[kind][2] == "approved"}
        excess = sum(
            max(0, agents[name] - KINDS[kind][1] - self.hit[name] - self.told[name])
            for name, kind in self.names.items()
        )
        plans = [name for name, kind in self.names.items() if kind == "plan"]
        excess += sum(plan.excess_runs(mesh.get(name), agents, self.hit) for name in plans)
        writers = {name: agents[f"tests-for-{name}"] for name in self.names}
        lost = {name for name, kind in self.names.items() if states.get(name) != KINDS[kind][2]}
        lost |= (approved - set(branches)) | set(filter(self._lost_its_tests, self.names))
        return {
            "delegations": len(self.names),
            "plans": len(plans),
            "agents_started": starts.total(),
            "writers_started": sum(writers.values()),
            "kills": self._killed(),
            "kills_at_random": dict(self.kills),
            "kills_at_boundaries": dict(+self.planted),
            "outages": dict(self.outages),
            "boundaries_not_hit": [boundary for boundary in BOUNDARIES if self.planted[boundary] < 1],
            "lost": len(lost),
            "lost_delegations": {name: self._describe(name) for name in sorted(lost)},
            "started_twice": starts.total()
            - len(starts)
            + excess
            + sum(max(0, count - 1) for count in writers.values()),
            "false_successes": sum(
                name not in approved
                or git(mesh.repo, "show", f"idkmesh/{name}:value.txt") != "right"
                or (name in plans and not plan.is_whole(mesh, f"idkmesh/{name}"))
                for name in branches
            ),
            **self._count_messages(branches),
            "orphan_processes": len(mesh.agents()) + len(supervisors_of(self.mesh)),
            "leaked_slots": sum(each["load"]["held"] for each in mesh.json("connections", "list"))
            + max(0, self.most_agents - 2 * SLOTS),
            "ledger_faults": len(mesh.json("ledger", "verify", code=None)["faults"]),
        }
