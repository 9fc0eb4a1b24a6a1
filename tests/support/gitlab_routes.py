"""The fake GitLab's REST routes. Each template is spelled as in GitLab's OpenAPI description."""

import re
import subprocess

from tests.support import gitlab_shapes as shapes
from tests.support.fake_forge import ErrorReply
from tests.support.gitlab_world import DEVELOPER, GUEST, PLANNER

ROUTES = []
_PROJECT = "/projects/{id}"
_ISSUE, _REQUEST = f"{_PROJECT}/issues/{{issue_iid}}", f"{_PROJECT}/merge_requests/{{merge_request_iid}}"
_COMMIT = f"{_PROJECT}/repository/commits/{{sha}}"


def route(method, template):
    """Register a handler. It returns the reply, or a status and the reply."""

    def register(answer):
        ROUTES.append((method, re.compile(re.sub(r"\{\w+\}", "([^/]+)", template)), template, answer))
        return answer

    return register


def issuable_route(method, path):
    """Register a handler for both issues and merge requests. It gets the issue or merge request."""

    def register(answer):
        for kind in ("issues", "merge_requests"):

            def found(call, number, *parts, kind=kind):
                return answer(call, _numbered(call, kind, number), *parts)

            route(method, f"{_PROJECT}/{kind}/{path}")(found)

    return register


def not_found(what):
    return ErrorReply(404, {"message": f"404 {what} Not Found"})


def _require_level(call, level, repo=None):
    if (repo or call.repo).level(call.login) < level:
        raise ErrorReply(403, {"message": "403 Forbidden"})


def _require(call, *names, **choices):
    for name in names:
        if name not in call.json:
            raise ErrorReply(400, {"error": f"{name} is missing"})
    for name, values in choices.items():
        if (call.query | call.json).get(name, values[0]) not in values:
            raise ErrorReply(400, {"error": f"{name} does not have a valid value"})


def _may_read(call, item):
    return not item.confidential or call.repo.level(call.login) >= PLANNER


def _numbered(call, kind, number):
    if not (item := getattr(call.repo, kind).get(int(number))) or not _may_read(call, item):
        raise ErrorReply(404, {"message": "404 Not found"})
    return item


def _listed(call, items):
    """Filter and sort issues or merge requests. The newest comes first unless the request says otherwise."""
    _require(call, state=("all", "opened", "closed", "merged"), sort=("desc", "asc"))
    _require(call, order_by=("created_at", "updated_at"))
    kept = [
        each
        for each in items
        if call.query.get("state", "all") in ("all", each.state) and _may_read(call, each)
    ]
    order = call.query.get("order_by", "created_at")
    return sorted(kept, key=lambda each: getattr(each, order), reverse=call.query.get("sort") != "asc")


@route("GET", "/user")
def own_user(call):
    email = f"{call.hub.user_id(call.login)}-{call.login}@users.noreply.gitlab.test"
    return shapes.user(call.hub, call.login) | {"commit_email": email}


@route("GET", "/users")
def users(call):
    known = {*call.hub.users, *(login for each in call.hub.projects for login in each.roles)}
    wanted = call.query.get("username", "").lower()
    return [shapes.user(call.hub, login) for login in sorted(known) if wanted in ("", login.lower())]


@route("GET", "/personal_access_tokens/self")
def own_token(call):
    return {"id": 1, "active": True, "user_id": call.hub.user_id(call.login), "scopes": call.hub.scopes}


@route("GET", _PROJECT)
def project(call):
    return shapes.project(call.repo)


@route("GET", f"{_PROJECT}/members/all/{{user_id}}")
def member(call, user_id):
    for login, level in call.repo.roles.items():
        if call.hub.user_id(login) == int(user_id):
            return shapes.user(call.hub, login) | {"access_level": level}
    raise ErrorReply(404, {"message": "404 Not found"})


@route("GET", f"{_PROJECT}/labels")
def labels(call):
    return [shapes.label(call.repo, name) for name in sorted(call.repo.labels)]


@route("POST", f"{_PROJECT}/labels")
def create_label(call):
    _require(call, "name", "color")
    _require_level(call, PLANNER)
    if call.json["name"] in call.repo.labels:
        raise ErrorReply(409, {"message": "Label already exists"})
    if not re.fullmatch("#[0-9a-fA-F]{6}", call.json["color"]):
        raise ErrorReply(400, {"message": {"color": ["must be a valid color code"]}})
    if "," in call.json["name"]:
        raise ErrorReply(400, {"message": {"title": ["is invalid"]}})
    call.repo.ensure_label(call.json["name"], call.json["color"], call.json.get("description"))
    return shapes.label(call.repo, call.json["name"])


@route("GET", f"{_PROJECT}/issues")
def issues(call):
    def matches(issue, wanted):
        special = {"none": not issue.labels, "any": bool(issue.labels), "": True}
        return special.get(wanted.lower(), set(wanted.split(",")) <= set(issue.labels))

    listed = _listed(call, call.repo.issues.values())
    return [shapes.issue(each) for each in listed if matches(each, call.query.get("labels", ""))]


@route("GET", _ISSUE)
def issue(call, number):
    return shapes.issue(_numbered(call, "issues", number))


@route("PUT", _ISSUE)
def update_issue(call, number):
    found = _numbered(call, "issues", number)
    _require_level(call, 0 if found.user == call.login else PLANNER)
    if call.repo.level(call.login) >= PLANNER:  # For an author without that role, GitLab ignores the labels.
        for name in call.json.get("add_labels", ()):
            found.label(name, call.login)
        for name in call.json.get("remove_labels", ()):
            found.unlabel(name, call.login)
    return shapes.issue(found)


@route("GET", f"{_ISSUE}/closed_by")
def closed_by(call, number):
    found = _numbered(call, "issues", number)
    return [
        shapes.merge_request(each)
        for each in call.repo.merge_requests.values()
        if found.number in each.closes
    ]


@issuable_route("GET", "{eventable_id}/resource_label_events")
def label_events(call, item):
    return [
        shapes.event(item, each) | {"action": each["action"], "label": shapes.label(call.repo, each["name"])}
        for each in item.label_events
    ]


@issuable_route("GET", "{eventable_id}/resource_state_events")
def state_events(call, item):
    return [shapes.event(item, each) | {"state": each["state"]} for each in item.state_events]


@issuable_route("GET", "{noteable_id}/notes")
def notes(call, item):
    _require(call, sort=("desc", "asc"))
    is_member = call.repo.level(call.login) >= PLANNER
    listed = sorted(item.notes, key=lambda each: each.created_at, reverse=call.query.get("sort") != "asc")
    return [
        None if each.is_hidden or (each.internal and not is_member) else shapes.note(each) for each in listed
    ]


def _note_text(call):
    _require(call, "body")
    if not call.json["body"].strip() or len(call.json["body"]) > 1_000_000:
        raise ErrorReply(400, {"message": "400 Bad request - Note is blank or too long"})
    return call.json["body"]


@route("POST", f"{_PROJECT}/issues/{{noteable_id}}/notes")
def create_note(call, number):
    _require_level(call, 0 if call.repo.is_public else GUEST)
    made = _numbered(call, "issues", number).comment(_note_text(call), call.login)
    return shapes.note(made) if made else (202, {"commands_changes": {}, "summary": []})


@route("PUT", f"{_PROJECT}/issues/{{noteable_id}}/notes/{{note_id}}")
def update_note(call, number, note_id):
    for note in _numbered(call, "issues", number).notes:
        if note.id == int(note_id):
            _require_level(call, 99 if note.system else 0 if note.user == call.login else 40)
            note.edit(_note_text(call), call.login)
            return shapes.note(note)
    raise not_found("Note")


@route("GET", f"{_PROJECT}/merge_requests")
def merge_requests(call):
    listed = _listed(call, call.repo.merge_requests.values())
    return [
        shapes.merge_request(each)
        for each in listed
        if call.query.get("source_branch") in (None, each.head_ref)
    ]


@route("POST", f"{_PROJECT}/merge_requests")
def create_merge_request(call):
    _require(call, "title", "source_branch", "target_branch")
    _require_level(call, DEVELOPER)
    fields, source = call.json, call.repo
    target, _ = call.hub.find(str(fields.get("target_project_id", source.id)), call.login)
    ends = (source, fields["source_branch"], fields["target_branch"])
    if len(fields["title"]) > 255:
        raise ErrorReply(400, {"message": {"title": ["is too long (maximum is 255 characters)"]}})
    if target not in (source, source.parent):
        raise ErrorReply(422, {"message": ["Source project is not a fork of the target project"]})
    if not source.tip(fields["source_branch"]) or not target.tip(fields["target_branch"]):
        raise ErrorReply(400, {"message": {"source_branch": ["does not exist"]}})
    for each in target.merge_requests.values():
        if (each.head_repo, each.head_ref, each.base_ref) == ends and each.state == "opened":
            words = f"Another open merge request already exists for this source branch: !{each.number}"
            raise ErrorReply(409, {"message": [words]})
    made = target.open_pull(*ends[1:], fields["title"], fields.get("description", ""), call.login, source)
    return shapes.merge_request(made)


@route("GET", _REQUEST)
def merge_request(call, number):
    return shapes.merge_request(_numbered(call, "merge_requests", number))


@route("PUT", _REQUEST)
def update_merge_request(call, number):
    _require(call, state_event=("close", "reopen"))
    found = _numbered(call, "merge_requests", number)
    _require_level(call, 0 if found.user == call.login else DEVELOPER)
    found.edit(call.json.get("title"), call.json.get("description"), call.login)
    found.base_ref = call.json.get("target_branch", found.base_ref)
    if "state_event" in call.json:
        getattr(found, call.json["state_event"])(call.login)
    return shapes.merge_request(found)


@route("GET", f"{_REQUEST}/versions")
def versions(call, number):
    listed = reversed(_numbered(call, "merge_requests", number).versions)
    return [{"id": each["id"], "head_commit_sha": each["sha"], "created_at": each["at"]} for each in listed]


@route("GET", _COMMIT)
def commit(call, sha):
    shown = subprocess.run(["git", "show", "-s", "--format=%P", sha], cwd=call.repo.bare, capture_output=True)
    if shown.returncode:
        raise not_found("Commit")
    return {"id": sha, "parent_ids": shown.stdout.decode().split()}


@route("GET", f"{_COMMIT}/merge_requests")
def commit_merge_requests(call, sha):
    commit(call, sha)
    listed = call.repo.merge_requests.values()
    return [
        shapes.merge_request(each) for each in listed if sha in (version["sha"] for version in each.versions)
    ]


def _pipelines(call, **wanted):
    """The matching pipelines, newest first. GitLab's lists leave out child pipelines."""
    listed = (each for each in reversed(call.repo.pipelines) if each.source != "parent_pipeline")
    return [
        each
        for each in listed
        if all(value in (None, str(getattr(each, key))) for key, value in wanted.items())
    ]


@route("GET", f"{_COMMIT}/statuses")
def statuses(call, sha):
    commit(call, sha)
    jobs = (
        job for each in _pipelines(call, sha=sha, id=call.query.get("pipeline_id")) for job in each.latest
    )
    return [shapes.status(job) for job in sorted(jobs, key=lambda job: job.id)]


@route("POST", f"{_PROJECT}/statuses/{{sha}}")
def post_status(call, sha):
    _require(call, "state", state=("pending", "running", "success", "failed", "canceled", "skipped"))
    _require_level(call, DEVELOPER)
    commit(call, sha)
    if any(len(call.json.get(name) or "") > 255 for name in ("description", "target_url")):
        raise ErrorReply(400, {"message": {"description": ["is too long (maximum is 255 characters)"]}})
    if not (made := call.repo.set_status(sha, **call.json)):
        raise not_found("References for commit")
    return shapes.status(made)


@route("GET", f"{_PROJECT}/pipelines")
def pipelines(call):
    return list(map(shapes.pipeline, _pipelines(call, sha=call.query.get("sha"), ref=call.query.get("ref"))))


def _jobs(call, pipeline_id, *, are_triggers):
    for pipeline in call.repo.pipelines:
        if pipeline.id == int(pipeline_id):
            own = (job for job in pipeline.latest if not job.is_external and bool(job.child) == are_triggers)
            return [shapes.job(job) for job in own if call.query.get("scope") in (None, job.status)]
    raise not_found("Pipeline")


@route("GET", f"{_PROJECT}/pipelines/{{pipeline_id}}/jobs")
def jobs(call, pipeline_id):
    return _jobs(call, pipeline_id, are_triggers=False)


@route("GET", f"{_PROJECT}/pipelines/{{pipeline_id}}/bridges")
def bridges(call, pipeline_id):
    return _jobs(call, pipeline_id, are_triggers=True)


@route("GET", f"{_PROJECT}/jobs/{{job_id}}/trace")
def trace(call, job_id):
    for job in (job for pipeline in call.repo.pipelines for job in pipeline.jobs):
        if job.id == int(job_id) and not job.is_external:
            return job.log.encode()
    raise not_found("Job")


@route("GET", f"{_PROJECT}/uploads/{{secret}}/{{filename}}")
def upload(call, secret, name):
    if (secret, name) not in call.repo.uploads:
        raise not_found("Upload")
    return call.repo.uploads[secret, name]
