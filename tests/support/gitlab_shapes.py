"""The fake GitLab's objects as its API returns them."""


def user(hub, login):
    state = "blocked" if login in hub.blocked else "active"
    return {"id": hub.user_id(login), "username": login, "name": login.title(), "state": state}


def project(repo):
    return {
        "id": repo.id,
        "path_with_namespace": repo.name,
        "default_branch": "main",
        "web_url": repo.html_url,
        "http_url_to_repo": repo.clone_url,
        "visibility": "public" if repo.is_public else "private",
        "archived": repo.archived,
        "issues_enabled": True,
        "merge_requests_enabled": True,
    }


def label(repo, name):
    return {"name": name, **repo.labels[name]} if name in repo.labels else None


def _issuable(item):
    return {
        "id": item.id,
        "iid": item.number,
        "project_id": item.repo.id,
        "title": item.title,
        "description": item.body or None,
        "state": item.state,
        "created_at": item.created_at,
        "updated_at": item.updated_at,
        "author": user(item.hub, item.user),
        "labels": sorted(item.labels),
        "user_notes_count": len(item.comments),
        "web_url": item.html_url,
    }


def issue(item):
    return _issuable(item) | {"confidential": item.confidential, "moved_to_id": item.moved_to_id}


def merge_request(item):
    return _issuable(item) | {
        "source_branch": item.head_ref,
        "target_branch": item.base_ref,
        "source_project_id": item.head_repo and item.head_repo.id,
        "target_project_id": item.repo.id,
        "draft": item.draft,
        "sha": item.head_sha,
        "merge_user": item.merged_by and user(item.hub, item.merged_by),
        "merge_commit_sha": item.merge_commit,
        "squash_commit_sha": None,
    }


def note(item):
    on_a_line = {"position": item.position, "resolved": item.resolved} if item.position else {}
    return on_a_line | {
        "id": item.id,
        "type": "DiffNote" if item.position else None,
        "body": item.body,
        "author": user(item.issue.hub, item.user),
        "created_at": item.created_at,
        "updated_at": item.updated_at,
        "system": item.system,
        "internal": item.internal,
        "confidential": item.internal,
        "resolvable": bool(item.position),
        "noteable_iid": item.issue.number,
    }


def event(item, entry):
    return {
        "id": entry["id"],
        "user": user(item.hub, entry["user"]),
        "created_at": entry["at"],
        "resource_type": item.kind.replace(" ", ""),
        "resource_id": item.id,
    }


def pipeline(item):
    names = ("id", "sha", "ref", "status", "source")
    return {"project_id": item.repo.id} | {name: getattr(item, name) for name in names}


def _check(item):
    names = ("id", "name", "status", "allow_failure", "created_at")
    return {"ref": item.pipeline.ref} | {name: getattr(item, name) for name in names}


def status(item):
    place = {"sha": item.pipeline.sha, "pipeline_id": item.pipeline.id}
    return _check(item) | place | {"description": item.description, "target_url": item.target_url}


def job(item):
    reason = {"failure_reason": item.failure_reason} if item.status == "failed" else {}
    child = {"downstream_pipeline": pipeline(item.child)} if item.child else {}
    return _check(item) | reason | child | {"pipeline": pipeline(item.pipeline)}
