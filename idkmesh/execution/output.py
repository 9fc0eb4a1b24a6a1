"""Redacts and caps a command's output. The output stays in bytes until it is displayed."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

REDACTED = b"[redacted]"
MAX_TAIL_BYTES = 4 * 1024**2
_MARKER = b"\n[... %d bytes of output left out ...]\n"


class Redactor:
    """Replaces secrets in a stream, even a secret that is split across chunks."""

    def __init__(self, secrets: Iterable[str]) -> None:
        encoded = {secret.encode(errors="surrogatepass") for secret in secrets if secret}
        self._secrets = sorted(encoded, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        """Return the redacted bytes that are safe to write now. A suffix that could start a secret is held back."""
        data = self._held + chunk
        undecided = [] if last else sorted(self._partial_secrets(data))
        pieces, done = [], 0
        # Search for the plain bytes first, because that is far faster than running the regular expression.
        if any(secret in data for secret in self._secrets):
            for match in self._pattern.finditer(data):
                if any(done <= start <= match.start() for start in undecided):
                    break
                pieces += [data[done : match.start()], REDACTED]
                done = match.end()
        hold = next((start for start in undecided if start >= done), len(data))
        self._held = data[hold:]
        return b"".join([*pieces, data[done:hold]])

    def _partial_secrets(self, data: bytes) -> Iterable[int]:
        for secret in self._secrets:
            start = max(len(data) - len(secret), -1)
            while (start := data.find(secret[0], start + 1)) != -1:
                if secret.startswith(data[start:]):
                    yield start


class CappedLog:
    """A log file of limited size, which keeps the start and the end of a stream.

    The start is written as it arrives. `close` writes a line that says how many bytes were omitted, and then the end.
    """

    def __init__(self, path: Path, max_bytes: int, secrets: Iterable[str] = ()) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._redactor = Redactor(secrets)
        self._tail_bytes = min(max_bytes // 2, MAX_TAIL_BYTES)
        self._head_room = max_bytes - self._tail_bytes
        self._tail = bytearray()
        self._left_out = 0

    def write(self, chunk: bytes) -> None:
        self._keep(self._redactor.feed(chunk))

    def close(self) -> None:
        self._keep(self._redactor.feed(b"", last=True))
        if self._left_out:
            # The line that reports the omitted bytes counts towards the size limit too, so make room for it.
            self._drop(len(_MARKER % (self._left_out + self._tail_bytes)))
            self._append(_MARKER % self._left_out)
        self._append(self._tail)
        os.close(self._fd)

    def _keep(self, data: bytes) -> None:
        written = self._append(data[: self._head_room]) if self._head_room else 0
        if written == len(data):
            self._head_room -= written
            return
        self._head_room = 0
        self._tail += data[written:]
        self._drop(len(self._tail) - self._tail_bytes)
        with suppress(OSError):
            # The file has stopped growing, so update its modification time to show that output is still arriving.
            os.utime(self._fd)

    def _drop(self, count: int) -> None:
        count = max(0, min(count, len(self._tail)))
        del self._tail[:count]
        self._left_out += count

    def _append(self, data: bytes | bytearray) -> int:
        """Write to the log, and return the number of bytes written.

        Errors are ignored, so that a full disk shortens the log but does not stall the command.
        """
        try:
            return os.write(self._fd, data)
        except OSError:
            return 0


def redacted(text: str, secrets: Iterable[str]) -> str:
    data = Redactor(secrets).feed(text.encode(errors="surrogatepass"), last=True)
    return data.decode(errors="surrogatepass")


def without_secrets(report: bytes, secrets: Iterable[str]) -> bytes:
    """Redact secrets from a JSON or XML report, in which some of a secret's characters may be escaped."""
    forms = []
    for secret in secrets:
        in_xml = secret.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        forms += [in_xml, in_xml.replace('"', "&quot;")]
        forms += [json.dumps(secret, ensure_ascii=only)[1:-1] for only in (True, False)]
    return Redactor(forms).feed(report, last=True)


def tail(path: Path, max_bytes: int) -> str:
    """The end of a log, or "" if the log does not exist yet. Terminal escapes are not removed."""
    try:
        with path.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - max_bytes))
            return log.read(max_bytes).decode(errors="replace")
    except FileNotFoundError:
        return ""
