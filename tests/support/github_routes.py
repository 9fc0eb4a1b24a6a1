"""The calls that the fake GitHub answers. Paths are written as in GitHub's own description."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from tests.support import github_shapes as shapes
from tests.support.fake_forge import ErrorReply
from tests.support.github_world import closed_by, prose
from tests.support.repos import git

R = "/repos/{owner}/{repo}"
ROUTES = []
_PERMISSIONS = {"maintain": "write", "triage": "read"}


class Problem(ErrorReply):
    """An error reply in GitHub's format."""

    def __init__(self, status, message, /, **error):
        super().__init__(status, {"message": message, "documentation_url": "https://docs.github.com/rest"})
        self.body |= {"status": str(status)} | ({"errors": [error]} if error else {})


class Raw(NamedTuple):
    """A reply that is not JSON."""

    headers: dict
    body: bytes = b""


def route(method, template, status=200):
    def pattern(match):
        return r"(\d+)" if match[0].endswith(("_number}", "_id}")) else "([^/]+)"

    def register(answer):
        ROUTES.append((method, re.compile(re.sub(r"\{\w+\}", pattern, template)), template, status, answer))

    return register


def _found(items, number):
    if int(number) not in items:
        raise Problem(404, "Not Found")
    return items[int(number)]


def _pull(call, number):
    return _found({each.number: each for each in call.repo.pulls}, number)


def _invalid(resource, message, code="custom"):
    return Problem(422, "Validation Failed", resource=resource, code=code, message=message)


def _body(call):
    if len(call.json["body"]) > 65_536:
        raise _invalid("IssueComment", "Body is too long (maximum is 65536 characters)")
    return call.json["body"]


def _in_state(call, items):
    return [each for each in items if call.query.get("state", "open") in ("all", each.state)]


@route("GET", "/user")
def _(call):
    if call.login.endswith("[bot]"):
        raise Problem(403, "Resource not accessible by integration")
    return shapes.whole_user(call.hub, call.login)


route("GET", "/app")(lambda call: shapes.app(call.hub))
route("GET", R + "/installation")(lambda call: shapes.installation(call.repo))
route("GET", "/users/{username}")(lambda call, name: shapes.whole_user(call.hub, unquote(name)))
route("GET", R)(lambda call: shapes.repository(call.repo))


@route("POST", "/app/installations/{installation_id}/access_tokens", 201)
def _(call, _):
    if not {*call.json.get("repositories", ())} <= {name.split("/")[1] for name in call.hub.repos}:
        raise Problem(422, "There is at least one repository that does not exist or is not accessible.")
    return call.hub.app_token()


@route("POST", "/markdown")
def _(call):
    path = call.json["text"].removeprefix(f"![]({call.hub.url}").removesuffix(")")
    source = call.hub.redirects.get(path, call.hub.url + path)
    return Raw({"Content-Type": "text/html"}, f'<p><img src="{source}" alt=""></p>'.encode())


@route("GET", R + "/collaborators/{username}/permission")
def _(call, name):
    if (name := unquote(name)).endswith("[bot]") and name not in call.repo.roles:
        raise Problem(404, f"{name} is not a user")
    role = call.repo.roles.get(name, "read")
    user = shapes.user(call.hub, name) | {"role_name": role}
    return {"permission": _PERMISSIONS.get(role, role), "role_name": role, "user": user}


@route("GET", R + "/issues")
def _(call):
    wanted = set(filter(None, call.query.get("labels", "").lower().split(",")))
    found = [i for i in _in_state(call, call.repo.issues.values()) if wanted <= {*map(str.lower, i.labels)}]
    order = f"{call.query.get('sort', 'created')}_at"
    found.sort(key=lambda i: (getattr(i, order), i.number), reverse=call.query.get("direction") != "asc")
    return [shapes.issue(each) for each in found if each.updated_at >= call.query.get("since", "")]


@route("GET", R + "/issues/{issue_number}")
def _(call, number):
    return shapes.issue(_found(call.repo.issues, number))


@route("POST", R + "/issues", 201)
def _(call):
    if "title" not in call.json:
        raise Problem(422, 'Invalid request.\n\n"title" wasn\'t supplied.')
    return shapes.issue(call.repo.open_issue(**call.json, by=call.login))


@route("PATCH", R + "/issues/{issue_number}")
def _(call, number):
    issue = _found(call.repo.issues, number)
    if call.json.get("state") == "closed":
        issue.close(by=call.login)
    return shapes.issue(issue)


@route("GET", R + "/issues/{issue_number}/events")
def _(call, number):
    return [shapes.event(call.repo, each) for each in _found(call.repo.issues, number).events]


@route("GET", R + "/issues/{issue_number}/comments")
def _(call, number):
    return list(map(shapes.comment, _found(call.repo.issues, number).comments))


@route("POST", R + "/issues/{issue_number}/comments", 201)
def _(call, number):
    return shapes.comment(_found(call.repo.issues, number).comment(_body(call), by=call.login))


@route("PATCH", R + "/issues/comments/{comment_id}")
def _(call, number):
    comment = _found({c.id: c for issue in call.repo.issues.values() for c in issue.comments}, number)
    comment.edit(_body(call), by=call.login)
    return shapes.comment(comment)


route("GET", R + "/labels")(lambda call: [shapes.label(call.repo, name) for name in call.repo.labels])


@route("POST", R + "/labels", 201)
def _(call):
    if call.json["name"].lower() in map(str.lower, call.repo.labels):
        raise _invalid("Label", "name is taken", "already_exists")
    if len(call.json["name"]) > 50 or len(call.json.get("description", "")) > 100:
        raise _invalid("Label", "name or description is too long")
    return shapes.label(call.repo, call.repo.ensure_label(**call.json))


@route("POST", R + "/issues/{issue_number}/labels")
def _(call, number):
    issue = _found(call.repo.issues, number)
    names = call.json if isinstance(call.json, list) else call.json["labels"]
    if any(len(name) > 50 for name in names):
        raise _invalid("Label", "name is too long", "invalid")
    for name in names:
        issue.label(name, by=call.login)
    return [shapes.label(call.repo, name) for name in issue.labels]


@route("DELETE", R + "/issues/{issue_number}/labels/{name}")
def _(call, number, name):
    issue = _found(call.repo.issues, number)
    if unquote(name) not in issue.labels:
        raise Problem(404, "Label does not exist")
    issue.unlabel(unquote(name), by=call.login)
    return [shapes.label(call.repo, name) for name in issue.labels]


@route("GET", R + "/pulls")
def _(call):
    head = call.query.get("head", "").lower()
    pulls = reversed(_in_state(call, call.repo.pulls))
    return [shapes.listed_pull(p) for p in pulls if head in ("", f"{p.head_repo.owner}:{p.head_ref}".lower())]


@route("POST", R + "/pulls", 201)
def _(call):
    repo, request = call.repo, call.json
    owner, _, branch = request["head"].rpartition(":")
    family = [each for each in call.hub.repos.values() if repo in (each, each.parent)]
    source = next((each for each in family if each.owner.lower() == (owner or repo.owner).lower()), None)
    if not source or not source.tip(branch) or not repo.tip(request["base"]):
        raise _invalid("PullRequest", "head or base is invalid", "invalid")
    if any((p.head_repo, p.head_ref, p.state) == (source, branch, "open") for p in repo.pulls):
        raise _invalid("PullRequest", f"A pull request already exists for {source.owner}:{branch}.")
    if source is repo and not git(repo.bare, "rev-list", f"{request['base']}..{branch}"):
        raise _invalid("PullRequest", f"No commits between {request['base']} and {branch}")
    options = {"by": call.login, "fork": source, "draft": request.get("draft", False)}
    return shapes.pull(repo.open_pull(branch, request["base"], request["title"], _body(call), **options))


route("GET", R + "/pulls/{pull_number}")(lambda call, number: shapes.pull(_pull(call, number)))


@route("PATCH", R + "/pulls/{pull_number}")
def _(call, number):
    pull = _pull(call, number)
    pull.edit(call.json.get("title"), call.json.get("body"), by=call.login)
    if base := call.json.get("base"):
        pull.base_ref, pull.base_sha = base, call.repo.tip(base)
    if call.json.get("state") == "closed":
        pull.close(by=call.login)
    return shapes.pull(pull)


@route("GET", R + "/pulls/{pull_number}/reviews")
def _(call, number):
    pull = _pull(call, number)
    return [shapes.review(pull, each) for each in pull.reviews]


@route("GET", R + "/pulls/{pull_number}/comments")
def _(call, number):
    pull = _pull(call, number)
    return [line for each in pull.reviews for line in shapes.review_comments(pull, each)]


@route("POST", R + "/git/refs", 201)
def _(call):
    ref, sha = call.json["ref"], call.json["sha"]
    if call.repo.tip(ref.removeprefix("refs/heads/")):
        raise Problem(422, "Reference already exists")
    if not git(call.repo.bare, "rev-list", "--no-walk", "--ignore-missing", sha):
        raise Problem(422, "Object does not exist")
    git(call.repo.bare, "update-ref", ref, sha)
    target = {"type": "commit", "sha": sha, "url": call.repo.url}
    return {"ref": ref, "node_id": "N", "url": call.repo.url, "object": target}


@route("POST", R + "/statuses/{sha}", 201)
def _(call, sha):
    if not sha.strip("0"):
        raise Problem(422, f"No commit found for SHA: {sha}")
    if len(call.json.get("description") or "") > 140:
        raise _invalid("Status", "description is too long (maximum is 140 characters)")
    return shapes.status(call.repo, call.repo.set_status(sha, **call.json, by=call.login))


route("GET", R + "/commits/{ref}/status")(lambda call, sha: shapes.combined_status(call.repo, sha))
route("GET", R + "/commits/{ref}/check-runs")(lambda call, sha: shapes.check_runs(call.repo, sha))
route("GET", R + "/actions/runs")(lambda call: shapes.workflow_runs(call.repo, call.query.get("head_sha")))
route("GET", R + "/actions/runs/{run_id}/jobs")(
    lambda call, number: shapes.jobs(call.repo, _check(call, number))
)


def _check(call, number):
    return _found({each["id"]: each for runs in call.repo.check_runs.values() for each in runs}, number)


@route("GET", R + "/check-runs/{check_run_id}/annotations")
def _(call, number):
    return [shapes.annotation(*each) for each in _check(call, number)["annotations"]]


@route("GET", R + "/actions/jobs/{job_id}/logs", 302)
def _(call, number):
    if (log := _check(call, number)["log"]) is None:
        raise Problem(404, "Not Found")
    return Raw({"Location": call.hub.store(log.encode())})


@route("POST", "/graphql")
def _(call):
    """The queries that idkmesh asks: who it is, and an issue's text, last edits and open pull requests."""
    if "viewer" in call.json["query"]:
        return {"data": {"viewer": {"login": call.login, "databaseId": call.hub.user_id(call.login)}}}
    request = call.json["variables"]
    repo = call.hub.find(f"{request['owner']}/{request['name']}")
    issue = repo.issues[request["number"]]
    renames = [{"createdAt": each["created_at"]} for each in issue.events if each["event"] == "renamed"]
    pulls = [p for p in repo.pulls if p.state == "open" and issue.number in closed_by(prose(p.body))]
    found = {"title": issue.title, "body": issue.body, "lastEditedAt": issue.edited_at}
    found["timelineItems"] = {"nodes": renames[-1:]}
    found["closedByPullRequestsReferences"] = {
        "nodes": [{"number": p.number, "state": "OPEN"} for p in pulls]
    }
    return {"data": {"repository": {"issue": found}}}
