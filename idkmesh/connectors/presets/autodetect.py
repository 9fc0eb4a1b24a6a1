"""What `init` writes: the agents, keys and logins found here, as connections from cheap to strong.

No program is run, and no key is copied: the tables hold references.
"""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from idkmesh.connectors.models.catalog import Provider, catalog
from idkmesh.connectors.models.drivers import checked_url
from idkmesh.connectors.presets import PRESETS
from idkmesh.connectors.presets.logins import token_in
from idkmesh.connectors.presets.preset import Login, preset
from idkmesh.connectors.registry import BUILT_IN

_TIERS = {"small": ["T1"], "standard": ["T1", "T2"], "strong": ["T1", "T2", "T3", "T4"]}
_ANY_TASK = {"tiers": _TIERS["strong"], "max_risk": "high"}


@dataclass(frozen=True)
class DetectedConnections:
    toml: str
    notes: list[str]


@dataclass(frozen=True)
class _Find:
    note: str
    toml: str = ""
    agent: str | None = None
    """The preset that it puts to work."""


def detect_connections(environ: Mapping[str, str], home: Path) -> DetectedConnections:
    path = environ.get("PATH", "")
    installed = [name for name in PRESETS if shutil.which(preset(name).executable, path=path)]
    finds = [find for name in installed if (find := _subscription(name, environ, home))]
    subscribed = [find.agent for find in finds if find.agent]
    keyed = [find for name in catalog().providers if (find := _keyed(name, installed, environ))]
    notes = [find.note for find in (*finds, *keyed)]
    working = {find.agent for find in (*finds, *keyed) if find.agent}
    if subscribed and any(find.agent for find in keyed):
        notes.append(
            "The subscription is used first. A paid key takes over only with `paid_fallback = true`."
        )
    for name in (name for name in installed if name not in working and preset(name).tested_with):
        keys = " or ".join(_keys_for(name))
        idle = f'To use it, add a connection with `driver = "{name}"`' if working else f"Export {keys} for it"
        notes.append(f"Found {preset(name).title}, which has no connection yet. {idle}.")
    if not working:
        notes.append(_how_to_add(installed))
    return DetectedConnections("\n".join(find.toml for find in (*finds, *keyed) if find.toml), notes)


def _how_to_add(installed: list[str]) -> str:
    if any(preset(name).tested_with for name in installed):
        return "No agent can run yet. Export a key or log in, then run `idkmesh init` again."
    first = preset(PRESETS[0])
    titles = ", ".join(preset(name).title for name in PRESETS if preset(name).tested_with)
    return (
        f"No coding agent was found on PATH ({titles}). Install one, such as with `{first.install}`, "
        'export its key, and run `idkmesh init` again. Or add any program, with `driver = "command"`.'
    )


def _fits(name: str, provider: Provider) -> bool:
    """A maker's own agent is tuned to its models. Another program may be called `goose`."""
    own = preset(name)
    if not own.tested_with or (own.login and catalog().providers[own.login.provider] is not provider):
        return False
    return own.wire_among(resolve_name(BUILT_IN[provider.driver]).wires) is not None


def _keys_for(name: str) -> Iterator[str]:
    return (provider.key_variables[0] for provider in catalog().providers.values() if _fits(name, provider))


def _keyed(name: str, installed: list[str], environ: Mapping[str, str]) -> _Find | None:
    provider = catalog().providers[name]
    if not (variable := _exported(provider.key_variables, environ)):
        return None
    server: dict[str, object] = {"driver": provider.driver, "base_url": provider.base_url}
    # A key that is meant for a relay must not go to the provider.
    if relay := _exported(provider.url_variables, environ):
        try:
            server["base_url"] = checked_url(environ[relay].strip())
        except ValueError as error:
            return _Find(f"Found {variable}, and left it out since {relay} is not usable: {error}.")
    agent = next((agent for agent in installed if _fits(agent, provider)), None)
    tables = []
    for rung, model in provider.models.items():
        joined = {"driver": agent, "model": f"{name}-{rung}"}
        reach = _ANY_TASK if rung == "strong" else {"tiers": _TIERS[rung]}
        if agent:
            tables.append(
                _table(f"{agent}-{rung}" if preset(agent).login else f"{agent}-{name}-{rung}", joined | reach)
            )
        if agent or rung == "strong":
            keys = server | {"secret": f"env:{variable}", "name": model, "tiers": _TIERS[rung]}
            tables.append(_table(f"{name}-{rung}", keys))
    use = f"{preset(agent).title} on three models, from cheap to strong" if agent else "a reviewer only"
    heading = f"# {variable}: {use}. The model names are those of {catalog().as_of}.\n"
    return _Find(f"Found {variable}: {use}.", heading + "\n".join(tables), agent)


def _subscription(name: str, environ: Mapping[str, str], home: Path) -> _Find | None:
    own = preset(name)
    if not (login := own.login):
        return None
    reference = f"env:{login.variable}" if login.variable else f"file:{home / login.saved_at}"
    table = {"driver": name, "login": reference, **_ANY_TASK}
    if _is_ready(login, environ, home):
        heading = f"# Your {own.title} subscription: one run at a time, capped by `max_runs_per_day`.\n"
        return _Find(f"Found a {own.title} subscription login.", heading + _table(name, table), name)
    if not (home / login.saved_at).is_file() or login.token_at:
        return None
    if login.copied_to:
        table["network"] = "public"
    step = (
        "it must hold that login inside the sandbox, with network. To grant that," if login.copied_to else ""
    )
    step = step or f"to use it here, {login.step}. Then"
    note = f"{own.title} has a subscription login; {step} uncomment [connections.{name}] in config.toml."
    commented = "".join(f"# {line}\n" for line in _table(name, table).splitlines())
    return _Find(note, f"# {note.removesuffix(' in config.toml.')}.\n{commented}")


def _is_ready(login: Login, environ: Mapping[str, str], home: Path) -> bool:
    if login.variable:
        return bool(token_in(login, environ.get(login.variable, "").strip()))
    if login.token_at:
        with suppress(OSError, UnicodeDecodeError):
            return bool(token_in(login, (home / login.saved_at).read_text(encoding="utf-8-sig")))
    return False


def _exported(variables: Sequence[str], environ: Mapping[str, str]) -> str | None:
    return next((variable for variable in variables if environ.get(variable, "").strip()), None)


def _table(name: str, keys: Mapping[str, object]) -> str:
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items())
    return f"[connections.{name}]\n{''.join(lines)}"
