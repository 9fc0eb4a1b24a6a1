"""Turns a syntax or validation error in a configuration file into a message that says how to fix it."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from typing import get_args, get_origin

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from idkmesh.domain.model import EnvName, Name
from idkmesh.domain.operator import OperatorConfig
from idkmesh.domain.project import PROJECT_FILE, ProjectPolicy

Location = Sequence[str | int]

_FILES: dict[type[BaseModel], str] = {OperatorConfig: "config.toml", ProjectPolicy: PROJECT_FILE}
# The names that other tools use for our keys.
_SYNONYMS = {
    "api_key": "secret",
    "key": "secret",
    "token": "secret",
    "model": "name",
    "command": "run",
    "cmd": "run",
}
_REMEDIES = {
    "missing": "is missing; add it",
    "tuple_type": 'must be a list, such as ["a", "b"]',
    "frozen_set_type": 'must be a list, such as ["a", "b"]',
    "string_type": "must be text; put it in quotes",
    "dict_type": "must be a table; write it as a [section] with keys below it",
    "model_type": "must be a table; write it as a [section] with keys below it",
    "int_type": "must be a whole number, with no quotes",
    "float_parsing": "must be a plain number, such as 2.5",
    "too_short": "must not be empty",
}
_SHAPES = {
    get_args(kind)[1].metadata[0].pattern: words
    for kind, words in (
        (
            Name,
            "must be a name of up to 64 letters, digits, `-`, `_` and `.`, which starts with a letter or digit",
        ),
        (EnvName, "must be a variable's name: letters, digits and `_`, with no digit first"),
    )
}


def described(model: type[BaseModel], fault: ErrorDetails, under: Location = ()) -> str:
    """Describe a validation error.

    The value is never quoted, because it may be a secret that was pasted by mistake.
    """
    parts = (part for part in (*under, *fault["loc"]) if part != "[key]")
    key = "".join(f" (entry {part + 1})" if isinstance(part, int) else f".{part}" for part in parts)[1:]
    words = f"{key} {_remedy(model, fault, OperatorConfig if under else model)}"
    return words if words.endswith((".", "?")) else f"{words}."


def syntax_remedy(text: str, error: ValueError) -> str:
    """Advice for a TOML syntax error.

    If the error is at a non-ASCII character, such as a curly quote, the advice names it, because the line may look
    correct.
    """
    place = re.search(r"at line (\d+), column (\d+)", str(error))
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if found.isascii():
        return "Fix that line."
    return f"It has a {unicodedata.name(found, 'special character').lower()} there; type it again in plain ASCII."


def suggestion(word: str, known: Sequence[str]) -> str:
    return _likeliest(word.lower(), known) or f"Choose from: {', '.join(known)}."


def _likeliest(word: str, known: Sequence[str]) -> str | None:
    close = (
        get_close_matches(word, known, n=1)
        or [each for each in known if each == _SYNONYMS.get(word)]
        or [each for each in known if len(word) > 3 and each.startswith(word)]
    )
    return f"Did you mean `{close[0]}`?" if close else None


def _remedy(model: type[BaseModel], fault: ErrorDetails, file: type[BaseModel]) -> str:
    kind, location = fault["type"], fault["loc"]
    if kind == "extra_forbidden":
        key, known = str(location[-1]), list(_fields(_model_at(model, location[:-1])))
        is_misspelt = key not in _fields(file) and _likeliest(key.lower(), known)
        if not is_misspelt and (place := _proper_place(key, file)):
            return f"is in the wrong place. Move it {place}"
        return f"is not a known key. {suggestion(key, known)}"
    if kind == "string_pattern_mismatch":
        pattern = fault["ctx"]["pattern"]
        if not fault["input"].strip():
            return "is empty; fill it in"
        return _SHAPES.get(pattern, f"must match the pattern `{pattern}`")
    if kind == "tuple_type" and _model_at(model, location) is not _model_at(model, location[:-1]):
        return f"is a list of tables; start each with [[{'.'.join(map(str, location))}]]"
    if kind == "string_type" and isinstance(fault["input"], list):
        return "must be one text, and not a list"
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return _REMEDIES.get(kind, f"is not valid: {message}")


def _proper_place(key: str, file: type[BaseModel]) -> str | None:
    """Where a misplaced key belongs.

    This mistake is common, because a key appended to a TOML file lands in its last table.
    """
    for root in sorted(_FILES, key=lambda root: root is not file):
        elsewhere = "" if root is file else f" of {_FILES[root]}"
        if key in _fields(root):
            return f"to {_FILES[root]}" if elsewhere else "to the top of the file, above every [table]"
        for table, annotation in _fields(root).items():
            inner = _model_within(annotation)
            if inner and get_origin(annotation) is not dict and key in _fields(inner):
                return f"to the table [{table}]{elsewhere}"
    return None


def _fields(model: type[BaseModel]) -> dict[str, object]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _model_at(model: type[BaseModel], location: Location) -> type[BaseModel]:
    for part in location:
        model = _model_within(_fields(model).get(str(part))) or model
    return model


def _model_within(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, get_args(annotation))), None)
