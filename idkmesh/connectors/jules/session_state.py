"""Derives a run's state from a Jules session and its activities. No I/O."""

from collections.abc import Iterable
from datetime import datetime
from itertools import takewhile

from idkmesh.connectors.jules.shapes import Activity, Content, GitPatch, Output, Session
from idkmesh.domain import observation as o
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.conversation import Delivery, message_number
from idkmesh.domain.evidence import clipped
from idkmesh.domain.model import Model
from idkmesh.domain.text import one_line

APPROVAL = "approve"
ENDED = ("COMPLETED", "FAILED")
ASKING = ("AWAITING_PLAN_APPROVAL", "AWAITING_USER_FEEDBACK")

_NOT_BEGUN = ("STATE_UNSPECIFIED", "QUEUED")
_WORKING = ("PLANNING", "IN_PROGRESS")
_TEXT_BYTES = 8000


class Milestone(Model):
    """A summary of one activity, without its patch."""

    name: str
    at: datetime
    kind: str
    text: str = ""


class SessionState(Model):
    """All that is known of a session: its last reported state, its activities and its newest patch."""

    session: Session
    moments: tuple[Milestone, ...] = ()
    """A milestone for each activity of the session, oldest first."""
    patch: GitPatch = GitPatch()
    """The newest patch in any activity. If that patch names no base commit, the base comes from another activity."""
    patched_at: datetime | None = None

    @property
    def has_ended(self) -> bool:
        return self.session.state in ENDED

    @property
    def pull_request(self) -> str | None:
        return next(filter(None, (each.pull_request.url for each in self.session.outputs)), None)

    @property
    def final_patch(self) -> GitPatch:
        return _newer(self.patch, self.session.outputs)

    @property
    def has_final_patch(self) -> bool:
        """Whether the finished patch has arrived. An earlier activity's patch may hold only part of the work."""
        end = self.last("completed")
        return _has_patch(self.session.outputs) or bool(end and end.at == self.patched_at)

    @property
    def asking(self) -> Milestone | None:
        """The agent's last plan or message, if no person has replied to it."""
        turn = self.last("plan", "agent", "approved", "person")
        return turn if turn and turn.kind in ("plan", "agent") else None

    @property
    def delivered(self) -> tuple[Delivery, ...]:
        """The messages that Jules lists. One that arrived after the session's end had no effect on its result."""
        working = takewhile(lambda milestone: milestone.kind not in ("completed", "failed"), self.moments)
        return tuple(
            Delivery(number=number, at=milestone.at)
            for milestone in working
            if milestone.kind == "person" and (number := message_number(milestone.text))
        )

    def including(self, activities: Iterable[Activity]) -> "SessionState":
        """A copy with these activities added. They may arrive in any order, and more than once."""
        moments, patch, patched_at = {each.name: each for each in self.moments}, self.patch, self.patched_at
        for activity in activities:
            moments[activity.name] = _milestone(activity)
            if not patched_at or activity.create_time >= patched_at:
                patch = _newer(patch, activity.artifacts)
                patched_at = activity.create_time if _has_patch(activity.artifacts) else patched_at
        ordered = tuple(sorted(moments.values(), key=lambda milestone: milestone.at))
        return self.model_copy(update={"moments": ordered, "patch": patch, "patched_at": patched_at})

    def last(self, *kinds: str) -> Milestone | None:
        return next((milestone for milestone in reversed(self.moments) if milestone.kind in kinds), None)

    def log(self) -> str:
        lines = (
            f"{milestone.at:%H:%M:%S} {milestone.kind}: {milestone.text}\n" for milestone in self.moments
        )
        return "".join((f"Jules {self.session.name} {self.session.url}\n", *lines))


def _has_patch(outputs: Iterable[Output]) -> bool:
    return any(each.change_set.git_patch.unidiff_patch for each in outputs)


def _newer(known: GitPatch, outputs: Iterable[Output]) -> GitPatch:
    for patch in (output.change_set.git_patch for output in outputs):
        if patch.unidiff_patch:
            known = patch.model_copy(update={"base_commit_id": patch.base_commit_id or known.base_commit_id})
        elif not known.base_commit_id:
            known = known.model_copy(update={"base_commit_id": patch.base_commit_id})
    return known


def _milestone(activity: Activity) -> Milestone:
    kinds = {
        "plan": activity.plan_generated,
        "approved": activity.plan_approved,
        "agent": activity.agent_messaged,
        "person": activity.user_messaged,
        "completed": activity.session_completed,
        "failed": activity.session_failed,
    }
    progress = "progress", activity.progress_updated or Content(description=activity.description)
    kind, details = next(((kind, content) for kind, content in kinds.items() if content), progress)
    steps = (f"{n}. {step.title} {step.description}".strip() for n, step in enumerate(details.plan.steps, 1))
    parts = (
        details.title,
        details.description,
        details.agent_message,
        details.user_message,
        details.reason,
        *steps,
    )
    text = clipped("\n".join(filter(None, parts)), _TEXT_BYTES)
    return Milestone(name=activity.name, at=activity.create_time, kind=kind, text=text)


def approves(answer: str) -> bool:
    return answer.strip().rstrip(".!").lower() in (APPROVAL, "approved", "yes", "ok", "lgtm")


def observation_of(known: SessionState, dispatched_at: datetime) -> o.Observation:
    """Translate a session's state into the observation that `observe` returns."""
    session, state, asking = known.session, known.session.state, known.asking
    times = [milestone.at for milestone in known.moments] or [dispatched_at]
    where = one_line(session.url or session.name)
    if state == "FAILED":
        reason = (failure := known.last("failed")) and one_line(failure.text, 500)
        return o.Failed(
            code=FailureCode.AGENT_FAILED, detail=f"Jules failed: {reason or 'it gave no reason'}"
        )
    if state == "COMPLETED":
        has_output = known.pull_request or known.final_patch.unidiff_patch
        if asking and asking.kind == "agent" and "?" in asking.text and not has_output:
            return o.Asked(question=asking.text)
        return o.Completed(evidence=f"Jules says that {session.name} is COMPLETED")
    if session.archived:
        return o.Unknown(detail=f"{where} is archived, which does not prove that it stopped")
    if state == "PAUSED":
        question = f"Jules is paused. Resume it at {where}, or answer to send it a message."
        return o.Paused(question=question, occasion=f"paused {times[-1].isoformat()}", since=times[-1])
    if state in ASKING and asking:
        plan = known.last("plan") if state == "AWAITING_PLAN_APPROVAL" else None
        question = asking.text
        if plan:
            shown = dict.fromkeys((plan.text, asking.text))
            question = "\n".join((f"Is this plan right? Answer `{APPROVAL}`, or say what to change.", *shown))
        return o.Paused(question=question, occasion=asking.name, since=asking.at, is_plan=bool(plan))
    if state in _NOT_BEGUN and not known.moments:
        return o.Waiting()
    if state in (*_NOT_BEGUN, *_WORKING, *ASKING):
        # A session's `updateTime` can stay the same while Jules works, so only activities count as progress.
        return o.Running(started_at=times[0], progress_at=times[-1], delivered=known.delivered)
    return o.Unknown(detail=f"{where} is in the state {one_line(state, 80)}, which idkmesh does not know")
