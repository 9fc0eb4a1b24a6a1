"""The configuration that every forge connection has."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from typing import Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from idkmesh.connectors.models.drivers import BaseUrl
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.forge_items import forge_time
from idkmesh.domain.hosted import Terms, terms_of
from idkmesh.domain.model import Seconds, SecretReference

OWNER = r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
REPOSITORY = rf"{OWNER}/(?!\.\.?(?:/|$))[A-Za-z0-9_.-]{{1,100}}"
PATH_PART = r"(?!\.\.?(?:/|$)|-/|-$)[A-Za-z0-9_.-]{1,255}"
NESTED_REPOSITORY = rf"{PATH_PART}(?:/{PATH_PART}){{1,21}}"
"""A name with any number of groups. It ends before `/-/`, which GitLab puts between a name and a page."""


class ForgeSettings(Driver):
    """The keys of a forge connection, and the addresses that follow from them."""

    title: ClassVar[str]
    """The forge's name in messages."""
    requests_per_second: ClassVar[float] = 10
    """The poller keeps its average rate of API requests below this number."""
    name_pattern: ClassVar[str] = REPOSITORY
    """A regular expression, without groups, for a repository's whole name."""
    page_size: ClassVar[tuple[str, int]] = ("per_page", 100)
    """The query parameter that sets the length of a list's pages, and the largest value that the forge allows."""
    update_lag_seconds: ClassVar[int] = 0
    """For this long after an issue's `updated_at`, a new label or comment may leave that time unchanged."""
    renames_labels_in_history: ClassVar[bool] = False
    """Whether an issue's history shows each label under its present name, and not the name that was applied."""

    secret: SecretReference
    base_url: BaseUrl
    repositories: tuple[str, ...] = ()
    """The repositories whose issues are polled for the label and for `/idkmesh run`."""
    label: Annotated[str, Field(min_length=1, max_length=50)] = "idkmesh"
    preview: bool = True
    publish: Literal["approved", "draft"] = "approved"
    fork: str | None = None
    poll: Annotated[Seconds, Field(ge=0.2)] = 30
    webhook_secret: SecretReference | None = None

    @field_validator("repositories")
    @classmethod
    def _checked_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(cls.name_pattern, name) for name in names):
            raise ValueError('write each name as "OWNER/NAME"')
        return tuple(map(str.lower, names))

    @field_validator("fork")
    @classmethod
    def _checked_owner(cls, owner: str | None) -> str | None:
        if owner is not None and not re.fullmatch(cls.name_pattern, f"{owner}/name"):
            raise ValueError("give only the name of the fork's owner")
        return owner

    @property
    def terms(self) -> Terms:
        return terms_of(self.driver)

    @property
    def api_url(self) -> str:
        """The root of the REST API."""
        return self.base_url

    @property
    def web_url(self) -> str:
        """The address under which a repository's pages are at /OWNER/NAME, in lower case."""
        raise NotImplementedError

    def earliest_update_for(self, time: str) -> str:
        """The earliest `updated_at` that an issue can have if it got a label or comment at `time` or later."""
        lag = timedelta(seconds=self.update_lag_seconds)
        return time and forge_time(datetime.fromisoformat(time) - lag)

    def name_in(self, url: str) -> str | None:
        """OWNER/NAME, if this git remote or web address is on the forge's host."""
        web = urlsplit(self.web_url)
        host = re.escape(web.hostname or "")
        server = rf"://(?:[^/@]*@)?(?:www\.|ssh\.)?{host}(?::\d+)?"
        # A forge that is served under a path has that path in its HTTP addresses, but not in its SSH addresses.
        start = rf"https?{server}{re.escape(web.path)}/|(?!http)[\w+]+{server}/|[^/@]+@{host}:/?"
        found = re.fullmatch(rf"(?:{start})({self.name_pattern})(?:/.*)?", url.strip(), re.I)
        return found and found[1].lower().removesuffix(".git")
