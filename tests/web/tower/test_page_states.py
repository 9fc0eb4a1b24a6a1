"""The delegation page in the states that need GitHub, a group, a hosted agent or a cluster."""

import asyncio
from functools import partial
from types import SimpleNamespace

import httpx
import pytest

from idkmesh.cli.options import stored_name
from idkmesh.domain import forge_events as n
from idkmesh.domain import observation as o
from idkmesh.domain.codes import Action, Verdict
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.request import Race
from idkmesh.domain.signed import Submission
from idkmesh.policy.lifecycle import before_run, holds
from idkmesh.service.auth import access
from idkmesh.service.delegations import decisions
from idkmesh.service.delegations.outcomes import outcomes
from idkmesh.store.home import Home
from idkmesh.web.app import create_app
from tests.support.lifecycle import DIGEST, NOW, PERSON, bundle
from tests.support.stored_states import (
    ON_GITHUB,
    REPOSITORY,
    apply_event,
    approve,
    begun,
    merge,
    published,
    stored,
    verified,
)
from tests.support.web import Html

ORIGIN = "http://127.0.0.1"


@pytest.fixture
def tower(tmp_path):
    (root := tmp_path / "home").mkdir()
    store = partial(stored, root=root)

    async def get(process, path=""):
        link = access.sign_in_link(store(process), access.OWNER, ORIGIN)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(Home(root)))) as browser:
            inbox = await browser.post(link, headers={"Origin": ORIGIN}, follow_redirects=True)
            assert inbox.status_code == 200
            response = await browser.get(inbox.url.join(f"delegations/task{path}"))
        assert response.status_code == 200
        return response

    async def page(process):
        return Html(await get(process))

    def make_multi_host():
        (tmp_path / "shared").mkdir()
        (root / "config.toml").write_text(f'[cluster]\nartifacts = "file://{tmp_path}/shared"\n')

    return SimpleNamespace(store=store, get=get, page=page, make_multi_host=make_multi_host)


def links(page):
    return [given["href"] for tag, given in page.elements if tag == "a"]


async def test_approving_an_issue_says_that_it_pushes_and_the_page_links_to_the_issue(tower):
    page = await tower.page(verified(issue=7, source=ON_GITHUB))
    assert "open a pull request" in page.text and f"{REPOSITORY}/issues/7" in links(page)


async def test_a_pull_request_in_review_is_not_offered_for_approval_again(tower):
    page = await tower.page(published(approved=True))
    assert list(page.choices) == ["revise", "reject"] and "git merge" not in page.text


async def test_a_pull_request_that_was_closed_after_approval_is_shown_as_rejected(tower):
    apply_event(process := published(approved=True), n.Closed(by="github:maintainer"))
    page = await tower.page(process)
    assert "Nothing was taken" in page.text and "Approved" not in page.text


@pytest.mark.parametrize("head", [None, "d" * 40])
async def test_a_merge_of_something_else_than_what_was_verified_is_pointed_out(tower, head):
    merge(process := published(approved=True), head)
    assert ("is not what was verified" in (await tower.page(process)).text) == bool(head)


def test_a_draft_that_was_merged_on_github_counts_as_its_agents_accepted_change(tower):
    merge(process := published(approved=False))
    found = outcomes(tower.store(process).ledger, repository=stored_name(f"{REPOSITORY}/"))
    assert found.totals.accepted == found.by_connection[0].accepted == found.families[0].accepted == 1


async def test_outcomes_show_before_anything_is_accepted(tower):
    assert "none is decided yet" in (await tower.get(verified(), "/../../outcomes?days=0")).text


def test_a_run_that_was_refused_for_capacity_lowers_no_rate(tower):
    process = begun()
    process.admit()
    before_run.dispatch(process.journal, DIGEST, ())
    process.report(o.Failed(code="capacity_unavailable", detail="No room"))
    process.attempt(Verdict.PASSED)
    found = outcomes(tower.store(process).ledger)
    assert (found.by_connection[0].verified_rate, found.failures[0].cause) == (1, "capacity_unavailable")


async def test_a_change_on_uncommitted_work_is_taken_without_that_work(tower):
    approve(process := verified(source={"is_uncommitted": True}))
    page = await tower.page(process)
    assert "git cherry-pick idkmesh/task" in page.text and "git merge" not in page.text


async def test_a_submitted_commit_has_no_agents_log(tower):
    process = verified()
    before_run.take_submission(process.journal, Submission(base="0" * 40, work=bundle("by hand")), DIGEST)
    process.discover()
    process.judge(Verdict.PASSED)
    process.present()
    page = await tower.page(process)
    assert "approve" in page.choices
    assert [link.partition("/task")[2] for link in links(page) if link.endswith("/log")] == ["/runs/1/log"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch": "b-1"}, "batch b-1"),
        ({"race": Race(id="r-1", size=2)}, "race r-1"),
        ({"after": "x"}, "after x"),
    ],
)
async def test_held_work_says_what_it_belongs_to_and_waits_for(tower, options, words):
    process = begun(**options)
    before_run.route(process.journal, Ceilings(), PERSON)
    holds.hold(process.journal, "b-1", "its batch is paused")
    page = await tower.page(process)
    assert words in page.text and "It waits: its batch is paused" in page.text


async def test_a_paused_run_can_be_answered_or_cancelled(tower):
    process = begun()
    process.start()
    process.report(o.Paused(question="Which colour?", occasion="first", since=NOW))
    page = await tower.page(process)
    assert list(page.choices) == ["answer", "cancel"] and "Which colour?" in page.text


async def test_a_log_is_asked_for_until_its_run_is_collected(tower):
    process = begun()
    process.start()
    process.report(o.Completed(evidence="exit code 0"))
    tail = (await tower.get(process, "/runs/1/tail")).json()
    assert not tail["live"] and not tail["final"]


async def test_a_branch_that_only_another_machine_can_make_is_not_shown_as_under_way(tower):
    tower.make_multi_host()
    (process := verified()).decide(Action.APPROVE)
    page = await tower.page(process)
    assert "idkmesh show task" in page.text and "In progress" not in page.text


async def test_a_branch_that_only_another_machine_can_make_is_not_waited_for(tower, monkeypatch):
    tower.make_multi_host()
    process = verified()
    process.deliver(signal := process.signal(Action.APPROVE))
    installation = tower.store(process)

    async def delivered(*_):
        return installation.ledger.get("task")

    monkeypatch.setattr(decisions, "deliver", delivered)
    async with asyncio.timeout(decisions.ANSWER_SECONDS / 2):
        d = await decisions.send(installation, process.d, signal, other_host_seconds=0)
    assert (d.state, d.branch) == ("approved", None)
