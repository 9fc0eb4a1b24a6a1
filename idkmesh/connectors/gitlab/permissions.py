"""What a GitLab token lacks. GitLab reports a token's scopes and its user's role, so no write has to be tried."""

from idkmesh.connectors.forge.rest import unless
from idkmesh.connectors.forge.rest_forge import RestForge
from idkmesh.connectors.gitlab.replies import DEVELOPER, REPORTER, Account, Project, Token
from idkmesh.connectors.gitlab.tracker import GitLabTracker
from idkmesh.domain.forge_items import Purpose


async def missing_permissions(
    forge: RestForge, pushed_to: RestForge, purposes: tuple[Purpose, ...]
) -> list[str]:
    """`pushed_to` is the connection's fork, or else `forge` itself."""
    missing, publishes = [], "publish" in purposes
    # An OAuth token cannot describe itself, and a fine-grained token has the one scope `granular`.
    token = await unless((400, 401, 403, 404), forge.server.get(Token, "personal_access_tokens/self"))
    if token and token.scopes and not {"api", "granular"} & set(token.scopes):
        return ["the scope `api`"]
    account, project = await forge.server.get(Account, "user"), await forge.api.get(Project, "")
    roles = [(forge, REPORTER, "Reporter"), *[(pushed_to, DEVELOPER, "Developer")] * publishes]
    for where, level, role in roles:
        if not account.is_admin and await GitLabTracker(where).level_of(account) < level:
            missing.append(f"the role {role}, or a higher one, in {where.name}")
    if project.archived:
        missing.append("write access, because the project is archived")
    if not project.issues_enabled:
        missing.append("access to issues, which the project has turned off")
    if publishes and not project.merge_requests_enabled:
        missing.append("access to merge requests, which the project has turned off")
    return missing
