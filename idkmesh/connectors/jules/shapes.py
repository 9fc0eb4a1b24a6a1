"""The parts of Jules's replies that idkmesh reads. Jules omits zero values, so nearly every field is optional."""

from typing import Annotated

from pydantic import AwareDatetime, ConfigDict, Field
from pydantic.alias_generators import to_camel

from idkmesh.domain.model import Model

SessionName = Annotated[str, Field(pattern=r"^sessions/[\w-]{1,200}$")]


class Reply(Model):
    """The base of all reply models: camelCase names, and unknown fields are ignored."""

    model_config = ConfigDict(extra="ignore", alias_generator=to_camel, populate_by_name=True)


class GithubRepo(Reply):
    """The GitHub repository behind a source."""

    owner: str = ""
    repo: str = ""


class Source(Reply):
    """A repository that is connected to Jules."""

    name: str
    github_repo: GithubRepo = GithubRepo()

    @property
    def repository(self) -> str:
        owner, repo = self.github_repo.owner, self.github_repo.repo
        return (f"{owner}/{repo}" if owner and repo else self.name.removeprefix("sources/github/")).lower()


class GitPatch(Reply):
    """A unified diff, and the commit that the diff applies to."""

    unidiff_patch: str = ""
    base_commit_id: str = ""


class ChangeSet(Reply):
    """The code changes in an output."""

    git_patch: GitPatch = GitPatch()


class PullRequest(Reply):
    """A pull request that Jules opened."""

    url: str = ""


class Output(Reply):
    """An output of a session, or an artifact of an activity."""

    change_set: ChangeSet = ChangeSet()
    pull_request: PullRequest = PullRequest()


class Named(Reply):
    """A reply of which only the session's name is needed."""

    name: SessionName


class Listed(Named):
    """A session as it appears in the list of sessions."""

    title: str = ""
    prompt: str = ""
    create_time: AwareDatetime | None = None


class Session(Named):
    """A session's current state and outputs."""

    state: str = "STATE_UNSPECIFIED"
    url: str = ""
    archived: bool = False
    outputs: tuple[Output, ...] = ()


class Step(Reply):
    """One step of a plan."""

    title: str = ""
    description: str = ""


class Plan(Reply):
    """The plan that Jules proposes before it changes code."""

    steps: tuple[Step, ...] = ()


class Content(Step):
    """The union of the fields that the different kinds of activity have."""

    plan: Plan = Plan()
    agent_message: str = ""
    user_message: str = ""
    reason: str = ""


class Activity(Reply):
    """One event in a session. The field that is set tells its kind."""

    name: str
    create_time: AwareDatetime
    description: str = ""
    plan_generated: Content | None = None
    plan_approved: Content | None = None
    agent_messaged: Content | None = None
    user_messaged: Content | None = None
    progress_updated: Content | None = None
    session_completed: Content | None = None
    session_failed: Content | None = None
    artifacts: tuple[Output, ...] = ()


class Page(Reply):
    """One page of a list of sources, sessions or activities."""

    next_page_token: str = ""
    sources: tuple[Source, ...] = ()
    sessions: tuple[Listed, ...] = ()
    activities: tuple[Activity, ...] = ()


class Status(Reply):
    """The status name and message of an API error."""

    status: str = ""
    message: str = ""


class Problem(Reply):
    """The body of an error reply."""

    error: Status = Status()
