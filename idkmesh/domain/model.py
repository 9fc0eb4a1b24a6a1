"""The base of every stored model, and the value types that they share."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


class Model(BaseModel):
    """An immutable value.

    Give each new field a default, so that stored records still load and keep their digests.
    """

    # `defer_build` builds validators on first use, which shortens the start-up of commands.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    def fingerprint(self) -> str:
        return digest_of(canonical(self.model_dump(mode="json", exclude_defaults=True)))


def canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _quantity_parser(
    units: Mapping[str, int], examples: str, finish: Callable[[float], float] = float
) -> Callable[[object], object]:
    term = re.compile(rf"\s*(\d+(?:\.\d+)?)\s*({'|'.join(sorted(units, key=len, reverse=True))})\s*", re.I)

    def parse(value: object) -> object:
        if isinstance(value, bool) or (isinstance(value, str) and (not value or term.sub("", value))):
            raise ValueError(f"write a number with its unit, such as {examples}")
        if isinstance(value, str):
            return finish(sum(float(amount) * units[unit.lower()] for amount, unit in term.findall(value)))
        return value

    return parse


def _at_least_one_megabyte(size: int) -> int:
    if size < 1024**2:
        raise ValueError('it is under 1 MB; write the number with its unit, such as "8GB"')
    return size


def _checked_secret_reference(reference: str) -> str:
    scheme, _, location = reference.partition(":")
    if scheme not in ("env", "file", "cmd") or not location.strip():
        raise ValueError('give a reference, not the secret: "env:NAME", "file:PATH" or "cmd:COMMAND"')
    if scheme == "file" and not location.strip().startswith(("/", "~")):
        raise ValueError("give the file's whole path, since the service runs in another folder")
    return reference


_DAY = 86_400
_TIME_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), _DAY),
}
_SIZE_UNITS = {"b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "ib")
}

_duration = _quantity_parser(_TIME_UNITS, '"90s", "30m" or "2h"')


def seconds_in(text: str) -> float:
    """Parse a duration, given as a number of seconds or with a unit such as "30m"."""
    return float(str(_duration(text)) if text.strip()[-1:].isalpha() else text)


Seconds = Annotated[float, BeforeValidator(_duration), Field(gt=0, le=365 * _DAY)]
Bytes = Annotated[int, BeforeValidator(_quantity_parser(_SIZE_UNITS, '"512MB" or "8GB"', round)), Field(gt=0)]
SizeLimit = Annotated[Bytes, AfterValidator(_at_least_one_megabyte)]
Dollars = Annotated[float, Field(ge=0)]
Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Commit = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
EnvName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Port = Annotated[int, Field(ge=1024, le=65535, strict=True)]
"""A port that an unprivileged process can listen on."""
SecretReference = Annotated[str, AfterValidator(_checked_secret_reference)]
ShellLine = Annotated[str, Field(pattern=r"^\s*[^\s\x00][^\x00]*$")]
