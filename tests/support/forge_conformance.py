"""What every forge driver must do. A forge's test module subclasses both suites, with a fixture `site`."""

import asyncio
import re
from typing import Protocol

import pytest

from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.connectors.registry import Registry
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.forge_items import CiResult
from idkmesh.presentation.evidence import evidence_of
from idkmesh.store.home import Home
from tests.support.mesh import CHECK, FIX, TASK, eventually

FILES = {"value.txt": "wrong\n", "idkmesh.toml": CHECK}
MAINTAINER, STRANGER = "maintainer", "stranger"
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


class ForgeSite(Protocol):
    """A new repository on a forge, with `FILES` on `main`, and what people can do there.

    `MAINTAINER` may write, and acts unless `by` says otherwise. `STRANGER` may only read and comment.
    """

    driver: str
    """The name of the driver, and of the connection."""
    name: str
    bot: str
    """The login of the connection's token."""
    reviews_name_commits: bool = True
    follows_renames: bool = True

    def connection(self, **keys) -> str:
        """The `[connections.DRIVER]` table."""

    def next_second(self):
        """Make sure that the next action has a later time than all earlier ones."""

    def open_issue(self, title, body="", by=STRANGER) -> int: ...
    def edit_issue(self, number, **title_or_body): ...
    def close_issue(self, number): ...
    def label(self, number, name):
        """Apply a label, which is created first if necessary."""

    def comment(self, number, body, by=MAINTAINER) -> int: ...
    def edit_comment(self, number, comment, body): ...
    def comments(self, number) -> list[str]: ...
    def push(self, branch, files) -> str:
        """Push one commit to the branch, which starts at `main` if it is new. Returns the commit."""

    def comment_on_pull(self, number, body): ...
    def approve(self, number): ...
    def request_changes(self, number, body, path, line, remark): ...
    def set_status(self, commit, name, state, description=""):
        """`state` is "success" or "failure"."""

    def merge(self, number): ...
    def rename(self):
        """Give the repository another name. `name` keeps the old one, and the other methods keep working."""


async def until(call, holds):
    """Repeat an async call until its result satisfies `holds`, for what a forge updates in the background."""

    async with asyncio.timeout(60):
        while not holds(result := await call()):
            await asyncio.sleep(0.1)
    return result


class ForgeConformance:
    """The promises of `Forge` and `IssueTracker`, tested without a service."""

    @pytest.fixture
    def connect(self, site, tmp_path):
        """Creates a new `Forge`, as each poll does."""
        (home := Home(tmp_path / "conformance-home")).folder(site.driver)

        def load(**keys):
            home.config_file.write_text(site.connection(**keys))
            registry = Registry.load(home)
            return registry.drivers[site.driver].forge(registry.host, site.name)

        return load

    @pytest.fixture
    def forge(self, connect):
        return connect()

    async def opened(self, site, forge, branch="topic/one", *, draft=False):
        head = site.push(branch, {"value.txt": "right\n"})
        pull = await forge.create_pull(site.name, branch, base="main", title="Fix", body="Words", draft=draft)
        assert pull.head_sha == head
        return pull

    async def test_roles_come_from_the_forge(self, site, forge):
        assert (await forge.tracker.own_login()).lower() == site.bot.lower()
        access = [await forge.tracker.access(login) for login in (MAINTAINER, STRANGER, "nobody-at-all")]
        assert access == ["write", "none", "none"]

    async def test_a_wrong_token_is_a_definite_error(self, connect, tmp_path):
        (tmp_path / "wrong").write_text("0" * 40)
        with pytest.raises(IdkmeshError) as raised:
            await connect(secret=f"file:{tmp_path}/wrong").tracker.own_login()
        assert raised.value.code == "authentication_error"

    async def test_an_issue_and_its_history(self, site, forge):
        tracker, number = forge.tracker, site.open_issue("First", "Body ü")
        site.label(number, "idkmesh")
        issue = await tracker.issue(number)
        assert (issue.title, issue.body, issue.labels, issue.is_open) == (
            "First",
            "Body ü",
            ("idkmesh",),
            True,
        )
        assert not issue.is_pull_request and _TIME.fullmatch(issue.updated_at)
        assert forge.driver.name_in(tracker.issue_url(number)) == site.name
        site.close_issue(number)
        events = await tracker.events(number)
        assert [(each.kind, each.actor, each.label) for each in events] == [
            ("labeled", MAINTAINER, "idkmesh"),
            ("closed", MAINTAINER, ""),
        ]
        assert all(_TIME.fullmatch(each.created_at) for each in events)
        assert not (await tracker.issue(number)).is_open
        with pytest.raises(IdkmeshError) as raised:
            await tracker.issue(number + 1000)
        assert raised.value.code == "not_found"

    async def test_an_edit_of_the_text_can_be_noticed(self, site, forge):
        tracker, numbers = forge.tracker, [site.open_issue("Title", "Body") for _ in range(3)]
        opened = (await tracker.issue(numbers[-1])).updated_at
        site.next_second()
        site.edit_issue(numbers[0], body="Edited")
        site.edit_issue(numbers[1], title="Edited")
        site.comment(numbers[2], "Not an edit")
        for number in numbers[:2]:
            text = await tracker.issue_text(number)
            assert (text.edited_at if text else (await tracker.issue(number)).updated_at) > opened
        text = await tracker.issue_text(numbers[2])
        assert not text or (text.body, text.edited_at <= opened) == ("Body", True)

    async def test_recent_issues_include_an_old_one_that_changed(self, site, forge):
        old, new = site.open_issue("Old"), site.open_issue("New")
        since = max(each.updated_at for each in await forge.tracker.recent())
        site.next_second()
        site.label(old, "bug")
        recent = {each.number: each for each in await forge.tracker.recent(since)}
        assert {old, new} <= recent.keys() and recent[old].updated_at > since

    async def test_a_label_filter_matches_only_that_label(self, site, forge):
        first, plain, second, closed = (site.open_issue(f"Issue {number}") for number in range(4))
        for number in (second, first, closed):
            site.label(number, "good first")
        site.close_issue(closed)
        await self.opened(site, forge)
        listed = forge.tracker.open_issues
        assert [each.number for each in await listed("good first")] == [first, second]
        assert [each.number for each in await listed()] == [first, plain, second]
        assert await listed("no such label") == []

    async def test_our_labels_are_created_once_applied_and_removed(self, site, forge):
        tracker, number, name = forge.tracker, site.open_issue("Title"), "route:ready"
        if not await tracker.add_labels(number, [name]):
            assert await tracker.create_label(name, "0e8a16", "Ready")
            assert await tracker.add_labels(number, [name])
        assert not await tracker.create_label(name, "0e8a16", "Ready")
        assert (await tracker.labels()).count(name) == 1
        assert (await tracker.issue(number)).labels == (name,)
        for _ in range(2):
            await tracker.remove_label(number, name)
        assert (await tracker.issue(number)).labels == ()

    async def test_our_comment_is_edited_in_place_and_edits_of_others_show(self, site, forge):
        tracker, number = forge.tracker, site.open_issue("Title")
        site.label(number, "bug")
        theirs = site.comment(number, "Theirs")
        issue = await tracker.issue(number)
        issue = await tracker.write_comment(issue, await tracker.comments(issue), None, "<!-- a -->\n\nOne")
        thread = await tracker.comments(issue)
        assert [(each.user.lower(), each.is_edited) for each in thread] == [
            (MAINTAINER, False),
            (site.bot.lower(), False),
        ]
        await tracker.write_comment(issue, thread, thread[1], "<!-- a -->\n\nTwo")
        site.next_second()
        site.edit_comment(number, theirs, "Changed")
        first, second = await tracker.comments(await tracker.issue(number))
        assert (first.body, first.is_edited, second.body) == ("Changed", True, "<!-- a -->\n\nTwo")
        assert first.id < second.id

    async def test_a_pull_request_is_opened_once_found_again_and_closed(self, site, forge):
        assert await forge.pull_from(site.name, "topic/one") is None
        pull = await self.opened(site, forge, draft=True)
        ends = (pull.head_repository, pull.head_branch, pull.base_repository, pull.base_branch)
        assert (pull.state, ends) == ("open", (site.name, "topic/one", site.name, "main"))
        with pytest.raises(Unavailable):
            await forge.create_pull(site.name, "topic/one", base="main", title="Again", body="", draft=False)
        other = await self.opened(site, forge, "topic/two")
        assert (await forge.pull_from(site.name, "topic/one")).number == pull.number
        assert [each.number for each in await forge.open_pulls()] == [other.number, pull.number]
        await forge.describe_pull(pull.number, "New words")
        site.comment_on_pull(pull.number, "/idkmesh approve")
        overview = await forge.pull_overview(pull.number, {})
        assert (overview.body, overview.is_open) == ("New words", True)
        assert [each.body for each in await forge.pull_comments(overview)] == ["/idkmesh approve"]
        await forge.close_pull(pull.number)
        assert (await forge.pull_from(site.name, "topic/one")).state == "closed"
        assert [each.kind for each in await forge.pull_events(pull.number)] == ["closed"]
        await forge.retarget_pull(other.number, site.push("next", {"next": ""}) and "next")
        assert (await forge.pull(other.number)).base_branch == "next"

    async def test_a_push_and_a_merge_are_seen(self, site, forge):
        pull = await self.opened(site, forge)
        head = site.push("topic/one", {"more.txt": "more\n"})
        await until(lambda: forge.pull(pull.number), lambda now: now.head_sha == head)
        await Clone(forge).fetch_pull(pull.number, head)
        assert await Clone(forge).read(head, "more.txt") == b"more\n"
        site.merge(pull.number)
        merged = await forge.pull(pull.number)
        assert (merged.state, merged.merged_by, merged.head_sha) == ("merged", MAINTAINER, head)
        assert await Clone(forge).default_branch() == ("main", merged.merge_commit or head)

    async def test_reviews_carry_their_words_and_never_a_wrong_commit(self, site, forge):
        pull = await self.opened(site, forge)
        site.request_changes(pull.number, "Nearly.", "value.txt", 1, "Use capitals.")
        (review,) = await forge.reviews(pull.number)
        assert (review.user, review.verdict, review.commit) == (
            MAINTAINER,
            "changes_requested",
            pull.head_sha,
        )
        assert "Nearly." in review.body
        (line,) = await forge.line_comments(pull.number)
        assert (line.review_id, line.path, line.line, line.body) == (
            review.id,
            "value.txt",
            1,
            "Use capitals.",
        )
        site.approve(pull.number)
        head = site.push("topic/one", {"more.txt": "more\n"})
        await until(lambda: forge.pull(pull.number), lambda now: now.head_sha == head)
        last = (await forge.reviews(pull.number))[-1]
        assert (last.verdict, last.commit) == (
            "approved",
            pull.head_sha if site.reviews_name_commits else None,
        )
        assert last.id != review.id

    async def test_only_the_latest_status_of_each_name_counts(self, site, forge):
        commit = (await self.opened(site, forge)).head_sha
        assert await forge.ci_results(commit) == []
        site.set_status(commit, "lint", "failure")
        site.set_status(commit, "lint", "success")
        site.set_status(commit, "tests", "failure", "2 failed")
        ours = CiResult(name="idkmesh/verified", state="success", summary="Verdict: passed")
        await forge.set_status(commit, ours, forge.tracker.issue_url(1))
        results = {each.name: each for each in await forge.ci_results(commit)}
        assert (results["lint"].state, results["tests"].state) == ("success", "failure")
        assert "2 failed" in results["tests"].summary
        (posted,) = [each for each in await forge.statuses(commit) if each.name == ours.name]
        assert posted.model_copy(update={"reported_at": ""}) == ours and _TIME.fullmatch(posted.reported_at)

    async def test_reads_writes_and_git_follow_a_rename(self, site, connect):
        if not site.follows_renames:
            pytest.skip("This forge's own tests cover renames.")
        number = site.open_issue("Title")
        issue = await connect().tracker.issue(number)
        site.rename()
        await connect().tracker.write_comment(issue, [], None, "Still here")
        assert site.comments(number) == ["Still here"]
        pull = await self.opened(site, connect())
        assert (pull.base_repository, pull.head_repository) == (site.name, site.name)
        assert await Clone(connect()).fetch_branch("topic/one") == pull.head_sha


class Maintainer:
    """A person who follows the status comments of a site's issues, while `mesh` polls the site."""

    def __init__(self, site, mesh):
        self.site, self.mesh = site, mesh

    def statuses(self, number):
        return [body for body in self.site.comments(number) if body.startswith("<!-- idkmesh {")]

    def says(self, number, *phrases, holds=lambda d: True, seconds=120):
        """Wait until the status has every phrase, and the delegation, if any, satisfies `holds`. Returns it."""

        def shown():
            status = "".join(self.statuses(number))
            found = re.search(r'"delegation":"([^"]+)"', status)
            d = found and self.mesh.get(found[1].encode().decode("unicode_escape"))
            is_current = not d or "waits for a decision" not in status or d.subject[:19] in status
            return all(phrase in status for phrase in phrases) and is_current and holds(d) and [d]

        return eventually(shown, seconds, lambda: f"{self.statuses(number)}\n{self.mesh.service_log()}")[0]

    def approves(self, number, runs, **options):
        """Wait for that run's candidate, and approve it. Returns its pull request."""
        is_offered = lambda d: len(d.runs) == runs and d.runs[-1].candidate  # noqa: E731
        d = self.says(number, "waits for a decision", holds=is_offered, **options)
        self.site.comment(number, f"/idkmesh approve --subject {d.subject[:19]}")
        return self.says(number, "idkmesh: approved", **options).publication.pull_request


@pytest.mark.long
class ForgeFlow:
    """An issue's whole way, through the real service."""

    def test_from_preview_to_merge_with_a_review_a_failing_status_and_a_push(self, site, shared_mesh):
        script = f'{FIX}; case "$TASK" in *capitals*) touch reviewed;; esac; '
        script += 'case "$TASK" in *E501*) touch linted;; esac'
        connection = site.connection(repositories=[site.name], poll=0.5)
        shared_mesh.configure(connection, shared_mesh.agent(script))
        person = Maintainer(site, shared_mesh)
        refused = site.open_issue(TASK)
        site.comment(refused, "/idkmesh run", by=STRANGER)
        assert person.says(refused, "Nothing was started", "does not have the role") is None
        site.next_second()
        number = site.open_issue(TASK, "It should be right.")
        assert person.says(number, "preview", "T1") is None
        site.next_second()
        site.label(number, "idkmesh")
        pull = person.approves(number, runs=1)

        site.request_changes(pull.number, "Nearly.", "value.txt", 1, "Mind the capitals.")
        pull = person.approves(number, runs=2)
        site.set_status(pull.head_sha, "lint", "failure", "value.txt:1: E501")
        pull = person.approves(number, runs=3)
        head = site.push(pull.branch, {"by-hand.txt": "mine\n"})
        assert person.approves(number, runs=4).head_sha == head

        site.merge(pull.number)
        d = person.says(number, "idkmesh: merged")
        assert (d.state, d.merged_as_verified, d.merge.by) == (
            "integrated",
            True,
            f"{site.driver}:{MAINTAINER}",
        )
        assert {"reviewed", "linted", "by-hand.txt"} <= {each.path for each in evidence_of(d).diff.listed}
        assert len(person.statuses(number)) == len(person.statuses(refused)) == 1
        shared_mesh.configure()
