"""Which labels, comments and reviews count as a person's instruction, and what each one asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from idkmesh.domain.codes import Action, Role
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused
from idkmesh.domain.forge_items import (
    CiResult,
    Comment,
    Issue,
    IssueEvent,
    IssueText,
    LineComment,
    PullReview,
    RepositoryPermission,
)
from idkmesh.domain.hosted import Actor
from idkmesh.domain.line_comments import worded
from idkmesh.domain.model import canonical, digest_of
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.signed import MAX_NOTE_CHARACTERS
from idkmesh.domain.states import NEEDS_A_PERSON, State
from idkmesh.domain.work import WorkUnit, work_from
from idkmesh.policy.authority import denial, forge_user
from idkmesh.policy.decision_table import DECISIONS
from idkmesh.policy.forge import commands, labels
from idkmesh.policy.forge.marker import Marker, is_status
from idkmesh.policy.forge.text import visible

STATUS_CONTEXT = "idkmesh/verified"
ROLES_OF: Mapping[RepositoryPermission, tuple[Role, ...]] = {
    RepositoryPermission.WRITE: (Role.PROPOSER, Role.DISPATCHER, Role.REVIEWER, Role.INTEGRATOR),
    RepositoryPermission.TRIAGE: (Role.PROPOSER,),
    RepositoryPermission.NONE: (),
}

_REVIEW_ACTIONS = {"approved": Action.APPROVE, "changes_requested": Action.REVISE}
_LABELLED_TOGETHER = timedelta(seconds=10)
_LONGEST_LAG = timedelta(minutes=5)


@dataclass(frozen=True)
class Trigger:
    """A label event, comment or review by which a person asks for something."""

    forge: str
    kind: Literal["label", "comment", "review"]
    id: int
    by: str
    at: str = ""
    text: str = ""
    is_edited: bool = False

    @property
    def key(self) -> str:
        """The idempotency key, which the ledger stores once the trigger is taken or refused."""
        return f"{self.forge}:{self.kind}:{self.id}"

    @classmethod
    def of_comment(cls, forge: str, comment: Comment) -> "Trigger":
        return cls(
            forge, "comment", comment.id, comment.user, comment.created_at, comment.body, comment.is_edited
        )

    @classmethod
    def of_review(cls, forge: str, review: PullReview) -> "Trigger":
        return cls(forge, "review", review.id, review.user, review.submitted_at)

    def command(self) -> commands.Command:
        if self.is_edited:
            raise Refused("the comment was edited; write a new one")
        return commands.parse(self.text) if self.text else commands.Command(commands.RUN)


def has_label(issue: Issue, label: str) -> bool:
    return label.lower() in map(str.lower, issue.labels)


def last_applied(events: Sequence[IssueEvent], label: str) -> IssueEvent | None:
    applied = (e for e in events if e.kind == "labeled" and e.label.lower() == label.lower())
    return max(applied, key=lambda event: event.id, default=None)


def dispatch_triggers(
    forge: str, events: Sequence[IssueEvent], comments: Sequence[Comment], label: str, answered: Marker
) -> list[Trigger]:
    """The unanswered `/idkmesh run` comments and the label's latest application, oldest first."""
    runs = (c for c in comments if c.id > answered.comment and commands.verb_of(c.body) == commands.RUN)
    found = [Trigger.of_comment(forge, comment) for comment in runs]
    if (last := last_applied(events, label)) and last.id > answered.label:
        found.append(Trigger(forge, "label", last.id, last.actor, last.created_at))
    return sorted(found, key=lambda trigger: trigger.at)


def may_propose(actor: Actor, policy: ProjectPolicy) -> bool:
    return denial(forge_user(actor), (Role.PROPOSER,), policy) is None


def remarks_among(comments: Sequence[Comment], trigger: Trigger | None) -> list[Comment]:
    """The comments, other than commands and our status, that are not known to be later than the trigger."""
    remarks = [c for c in comments if commands.verb_of(c.body) is None and not is_status(c)]
    if trigger and trigger.kind == "comment":
        return [remark for remark in remarks if remark.id < trigger.id]
    return [remark for remark in remarks if not trigger or remark.created_at <= trigger.at]


def require_unchanged(trigger: Trigger, text: IssueText, remarks: Sequence[Comment]) -> None:
    """Refuse a dispatch if the task may contain text that the dispatcher did not see.

    A change in the same second as the trigger may have come after it.
    """
    edits = (remark.updated_at for remark in remarks if remark.is_edited)
    if max([text.edited_at, *edits]) >= trigger.at:
        raise Refused("the issue, or a comment that is part of the task, was edited after that")
    if trigger.kind == "label" and any(r.created_at == trigger.at and r.user != trigger.by for r in remarks):
        raise Refused("somebody commented in the same second; read that comment, and apply the label again")


def require_seen_unchanged(trigger: Trigger, unchanged_since: str, events: Sequence[IssueEvent]) -> None:
    """Refuse a dispatch if the issue may have been edited after the trigger, on a forge that reports no edit times.

    On such a forge, any later update of the issue may be an edit. The text is accepted if idkmesh had seen it
    by the time of the trigger, or by the time of another label that the same person applied just after it. A later
    label does not count, because its update would hide an edit in between.
    """
    latest = datetime.fromisoformat(trigger.at) + _LABELLED_TOGETHER
    applied = (e.created_at for e in events if e.kind == "labeled" and e.actor == trigger.by)
    own_labels = {at for at in applied if datetime.fromisoformat(at) <= latest}
    is_renamed = any(e.kind == "renamed" and e.created_at >= trigger.at for e in events)
    if is_renamed or (unchanged_since > trigger.at and unchanged_since not in own_labels):
        raise Refused("the issue changed after that, and may have been edited")


def require_not_renamed(trigger: Trigger, polled_until: str) -> None:
    """Refuse a label that was applied well before the last poll, which would have found it unless it was renamed.

    A person who may only triage can rename a label, and so turn a dispatcher's earlier labels into dispatches.
    """
    age = datetime.fromisoformat(polled_until) - datetime.fromisoformat(trigger.at)
    if trigger.kind == "label" and age > _LONGEST_LAG:
        raise Refused("the label is old, and may have had another name when it was applied; apply it again")


def work_of(
    issue: Issue, text: Issue | IssueText, remarks: Sequence[Comment], dispatch_label: str
) -> WorkUnit:
    """The task: title, body and `remarks`, which must all be from people with a role."""
    parts = [visible(text.body), *(f"{r.user} added:\n\n{visible(r.body).strip()}" for r in remarks)]
    names = (
        name for name in issue.labels if not labels.is_ours(name) and name.lower() != dispatch_label.lower()
    )
    title = " ".join(text.title.split())
    work = work_from(
        "\n\n".join([title, *(part.strip() for part in parts if part.strip())]), tuple(sorted(names))
    )
    return work.model_copy(update={"issue": issue.number})


def offer_of(d: Delegation) -> str:
    """A digest of what a person can decide on now, or empty if nothing. Approving does not change it."""
    if d.state not in (*NEEDS_A_PERSON, State.APPROVED) and not d.can_be_resumed:
        return ""
    question = d.live_run and d.live_run.pause and d.live_run.pause.occasion
    facts = [d.id, d.subject, len(d.runs), d.reason, question, d.policy.fingerprint()]
    facts += [d.plan_progress.fingerprint()] if d.plan_progress and not d.candidate_run else []
    return digest_of(canonical(facts))[-12:]


def require_seen(trigger: Trigger, command: commands.Command, d: Delegation, shown: Marker) -> None:
    """Refuse a command unless its author could have seen what it decides on.

    Times are in whole seconds, so a command from the same second as the status comment may have come first.
    Such a command counts only if it decides on the candidate and names the candidate with `--subject`.
    """
    # `--subject` cannot vouch for opening a gate: it names the candidate, and not the gate that the person saw.
    is_about_candidate = DECISIONS[command.action].judges_candidate and command.action is not Action.OPEN_GATE
    names_candidate = is_about_candidate and "--subject" in command.options
    if not DECISIONS[command.action].needs_current_view or (
        command.action is Action.APPROVE and names_candidate
    ):
        return
    if not offer_of(d):
        raise Refused(f"it is {d.state}, and not waiting for a person")
    if shown.offer != offer_of(d) or trigger.at < shown.offered_at:
        raise Refused("it was written before this was shown; read the status, and write it again")
    if trigger.at == shown.offered_at and not names_candidate:
        raise Refused("it was written in the same second as this status; read the status, and write it again")


def require_reviewed_after_verdict(review: PullReview, statuses: Sequence[CiResult]) -> None:
    """Refuse an approving review that is not known to be later than the head's `idkmesh/verified` status.

    A review that is sent without a commit is attributed to whichever head the pull request has on arrival,
    so one that races with a push can name a commit that the reviewer never saw.
    """
    verdict_at = next((each.reported_at for each in statuses if each.name == STATUS_CONTEXT), "")
    if review.submitted_at and review.submitted_at <= verdict_at:
        raise Refused("it may be older than this commit's verdict; read the evidence, and approve again")


def start_of(trigger: Trigger, comments: Sequence[Comment], earlier: Delegation | None) -> tuple[str, int]:
    """The time and comment id after which commands belong to the delegation that `trigger` starts.

    If a label and a command have the same timestamp, their order is unknown. The new delegation then gets the
    command, unless the `earlier` delegation answered it. This is safe: `cancel` does no harm, and
    `require_seen` checks the other commands.
    """
    if trigger.kind == "comment":
        return trigger.at, trigger.id
    answered = (
        c.id for c in comments if earlier and Trigger.of_comment(trigger.forge, c).key in earlier.nonces
    )
    return trigger.at, max(answered, default=0)


def commands_among(comments: Sequence[Comment], d: Delegation) -> list[Trigger]:
    """The commands that were written after the delegation began, and that it has not answered."""
    hosted = d.source.hosted
    assert hosted
    later = (c for c in comments if (c.created_at, c.id) > (hosted.since, hosted.last_comment))
    addressed = (c for c in later if commands.verb_of(c.body) not in (None, commands.RUN))
    found = (Trigger.of_comment(hosted.forge, comment) for comment in addressed)
    return [trigger for trigger in found if trigger.key not in d.nonces]


def unanswered_reviews(
    reviews: Sequence[PullReview], d: Delegation
) -> list[tuple[Trigger, Action, list[PullReview]]]:
    """Each reviewer's latest review, if idkmesh has not handled it yet.

    Each comes with that reviewer's directly preceding reviews of the same verdict and commit. Requests for
    changes are listed before approvals.
    """
    assert d.source.hosted
    forge = d.source.hosted.forge
    by_user: dict[str, list[PullReview]] = {}
    for review in reviews:
        same = [
            r
            for r in by_user.get(review.user, ())
            if (r.verdict, r.commit) == (review.verdict, review.commit)
        ]
        by_user[review.user] = [] if Trigger.of_review(forge, review).key in d.nonces else [*same, review]
    found = [
        (Trigger.of_review(forge, own[-1]), action, own)
        for own in by_user.values()
        if own and (action := _REVIEW_ACTIONS.get(own[-1].verdict))
    ]
    return sorted(found, key=lambda each: each[1] is Action.APPROVE)


def revision_from(reviews: Sequence[PullReview], lines: Sequence[LineComment]) -> str:
    """The instruction for the next run: each review's text, followed by its line comments."""
    parts = []
    for review in reviews:
        own = (line for line in lines if line.review_id == review.id)
        parts += [
            review.body,
            *(worded(line.path, line.start_line, line.line, line.body, [*line.code]) for line in own),
        ]
    return visible("\n\n".join(filter(None, parts))).strip()[:MAX_NOTE_CHARACTERS]
