"""Stores API tokens, sign-in links and browser sessions. Only the hash of each secret is stored."""

import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from idkmesh.domain.codes import Role
from idkmesh.domain.model import Digest, Model, Name, digest_of
from idkmesh.store.home import Home
from idkmesh.util.files import write_durably, write_once

API_TOKEN_PREFIX = "idka_"


class ApiToken(Model):
    """The stored record of an API token: its roles, and the repositories that it may read and work in."""

    name: Name
    roles: tuple[Role, ...]
    repositories: tuple[str, ...]
    all_repositories: bool = False
    created_at: datetime
    digest: Digest


class Ticket(Model):
    """A sign-in link or a session. It belongs to the API token `token` or, without one, to the owner."""

    token: Digest | None = None
    repository: str | None = None
    delegation: str | None = None
    browser: Digest | None = None
    expires_at: datetime


def new_secret(prefix: str = "") -> str:
    return prefix + secrets.token_hex(32)


def hashed(secret: str) -> str:
    return digest_of(secret.encode(errors="replace"))


class ApiTokens:
    """The API tokens of a home, one file each."""

    def __init__(self, home: Home) -> None:
        self._folder = home.folder("api-tokens")

    def add(self, token: ApiToken) -> bool:
        """Store the token. Returns False if its name is taken."""
        content = token.model_dump_json().encode()
        return write_once(self._folder / f"{token.name}.json", content) == content

    def remove(self, token: ApiToken) -> None:
        (self._folder / f"{token.name}.json").unlink(missing_ok=True)

    def all(self) -> list[ApiToken]:
        found = []
        for file in sorted(self._folder.glob("*.json")):
            with suppress(FileNotFoundError, ValueError):  # Skip a file that is revoked or damaged.
                found.append(ApiToken.model_validate_json(file.read_bytes()))
        return found

    def with_digest(self, digest: str) -> ApiToken | None:
        return next((token for token in self.all() if secrets.compare_digest(token.digest, digest)), None)


class Tickets:
    """The sign-in links or the sessions of a home. Each is a file named by the hash of its secret."""

    def __init__(self, home: Home, kind: Literal["links", "sessions"]) -> None:
        self._folder = home.folder(f"web-{kind}")

    def add(self, secret: str, ticket: Ticket) -> None:
        for file in self._folder.glob("*.json"):
            if not _unexpired(file):
                file.unlink(missing_ok=True)
        write_durably(self._file(secret), ticket.model_dump_json().encode())

    def read(self, secret: str) -> Ticket | None:
        return _unexpired(self._file(secret))

    def take(self, secret: str) -> Ticket | None:
        """Read and delete the ticket. Among concurrent callers, only one gets it."""
        if ticket := self.read(secret):
            with suppress(FileNotFoundError):
                self._file(secret).unlink()
                return ticket
        return None

    def clear(self, browser: str | None = None) -> None:
        """Delete every ticket, or only those of one browser."""
        for file in self._folder.glob("*.json"):
            if not browser or ((ticket := _unexpired(file)) and ticket.browser == browser):
                file.unlink(missing_ok=True)

    def _file(self, secret: str) -> Path:
        return self._folder / f"{hashed(secret).partition(':')[2]}.json"


def _unexpired(file: Path) -> Ticket | None:
    with suppress(FileNotFoundError, ValueError):
        ticket = Ticket.model_validate_json(file.read_bytes())
        return ticket if ticket.expires_at > datetime.now(UTC) else None
    return None
