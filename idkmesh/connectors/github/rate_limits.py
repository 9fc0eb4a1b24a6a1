"""GitHub's rate limits. Their state is kept on disk, so that all processes obey them, also after a restart."""

import time
from collections.abc import Mapping
from pathlib import Path

from idkmesh.connectors.forge.errors import RateLimited, Unavailable
from idkmesh.connectors.github.settings import GitHubSettings
from idkmesh.domain.codes import FailureCode
from idkmesh.util.disk import read_words, write_atomically

# Stay below GitHub's limits of 80 writes a minute and 500 an hour.
WRITES_A_MINUTE = 75
WRITES_AN_HOUR = 480
_LEAST_WAIT = 60
_LONGEST_WAIT = 2 * 3600
# A secondary limit counts as a repeat if it comes within this many seconds of the end of the last one.
_REPEAT_WITHIN = 900


def limited_until(status: int, headers: Mapping[str, str], body: str, repeats: int = 0) -> float | None:
    """The time at which the rate limit ends, or None if the reply does not report a rate limit.

    GitHub reports both primary and secondary limits with status 403 or 429. The wait for a secondary limit doubles
    with each of its `repeats`.
    """
    if status not in (403, 429):
        return None
    now, after, reset = time.time(), headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
    if not after.isdecimal() and headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        # Wait a minimum time even if the reset time seems to have passed, since our clock may be ahead of GitHub's.
        return min(int(reset), now + _LONGEST_WAIT) if int(reset) > now else now + _LEAST_WAIT
    if after.isdecimal() or status == 429 or "rate limit" in body.lower():
        wait = max(int(after), 1) if after.isdecimal() else _LEAST_WAIT
        return now + min(wait << min(repeats, 13), _LONGEST_WAIT)
    return None


class RateLimits:
    """The limits of one account: the wait that GitHub has asked for, and our own count of the last hour's writes."""

    def __init__(self, folder: Path) -> None:
        self._wait_file, self._writes_file = folder / "limited", folder / "writes"

    def _last_limit(self) -> tuple[float, int]:
        """When the last limit ends, and how many limits came in a row."""
        until, count, *_ = *map(float, read_words(self._wait_file)), 0, 0
        return until, int(count)

    def require_unlimited(self) -> None:
        if (until := self._last_limit()[0]) > time.time():
            raise RateLimited(GitHubSettings.title, until)

    def raise_if_reported(self, status: int, headers: Mapping[str, str], body: str) -> None:
        if status not in (403, 429):
            return
        ended, count = self._last_limit()
        repeats = count if time.time() < ended + _REPEAT_WITHIN else 0
        if until := limited_until(status, headers, body, repeats):
            write_atomically(self._wait_file, f"{until} {repeats + 1}".encode())
            raise RateLimited(GitHubSettings.title, until)

    def count_write(self) -> None:
        """Raises `Unavailable` if the hour's writes are used up. Reads go on, so commands and merges are seen."""
        now = time.time()
        recent = [at for at in map(int, read_words(self._writes_file)) if at > now - 3600]
        if len(recent) >= WRITES_AN_HOUR:
            message = f"idkmesh has written to GitHub {WRITES_AN_HOUR} times in an hour. Further writes wait."
            raise Unavailable(message, min(recent) + 3600, FailureCode.RATE_LIMITED)
        write_atomically(self._writes_file, " ".join(map(str, (*recent, int(now) + 1))).encode())
