"""The Jules driver against each kind of failure of the Jules API."""

import asyncio
import shutil
import time
from datetime import timedelta

import pytest

from idkmesh.connectors.conformance import new_dispatch
from idkmesh.connectors.jules.api import Outage
from idkmesh.connectors.registry import Registry
from idkmesh.connectors.work import adopt
from idkmesh.domain import observation as o
from idkmesh.domain.conversation import SentMessage
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.hosted import Hosted
from idkmesh.domain.project import ProjectPolicy
from idkmesh.execution.bundles import load_bundle
from idkmesh.store.home import Home
from tests.support.jules import Session
from tests.support.repos import commit_files, git, make_repo

RIGHT = {"value.txt": "right\n"}
CREATE = "^POST /sessions$"
POLICY = ProjectPolicy.model_validate({"limits": {"lease": 1}})


class JulesRun:
    """One dispatch to the fake Jules. Calling this object calls a method of a new `JulesAgent`."""

    def __init__(self, folder, hub, jules):
        self.hub, self.jules, self.home = hub, jules, Home(folder / "home")
        self.checkout = make_repo(folder / "repo", {"value.txt": "wrong\n"})
        self.app = hub.create("Octo/App", self.checkout)
        git(self.checkout, "remote", "add", "origin", self.app.clone_url)
        self.configure()
        self.dispatch = new_dispatch(self.registry.host, self.checkout, "jules", POLICY)
        self.mirror = self.registry.host.mirror(self.dispatch.source)

    def configure(self, **keys):
        self.home.folder("runs")
        self.home.config_file.write_text(self.hub.connection() + self.jules.connection(poll=0.01, **keys))
        self.registry = Registry.load(self.home)

    def change(self, **fields):
        self.dispatch = self.dispatch.model_copy(update=fields)

    def from_an_issue(self):
        hosted = {"hosted": Hosted(connection="github", name="octo/app"), "branch": "main"}
        self.change(source=self.dispatch.source.model_copy(update=hosted))

    def time_passes(self, minutes):
        self.change(dispatched_at=self.dispatch.dispatched_at - timedelta(minutes=minutes))

    def delete_run_folders(self):
        shutil.rmtree(self.home.folder("runs"))

    def __call__(self, method, *arguments):
        agent = self.registry.drivers["jules"].agent(self.registry.host, self.registry.drivers)
        return getattr(agent, method)(self.dispatch, *arguments)

    @property
    def session(self):
        (only,) = self.jules.sessions
        return only

    async def until(self, wanted):
        async with asyncio.timeout(60):
            while not isinstance(seen := await self("observe"), wanted):
                pass
        return seen

    async def outcome(self, script):
        self.jules.script = script
        await self("start")
        assert isinstance(await self.until(o.Ending), o.Completed)
        return await self("collect")

    async def continue_from(self, files):
        earlier = await self.mirror.graft(self.dispatch.source.base, files)
        self.change(start_from=(await adopt(self.registry.host, self.dispatch, earlier))[0])

    async def files(self, work):
        commit = await load_bundle(self.registry.host, self.dispatch.source, work)
        return await self.mirror.read_files(commit, await self.mirror.list_files(commit))


@pytest.fixture
def run(tmp_path, hub, jules):
    return JulesRun(tmp_path, hub, jules)


async def test_a_session_starts_from_the_pinned_commit_although_main_moves(run):
    run.app.push("main", {"later.txt": "later\n"})
    remains = await run.outcome(lambda session: session.finish(RIGHT))
    assert run.session.base == run.dispatch.source.base and "automationMode" not in run.session.request
    assert await run.files(remains.work) == {"value.txt": b"right\n"}
    assert list(run.app.branches()) == ["main"]


async def test_a_lost_create_reply_is_recovered_by_reading_every_page_of_sessions(run, jules):
    jules.add_foreign(230, prompt=f"It quotes [idkmesh {run.dispatch.id}]")
    jules.lose_replies(CREATE)
    run.hub.lose_replies()
    assert await run("start") == await run("start") == o.Found(handle=run.session.name)


async def test_find_is_unknown_while_a_create_may_take_effect_or_the_listing_fails(run, jules):
    jules.lose_replies(CREATE)
    jules.unlisted = True
    for _ in "ab":
        with pytest.raises(Outage):
            await run("start")
    run.configure(settle=60)
    run.change(policy=POLICY.model_copy(update={"limits": POLICY.limits.model_copy(update={"lease": 0})}))
    assert isinstance(await run("find"), o.Unknown) and not await run("cancel")
    run.delete_run_folders()
    assert isinstance(await run("find"), o.Unknown)
    run.time_passes(10)
    jules.fail("^GET /sessions$")
    assert isinstance(await run("find"), o.Unknown)
    jules.unlisted, run.session.archived = False, True
    assert await run("find") == o.Found(handle=run.session.name)


async def test_a_create_that_never_took_effect_stays_absent_without_local_state(run, jules):
    jules.fail(CREATE, 500)
    with pytest.raises(Outage):
        await run("start")
    run.time_passes(5)
    assert await run("find") == o.Absent() and await run("collect") == o.Remains()
    run.delete_run_folders()
    with pytest.raises(IdkmeshError):
        await run("start")
    assert len(jules.calls(CREATE)) == 1 and list(run.app.branches()) == ["main"]


async def test_a_start_that_dies_before_its_create_is_absent_at_once(run, jules):
    with run.hub.lock:
        starting = asyncio.ensure_future(run("start"))
        while not (run.home.run_folder(run.dispatch.id) / "fate").exists():
            await asyncio.sleep(0.01)
        starting.cancel()
        await asyncio.wait([starting])
    assert await run("find") == o.Absent() and not jules.sessions


async def test_of_two_sessions_with_the_marker_the_oldest_is_kept(run, jules):
    jules.add_foreign(2, title=f"[idkmesh {run.dispatch.id}] Do the work")
    jules.foreign.reverse()
    assert await run("find") == o.Found(handle=jules.foreign[1].name)
    assert [session.archived for session in jules.foreign] == [True, False]


@pytest.mark.parametrize("has_handle", [True, False])
async def test_an_empty_home_finds_and_follows_the_session(run, jules, tmp_path, has_handle):
    found = await run("start")
    await run.until(o.Running)
    run.home = Home(tmp_path / "later")
    run.configure()
    run.time_passes(60)
    run.change(handle=found.handle if has_handle else None)
    assert await run("find") == found and isinstance(await run("observe"), o.Running)
    run.session.finish(RIGHT)
    await run.until(o.Completed)
    # Imports the base into the new home.
    await asyncio.to_thread(new_dispatch, run.registry.host, run.checkout, "jules", POLICY)
    assert (await run("collect")).work and bool(jules.calls("^GET /sessions$")) != has_handle


@pytest.mark.parametrize(
    ("refusal", "code"),
    [
        ({"code": 400, "status": "FAILED_PRECONDITION"}, "capacity_unavailable"),
        ({"code": 429}, "capacity_unavailable"),
        ({"code": 404}, "provider_unavailable"),
        ({"code": 403}, "authentication_error"),
        ({"code": 400}, "configuration_error"),
    ],
)
async def test_a_refused_create_is_final_and_leaves_nothing(run, jules, refusal, code):
    jules.fail(CREATE, **refusal)
    for _ in "ab":
        with pytest.raises(IdkmeshError) as caught:
            await run("start")
        assert caught.value.code == code
    assert await run("find") == o.Absent() and not jules.sessions and list(run.app.branches()) == ["main"]


async def test_githubs_rate_limit_is_waited_out_as_capacity(run):
    run.hub.limit(600)
    with pytest.raises(IdkmeshError) as caught:
        await run("start")
    assert caught.value.code == "capacity_unavailable" and caught.value.retry_after_seconds > 400


async def test_an_unconnected_repository_is_named(run, jules):
    jules.unconnected.add("Octo/App")
    with pytest.raises(IdkmeshError, match="not connected to octo/app") as caught:
        await run("start")
    assert caught.value.code == "source_not_connected" and not run.hub.requests


async def test_an_unpushed_base_never_leaves_the_machine(run, jules):
    commit_files(run.checkout, {"private.txt": "mine\n"})
    run.dispatch = await asyncio.to_thread(new_dispatch, run.registry.host, run.checkout, "jules", POLICY)
    await run.continue_from({"value.txt": b"nearly\n"})
    with pytest.raises(IdkmeshError, match="Push it"):
        await run("start")
    assert not jules.sessions and "private.txt" not in git(run.app.bare, "rev-list", "--all", "--objects")


async def test_404_after_create_is_waited_out_but_a_vanished_session_is_unknown(run, jules):
    await run("start")
    jules.unseen = 2
    jules.fail("/activities$", 404, times=2)
    assert [await run("observe") for _ in "abc"] == [o.Waiting()] * 3
    await run.until(o.Running)
    jules.sessions.clear()
    assert isinstance(await run("observe"), o.Unknown) and isinstance(await run("find"), o.Found)


async def test_an_unknown_state_warns_and_advances_nothing(run, caplog):
    await run("start")
    run.session.finish(RIGHT)
    run.session.script, run.session.state = None, "CANCELLED"
    assert "CANCELLED" in (await run("observe")).detail and "CANCELLED" in caplog.text


async def test_polling_is_paced_across_agents_and_reads_only_new_activities(run, jules):
    await run("start")
    await run.until(o.Running)
    await run("observe")
    run.registry.drivers["jules"] = run.registry.drivers["jules"].model_copy(update={"poll": 0.1})
    jules.requests.clear()
    began = time.monotonic()
    for _ in range(4):
        await run("observe")
    assert time.monotonic() - began > 0.29 and len(jules.requests) == 8
    assert all("filter" in call.query for call in jules.calls("activities"))


async def test_an_answer_is_sent_once_and_only_to_its_own_question(run, jules):
    jules.script = lambda session: session.ask("Which?", then=lambda session: session.ask("Why?"))
    await run("start")
    first = await run.until(o.Paused)
    jules.fail(":sendMessage", 429)
    jules.lose_replies(":sendMessage", times=2)
    await run("answer", first.occasion, "yes")
    assert (await run.until(o.Paused)).question == "Why?"
    await run("answer", first.occasion, "yes")
    assert (run.session.messages, run.session.approvals) == (["yes"], 0)


def message(number):
    return SentMessage(number=number, by="owner", text="Mind the tabs", note=0, after_runs=1).for_agent


async def test_a_message_is_sent_once_through_a_refusal_a_lost_reply_and_a_lost_folder(run, jules):
    jules.script = Session.work
    await run("start")
    await run.until(o.Running)
    jules.fail(":sendMessage", 429)
    jules.lose_replies(":sendMessage")
    for _ in range(2):
        with pytest.raises(Outage):
            await run("tell", message(1))
    assert await run("tell", message(1))
    run.delete_run_folders()

    assert [each.number for each in (await run.until(o.Running)).delivered] == [1]
    assert await run("tell", message(1))
    assert run.session.messages == [message(1).text]


async def test_a_message_neither_answers_a_question_nor_restarts_a_finished_session(run, jules):
    jules.script = Session.work
    await run("start")
    await run.until(o.Running)
    run.session.ask("Which?")
    await run("tell", message(1))
    run.session.work()
    await run.until(o.Running)
    run.session.finish(RIGHT)
    await run("tell", message(1))

    assert (run.session.messages, (await run("collect")).delivered) == ([], ())


async def test_only_a_plain_approval_approves_a_plan(run):
    run.configure(plan_approval=True)
    await run("start")
    first = await run.until(o.Paused)
    assert first.is_plan and first.question.endswith("1. Read\n2. Change")
    await run("answer", first.occasion, "Approve, but add a test")
    run.session.script = None
    run.session.plan("Test", "Change")
    await run("answer", first.occasion, "approve")
    assert (run.session.messages, run.session.approvals) == (["Approve, but add a test"], 0)
    await run("answer", (await run.until(o.Paused)).occasion, "Approve.")
    assert run.session.approvals == 1


async def test_cancel_is_confirmed_by_an_ending_but_not_by_archiving(run, jules):
    jules.script = lambda session: session.work(RIGHT)
    await run("start")
    await run("observe")
    checkpoint = (await run.until(o.Running)).checkpoint
    assert [await run("cancel") for _ in "ab"] == [False, False] and len(jules.calls(":archive")) == 1
    assert isinstance(await run("observe"), o.Unknown)
    run.session.fail()
    assert await run("cancel") and (await run("collect")).work.tree == checkpoint.tree


async def test_a_revision_starts_from_the_earlier_work_without_running_ci(run):
    run.from_an_issue()
    run.configure(output="pull_request")
    await run.continue_from({"first.txt": b"first\n"})
    remains = await run.outcome(lambda session: session.finish(RIGHT))
    assert "[skip ci]" in git(run.app.bare, "log", "-1", run.session.base) and not run.app.pulls
    assert await run.files(remains.work) == {"first.txt": b"first\n", "value.txt": b"right\n"}
    history = await run.mirror.objects.git.text("log", "--format=%B", remains.work.commit)
    assert "skip ci" not in history and not run.hub.counted()


async def test_unapproved_workflows_are_not_pushed(run):
    await run.continue_from({".github/workflows/new.yml": b"on: create\n"})
    with pytest.raises(IdkmeshError, match=r"new\.yml"):
        await run("start")
    assert "new.yml" not in git(run.app.bare, "rev-list", "--all", "--objects") and not run.hub.counted()


def new_file(path, mode="100644"):
    header = f"diff --git a/{path} b/{path}\nnew file mode {mode}\n"
    return f"{header}--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n"


BAD_PATCHES = {
    "parent folder": new_file("../outside"),
    "git folder": new_file(".GIT/config"),
    "through a link": new_file("link", "120000") + new_file("link/file"),
    "other content": "--- a/value.txt\n+++ b/value.txt\n@@ -1 +1 @@\n-other\n+right\n",
    "a filtered path": new_file("key") + new_file(".gitattributes").replace("+x", "+key filter=git-crypt"),
    "too many files": "".join(new_file(f"f{n}") for n in range(20_001)),
    "no patch": "I have fixed it.\n",
    "huge": "diff --git a/big b/big\nnew file mode 100644\nGIT binary patch\nliteral 9999999999\nzc\n\n",
}


@pytest.mark.parametrize("kind", BAD_PATCHES)
async def test_a_bad_patch_is_refused(run, kind, tmp_path):
    remains = await run.outcome(lambda session: session.finish(patch=BAD_PATCHES[kind]))
    assert not remains.work and remains.refusal.code == "result_normalization_error"
    assert not list(tmp_path.rglob("outside"))


@pytest.mark.parametrize(
    ("base", "moved", "is_taken"), [("f" * 40, False, False), ("", False, True), ("", True, False)]
)
async def test_the_returned_base_is_checked(run, base, moved, is_taken):
    def script(session):
        if moved:
            run.app.push(session.branch, {"other.txt": "other\n"})
        session.finish(RIGHT, base=base)

    remains = await run.outcome(script)
    assert remains.work if is_taken else "pinned commit" in remains.refusal.detail


async def test_a_late_pull_request_is_confirmed_with_github_and_the_ending_does_not_change(run, jules):
    run.from_an_issue()
    run.configure(output="pull_request")
    jules.script = Session.finish
    await run("start")
    ending = await run.until(o.Completed)
    run.session.open_pull(RIGHT)
    run.session.state = "IN_PROGRESS"
    work, pull = (await run("collect")).work, run.session.pull
    named = work.pull_request.repository, work.pull_request.number, work.pull_request.head_sha
    assert (work.type, named) == ("pull_request", ("octo/app", pull.number, pull.head_sha))
    assert await run.files(work) == {"value.txt": b"right\n"} and await run("observe") == ending


async def test_a_pull_request_of_another_repository_is_refused(run):
    def script(session):
        session.finish(RIGHT)
        session.outputs[-1]["pullRequest"]["url"] = f"{run.hub.url}/other/app/pull/1"

    run.from_an_issue()
    run.configure(output="pull_request")
    assert "is not a pull request of" in (await run.outcome(script)).refusal.detail


async def test_a_refused_key_is_a_fault_that_does_not_quote_the_key(run, jules):
    assert await run.registry.health(["jules"]) == {"jules": []}
    key, jules.key = jules.key, "another"
    run.configure()
    (fault,) = (await run.registry.health(["jules"]))["jules"]
    assert fault.code == "secret_unavailable" and "not valid" in fault.detail and key not in fault.detail


def test_the_label_that_triggers_jules_cannot_be_the_dispatch_label(tmp_path, hub, jules):
    (tmp_path / "config.toml").write_text(hub.connection(label="Jules") + jules.connection())
    with pytest.raises(UsageError, match="done twice"):
        Registry.load(Home(tmp_path))
