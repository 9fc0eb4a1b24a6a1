"""The `[cluster]` table of config.toml, and the host that a run is bound to."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from idkmesh.domain.model import Model, Name, SecretReference

POSTGRESQL = ("postgresql://", "postgres://")


def _checked_ledger_address(address: str) -> str:
    if not address.startswith((*POSTGRESQL, "env:", "file:", "cmd:")) or (
        address.startswith(POSTGRESQL) and urlsplit(address).password
    ):
        raise ValueError(
            'give "postgresql://USER@HOST/DATABASE" or, if it has a password, a reference such as "env:LEDGER_URL"'
        )
    return address


def checked_address(address: str) -> str:
    """Require HOST:PORT.

    Given a URL scheme, Temporal's SDK ignores `tls` and could send the API key unencrypted.
    """
    if not re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?", address):
        raise ValueError('write it as "HOST:PORT"; for TLS, set `tls = true`')
    return address


class Cluster(Model):
    """An external Temporal server and shared storage. Unset fields come from the TEMPORAL_* variables."""

    address: Annotated[str, AfterValidator(checked_address)] | None = None
    namespace: str | None = None
    api_key: SecretReference | None = None
    tls: bool | None = None
    ui: Annotated[str, Field(pattern=r"^https?://[^\s\"<>]+$")] | None = None
    ledger: Annotated[str, AfterValidator(_checked_ledger_address)] | None = None
    artifacts: Annotated[str, Field(pattern=r"^(s3|file)://[^\s@?]+$")] | None = None

    @model_validator(mode="after")
    def _shared_ledger_needs_shared_artifacts(self) -> Self:
        if self.ledger and not self.artifacts:
            raise ValueError(
                'a shared `ledger` names artifacts that every host must reach; add `artifacts = "s3://BUCKET"`'
            )
        return self


class HostBinding(Model):
    """The host that a run is tied to.

    No other host can observe the run. If this host goes silent, the run counts as lost only after
    `recovery_seconds`.
    """

    host: Name
    recovery_seconds: float
