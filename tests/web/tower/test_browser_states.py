"""The pages of a pull request's states and of a model's review, in a real browser."""

import socket
import threading

import pytest
import uvicorn

from idkmesh.domain import events as e
from idkmesh.domain import forge_events as n
from idkmesh.domain import observation as o
from idkmesh.domain.codes import Action, Verdict
from idkmesh.domain.review import Review, ReviewFinding
from idkmesh.domain.run import ReviewOrder
from idkmesh.policy.lifecycle import results
from idkmesh.service.auth import access
from idkmesh.web.app import create_app
from tests.support.stored_states import REPOSITORY, apply_event, begun, merge, published, stored

pytestmark = pytest.mark.long
expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def page_of(tmp_path, window):
    """Stores a delegation, serves the pages of its home, and opens the delegation's page."""
    (root := tmp_path / "home").mkdir()
    servers = []

    def show(process):
        installation = stored(process, root)
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(
            uvicorn.Config(create_app(installation.home), lifespan="off", log_config=None)
        )
        servers.append(server)
        threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return window(access.sign_in_link(installation, access.OWNER, address, "task"))

    yield show
    for server in servers:
        server.should_exit = True


def offered(page):
    return page.locator("[name=choice]").evaluate_all("(fields) => fields.map(({ value }) => value)")


@pytest.mark.parametrize(
    ("approved", "then", "badge", "words", "choices"),
    [
        (False, None, "ready for review", "accept it for the pull request", {"approve", "revise", "reject"}),
        (True, None, "approved", "approved it", {"revise", "reject"}),
        (True, merge, "merged", "approved it", set()),
        (True, lambda process: merge(process, "d" * 40), "merged", "is not what was verified", set()),
        (
            True,
            lambda process: apply_event(process, n.Closed(by="github:ann")),
            "rejected",
            "github:ann closed it",
            set(),
        ),
        (
            True,
            lambda process: process.decide(Action.REVISE, text="More"),
            "created",
            "In progress",
            {"tell", "cancel"},
        ),
    ],
    ids=["draft", "open", "merged", "merged with other commits", "closed", "under revision"],
)
def test_a_pull_requests_state(page_of, approved, then, badge, words, choices):
    process = published(approved=approved)
    if then:
        then(process)
    page = page_of(process)
    expect(page.locator("#head .badge")).to_contain_text(badge, ignore_case=True)
    expect(page.locator("#decision")).to_contain_text(words, ignore_case=True)
    expect(page.get_by_role("link", name="Pull request #8")).to_have_attribute("href", f"{REPOSITORY}/pull/8")
    expect(page.locator("main")).not_to_contain_text("git merge")
    expect(page.locator(".superseded")).to_have_count(2 * ("tell" in choices))
    assert set(offered(page)) == choices


def finding(severity):
    return {"findings": (ReviewFinding(severity=severity, path="v", summary="<b>Off</b> by one"),)}


@pytest.mark.parametrize(
    ("answer", "words", "approval"),
    [
        ({}, ["critic has no objection"], "approve"),
        (finding("advisory"), ["critic has no objection", "advisory: v: <b>Off</b> by one"], "approve"),
        (finding("blocking"), ["critic objects", "blocking: v: <b>Off</b> by one"], "override"),
        (
            {"missing": "the answer was cut off", "lost": True},
            ["Missing: the answer was cut off"],
            "override",
        ),
    ],
    ids=["content", "advises", "objects", "lost"],
)
def test_a_models_review(page_of, answer, words, approval):
    process = begun()
    process.start()
    process.report(o.Completed(evidence="exit code 0"))
    process.discover()
    process.judge(Verdict.PASSED)
    order = ReviewOrder(reviewer="critic", allowance_usd=0)
    process.journal.add(e.ReviewRequested(run=process.d.runs[0].id, order=order))
    results.record_review(process.journal, Review(candidate=process.d.subject, reviewer="critic", **answer))
    process.present()
    page = page_of(process)
    for each in words:
        expect(page.locator("#evidence")).to_contain_text(each)
    assert {"approve", "override"} & set(offered(page)) == {approval}
    expect(page.locator("main")).not_to_contain_text("--override")
