import json

import pytest

from idkmesh.connectors.gateway.requests import checked_request
from idkmesh.connectors.models.upstream import Upstream
from idkmesh.connectors.presets.preset import preset

SENT = {"temperature": 0, "top_p": 0.9, "max_tokens": 5}


@pytest.mark.parametrize(
    ("models", "received"),
    [
        ("gpt-6.2-sol gpt-5 gpt-5.4-mini gpt-10 o3", {"max_completion_tokens": 5}),
        ("claude-opus-4-7 claude-haiku-5-5 anthropic/claude-sonnet-5.6 openai/gpt-6", {"max_tokens": 5}),
        ("claude-sonnet-4-20250514 claude-haiku-4-5-20251001 claude-opus-4.6 claude-3-7-sonnet", SENT),
        ("gpt-4.1 gpt-4o gpt-oss:20b qwen3-coder gemini-4-neon", SENT),
    ],
)
def test_the_gateway_sends_a_model_only_the_fields_that_it_accepts(models, received):
    for model in models.split():
        upstream = Upstream(base_url="http://127.0.0.1:9", protocols=("chat",), model=model)
        body = json.dumps(SENT | {"model": model}).encode()
        call = checked_request(upstream, "/v1/chat/completions", [], body, web=False)
        assert json.loads(call.body) == received | {"model": model}


@pytest.mark.parametrize("agent", ["opencode", "mini-swe-agent", "goose"])
def test_an_agent_with_tools_uses_responses_for_the_models_that_require_it(agent):
    def protocols(models):
        return {preset(agent).protocol_among(("chat", "responses"), model) for model in models.split()}

    assert protocols("gpt-5.4 gpt-5.6-terra gpt-6.1-terra gpt-6-astra gpt-10") == {"responses"}
    assert protocols("gpt-5 gpt-5-2025-08-07 gpt-5.2 gpt-4.1 gpt-oss:20b openai/gpt-6 qwen3") == {"chat"}
