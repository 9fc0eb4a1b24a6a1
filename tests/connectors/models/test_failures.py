import json
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.connectors.models.failures import model_error_of

MINUTE = {"message": "You exceeded your current quota", "details": [{"retryDelay": "58s"}]}
DAY = {
    "message": "You exceeded your current quota",
    "details": [{"quotaId": "GenerateRequestsPerDayPerProject"}],
}
SPENT = {"anthropic-ratelimit-unified-status": "rejected"}


@pytest.mark.parametrize(
    ("status", "headers", "error", "code", "wait"),
    [
        (400, {}, {"details": [{"reason": "API_KEY_INVALID"}]}, "authentication_error", None),
        (403, {}, {"message": "not for this project"}, "authorization_error", None),
        (429, {"retry-after-ms": "1500"}, {"code": "rate_limit_exceeded"}, "rate_limited", 1.5),
        (429, {}, MINUTE, "rate_limited", 58),
        (429, {}, DAY, "quota_exhausted", None),
        (429, {}, {"code": "project_spend_limit_exceeded"}, "quota_exhausted", None),
        (429, {}, {"type": "usage_limit_reached", "resets_in_seconds": 900}, "quota_exhausted", 900),
        (429, SPENT | {"retry-after": "7200"}, {"type": "rate_limit_error"}, "quota_exhausted", 7200),
        (400, {}, {"message": "Your credit balance is too low"}, "quota_exhausted", None),
        (400, {}, {"message": "You have reached your specified API usage limits."}, "quota_exhausted", None),
        (400, {}, {"message": "reached your specified workspace API usage limits"}, "quota_exhausted", None),
        (402, {}, {"code": 402}, "quota_exhausted", None),
        (402, {"retry-after": "3"}, {"code": 402}, "rate_limited", 3),
        (400, {}, {"type": "exceed_context_size_error"}, "window_exhausted", None),
        (400, {}, {"message": "prompt is too long: 9 tokens > 8 maximum"}, "window_exhausted", None),
        (400, {}, {"message": "This model's maximum context length is 8"}, "window_exhausted", None),
        (400, {}, {"message": "unknown field"}, "tool_failure", None),
        (400, {}, {"message": "bad input: " + "x" * 400 + " invalid_api_key"}, "tool_failure", None),
        (
            502,
            {},
            {"message": "upstream", "metadata": {"raw": "invalid_api_key"}},
            "provider_unavailable",
            None,
        ),
        (404, {}, {"code": "model_not_found"}, "configuration_error", None),
        (503, {"retry-after": "NaN"}, {"message": "server busy"}, "provider_unavailable", None),
        (200, {}, {"type": "overloaded_error"}, "provider_unavailable", None),
        (200, {}, {"code": "rate_limit_exceeded"}, "rate_limited", None),
        (200, {}, {"code": 402}, "quota_exhausted", None),
    ],
)
def test_each_providers_errors_are_classified(status, headers, error, code, wait):
    for document in ({"error": error}, [{"error": error}], error):
        failure = model_error_of(status, headers, json.dumps(document).encode())
        assert (failure.code, failure.retry_after_seconds) == (code, wait)


def test_retry_after_may_be_a_date():
    headers = {"retry-after": formatdate(time.time() + 3600, usegmt=True)}
    assert 3000 < model_error_of(429, headers, b"").retry_after_seconds <= 3600


@given(st.integers(200, 599), st.text(), st.binary())
def test_any_reply_gets_a_code_and_a_short_detail(status, wait, body):
    assert len(model_error_of(status, {"retry-after": wait}, body).detail) < 500
