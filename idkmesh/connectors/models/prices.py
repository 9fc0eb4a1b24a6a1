"""Computes the cost of tokens, from the operator's rates or from the genai-prices library."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_MILLION = 1_000_000


@dataclass(frozen=True)
class Tokens:
    """The token counts of one request. `input` includes the cached tokens, and `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    web_searches: int = 0
    terms: Mapping[str, str] = field(default_factory=dict)
    """Other facts that affect the price, such as the service tier."""


@dataclass(frozen=True)
class Rates:
    """Fixed prices, in dollars per million tokens."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0

    def cost(self, tokens: Tokens) -> float:
        fresh = tokens.input - tokens.cache_read - tokens.cache_write
        cached = tokens.cache_read * self.cache_read + tokens.cache_write * self.cache_write
        return (fresh * self.input + cached + tokens.output * self.output) / _MILLION


@dataclass(frozen=True)
class ListPrice:
    """A model's published price, looked up in genai-prices."""

    base_url: str
    model: str

    def cost(self, tokens: Tokens) -> float:
        """Raises LookupError for a model that is not listed."""
        from genai_prices import Usage, calc_price

        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
            cache_write_1h_tokens=tokens.cache_write_1h,
            web_searches=tokens.web_searches,
        )
        price = calc_price(usage, self.model, provider_api_url=self.base_url, price_context=tokens.terms)
        return float(price.total_price)

    def is_known(self) -> bool:
        try:
            self.cost(Tokens())
        except LookupError:
            return False
        return True


Tariff = Rates | ListPrice
FREE = Rates()
