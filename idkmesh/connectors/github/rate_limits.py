"""Recognising GitHub's primary and secondary rate limits."""

import time
from collections.abc import Mapping

_LEAST_WAIT = 60
_LONGEST_WAIT = 2 * 3600


def limited_until(status: int, headers: Mapping[str, str], body: str) -> float | None:
    """The time at which the rate limit ends, or None if the reply does not report a rate limit.

    GitHub reports both primary and secondary limits with status 403 or 429.
    """
    if status not in (403, 429):
        return None
    now, after, reset = time.time(), headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
    if after.isdecimal():
        return now + min(int(after), _LONGEST_WAIT)
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        # Wait a minimum time even if the reset time seems to have passed, since our clock may be ahead of GitHub's.
        return min(int(reset), now + _LONGEST_WAIT) if int(reset) > now else now + _LEAST_WAIT
    return now + _LEAST_WAIT if status == 429 or "rate limit" in body.lower() else None
