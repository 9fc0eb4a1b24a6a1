import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.connectors.models.catalog import catalog
from idkmesh.connectors.models.prices import ListPrice, Rates
from idkmesh.connectors.models.protocols import PROTOCOLS
from idkmesh.connectors.models.usage import UsageReader

RATES = Rates(input=1e6, output=10e6, cache_read=0.1e6, cache_write=2e6)
OPUS = ListPrice("https://api.anthropic.com", "claude-opus-5-6")
STOP = {"choices": [{"finish_reason": "stop"}]}


def charged(protocol, events, tariff=RATES):
    usage_reader = UsageReader(PROTOCOLS[protocol], 30)
    for event in events:
        usage_reader.take(event)
    return usage_reader.charge(tariff)


def messages(**usage):
    return [
        {"type": "message_start", "message": {"usage": {"output_tokens": 1, **usage}}},
        {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 5}},
        {"type": "message_stop"},
    ]


def test_anthropics_cache_counts_are_added_to_its_input():
    charge = charged(
        "messages", messages(input_tokens=1, cache_read_input_tokens=20, cache_creation_input_tokens=3)
    )
    assert (charge.input_tokens, charge.output_tokens, charge.cost_usd) == (24, 5, 1 + 2 + 6 + 50)


def test_a_compaction_counts_although_anthropic_lists_it_only_under_iterations():
    steps = [
        {"type": "compaction", "input_tokens": 180, "output_tokens": 35, "cache_read_input_tokens": 10},
        {"type": "message", "input_tokens": 23, "output_tokens": 5},
    ]
    charge = charged("messages", messages(input_tokens=23, iterations=steps))
    assert (charge.input_tokens, charge.output_tokens, charge.cost_usd) == (213, 40, 203 + 1 + 400)


def test_openais_cache_counts_are_part_of_its_input():
    usage = {"input_tokens": 30, "output_tokens": 1, "input_tokens_details": {"cached_tokens": 20}}
    assert charged("responses", [{"type": "response.completed", "response": {"usage": usage}}]).cost_usd == 22


def test_usage_that_repeats_is_not_added_up_and_thinking_counts():
    usage = {"usage": {"prompt_tokens": 20, "completion_tokens": 151, "total_tokens": 553}}
    assert charged("chat", [usage, usage, STOP | usage]).output_tokens == 533
    counts = {"promptTokenCount": 20, "candidatesTokenCount": 151, "thoughtsTokenCount": 382}
    reply = {"usageMetadata": counts, "candidates": [{"finishReason": "STOP"}]}
    assert charged("gemini", [reply, reply]).output_tokens == 533


def test_a_charge_that_the_server_reports_counts_when_it_is_higher():
    usage = {"prompt_tokens": 1, "completion_tokens": 1}
    assert [charged("chat", [STOP | {"usage": usage | {"cost": c}}]).cost_usd for c in (1, 99)] == [11, 99]


def test_list_prices_follow_speed_cache_lifetime_and_searches():
    def cost(**usage):
        return charged("messages", messages(input_tokens=1000, **usage), OPUS).cost_usd

    written = {"cache_creation_input_tokens": 1000}
    assert cost() == pytest.approx((1000 * 4 + 5 * 20) / 1e6)
    assert cost(speed="fast") > cost()
    assert cost(**written, cache_creation={"ephemeral_1h_input_tokens": 1000}) > cost(**written)
    assert cost(server_tool_use={"web_search_requests": 2}) == pytest.approx(cost() + 0.02)


def test_every_model_that_init_offers_has_a_price_that_rises_with_its_size():
    for provider in catalog().providers.values():
        prices = [ListPrice(provider.base_url, model) for model in provider.models.values()]
        costs = [charged("messages", messages(input_tokens=1000), price).cost_usd for price in prices]
        assert 0 < costs[0] < costs[1] < costs[2]


FIELDS = """usage usageMetadata message response type error choices candidates cost input_tokens prompt_tokens
cache_read_input_tokens cached_tokens prompt_tokens_details output_tokens speed output"""
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS.split()), inner),
    max_leaves=8,
)


@given(st.sampled_from(list(PROTOCOLS)), st.lists(DOCUMENTS, max_size=3), st.sampled_from([RATES, OPUS]))
def test_any_reply_gives_a_finite_cost_that_is_not_negative(protocol, events, tariff):
    assert 0 <= charged(protocol, events, tariff).cost_usd < float("inf")
