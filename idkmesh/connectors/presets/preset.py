"""The schema of the preset files in data/, and the merging of a preset's settings for one launch."""

import json
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, reduce
from pathlib import Path
from string import Template
from typing import Any, Literal

from idkmesh.connectors.models.model_rules import needs_responses_for_tools
from idkmesh.connectors.models.protocols import ProtocolName
from idkmesh.connectors.presets.mcp_servers import McpFormat, in_format
from idkmesh.domain.model import Model


class Settings(Model):
    """Command-line arguments, environment variables and configuration files for an agent program.

    Any string may use $url, $token, $model, $folder, $instruction, $instruction_file and
    $mcp_servers, which is the names of the connection's MCP servers.
    """

    arguments: tuple[str, ...] = ()
    env: dict[str, str] = {}
    files: dict[str, dict[str, Any]] = {}
    """The files to write, keyed by their path under $folder, which is new for each run."""

    def file_texts(self) -> Iterator[tuple[str, str]]:
        for name, table in self.files.items():
            # JSON is valid YAML, so .yaml files are written as JSON too.
            yield name, "".join(_toml(table)) if name.endswith(".toml") else _json(table)


class Login(Model):
    """How a program uses a subscription. The gateway holds the token, and adds the token to requests."""

    step: str
    """Tells the user how to log in or renew the login."""
    saved_at: str
    """Where the program saves its login, relative to the user's home."""
    variable: str | None = None
    provider: str
    base_url: str
    protocol: ProtocolName
    token_at: tuple[str, ...] = ()
    """The JSON path of the token in the saved login. `headers_at` gives such a path for each extra header."""
    headers_at: dict[str, tuple[str, ...]] = {}
    api_key_prefix: str | None = None
    settings: Settings = Settings()


class McpSettings(Model):
    """The settings file from which a program reads MCP servers. `arguments` are added only when there are servers."""

    format: McpFormat
    file: str
    arguments: tuple[str, ...] = ()

    def holding(self, servers: Mapping[str, Mapping[str, Any]]) -> Settings:
        table = _map_strings(in_format(self.format, servers), lambda text: text.replace("$", "$$"))
        return Settings(arguments=self.arguments, files={self.file: table})


class PersonalFiles(Model):
    """Where a user of the program keeps their own instructions and skills, relative to their home."""

    instructions: str
    skills: str


class Preset(Model):
    """How to run one known agent program without a terminal."""

    title: str
    executable: str
    install: str
    tested_with: str | None = None
    provider: str | None = None
    """The provider whose own agent this is, if the preset has no `login` that says so."""
    reads: tuple[str, ...] = ()
    """The instruction files of a repository that the program reads by itself."""
    channel: Literal["claude-code", "codex", "acp"] | None = None
    """The protocol on the program's standard input and output. Without one, standard input is the instruction."""
    sessions: tuple[str, ...] = ()
    """Where the program keeps its conversation: below $folder or, after "~/", below its home."""
    forgets_images: bool = False
    """Whether a stored ACP session lacks its images, so that they are sent again when the session is resumed."""
    always: Settings
    named: Settings = Settings()
    """Applied when the connection names a model. A connection with a login may leave the model unnamed."""
    protocols: dict[ProtocolName, Settings]
    hooks: Settings = Settings()
    no_hooks: Settings = Settings()
    hook_files: dict[str, str] = {}
    """Files that `no_hooks` keeps from loading: a path pattern, and a regex that the content must match."""
    unstoppable_hooks: dict[str, str] = {}
    """Files that the program runs even with `no_hooks`, in the same form."""
    mcp: McpSettings | None = None
    skills_at: str | None = None
    """Where the program looks for skills, below $folder."""
    personal: PersonalFiles | None = None
    no_web: Settings = Settings()
    login: Login | None = None
    login_ended: str | None = None
    """Why a `login` that an earlier version accepted no longer works, and what to use instead."""

    @property
    def maker(self) -> str | None:
        return self.login.provider if self.login else self.provider

    @property
    def takes_mcp_servers(self) -> bool:
        return self.mcp is not None or self.channel == "acp"

    def protocol_among(self, offered: Iterable[ProtocolName], model: str = "") -> ProtocolName | None:
        shared = [protocol for protocol in offered if protocol in self.protocols]
        if "responses" in shared and needs_responses_for_tools(model):
            return "responses"
        return next(iter(shared), None)


@cache
def preset(name: str) -> Preset:
    with (Path(__file__).parent / "data" / f"{name}.toml").open("rb") as file:
        return Preset.model_validate(tomllib.load(file))


def combined(layers: Iterable[Settings], values: Mapping[str, str]) -> Settings:
    """Merge the layers in order, and substitute `values` for the $placeholders."""
    merged = reduce(_merged, (layer.model_dump() for layer in layers))
    return Settings.model_validate(_map_strings(merged, lambda text: Template(text).substitute(values)))


def _merged(one: Any, other: Any) -> Any:
    if isinstance(one, dict):
        return one | {key: _merged(one[key], value) if key in one else value for key, value in other.items()}
    return one + other if isinstance(one, tuple) else other


def _map_strings(part: Any, change: Callable[[str], str]) -> Any:
    if isinstance(part, dict):
        return {change(key): _map_strings(value, change) for key, value in part.items()}
    if isinstance(part, tuple | list):
        return [_map_strings(item, change) for item in part]
    return change(part) if isinstance(part, str) else part


def _json(value: object) -> str:
    """JSON that YAML and TOML parsers accept too: they reject surrogate pairs and some raw control characters."""
    raw = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() or c > "\uffff" else f"\\u{ord(c):04x}" for c in raw)


def _toml(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _toml(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key} = {_json(value)}\n"
