"""The configuration of a `github` connection."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field

from idkmesh.connectors.forge.settings import ForgeSettings
from idkmesh.connectors.models.drivers import BaseUrl


class GitHubSettings(ForgeSettings):
    """The keys of a `github` connection."""

    title = "GitHub"

    base_url: BaseUrl = "https://api.github.com"
    app_id: Annotated[int, Field(ge=1)] | None = None
    """If set, `secret` is this App's private key, and not a token."""

    @property
    def web_url(self) -> str:
        """The website's address, derived from the API's: HOST/api/v3 on Enterprise Server, and api.HOST elsewhere."""
        url = urlsplit(self.base_url.lower())
        return f"{url.scheme}://{url.netloc if url.path else url.netloc.removeprefix('api.')}"
