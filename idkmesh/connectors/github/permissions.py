"""Finding out what a token may do. GitHub has no call for that, and a repository's `permissions` are the user's.

GitHub checks the permission before it checks a request's content. So a write that can never be valid gets 422 if
the token has the permission and 403 if not, and changes nothing.
"""

from collections.abc import Awaitable

from idkmesh.connectors.forge.errors import Rejected
from idkmesh.connectors.github.api import RepositoryApi
from idkmesh.domain.forge_items import Purpose

_NO_COMMIT = "0" * 40
_WRITES: tuple[tuple[Purpose, str, str, dict[str, str]], ...] = (
    ("report", "issues", "issues", {"body": ""}),
    ("publish", "pull requests", "pulls", {"title": "", "head": _NO_COMMIT, "base": _NO_COMMIT, "body": ""}),
    ("publish", "commit statuses", f"statuses/{_NO_COMMIT}", {"state": "pending", "context": "idkmesh"}),
)


async def _refusal(request: Awaitable[object]) -> str | None:
    try:
        await request
    except Rejected as refusal:
        if refusal.status == 401:
            raise
        if refusal.status in (403, 410):
            return refusal.reason.rstrip(".")
    return None


async def missing_permissions(api: RepositoryApi, purposes: tuple[Purpose, ...]) -> list[str]:
    missing = []
    for purpose, name, path, content in _WRITES:
        if purpose in purposes and (
            why := await _refusal(api.client.write("POST", await api.url(path), content))
        ):
            missing.append(f"write access to {name} ({why})")
    if (
        "read_ci" in purposes
        and await _refusal(api.get(object, "actions/runs?per_page=1"))
        and await _refusal(api.get(object, "commits/HEAD/check-runs?per_page=1"))
    ):
        missing.append("read access to actions or checks, so failing CI goes unnoticed")
    return missing
