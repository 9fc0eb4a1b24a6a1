"""Authenticating HTTP callers, and checking what they may do. Works without a running service."""

import re
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from idkmesh.domain.codes import FailureCode, Role
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.model import Name
from idkmesh.domain.project import ProjectPolicy
from idkmesh.policy.authority import Principal, denial
from idkmesh.service.installation import Installation
from idkmesh.store.access import API_TOKEN_PREFIX, ApiToken, ApiTokens, Ticket, Tickets, hashed, new_secret
from idkmesh.store.home import Home
from idkmesh.store.keys import Identity, Signer, principal_of
from idkmesh.store.ledger import Ledger

LINK_LIFE = timedelta(minutes=5)
SESSION_LIFE = timedelta(hours=12)
HUMAN_ROLES = (Role.PROPOSER, Role.DISPATCHER, Role.REVIEWER, Role.INTEGRATOR)

_USED_LINK = "This link was used already, or has expired."
_NAMED_SECRET = re.compile(r"[0-9a-f]{64}(?:\.([\w.-]{1,64}))?")
_WILDCARD_ADDRESS = re.compile(r"^http://(0\.0\.0\.0|::)(?=:\d+$)")


@dataclass(frozen=True)
class Caller:
    """The owner or an API token, as the sender of a request."""

    signer: Signer
    opened_in: str | None = None
    """The repository in which the owner ran `idkmesh open`."""

    @property
    def principal(self) -> Principal:
        return principal_of(self.signer)

    @property
    def name(self) -> str:
        return self.principal.name

    @property
    def scope(self) -> tuple[str, ...] | None:
        """The repositories whose delegations the caller may read and decide on. None means all."""
        if isinstance(self.signer, ApiToken) and not self.signer.all_repositories:
            return self.signer.repositories
        return None

    def sees(self, repository: str) -> bool:
        return self.scope is None or repository in self.scope

    def may(self, *roles: Role, under: ProjectPolicy | None = None) -> bool:
        return denial(self.principal, roles, under) is None

    def require(self, *roles: Role, under: ProjectPolicy | None = None) -> None:
        if why := denial(self.principal, roles, under):
            where = "`[roles]` in idkmesh.toml" if self.may(*roles) else "`idkmesh tokens api list`"
            raise Refused(f"Refused: {why}. See {where}.", FailureCode.AUTHORIZATION_ERROR)


OWNER = Caller(Identity.OWNER)


@dataclass(frozen=True)
class SessionKey:
    """The two random values that identify a browser session. A request needs both.

    Browsers send a cookie to every port of a host. So the pages are served below `path`, and the cookie is
    limited to that path: a server on another port does not know the path, and never receives the cookie.
    """

    path: str
    cookie: str

    @property
    def secret(self) -> str:
        return f"{self.path}/{self.cookie}"


def add_token(
    installation: Installation,
    name: str,
    roles: Collection[Role],
    repositories: Sequence[Path | str],
    *,
    all_repositories: bool = False,
) -> tuple[ApiToken, str]:
    """Returns the stored record and the secret. The secret itself is not stored."""
    if invalid := [role for role in roles if role not in HUMAN_ROLES]:
        raise UsageError(f"An API token cannot be a {invalid[0]}. Choose from {', '.join(HUMAN_ROLES)}.")
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise UsageError(
            "A token's name is up to 64 letters, digits, `_`, `.` and `-`, and starts with a letter or digit."
        ) from None
    secret = new_secret(API_TOKEN_PREFIX)
    token = ApiToken(
        name=name,
        roles=tuple(role for role in HUMAN_ROLES if role in roles),
        repositories=tuple(dict.fromkeys(map(str, repositories))),
        all_repositories=all_repositories,
        created_at=datetime.now(UTC),
        digest=hashed(secret),
    )
    # Names must be unique, because the history and `[roles]` identify a signer only by name.
    if name in (*Identity, *installation.registry.config.keys) or not ApiTokens(installation.home).add(token):
        raise Refused(
            f"A key or token is already called {name}. Choose another name, or revoke that token first.",
            FailureCode.CONFLICT,
        )
    return token, secret


def token_named(home: Home, name: str) -> ApiToken:
    if token := next((each for each in ApiTokens(home).all() if each.name == name), None):
        return token
    raise UsageError(f"No API token is called {name}. See `idkmesh tokens api list`.", FailureCode.NOT_FOUND)


def revoke_token(home: Home, name: str) -> None:
    ApiTokens(home).remove(token_named(home, name))


def bearer_of(home: Home, secret: str) -> Caller:
    if token := ApiTokens(home).with_digest(hashed(secret)):
        return Caller(token)
    raise Refused(
        "The token is missing, unknown or revoked. Get one with `idkmesh tokens api add NAME`, and send it "
        "as `Authorization: Bearer TOKEN`.",
        FailureCode.AUTHENTICATION_ERROR,
    )


def _named_secret(name: str) -> str:
    """A secret that ends with a teammate's name, so that a page can say whose it was after it has expired."""
    return new_secret() if name == OWNER.name else f"{new_secret()}.{name}"


def name_in(secret: str) -> str:
    """Whose link or cookie a secret claims to be, or "". Nothing is checked, so use the name only for wording."""
    found = _NAMED_SECRET.fullmatch(secret)
    return (found[1] or OWNER.name) if found else ""


def sign_in_link(
    installation: Installation, caller: Caller, listening_at: str, delegation: str | None = None
) -> str:
    ticket = Ticket(
        token=caller.signer.digest if isinstance(caller.signer, ApiToken) else None,
        repository=caller.opened_in,
        delegation=delegation,
        expires_at=datetime.now(UTC) + LINK_LIFE,
    )
    public = installation.live_registry.last_valid().config.service.web_url
    address = public.rstrip("/") if public else _WILDCARD_ADDRESS.sub("http://127.0.0.1", listening_at)
    Tickets(installation.home, "links").add(code := _named_secret(caller.name), ticket)
    return f"{address}/sign-in?code={code}"


def check_link(home: Home, code: str) -> None:
    """Refuse a link that no longer works, without using up one that does."""
    if not Tickets(home, "links").read(code):
        raise Refused(_USED_LINK, FailureCode.AUTHENTICATION_ERROR)


def sign_in(home: Home, code: str, browser: str) -> tuple[SessionKey, str | None]:
    """Exchange a link's code for a session. Also returns the delegation that the link was for.

    `browser` groups the sessions of one browser, so that signing out ends them all. It grants nothing.
    """
    if not (ticket := Tickets(home, "links").take(code)):
        raise Refused(_USED_LINK, FailureCode.AUTHENTICATION_ERROR)
    key = SessionKey(path=secrets.token_hex(16), cookie=_named_secret(name_in(code)))
    changes = {"expires_at": datetime.now(UTC) + SESSION_LIFE, "browser": hashed(browser)}
    Tickets(home, "sessions").add(key.secret, ticket.model_copy(update=changes))
    return key, ticket.delegation


def session_of(home: Home, key: SessionKey) -> Caller:
    if ticket := Tickets(home, "sessions").read(key.secret):
        if not ticket.token:
            return Caller(Identity.OWNER, ticket.repository)
        if token := ApiTokens(home).with_digest(ticket.token):
            return Caller(token)
    raise Refused("This browser is not signed in.", FailureCode.AUTHENTICATION_ERROR)


def sign_out(home: Home, key: SessionKey) -> None:
    """End this session and the other sessions of the same browser."""
    sessions = Tickets(home, "sessions")
    if (ticket := sessions.take(key.secret)) and ticket.browser:
        sessions.clear(ticket.browser)


def sign_out_everywhere(home: Home) -> None:
    Tickets(home, "links").clear()
    Tickets(home, "sessions").clear()


def find(ledger: Ledger, caller: Caller, prefix: str) -> Delegation:
    """The delegation with this id or id prefix. One outside the caller's scope is treated as absent."""
    return ledger.get(ledger.resolve(prefix, caller.scope))


def repositories_of(home: Home, ledger: Ledger, caller: Caller) -> list[str]:
    """The folders where the caller may start work. Each was chosen in a local shell, never over HTTP."""
    granted = caller.signer.repositories if isinstance(caller.signer, ApiToken) else ()
    folders = [name for name in granted if Path(name).is_absolute()]
    if caller.scope is not None:
        return folders
    from idkmesh.store.summaries import repositories

    known = filter(None, (caller.opened_in, *repositories(ledger.database)))
    root = home.root
    present = (name for name in known if not Path(name).is_relative_to(root) and Path(name, ".git").exists())
    return list(dict.fromkeys((*folders, *present)))
