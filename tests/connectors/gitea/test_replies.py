"""The rules of the Gitea driver that need no server."""

import hmac

import pytest

from idkmesh.connectors.gitea import replies
from idkmesh.connectors.gitea.driver import GiteaDriver

NOON = "2027-01-01T12:00:00+02:00"


def driver(base_url="http://127.0.0.1:1"):
    return GiteaDriver(driver="gitea", secret="env:UNUSED", base_url=base_url)


@pytest.mark.parametrize("end", ["", "/", "/api/v1", "/api/v1/"])
def test_base_url_is_the_website_or_the_api(end):
    made = driver(f"http://127.0.0.1:1/git{end}")
    assert (made.web_url, made.api_url) == ("http://127.0.0.1:1/git", "http://127.0.0.1:1/git/api/v1")
    assert made.name_in("http://127.0.0.1:1/git/Jo.Doe/app/issues/3") == "jo.doe/app"


@pytest.mark.parametrize("forge", ["gitea", "forgejo"])
def test_a_webhook_needs_the_signature_of_its_body(forge):
    headers = {f"x-{forge}-signature": hmac.digest(b"key", b"{}", "sha256").hex()}
    assert driver().is_signed_webhook(headers, b"{}", "key")
    assert not driver().is_signed_webhook(headers, b"{ }", "key")
    assert not driver().is_signed_webhook({}, b"{}", "key")
    events = ("pull_request_rejected", "issue_comment", "wiki")
    assert [driver().is_relevant_webhook({f"x-{forge}-event": each}) for each in events] == [
        True,
        True,
        False,
    ]


def test_only_the_dismissal_of_a_persons_last_review_withdraws_it():
    rows = [("ann", "REQUEST_CHANGES", True), ("ann", "REQUEST_CHANGES", False), ("bo", "APPROVED", True)]
    rows += [("bo", "COMMENT", False), ("cy", "PENDING", False)]
    listed = [
        replies.Review(id=n, user={"login": user}, state=state, dismissed=dismissed, submitted_at=NOON)
        for n, (user, state, dismissed) in enumerate(rows)
    ]
    verdicts = [each.verdict for each in replies.decisive_reviews(listed)]
    assert verdicts == ["changes_requested", "changes_requested", "dismissed"]


@pytest.mark.parametrize(
    ("results", "edited_at"),
    [
        (None, ""),
        ([{"name": f'edited <relative-time tense="past" datetime="{NOON}">'}], "2027-01-01T10:00:00Z"),
        ([{"name": "edited at noon"}], None),
    ],
)
def test_an_edit_history_of_unknown_form_gives_no_time(results, edited_at):
    assert replies.History(results=results).edited_at() == edited_at


def test_a_removed_label_and_an_imported_comment_carry_no_authority():
    own = {"id": 1, "user": {"login": "ann"}, "created_at": NOON}
    label = {"type": "label", "label": {"id": 1, "name": "idkmesh"}}
    assert replies.TimelineEntry(**own, **label, body="1").item().kind == "labeled"
    assert replies.TimelineEntry(**own, **label, body="").item() is None
    assert replies.Comment(**own, updated_at=NOON, original_author="someone").item().user == "Ghost"
