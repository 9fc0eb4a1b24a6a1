"""Which labels, comments and reviews count, when several arrive within one second."""

from contextlib import nullcontext

import pytest

from idkmesh.domain.errors import Refused
from idkmesh.domain.forge_items import CiResult, Comment, IssueEvent, IssueText, PullReview
from idkmesh.domain.hosted import Hosted
from idkmesh.domain.states import State
from idkmesh.policy.forge import triggers
from idkmesh.policy.forge.marker import Marker
from tests.support.lifecycle import DelegationDriver

BEFORE, AT, AFTER = (f"2027-01-01T00:00:0{second}Z" for second in range(3))


def cancel(number, at):
    return Comment(id=number, user="octo", body="/idkmesh cancel", created_at=at, updated_at=at)


def delegation(*answered, since="", last_comment=0):
    d = DelegationDriver().d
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


def refused_unless(counts):
    return nullcontext() if counts else pytest.raises(Refused)


@pytest.mark.parametrize(
    ("command", "counts_at"),
    [
        ("approve", [AFTER]),
        ("approve --gate", [AFTER]),
        ("approve --gate --subject abc", [AFTER]),
        ("approve --override It is flaky", [AFTER]),
        ("reject", [AFTER]),
        ("revise More", [AFTER]),
        ("answer --subject abc Yes", [AFTER]),
        ("retry --subject abc", [AFTER]),
        ("reconcile --stopped", [AFTER]),
        ("revise --subject abc More", [AT, AFTER]),
        ("approve --subject abc", [BEFORE, AT, AFTER]),
        ("cancel", [BEFORE, AT, AFTER]),
    ],
)
def test_a_command_must_be_later_than_the_status_unless_it_names_what_it_decides(command, counts_at):
    d = delegation().model_copy(update={"state": State.AWAITING_HUMAN_DECISION})
    shown = Marker(offer=triggers.offer_of(d), offered_at=AT)
    for at in (BEFORE, AT, AFTER):
        trigger = triggers.Trigger("github", "comment", 1, "octo", at, f"/idkmesh {command}")
        with refused_unless(at in counts_at):
            triggers.require_seen(trigger, trigger.command(), d, shown)


@pytest.mark.parametrize("at", [BEFORE, AT, AFTER])
def test_an_approving_review_must_be_later_than_the_verdict(at):
    statuses = [
        CiResult(name="lint", state="success", reported_at=AFTER),
        CiResult(name=triggers.STATUS_CONTEXT, state="success", reported_at=AT),
    ]
    with refused_unless(at == AFTER):
        review = PullReview(id=1, user="octo", verdict="approved", submitted_at=at)
        triggers.require_reviewed_after_verdict(review, statuses)


def test_a_remark_from_the_dispatchs_own_second_enters_the_task_only_if_the_dispatcher_could_know_it():
    def remark(number, user):
        return Comment(id=number, user=user, body="Also this", created_at=AT, updated_at=AT)

    earlier, later, own = remark(1, "other"), remark(3, "other"), remark(4, "octo")
    command = triggers.Trigger("github", "comment", 2, "octo", AT)
    assert triggers.remarks_among([earlier, later], command) == [earlier]

    label = triggers.Trigger("github", "label", 9, "octo", AT)
    text = IssueText(title="A task", edited_at="", open_pull_requests=())
    triggers.require_unchanged(label, text, triggers.remarks_among([own], label))
    with pytest.raises(Refused, match="same second"):
        triggers.require_unchanged(label, text, triggers.remarks_among([later], label))


@pytest.mark.parametrize(("at", "counts"), [(AFTER, True), ("2027-01-01T00:05:00Z", False)])
def test_without_edit_times_a_much_later_label_does_not_vouch_for_the_text(at, counts):
    other_label = IssueEvent(id=10, kind="labeled", actor="octo", created_at=at, label="bug")
    with refused_unless(counts):
        triggers.require_seen_unchanged(triggers.Trigger("gitea", "label", 9, "octo", AT), at, [other_label])
