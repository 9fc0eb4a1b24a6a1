"""Disabling and enabling a connection without editing config.toml."""

from pathlib import Path

from idkmesh.domain.codes import FailureCode, Role
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.project import ProjectPolicy
from idkmesh.service.auth.access import Caller
from idkmesh.service.installation import Installation
from idkmesh.store import disabled
from idkmesh.store.access import ApiToken
from idkmesh.store.config import read_project_policy
from idkmesh.store.ledger import Ledger


def require_manager(installation: Installation, caller: Caller, name: str | None = None) -> None:
    """Check that the caller may probe, enable and disable connections, or the connection `name`.

    All repositories share the connections, so a token needs the dispatcher role in every repository that it has
    access to.
    """
    caller.require(Role.DISPATCHER)
    if not isinstance(caller.signer, ApiToken):
        return
    if caller.scope == ():
        raise Refused(
            f"{caller.name} was given no repository, so it manages no connection. Make a token with "
            "`idkmesh tokens api add --repository` or `--all-repositories`.",
            FailureCode.AUTHORIZATION_ERROR,
        )
    for repository in caller.signer.repositories:
        caller.require(Role.DISPATCHER, under=_policy_of(installation.ledger, repository))
    served = next((each.repositories for each in installation.registry.profiles if each.name == name), None)
    if served and not any(map(caller.sees, served)):
        raise Refused(
            f"{name} serves none of the repositories of {caller.name}. Ask the owner to manage it.",
            FailureCode.AUTHORIZATION_ERROR,
        )


def may_manage(installation: Installation, caller: Caller, name: str | None = None) -> bool:
    try:
        require_manager(installation, caller, name)
    except IdkmeshError:
        return False
    return True


def _policy_of(ledger: Ledger, repository: str) -> ProjectPolicy | None:
    """The policy in a local repository's idkmesh.toml or, for any other repository, that of its newest delegation."""
    if Path(repository).is_absolute() and Path(repository).is_dir():
        return read_project_policy(Path(repository))
    from idkmesh.store import listing

    newest = listing.page(ledger, 1, repository=repository).items
    return ledger.get(newest[0].id).policy if newest else None


def switch(installation: Installation, caller: Caller, name: str, *, on: bool) -> None:
    require_manager(installation, caller, name)
    registry, home = installation.registry, installation.home
    driver = registry.driver(name)
    if not on:
        return disabled.disable(home, name, caller.name)
    if not type(driver).model_validate(registry.config.connections[name]).enabled:
        raise Refused(
            f"{home.config_file} has `enabled = false` for {name}, and only an edit there undoes that.",
            FailureCode.CONFLICT,
        )
    return disabled.enable(home, name)
