"""The JSON that the fake GitHub replies with. A long test validates it against GitHub's published schemas."""

_USER_LINKS = (
    "avatar events followers following gists organizations received_events repos starred subscriptions"
)
_REPOSITORY_LINKS = """archive assignees blobs branches collaborators comments commits compare contents
contributors deployments downloads events forks git_commits git_refs git_tags hooks issue_comment issue_events
issues keys labels languages merges milestones notifications pulls releases stargazers statuses subscribers
subscription tags teams trees git ssh svn"""
_REPOSITORY_COUNTS = """forks forks_count open_issues open_issues_count size stargazers_count watchers
watchers_count network_count subscribers_count"""
_REPOSITORY_FLAGS = "has_downloads has_projects has_wiki has_pages has_discussions archived disabled"
_PULL_LINKS = "comments commits statuses html issue review_comments review_comment self"
LONG_AGO = "2020-01-01T00:00:00Z"


def _links(url, names):
    return {f"{name}_url": f"{url}/{name}" for name in names.split()}


def _node(number):
    return {"id": number, "node_id": f"N_{number}"}


def _times(item):
    return {"created_at": item.created_at, "updated_at": item.updated_at}


def user(hub, login):
    url = f"{hub.base_url}/users/{login.replace('[bot]', '%5Bbot%5D')}"
    kind = "Bot" if login.endswith("[bot]") else "User"
    plain = {"login": login, "url": url, "html_url": url, "gravatar_id": "", "site_admin": False}
    return _node(hub.user_id(login)) | _links(url, _USER_LINKS) | plain | {"type": kind}


def whole_user(hub, login):
    unset = dict.fromkeys(["bio", "blog", "company", "email", "hireable", "location", "name"])
    counts = dict.fromkeys(["followers", "following", "public_gists", "public_repos"], 0)
    return user(hub, login) | unset | counts | {"created_at": LONG_AGO, "updated_at": LONG_AGO}


def app(hub):
    names = {"slug": hub.app_slug, "name": hub.app_slug, "description": None, "owner": user(hub, "octo")}
    rest = {"external_url": hub.url, "html_url": hub.url, "permissions": {}, "events": []}
    return _node(hub.app_id) | names | rest | {"created_at": LONG_AGO, "updated_at": LONG_AGO}


def installation(repo):
    hub, url = repo.hub, f"{repo.hub.base_url}/app/installations/{repo.id}"
    return (
        {"id": repo.id, "app_id": hub.app_id, "app_slug": hub.app_slug, "account": None}
        | {"target_id": 1, "target_type": "User", "repository_selection": "selected", "events": []}
        | {"permissions": {}, "created_at": LONG_AGO, "updated_at": LONG_AGO}
        | dict.fromkeys(["single_file_name", "suspended_by", "suspended_at"])
        | _links(url, "access_tokens html repositories")
    )


def repository(repo):
    return (
        _node(repo.id)
        | _links(repo.url, _REPOSITORY_LINKS)
        | dict.fromkeys(_REPOSITORY_COUNTS.split(), 0)
        | dict.fromkeys(_REPOSITORY_FLAGS.split(), False)
        | dict.fromkeys(["description", "homepage", "language", "mirror_url", "license"])
        | dict.fromkeys(["created_at", "updated_at"], LONG_AGO)
        | {"name": repo.name.split("/")[1], "full_name": repo.name, "owner": user(repo.hub, repo.owner)}
        | {"url": repo.url, "html_url": repo.html_url, "clone_url": repo.clone_url}
        | {"default_branch": repo.default_branch, "private": False, "has_issues": True}
        | {"fork": repo.parent is not None, "pushed_at": repo.pushed_at}
    )


def label(repo, name):
    made = repo.labels[name]
    return _node(made["id"]) | {
        "url": f"{repo.url}/labels/{made['id']}",
        "name": name,
        "color": made["color"],
        "description": made["description"],
        "default": False,
        "archived_at": None,
        "archived_by": None,
    }


def _thread(item):
    repo = item.repo
    return (
        _node(item.id)
        | _times(item)
        | {"number": item.number, "title": item.title, "body": item.body or None, "state": item.state}
        | {"user": user(repo.hub, item.user), "labels": [label(repo, name) for name in item.labels]}
        | {"html_url": item.html_url, "closed_at": item.closed_at, "author_association": "NONE"}
        | {"assignee": None, "milestone": None, "locked": False}
    )


def issue(item):
    url = f"{item.repo.url}/issues/{item.number}"
    shape = _thread(item) | _links(url, "comments events labels")
    shape |= {"url": url, "repository_url": item.repo.url, "comments": len(item.comments)}
    if item.head_ref:
        pull_url = f"{item.repo.url}/pulls/{item.number}"
        shape["pull_request"] = _links(pull_url, "diff html patch") | {"url": pull_url}
        shape["pull_request"]["merged_at"] = item.merged_at
    return shape


def _end(repo, owner, ref, sha, hub):
    shape = {"label": f"{owner}:{ref}", "ref": ref, "sha": sha, "user": user(hub, owner)}
    return shape | {"repo": repo and repository(repo)}


def listed_pull(item):
    repo, url = item.repo, f"{item.repo.url}/pulls/{item.number}"
    source = None if item.head_repo.deleted else item.head_repo
    return (
        _thread(item)
        | _links(url, "comments commits diff issue patch review_comment review_comments statuses")
        | {"url": url, "_links": {name: {"href": url} for name in _PULL_LINKS.split()}}
        | {"head": _end(source, item.head_repo.owner, item.head_ref, item.head_sha, repo.hub)}
        | {"base": _end(repo, repo.owner, item.base_ref, item.base_sha, repo.hub)}
        | {"draft": item.draft, "auto_merge": None}
        | {"merged_at": item.merged_at, "merge_commit_sha": item.merge_commit}
    )


def pull(item):
    counts = dict.fromkeys(["additions", "changed_files", "commits", "deletions"], 1)
    return (listed_pull(item) | counts) | {
        "comments": len(item.comments),
        "review_comments": sum(len(review.lines) for review in item.reviews),
        "merged": bool(item.merged_at),
        "merged_by": item.merged_by and user(item.repo.hub, item.merged_by),
        "mergeable": None,
        "mergeable_state": "unknown",
        "maintainer_can_modify": False,
    }


def comment(item):
    repo = item.issue.repo
    return (_node(item.id) | _times(item)) | {
        "url": f"{repo.url}/issues/comments/{item.id}",
        "html_url": f"{item.issue.html_url}#issuecomment-{item.id}",
        "issue_url": f"{repo.url}/issues/{item.issue.number}",
        "user": user(repo.hub, item.user),
        "body": item.body,
        "author_association": "NONE",
    }


def event(repo, item):
    return (_node(item["id"]) | item) | {
        "url": f"{repo.url}/issues/events/{item['id']}",
        "actor": user(repo.hub, item["actor"]),
        **dict.fromkeys(["commit_id", "commit_url", "performed_via_github_app"]),
    }


def _of_review(owner, item):
    url = f"{owner.repo.url}/pulls/{owner.number}"
    return {
        "user": user(owner.repo.hub, item.user),
        "commit_id": item.commit,
        "html_url": owner.html_url,
        "pull_request_url": url,
        "author_association": "NONE",
        "_links": {name: {"href": url} for name in ("html", "pull_request", "self")},
    }


def review(owner, item):
    words = {"body": item.body, "state": item.state, "submitted_at": item.submitted_at}
    return _node(item.id) | _of_review(owner, item) | words


def review_comments(owner, item):
    shared = _of_review(owner, item) | {"url": owner.html_url, "pull_request_review_id": item.id}
    shared |= dict.fromkeys(["created_at", "updated_at"], item.submitted_at)
    shared |= {"original_commit_id": item.commit, "diff_hunk": "@@"}
    return [
        _node(item.id * 1000 + index) | shared | {"path": path, "line": line, "body": body}
        for index, (path, line, body) in enumerate(item.lines)
    ]


def status(repo, item):
    rest = {"url": repo.url, "avatar_url": None, "updated_at": item["created_at"]}
    return _node(item["id"]) | item | rest | {"creator": user(repo.hub, item["creator"])}


def combined_status(repo, sha):
    latest = [status(repo, each) for each in {s["context"]: s for s in repo.statuses[sha]}.values()]
    states = {each["state"] for each in latest}
    state = "failure" if states & {"failure", "error"} else "success" if states == {"success"} else "pending"
    rest = {"repository": repository(repo), "commit_url": repo.url, "url": repo.url}
    return {"state": state, "sha": sha, "total_count": len(latest), "statuses": latest} | rest


def check_runs(repo, sha):
    def shape(item):
        output = {"title": None, "summary": item["summary"], "text": None}
        return _node(item["id"]) | {
            **{name: item[name] for name in ("name", "conclusion")},
            **dict.fromkeys(["url", "html_url", "details_url"], repo.html_url),
            **dict.fromkeys(["external_id", "check_suite", "started_at", "completed_at"]),
            "app": None if item["log"] is None else app(repo.hub) | {"slug": "github-actions"},
            "head_sha": sha,
            "status": "completed" if item["conclusion"] else "in_progress",
            "output": output | {"annotations_count": len(item["annotations"]), "annotations_url": repo.url},
            "pull_requests": [],
        }

    latest = {each["name"]: each for each in repo.check_runs[sha]}.values()
    return {"total_count": len(latest), "check_runs": list(map(shape, latest))}


def annotation(path, line, message):
    place = {"path": path, "start_line": line, "end_line": line, "blob_href": ""}
    unset = dict.fromkeys(["start_column", "end_column", "title", "raw_details"])
    return place | unset | {"annotation_level": "failure", "message": message}


def _of_job(repo, item):
    status = "completed" if item["conclusion"] else "in_progress"
    outcome = {"status": status, "conclusion": item["conclusion"], "name": item["name"]}
    links = {"url": repo.url, "html_url": repo.html_url, "head_sha": item["sha"], "head_branch": None}
    return _node(item["id"]) | outcome | links | {"created_at": LONG_AGO}


def workflow_runs(repo, sha):
    """Each job has a workflow run of its own, with the same id."""
    names = [each["name"] for each in repo.check_runs[sha]]
    runs = [
        _of_job(repo, item)
        | _links(repo.url, "jobs logs check_suite cancel rerun artifacts workflow")
        | {
            "workflow_id": names.index(item["name"]),
            "event": "pull_request",
            "run_number": 1,
            "path": "ci.yml",
        }
        | {"updated_at": LONG_AGO, "display_title": "CI", "pull_requests": [], "head_commit": None}
        | dict.fromkeys(["repository", "head_repository"], repository(repo))
        for item in reversed(repo.check_runs[sha])
        if item["log"] is not None
    ]
    return {"total_count": len(runs), "workflow_runs": runs}


def jobs(repo, item):
    runner = dict.fromkeys(
        ["runner_id", "runner_name", "runner_group_id", "runner_group_name", "completed_at"]
    )
    rest = {"run_id": item["id"], "started_at": LONG_AGO, "labels": [], "workflow_name": "CI"}
    return {
        "total_count": 1,
        "jobs": [_of_job(repo, item) | _links(repo.url, "run check_run") | runner | rest],
    }
