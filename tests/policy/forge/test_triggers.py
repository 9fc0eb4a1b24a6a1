"""Which labels, comments and reviews count, when several arrive within one second."""

import pytest

from idkmesh.domain.forge_items import Comment, PullReview
from idkmesh.domain.hosted import Hosted
from idkmesh.policy.forge import triggers
from tests.support.process import Process

BEFORE, AT, AFTER = (f"2027-01-01T00:00:0{second}Z" for second in range(3))


def cancel(number, at):
    return Comment(id=number, user="octo", body="/idkmesh cancel", created_at=at, updated_at=at)


def delegation(*answered, since="", last_comment=0):
    d = Process().d
    hosted = Hosted(connection="github", name="octo/app", since=since, last_comment=last_comment)
    work = d.request.work.model_copy(update={"source": d.source.model_copy(update={"hosted": hosted})})
    return d.model_copy(update={"request": d.request.model_copy(update={"work": work}), "nonces": answered})


@pytest.mark.parametrize(
    ("trigger", "earlier", "counted"),
    [
        (triggers.Trigger("github", "comment", 25, "octo", AT), None, [30, 40]),
        (triggers.Trigger("github", "label", 999, "octo", AT), None, [20, 30, 40]),
        (triggers.Trigger("github", "label", 999, "octo", AT), delegation("github:comment:20"), [30, 40]),
    ],
)
def test_a_command_of_the_triggers_own_second_counts_unless_it_is_known_to_be_earlier(
    trigger, earlier, counted
):
    comments = [cancel(10, BEFORE), cancel(20, AT), cancel(30, AT), cancel(40, AFTER)]
    since, last = triggers.start_of(trigger, comments, earlier)
    d = delegation(since=since, last_comment=last)
    assert [each.id for each in triggers.commands_among(comments, d)] == counted


@pytest.mark.parametrize(
    ("states", "answered", "sent"),
    [
        ("CHANGES_REQUESTED CHANGES_REQUESTED", (), [[0, 1]]),
        ("CHANGES_REQUESTED CHANGES_REQUESTED", ("github:review:0",), [[1]]),
        ("CHANGES_REQUESTED CHANGES_REQUESTED", ("github:review:1",), []),
        ("CHANGES_REQUESTED APPROVED CHANGES_REQUESTED", (), [[2]]),
        ("CHANGES_REQUESTED DISMISSED", (), []),
    ],
)
def test_a_reviewers_unanswered_requests_are_sent_together(states, answered, sent):
    reviews = [PullReview(id=n, user="octo", verdict=state.lower()) for n, state in enumerate(states.split())]
    standing = triggers.unanswered_reviews(reviews, delegation(*answered))
    assert [[review.id for review in own] for _, _, own in standing] == sent
