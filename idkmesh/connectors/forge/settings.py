"""The configuration that every forge connection has."""

from __future__ import annotations

import re
from typing import Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from idkmesh.connectors.models.drivers import BaseUrl
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.model import Seconds, SecretReference

OWNER = r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
REPOSITORY = rf"{OWNER}/(?!\.\.?(?:/|$))[A-Za-z0-9_.-]{{1,100}}"


def _checked_name(name: str) -> str:
    if not re.fullmatch(REPOSITORY, name):
        raise ValueError('write it as "OWNER/NAME"')
    return name.lower()


class ForgeSettings(Driver):
    """The keys of a forge connection, and the addresses that follow from them."""

    title: ClassVar[str]
    """The forge's name in messages."""
    requests_per_second: ClassVar[float] = 10
    """The poller keeps its average rate of API requests below this number."""

    secret: SecretReference
    base_url: BaseUrl
    repositories: tuple[Annotated[str, AfterValidator(_checked_name)], ...] = ()
    """The repositories whose issues are polled for the label and for `/idkmesh run`."""
    label: Annotated[str, Field(min_length=1, max_length=50)] = "idkmesh"
    preview: bool = True
    publish: Literal["approved", "draft"] = "approved"
    fork: Annotated[str, Field(pattern=f"^{OWNER}$")] | None = None
    poll: Annotated[Seconds, Field(ge=0.2)] = 30
    webhook_secret: SecretReference | None = None

    @property
    def web_url(self) -> str:
        """The address under which a repository's pages are at /OWNER/NAME, in lower case."""
        raise NotImplementedError

    def name_in(self, url: str) -> str | None:
        """OWNER/NAME, if this git remote or web address is on the forge's host."""
        host = re.escape(urlsplit(self.web_url).hostname or "")
        pattern = (
            rf"(?:\w+://(?:[^/@]*@)?(?:www\.|ssh\.)?{host}(?::\d+)?/|[^/@]+@{host}:/?)({REPOSITORY})(?:/.*)?"
        )
        found = re.fullmatch(pattern, url.strip(), re.I)
        return found and found[1].lower().removesuffix(".git")
