"""Detects installed agents, API keys and logins, and returns the connections that `init` writes for them.

No program is run, and no key is copied: the generated tables hold references to secrets.
"""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os.path import isfile
from pathlib import Path
from pkgutil import resolve_name

from idkmesh.connectors.models.catalog import Provider, catalog
from idkmesh.connectors.models.drivers import checked_url
from idkmesh.connectors.presets import PRESETS
from idkmesh.connectors.presets.logins import token_in
from idkmesh.connectors.presets.preset import Login, preset
from idkmesh.connectors.presets.skills import skills_in
from idkmesh.connectors.registry import BUILT_IN

_TIERS = {"small": ["T1"], "standard": ["T1", "T2"], "strong": ["T1", "T2", "T3", "T4"]}
_SHARED_SKILLS = ".agents/skills"
_ANY_TASK = {"tiers": _TIERS["strong"], "max_risk": "high"}


@dataclass(frozen=True)
class DetectedConnections:
    """The tables to add to config.toml, and the notes that tell the user what was found."""

    toml: str
    notes: list[str]


@dataclass(frozen=True)
class _Detection:
    """One key or login that was found."""

    note: str
    toml: str = ""
    agent: str | None = None
    """The preset that this key or login makes usable."""


def detect_connections(environ: Mapping[str, str], home: Path) -> DetectedConnections:
    path = environ.get("PATH", "")
    installed = [name for name in PRESETS if shutil.which(preset(name).executable, path=path)]
    logins = [detection for name in installed if (detection := _detect_login(name, environ, home))]
    subscribed = [detection.agent for detection in logins if detection.agent]
    api_keys = [
        detection
        for name in catalog().providers
        if (detection := _detect_api_key(name, installed, environ, home))
    ]
    notes = [detection.note for detection in (*logins, *api_keys)]
    usable = {detection.agent for detection in (*logins, *api_keys) if detection.agent}
    if subscribed and any(detection.agent for detection in api_keys):
        notes.append(
            "The subscription is used first. A paid key takes over only with `paid_fallback = true`."
        )
    for name in (name for name in installed if name not in usable and preset(name).tested_with):
        keys = " or ".join(_keys_for(name))
        remedy = (
            f'To use it, add a connection with `driver = "{name}"`' if usable else f"Export {keys} for it"
        )
        notes.append(f"Found {preset(name).title}, which has no connection yet. {remedy}.")
    if own := {key: paths for name in sorted(usable) for key, paths in _own_setup(name, home).items()}:
        notes.append(
            f"Found your own {' and '.join(f'{key} ({path})' for key, path in own.items())}. Agents run without "
            f"them, unless you uncomment {' and '.join(f'`{key}`' for key in own)} under a connection in config.toml."
        )
    if not usable:
        notes.append(_how_to_add(installed))
    return DetectedConnections(
        "\n".join(detection.toml for detection in (*logins, *api_keys) if detection.toml), notes
    )


def _own_setup(agent: str, home: Path) -> dict[str, str]:
    """The user's instructions and skills, by their keys. Those that they keep for this agent come first."""
    places = [place for name in (agent, *PRESETS) if (place := preset(name).personal)]
    found = {
        "instructions": [place.instructions for place in places if isfile(home / place.instructions)],  # noqa: PTH113
        "skills": [path for path in (*(p.skills for p in places), _SHARED_SKILLS) if skills_in(home / path)],
    }
    return {key: f"~/{paths[0]}" for key, paths in found.items() if paths}


def _offer(agent: str, home: Path) -> str:
    return "".join(f'# {key} = "{path}"\n' for key, path in _own_setup(agent, home).items())


def _how_to_add(installed: list[str]) -> str:
    if any(preset(name).tested_with for name in installed):
        return "No agent can run yet. Export a key or log in, then run `idkmesh init` again."
    first = preset(PRESETS[0])
    titles = ", ".join(preset(name).title for name in PRESETS if preset(name).tested_with)
    return (
        f"No coding agent was found on PATH ({titles}). Install one, such as with `{first.install}`, "
        'export its key, and run `idkmesh init` again. Or add any program, with `driver = "command"`.'
    )


def _supports(name: str, provider: Provider) -> bool:
    """Whether `init` should pair this preset with the provider.

    A provider's own agent is paired only with that provider, since the agent is tuned to those models. An untested
    preset is never paired: a program named `goose`, for example, may be an unrelated tool.
    """
    agent_preset = preset(name)
    if not agent_preset.tested_with or (
        agent_preset.maker and catalog().providers[agent_preset.maker] is not provider
    ):
        return False
    return agent_preset.protocol_among(resolve_name(BUILT_IN[provider.driver]).protocols) is not None


def _keys_for(name: str) -> Iterator[str]:
    return (
        provider.key_variables[0] for provider in catalog().providers.values() if _supports(name, provider)
    )


def _detect_api_key(
    name: str, installed: list[str], environ: Mapping[str, str], home: Path
) -> _Detection | None:
    provider = catalog().providers[name]
    if not (variable := _first_set(provider.key_variables, environ)):
        return None
    server: dict[str, object] = {"driver": provider.driver, "base_url": provider.base_url}
    # If the user has set a base URL, the key is meant for that relay and must not be sent to the provider.
    if relay := _first_set(provider.url_variables, environ):
        try:
            server["base_url"] = checked_url(environ[relay].strip())
        except ValueError as error:
            return _Detection(f"Found {variable}, and left it out since {relay} is not usable: {error}.")
    agent = next((agent for agent in installed if _supports(agent, provider)), None)
    tables = []
    for size, model in provider.models.items():
        agent_keys = {"driver": agent, "model": f"{name}-{size}"}
        limits = _ANY_TASK if size == "strong" else {"tiers": _TIERS[size]}
        if agent:
            tables.append(
                _table(
                    f"{agent}-{size}" if preset(agent).maker else f"{agent}-{name}-{size}",
                    agent_keys | limits,
                )
                + _offer(agent, home)
            )
        if agent or size == "strong":
            keys = server | {"secret": f"env:{variable}", "name": model, "tiers": _TIERS[size]}
            tables.append(_table(f"{name}-{size}", keys))
    use = f"{preset(agent).title} on three models, from cheap to strong" if agent else "a reviewer only"
    heading = f"# {variable}: {use}. The model names are those of {catalog().as_of}.\n"
    return _Detection(f"Found {variable}: {use}.", heading + "\n".join(tables), agent)


def _detect_login(name: str, environ: Mapping[str, str], home: Path) -> _Detection | None:
    agent_preset = preset(name)
    if not (login := agent_preset.login):
        return None
    reference = f"env:{login.variable}" if login.variable else f"file:{home / login.saved_at}"
    table = {"driver": name, "login": reference, **_ANY_TASK}
    if _is_ready(login, environ, home):
        heading = (
            f"# Your {agent_preset.title} subscription: one run at a time, capped by `max_runs_per_day`.\n"
        )
        return _Detection(
            f"Found a {agent_preset.title} subscription login.",
            heading + _table(name, table) + _offer(name, home),
            name,
        )
    if not (home / login.saved_at).is_file() or login.token_at:
        return None
    note = (
        f"{agent_preset.title} has a subscription login; to use it here, {login.step}. "
        f"Then uncomment [connections.{name}] in config.toml."
    )
    commented = "".join(f"# {line}\n" for line in _table(name, table).splitlines())
    return _Detection(note, f"# {note.removesuffix(' in config.toml.')}.\n{commented}")


def _is_ready(login: Login, environ: Mapping[str, str], home: Path) -> bool:
    if login.variable:
        return bool(token_in(login, environ.get(login.variable, "").strip()))
    if login.token_at:
        with suppress(OSError, UnicodeDecodeError):
            return bool(token_in(login, (home / login.saved_at).read_text(encoding="utf-8-sig")))
    return False


def _first_set(variables: Sequence[str], environ: Mapping[str, str]) -> str | None:
    return next((variable for variable in variables if environ.get(variable, "").strip()), None)


def _table(name: str, keys: Mapping[str, object]) -> str:
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items())
    return f"[connections.{name}]\n{''.join(lines)}"
