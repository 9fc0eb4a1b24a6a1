"""Merges the candidate's manifests, such as pyproject.toml, with the base's test config."""

import ast
import configparser
import io
import json
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import tomli_w

Table = dict[str, Any]

# Matches a dependency that takes part in the test run, or whose download location the candidate chooses.
_TEST_CONFIG_DEPENDENCY = re.compile(
    r"^\s*(-e|-i|-f|--(editable|index|extra|find)|\.{0,2}/)|^\s*pytest[-_.]"
    r"|\b(file|link|portal|npm|github|git\+\w+|https?):|^\.{1,2}$",
    re.I,
)
_TEST_CONFIG_LOCK_LINE = re.compile(
    r'"(file|link|portal):|"link": true|\b(editable|directory|path) = "(?!\.")'
)
_DEPENDENCY_KEY = re.compile(r"dependenc|requires|extras_require", re.I)


@dataclass(frozen=True)
class _Format:
    load: Callable[[str], Table]
    dump: Callable[[Table], str]
    test_config: tuple[str, ...]
    """Patterns for dotted keys."""


def _load_ini(text: str) -> Table:
    parser = configparser.RawConfigParser(default_section="")
    parser.read_string(text)
    return {
        section: {key: value.split("\n") for key, value in parser.items(section)}
        for section in parser.sections()
    }


def _dump_ini(table: Table) -> str:
    parser, text = configparser.RawConfigParser(default_section=""), io.StringIO()
    parser.read_dict(
        {name: {key: "\n".join(lines) for key, lines in keys.items()} for name, keys in table.items()}
    )
    parser.write(text)
    return text.getvalue()


_FORMATS: Mapping[str, _Format] = {
    "pyproject.toml": _Format(
        tomllib.loads,
        tomli_w.dumps,
        test_config=(
            r"tool\.(?!(setuptools|setuptools_scm|hatch|flit|uv|poetry|pdm|maturin)$)[^.]+",
            r"tool\.(setuptools\.(cmdclass|data-files)|pdm\.scripts|uv\.([\w-]*index[\w-]*|find-links))",
            r"tool\.hatch\..*(hooks|force-include|scripts|env-vars|default-args)",
            r"tool\.uv\.sources",
            r"build-system\.backend-path|.*\.pytest11",
            r"(project|tool\.poetry)\.scripts\.(py\.?test|python[\d.]*|mypy|ruff|tox|coverage|(ba)?sh)",
        ),
    ),
    "setup.cfg": _Format(
        _load_ini, _dump_ini, test_config=(r"(?!metadata|options).*", r".*\.(pytest11|cmdclass|data_files)")
    ),
    "package.json": _Format(
        json.loads,
        lambda table: json.dumps(table, indent=2) + "\n",
        test_config=(
            r"scripts|config|jest.*|mocha|ava|tap|vitest|c8|nyc|babel|xo|eslint.*|prettier|standard",
            r"overrides|resolutions|pnpm|packageManager|bin\.(node|sh)",
        ),
    ),
    "composer.json": _Format(
        json.loads,
        lambda table: json.dumps(table, indent=4) + "\n",
        test_config=(r"scripts|config|extra|repositories|replace|provide|autoload-dev|autoload\.files",),
    ),
    "Cargo.toml": _Format(
        tomllib.loads,
        tomli_w.dumps,
        test_config=(
            r"test|profile|patch|replace|lints|lib\.(test|doctest|harness)",
            r"package\.(autotests|build)|workspace\.(default-members|exclude)",
        ),
    ),
}
_LINE_FILES: Mapping[str, re.Pattern[str]] = {
    "*requirements*.txt": _TEST_CONFIG_DEPENDENCY,
    "*constraints*.txt": _TEST_CONFIG_DEPENDENCY,
    "go.mod": re.compile(r"=>|^\s*(ignore|toolchain)\b"),
}
LOCK_FILES = (
    *("package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock"),
    *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "Cargo.lock", "go.sum", "composer.lock"),
)


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _line_rule(path: str) -> re.Pattern[str] | None:
    name = "requirements.txt" if fnmatchcase(f"/{path}", "*/requirements/*.txt") else _name(path)
    return next((rule for pattern, rule in _LINE_FILES.items() if fnmatchcase(name, pattern)), None)


def is_manifest(path: str) -> bool:
    return _name(path) in (*_FORMATS, *LOCK_FILES, "setup.py") or _line_rule(path) is not None


def with_base_test_config(path: str, base: str | None, candidate: str) -> str | None:
    """The manifest to run the checks with. It is `candidate` if the test config is unchanged."""
    known = set((base or "").splitlines())
    lines = candidate.splitlines(keepends=True)
    if rule := _line_rule(path):
        return "".join(line for line in lines if line.rstrip("\r\n") in known or not rule.search(line))
    if _name(path) in LOCK_FILES:
        local = any(_TEST_CONFIG_LOCK_LINE.search(line) for line in set(candidate.splitlines()) - known)
        return base if local else candidate
    try:
        if _name(path) == "setup.py":
            return candidate if base is not None and _shape(base) == _shape(candidate) else base
        form = _FORMATS[_name(path)]
        table = form.load(candidate)
        merged = _merge(form, "", form.load(base) if base is not None else {}, table)
        return candidate if merged == table else form.dump(merged)
    except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, configparser.Error):
        return base


def _merge(form: _Format, prefix: str, base: Table, candidate: Table) -> Table:
    merged = {}
    for key in {**candidate, **base}:
        dotted, old, new = prefix + key, base.get(key), candidate.get(key)
        is_test_config = any(re.fullmatch(pattern, dotted) for pattern in form.test_config)
        if is_test_config or (_DEPENDENCY_KEY.search(prefix) and _is_test_config_dependency(key, old, new)):
            value = old
        elif isinstance(new, dict) or (new is None and isinstance(old, dict)):
            inner = _merge(form, f"{dotted}.", old if isinstance(old, dict) else {}, new or {})
            value = inner if inner or new == {} else None
        elif isinstance(new, list) and _DEPENDENCY_KEY.search(dotted):
            value = [
                item for item in new if item in (old or ()) or not _is_new_test_config(str(item), old or ())
            ]
        else:
            value = new
        if value is not None or (key in candidate and new is None and old is None):
            merged[key] = value
    return merged


def _is_test_config_dependency(name: str, old: object, new: object) -> bool:
    if isinstance(new, dict):
        return bool({"path", "git", "url"} & new.keys())
    plugin = old is None and bool(_TEST_CONFIG_DEPENDENCY.search(name))
    return isinstance(new, str) and (plugin or bool(_TEST_CONFIG_DEPENDENCY.search(new)))


def _is_new_test_config(requirement: str, before: Any) -> bool:
    """Whether a requirement affects the test run. A new version of one of the base's plugins does not."""
    name = re.split(r"[^\w.-]", requirement.strip())[0]
    bumped = ":" not in requirement and any(
        re.split(r"[^\w.-]", str(old).strip())[0] == name for old in before
    )
    return bool(_TEST_CONFIG_DEPENDENCY.search(requirement)) and not (name and bumped)


def _shape(setup_script: str) -> str:
    """A setup.py without its version, dependencies and other description."""
    tree = ast.parse(setup_script)
    descriptive = re.compile(
        r"version|\w*requires?|\w*description|classifiers|packages|py_modules|url|keywords"
    )
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            node.keywords = [
                keyword
                for keyword in node.keywords
                if not descriptive.fullmatch(keyword.arg or "") or not _only_describes(keyword.value)
            ]
    return ast.dump(tree)


def _only_describes(value: ast.expr) -> bool:
    return not any(
        isinstance(node, ast.Call | ast.NamedExpr)
        or (isinstance(node, ast.Constant) and _TEST_CONFIG_DEPENDENCY.search(str(node.value)))
        for node in ast.walk(value)
    )
