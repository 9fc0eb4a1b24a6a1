"""Replies that lack a field, or have one of the wrong type."""

import copy
import json

import pytest

from idkmesh.connectors.forge.errors import MalformedReply

READS = {
    "login": lambda repo, head: repo.forget_credentials() or repo.tracker.own_login(),
    "recent": lambda repo, head: repo.tracker.recent(since=""),
    "open_issues": lambda repo, head: repo.tracker.open_issues(),
    "issue": lambda repo, head: repo.tracker.issue(1),
    "issue_text": lambda repo, head: repo.tracker.issue_text(1),
    "events": lambda repo, head: repo.tracker.events(1),
    "labels": lambda repo, head: repo.tracker.labels(),
    "access": lambda repo, head: repo.tracker.access("maintainer"),
    "pull": lambda repo, head: repo.pull(2),
    "open_pulls": lambda repo, head: repo.open_pulls(),
    "reviews": lambda repo, head: repo.reviews(2),
    "line_comments": lambda repo, head: repo.line_comments(2),
    "ci_results": lambda repo, head: repo.ci_results(head),
}


def damaged(value, depth=6):
    """Each copy of a JSON value that has one part removed, or replaced by a value of another type."""
    yield from (None, "text", [7], {"other": 1})
    keys = value if isinstance(value, dict) else range(len(value[:1])) if isinstance(value, list) else ()
    for key in keys if depth else ():
        if isinstance(value, dict):
            yield {name: each for name, each in value.items() if name != key}
        # Skip the insides of user and repository objects: they are large, and only one field of each is read.
        if not (isinstance(value[key], dict) and value[key].keys() & {"login", "full_name", "slug"}):
            for part in damaged(value[key], depth - 1):
                changed = copy.copy(value)
                changed[key] = part
                yield changed


async def test_no_damage_to_a_reply_gives_anything_but_a_result_or_a_plain_error(app, repo, monkeypatch):
    app.open_issue("A task").label("bug")
    head = app.push("fix", {"a": "b"})
    app.open_pull("fix", body="Closes #1", by="someone").review("APPROVED", lines=[("a", 1, "Good")])
    app.set_status(head, "failure")
    app.check_run(head, "failure")
    await repo.location()
    replies, exchange = {}, repo.client._exchange

    async def send(verb, url, content=None, etag=None):
        if url not in replies:
            replies[url] = json.loads(exchange(verb, url, await repo.client.token(), content)[2])
        return 200, {}, json.dumps(replies[url])

    monkeypatch.setattr(repo.client, "_send", send)
    monkeypatch.setattr(repo.client, "cache", lambda url, page: None)
    for name, read in READS.items():
        replies.clear()
        await read(repo, head)
        errors = []
        for url, whole in dict(replies).items():
            for replies[url] in damaged(whole):
                try:
                    await read(repo, head)
                except MalformedReply as error:
                    errors.append(str(error))
            replies[url] = whole
        assert any("lacks the field" in error for error in errors), name
        assert all(error.startswith("GitHub's reply to") and "\n" not in error for error in errors), name


async def test_malformed_comments_are_asked_for_again(hub, app, repo, monkeypatch):
    app.open_issue("A task").comment("Hello")
    issue = await repo.tracker.issue(1)
    with monkeypatch.context() as patch:
        patch.setattr(hub, "_page", lambda call, reply: ([{"id": 1}], {}))
        with pytest.raises(
            MalformedReply, match=r"GET /repos/octo/app/issues/1/comments lacks the field `user`"
        ):
            await repo.tracker.comments(issue)
    assert [comment.body for comment in await repo.tracker.comments(issue)] == ["Hello"]
