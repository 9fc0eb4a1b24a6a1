"""Which acts on GitHub count, and what they mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from idkmesh.domain.codes import Role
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
)
from idkmesh.domain.hosted import Actor
from idkmesh.domain.model import canonical, digest_of
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.signed import MAX_NOTE_CHARACTERS, Action
from idkmesh.domain.states import NEEDS_A_PERSON, State
from idkmesh.domain.work import WorkUnit, work_from
from idkmesh.policy.authority import denial, github_user
from idkmesh.policy.forge import commands, labels
from idkmesh.policy.forge.marker import Marker, is_status
from idkmesh.policy.forge.text import visible

STATUS_CONTEXT = "idkmesh/verified"
_PUSHERS = (Role.PROPOSER, Role.DISPATCHER, Role.REVIEWER, Role.INTEGRATOR)
# On a public repository everybody has `read`, so that gives nothing.
ROLES_OF: Mapping[str, tuple[Role, ...]] = {"admin": _PUSHERS, "write": _PUSHERS, "triage": (Role.PROPOSER,)}

_VERDICTS = {"APPROVED": Action.APPROVE, "CHANGES_REQUESTED": Action.REVISE, "DISMISSED": None}
_RED = ("failure", "error", "timed_out")


@dataclass(frozen=True)
class Trigger:
    """A label, a comment or a review. GitHub's own id for it is its idempotency key."""

    kind: str
    id: int
    by: str
    at: str = ""
    words: str = ""
    edited: bool = False

    @property
    def key(self) -> str:
        return f"github:{self.kind}:{self.id}"

    @classmethod
    def of(cls, comment: Comment) -> "Trigger":
        edited = comment.updated_at != comment.created_at
        return cls("comment", comment.id, comment.user, comment.created_at, comment.body, edited)

    def command(self) -> commands.Command:
        if self.edited:
            raise Refused("the comment was edited; write a new one")
        return commands.parse(self.words) if self.words else commands.Command(commands.RUN)


def has_label(issue: Issue, label: str) -> bool:
    return label.lower() in map(str.lower, issue.label_names)


def last_applied(events: Sequence[IssueEvent], label: str) -> IssueEvent | None:
    applied = (
        e for e in events if e.event == "labeled" and e.label and e.label.name.lower() == label.lower()
    )
    return max(applied, key=lambda event: event.id, default=None)


def dispatching_acts(
    events: Sequence[IssueEvent], comments: Sequence[Comment], label: str, answered: Marker
) -> list[Trigger]:
    """Those that have had no answer, oldest first. A label counts as it was last applied."""
    last = last_applied(events, label)
    acts = [
        Trigger.of(c)
        for c in comments
        if c.id > answered.comment and commands.verb_of(c.body) == commands.RUN
    ]
    if last and last.id > answered.label:
        acts.append(Trigger("label", last.id, last.actor, last.created_at))
    return sorted(acts, key=lambda act: act.at)


def may_propose(actor: Actor, policy: ProjectPolicy) -> bool:
    return denial(github_user(actor), (Role.PROPOSER,), policy) is None


def remarks_among(comments: Sequence[Comment], act: Trigger | None) -> list[Comment]:
    """What people had said about the task when it was dispatched."""
    said = (c for c in comments if commands.verb_of(c.body) is None and not is_status(c))
    return [comment for comment in said if not act or comment.created_at <= act.at]


def require_unchanged(act: Trigger, wording: IssueText, remarks: Sequence[Comment]) -> None:
    """An edit within the act's own second may have come after it."""
    edits = (remark.updated_at for remark in remarks if Trigger.of(remark).edited)
    if max([wording.edited_at, *edits]) >= act.at:
        raise Refused("the issue, or a comment that is part of the task, was edited after that")


def require_seen_unchanged(act: Trigger, unchanged_since: str, events: Sequence[IssueEvent]) -> None:
    """Where GitHub does not tell when a body was edited, any later change may hide an edit.

    That leaves a text that we had seen by the time of the act, or of its author's next label.
    """
    theirs = {e.created_at for e in events if e.event == "labeled" and e.actor == act.by}
    is_renamed = any(e.event == "renamed" and e.created_at >= act.at for e in events)
    if is_renamed or (unchanged_since > act.at and unchanged_since not in theirs):
        raise Refused("the issue changed after that, and may have been edited")


def work_of(issue: Issue, text: Issue | IssueText, remarks: Sequence[Comment], trigger: str) -> WorkUnit:
    """`remarks` are those of people with a role."""
    parts = [visible(text.body), *(f"{r.user} added:\n\n{visible(r.body).strip()}" for r in remarks)]
    theirs = (
        name for name in issue.label_names if not labels.is_ours(name) and name.lower() != trigger.lower()
    )
    title = " ".join(text.title.split())
    work = work_from(
        "\n\n".join([title, *(part.strip() for part in parts if part.strip())]), tuple(sorted(theirs))
    )
    return work.model_copy(update={"issue": issue.number})


def offer_of(d: Delegation) -> str:
    """Names what a person can decide on now. An approval leaves it as it is."""
    if d.state not in (*NEEDS_A_PERSON, State.APPROVED):
        return ""
    question = d.live_run and d.live_run.pause and d.live_run.pause.occasion
    facts = [d.id, d.subject, len(d.runs), d.reason, question, d.policy.fingerprint()]
    return digest_of(canonical(facts))[-12:]


def require_seen(act: Trigger, command: commands.Command, d: Delegation, shown: Marker) -> None:
    """A command is about what the status comment showed when it was written.

    One of the offer's own second counts: those that were there before the offer have had their answer.
    """
    if command.action is Action.CANCEL or (
        command.action is Action.APPROVE and "--subject" in command.options
    ):
        return
    if not offer_of(d):
        raise Refused(f"it is {d.state}, and not waiting for a person")
    if shown.offer != offer_of(d) or act.at < shown.offered_at:
        raise Refused("it was written before this was shown; read the status, and write it again")


def moment_of(act: Trigger, comments: Sequence[Comment], earlier: Delegation | None) -> tuple[str, int]:
    """Nothing orders a label and a command of one second. The command counts, unless `earlier` answered it."""
    if act.kind == "comment":
        return act.at, act.id
    return act.at, max((c.id for c in comments if earlier and Trigger.of(c).key in earlier.nonces), default=0)


def commands_among(comments: Sequence[Comment], d: Delegation) -> list[Trigger]:
    """Those about this delegation that it has not answered."""
    assert d.source.hosted
    later = (
        c for c in comments if (c.created_at, c.id) > (d.source.hosted.since, d.source.hosted.last_comment)
    )
    addressed = (c for c in later if commands.verb_of(c.body) not in (None, commands.RUN))
    return [act for act in map(Trigger.of, addressed) if act.key not in d.nonces]


def standing_reviews(
    reviews: Sequence[PullReview], d: Delegation
) -> list[tuple[Trigger, Action, list[PullReview]]]:
    """Each reviewer's last verdict and those that it repeats, if unanswered. Requests for changes come first."""
    standing: dict[str, list[PullReview]] = {}
    for review in (each for each in reviews if each.state in _VERDICTS):
        alike = [
            r
            for r in standing.get(review.user, ())
            if (r.state, r.commit_id) == (review.state, review.commit_id)
        ]
        standing[review.user] = [] if _act_of(review).key in d.nonces else [*alike, review]
    verdicts = [
        (_act_of(own[-1]), action, own)
        for own in standing.values()
        if own and (action := _VERDICTS[own[-1].state])
    ]
    return sorted(verdicts, key=lambda verdict: verdict[1] is Action.APPROVE)


def _act_of(review: PullReview) -> Trigger:
    return Trigger("review", review.id, review.user)


def revision_from(reviews: Sequence[PullReview], lines: Sequence[LineComment]) -> str:
    parts = []
    for review in reviews:
        own = (line for line in lines if line.pull_request_review_id == review.id)
        parts += [
            review.body,
            *(f"{line.path}{f', line {line.line}' if line.line else ''}: {line.body}" for line in own),
        ]
    return visible("\n\n".join(filter(None, parts))).strip()[:MAX_NOTE_CHARACTERS]


def failures_among(results: Sequence[CiResult]) -> list[CiResult]:
    return [each for each in results if each.state in _RED and each.name != STATUS_CONTEXT]


def ci_report(failures: Sequence[CiResult]) -> str:
    return "\n".join(f"- {each.name[:200]}: {each.summary[:2000] or each.state}" for each in failures[:20])
