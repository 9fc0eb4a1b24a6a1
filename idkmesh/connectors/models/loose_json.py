"""Accessors for untrusted JSON. A part that is missing or has the wrong type gives an empty value."""

import json
from typing import Any

_MAX_COUNT = 10**12


def parsed(text: bytes | str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def at(document: Any, *path: str) -> Any:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def items(document: Any, *path: str) -> list[Any]:
    found = at(document, *path)
    return found if isinstance(found, list) else []


def text(document: Any, *path: str) -> str:
    found = at(document, *path)
    return found if isinstance(found, str) else ""


def number(document: Any, *path: str) -> float:
    found = at(document, *path)
    return found if isinstance(found, int | float) and 0 <= found < _MAX_COUNT else 0


def count(document: Any, *path: str) -> int:
    return int(number(document, *path))
