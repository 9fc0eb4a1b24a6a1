"""The model connections: `openai-compatible`, `anthropic` and `gemini`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from idkmesh.connectors.models.catalog import catalog, is_private, maker_of, only_served_at, plain_name
from idkmesh.connectors.models.prices import FREE, ListPrice, Rates, Tariff, Tokens
from idkmesh.connectors.models.protocols import CHAT, GEMINI, MESSAGES, ProtocolName, ReviewProtocol
from idkmesh.connectors.models.upstream import Upstream
from idkmesh.connectors.protocol import Driver, ModelDriver
from idkmesh.domain.codes import Rejection, Tier
from idkmesh.domain.connection import Billing, ConnectionProfile, Families, Fault, Kind, Price
from idkmesh.domain.errors import UsageError
from idkmesh.domain.model import Dollars, Model, Name
from idkmesh.store import secrets

if TYPE_CHECKING:
    from idkmesh.connectors.models.model_list import ModelList
    from idkmesh.domain.jobs import ReviewJob
    from idkmesh.domain.review import Review
    from idkmesh.execution.host import Host

_TRUST_OWN_SERVER_SECONDS = 0.5


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        fits = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        fits = False
    if not fits or not re.fullmatch(r"[!-~]+", url):
        raise ValueError('write a whole URL, such as "http://127.0.0.1:11434/v1"')
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise ValueError("leave out the user, password and query; a key belongs in `secret`")
    return url.rstrip("/")


def require_encryption(url: str) -> None:
    """Refuse plain HTTP to a public server. Call this for any server that is sent a credential."""
    if urlsplit(url).scheme == "http" and not is_private(url):
        raise ValueError("its key or token would cross the internet unencrypted. Use an https `base_url`.")


def checked_key(reference: str | None, key: str) -> str:
    if not re.fullmatch(r"[!-~]*", key):
        raise secrets.SecretUnavailable(
            f"{reference} has spaces, several lines or unusual characters. Let it hold the key alone."
        )
    return key


BaseUrl = Annotated[str, AfterValidator(checked_url)]
ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9/.<][A-Za-z0-9_/.:@+<> -]*$", max_length=256)]


class TokenRates(Model):
    """A connection's `price`, in dollars per million tokens. Cached tokens cost the `input` rate by default."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None

    def rates(self) -> Rates:
        read, write = (self.input if rate is None else rate for rate in (self.cache_read, self.cache_write))
        return Rates(self.input, self.output, read, write)


class ModelConnection(ModelDriver):
    """The base class of connections to a model server."""

    name: ModelName
    base_url: BaseUrl
    price: TokenRates | None = None
    tiers: Annotated[tuple[Tier, ...], Field(min_length=1)] = (Tier.T1, Tier.T2, Tier.T3)
    family: Name | None = None
    external: bool | None = None

    protocols: ClassVar[tuple[ProtocolName, ...]]
    review_protocol: ClassVar[ReviewProtocol]
    """The protocol in which idkmesh itself asks this server for a review."""
    key_header: ClassVar[tuple[str, str]]
    fixed_headers: ClassVar[Mapping[str, str]] = {}
    version_path: ClassVar[str] = ""
    """The version prefix of every API path. It is removed from `base_url`, where users often include it."""
    list_path: ClassVar[str]

    def _list_price(self) -> ListPrice | None:
        url = only_served_at(self.name) if is_private(self.base_url) else self.base_url
        if not url:
            return None
        listed = ListPrice(url, self.name.removeprefix("models/"))
        # Every model in catalog.toml has a list price, so checking there first avoids loading the price list.
        return listed if catalog().lists(url, self.name) or listed.is_known() else None

    def tariff(self) -> Tariff | None:
        if self.price:
            return self.price.rates()
        return self._list_price() or (FREE if is_private(self.base_url) else None)

    def require_price(self) -> None:
        if not self.tariff():
            raise UsageError(f"The model {self.name} has no known price. Give its connection a `price`.")

    def _sends_data_outside(self) -> bool:
        relayed = re.search(r"[:-]cloud$", self.name) or (only_served_at(self.name) and self._list_price())
        return not is_private(self.base_url) or bool(relayed)

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        url, private = urlsplit(self.base_url), is_private(self.base_url)
        if self.secret:
            require_encryption(self.base_url)
        if not self.secret and any(self.base_url == p.base_url for p in catalog().providers.values()):
            raise ValueError('it needs a key. Add one, such as `secret = "env:NAME"`.')
        tariff = self.tariff()
        return ConnectionProfile(
            name=name,
            driver=self.driver,
            revision=self.fingerprint(),
            kind=Kind.MODEL,
            families=Families(
                provider=self.family or maker_of(self.name) or url.netloc,
                model=plain_name(self.name),
                agent=self.driver,
                execution="local" if private else "hosted",
            ),
            enabled=self.enabled,
            tiers=self.tiers,
            external=self._sends_data_outside() if self.external is None else self.external,
            billing=Billing.UNPRICED if not tariff else Billing.FREE if tariff == FREE else Billing.METERED,
        )

    def upstream(self, key: str) -> Upstream:
        header, prefix = self.key_header
        return Upstream(
            base_url=self.base_url.removesuffix(self.version_path),
            protocols=self.protocols,
            model=self.name,
            tariff=self.tariff() or FREE,
            key=checked_key(self.secret, key),
            headers={**self.fixed_headers, **({header: prefix + key} if key else {})},
        )

    async def upstream_with_key(self) -> Upstream:
        """The server's address and headers, with the connection's secret resolved."""
        return self.upstream(await secrets.resolve(self.secret) if self.secret else "")

    async def _model_list(self) -> ModelList:
        from idkmesh.connectors.models.model_list import listing

        return await listing(await self.upstream_with_key(), self.list_path)

    async def probe(self, host: Host, others: Mapping[str, Driver]) -> list[Fault]:
        if not (found := await self._model_list()).key_refused:
            return found.outage_faults()
        remedy = f"refuses the key in {self.secret}; replace it" if self.secret else "wants a `secret`"
        return [Fault(code=Rejection.SECRET_UNAVAILABLE, detail=f"{self.base_url} {remedy}")]

    def trust_probe_seconds(self, others: Mapping[str, Driver]) -> float:
        """Re-probe a private server almost every time: users start and stop theirs, and the probe is quick."""
        is_quick = is_private(self.base_url) and not self.secret_runs_a_command
        return _TRUST_OWN_SERVER_SECONDS if is_quick else super().trust_probe_seconds(others)

    async def ping(self, others: Mapping[str, Driver], *, with_key: bool) -> list[Fault]:
        if not is_private(self.base_url):
            return []
        from idkmesh.connectors.models.model_list import listing

        upstream = self.upstream("")
        if with_key and not self.secret_runs_a_command:
            with suppress(secrets.SecretUnavailable):
                upstream = await self.upstream_with_key()
        return (await listing(upstream, self.list_path)).outage_faults()

    def metered_price(self, others: Mapping[str, Driver]) -> Price | None:
        if not (tariff := self.tariff()) or tariff == FREE:
            return None
        # Price a small number of tokens, since some providers charge a higher rate for a long prompt.
        try:
            per_thousand = [tariff.cost(tokens) for tokens in (Tokens(input=1000), Tokens(output=1000))]
        except LookupError:
            return None
        return Price.metered(*(round(cost * 1000, 6) for cost in per_thousand))

    async def describe(self, host: Host, others: Mapping[str, Driver]) -> str:
        return f"{self.name} at {self.base_url}: {(await self._model_list()).about(self.name)}"

    async def review(self, host: Host, job: ReviewJob) -> Review:
        from idkmesh.connectors.models.reviewer import review

        return await review(self, host, job)


class OpenAICompatible(ModelConnection):
    """A connection to OpenAI, or to any server with the same API, such as Ollama or OpenRouter."""

    base_url: BaseUrl = "https://api.openai.com/v1"
    protocols = ("chat", "responses")
    review_protocol = CHAT
    key_header = ("authorization", "Bearer ")
    list_path = "/models"


class Anthropic(ModelConnection):
    """A connection to a server with Anthropic's Messages API."""

    base_url: BaseUrl = "https://api.anthropic.com"
    protocols = ("messages",)
    review_protocol = MESSAGES
    key_header = ("x-api-key", "")
    fixed_headers = {"anthropic-version": "2023-06-01"}
    version_path = "/v1"
    list_path = "/v1/models?limit=1000"


class Gemini(ModelConnection):
    """A connection to a server with Google's Gemini API."""

    name: Annotated[ModelName, AfterValidator(lambda name: name.removeprefix("models/"))]
    base_url: BaseUrl = "https://generativelanguage.googleapis.com"
    protocols = ("gemini",)
    review_protocol = GEMINI
    key_header = ("x-goog-api-key", "")
    version_path = "/v1beta"
    list_path = "/v1beta/models?pageSize=1000"
