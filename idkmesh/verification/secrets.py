"""Finds credentials in the lines that a change adds, without using the network."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache

from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.filters import heuristic
from detect_secrets.plugins.base import BasePlugin, RegexBasedDetector
from detect_secrets.plugins.high_entropy_strings import Base64HighEntropyString
from detect_secrets.plugins.keyword import KeywordDetector

from idkmesh.policy.verdicts.manifests import LOCK_FILES

# These detectors match by context or by a loose pattern, so they also match made-up values in tests and docs.
_LOOSE = {
    *("Basic Auth Credentials", "JSON Web Token", "Artifactory Credentials", "Cloudant Credentials"),
    *(
        "IBM Cloud IAM Key",
        "IBM COS HMAC Credentials",
        "SoftLayer Credentials",
        "NPM tokens",
        "Twilio API Key",
    ),
    "Telegram Bot Token",
}
_NOT_A_SECRET = {"Public IP (ipv4)"}
_ILLUSTRATIVE_PATH = re.compile(
    r"(^|[/_.-])(tests?|testing|specs?|docs?|examples?|samples?|fixtures?|testdata|mocks?|conftest)([/_.-]|$)"
    r"|\.(md|rst|adoc)$",
    re.I,
)
_PLACEHOLDER = re.compile(r"example|dummy|fake|sample|placeholder|changeme|your|redacted|test|(.)\1{5}", re.I)
_KEYWORD = re.compile(r"key|pass|pwd|secret|token", re.I)
_WINDOW, _OVERLAP = 1000, 300


class _MoreProviders(RegexBasedDetector):
    secret_type = "API Key"
    denylist = (
        re.compile(r"\bsk-(?:ant|proj|or)-[\w-]{32,}"),
        re.compile(r"\bgithub_pat_\w{60,}"),
        re.compile(r"\bAIza[\w-]{35}\b"),
        re.compile(r"\b(?:npm|hf)_[A-Za-z0-9]{34,}\b"),
    )


@cache
def _detectors() -> tuple[RegexBasedDetector, ...]:
    kinds: Mapping[str, type[BasePlugin]] = get_mapping_from_secret_type_to_class()
    plugins = [kind() for name, kind in kinds.items() if name not in _NOT_A_SECRET]
    return (*(plugin for plugin in plugins if isinstance(plugin, RegexBasedDetector)), _MoreProviders())


def added_secrets(path: str, text: str, known_lines: Collection[str]) -> Iterator[str]:
    """The place and the kind of each secret, never its value."""
    illustrative = bool(_ILLUSTRATIVE_PATH.search(path))
    generated = path.rpartition("/")[2] in LOCK_FILES or path.endswith((".lock", ".map", ".min.js", ".svg"))
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        # Skip lines that are too short to hold a credential.
        if line.strip() in known_lines or not re.search(r"\S{16}|PRIVATE KEY|(?i:passw)", line):
            continue
        windows = (line[start : start + _WINDOW] for start in range(0, len(line), _WINDOW - _OVERLAP))
        nearby = "\n".join(each[:_WINDOW] for each in lines[number - 1 : number + 3])
        kinds = (kind for window in windows for kind in _kinds(window, nearby, illustrative, generated))
        if kind := next(kinds, None):
            yield f"{path}:{number} ({kind})"


def _kinds(line: str, nearby: str, illustrative: bool, generated: bool) -> Iterator[str]:
    for detector in _detectors():
        loose = detector.secret_type in _LOOSE
        if loose and (illustrative or generated):
            continue
        for value in detector.analyze_string(line):
            if detector.secret_type == "Private Key":
                real = bool(re.search(r"[A-Za-z0-9+/]{20}", nearby))  # The heading alone is no key.
            elif loose:
                real = _looks_random(value)
            else:
                real = not (illustrative and _PLACEHOLDER.search(line))
            if real:
                yield detector.secret_type
    if not (illustrative or generated) and _KEYWORD.search(line):
        assignment = re.sub(r"(?i)token\b", "secret", line)
        shortest = 10 if "passw" in line.lower() else 20
        if any(
            len(value) >= shortest and _looks_random(value)
            for value in KeywordDetector().analyze_string(assignment)
        ):
            yield "Secret Keyword"


def _looks_random(value: str) -> bool:
    if (
        _PLACEHOLDER.search(value)
        or heuristic.is_templated_secret(value)
        or heuristic.is_sequential_string(value)
    ):
        return False
    switches = len(re.findall(r"(?=\d[A-Za-z]|[A-Za-z]\d)", value))
    plain = bool(re.fullmatch(r"[\w+/=.~!@#%^&*-]+", value))
    return plain and switches >= 3 and Base64HighEntropyString().calculate_shannon_entropy(value) >= 3
