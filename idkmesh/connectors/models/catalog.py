"""The built-in list of providers, and what can be inferred from a model's name or a server's address."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from idkmesh.execution.proxy.addresses import denied_kind

# Name patterns of models with closed weights, by maker. These models cannot be self-hosted, so a private server
# that offers one must be forwarding requests to the maker.
_CLOSED_WEIGHTS = {"anthropic": r"claude", "openai": r"gpt-(?!oss)|o\d|codex", "google": r"gemini"}
_OPEN_WEIGHTS = {
    "openai": r"gpt-oss",
    "google": r"(code)?gemma",
    "meta": r"(meta-|code)?llama",
    "alibaba": r"qwen|qwq",
    "deepseek": r"deepseek",
    "mistral": r"(mi[sx]|code?s|devs|magis|minis)tral",
    "moonshot": r"kimi",
    "zai": r"glm",
    "xai": r"grok",
}
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".home.arpa")


@dataclass(frozen=True)
class Provider:
    """A model provider that `init` can detect, with its small, standard and strong models."""

    driver: str
    base_url: str
    key_variables: Sequence[str]
    url_variables: Sequence[str]
    models: Mapping[str, str]


@dataclass(frozen=True)
class Catalog:
    """The contents of catalog.toml."""

    as_of: str
    providers: Mapping[str, Provider]

    def lists(self, base_url: str, model: str) -> bool:
        return any(p.base_url == base_url and model in p.models.values() for p in self.providers.values())


@cache
def catalog() -> Catalog:
    data = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return Catalog(data["as_of"], {name: Provider(**table) for name, table in data["providers"].items()})


def plain_name(model: str) -> str:
    """Normalise a model's name, so that the same model has the same name at every provider."""
    return model.lower().rpartition("/")[2].replace(".", "-")


def _match(makers: Mapping[str, str], model: str) -> str | None:
    return next((maker for maker, start in makers.items() if re.match(start, plain_name(model))), None)


def maker_of(model: str) -> str | None:
    return _match(_CLOSED_WEIGHTS, model) or _match(_OPEN_WEIGHTS, model)


def only_served_at(model: str) -> str | None:
    """The base URL of the model's maker if the model has closed weights, and otherwise None."""
    maker = _match(_CLOSED_WEIGHTS, model)
    return catalog().providers[maker].base_url if maker else None


def is_private(url: str) -> bool:
    """Whether the URL names this machine or a private network. No DNS lookup is made."""
    host = urlsplit(url).hostname or ""
    try:
        return denied_kind(host) is not None
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)
