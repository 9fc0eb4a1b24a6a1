"""Reads the host's settings for each package manager. Only the keys listed here reach the sandbox."""

import base64
import configparser
import json
import netrc
import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from idkmesh.execution.proxy.settings import (
    CA_VARIABLES,
    SETTINGS_FOLDER,
    Credential,
    HostSettings,
    authorization_in,
    basic,
)
from idkmesh.execution.proxy.urls import Origin

PIP_KEYS = ("index-url", "extra-index-url", "find-links", "no-index", "trusted-host", "cert")
UV_KEYS = (
    "index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy", "native-tls",
    "system-certs", "allow-insecure-host",
)  # fmt: skip
UV_INDEX_KEYS = ("name", "url", "default", "explicit", "format")
NPM_KEYS = re.compile(r"(@[^:]+:)?registry|strict-ssl")
YARN_KEYS = ("npmRegistryServer", "unsafeHttpWhitelist", "enableStrictSsl")
_YARN_CLASSIC_REGISTRY = re.compile(r'(?m)^"?(@[^:\s]+:)?registry"? +\S+')
MISE_SETTINGS = ("idiomatic_version_file_enable_tools", "legacy_version_file", "experimental")
CARGO_SOURCE_KEYS = ("registry", "replace-with", "directory", "local-registry")
VARIABLES = re.compile(
    r"PIP_((EXTRA_)?INDEX_URL|FIND_LINKS|NO_INDEX|TRUSTED_HOST|(DEFAULT_)?TIMEOUT|RETRIES)"
    r"|PIP_DISABLE_PIP_VERSION_CHECK|UV_((DEFAULT_)?INDEX|(EXTRA_)?INDEX_URL|FIND_LINKS|INDEX_STRATEGY)"
    r"|UV_(NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|HTTP_TIMEOUT)|COREPACK_NPM_REGISTRY|CARGO_REGISTRIES_\w+_INDEX"
    r"|YARN_(REGISTRY|NPM_REGISTRY_SERVER|UNSAFE_HTTP_WHITELIST)"
    r"|GO(PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|INSECURE)"
)
_LOCATION = re.compile(r'https?://(?:[^\s/]*@)?[^\s,|"]*|(?:file://|(?<![^\s,|=]))/[^\s,|]+', re.IGNORECASE)
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSWORD|_KEY$")
_MACOS_CONFIG = "Library/Application Support"
_PLACEHOLDER_TOKEN = "added-outside-the-sandbox"


def host_settings(environ: Mapping[str, str], home: Path, etc: Path = Path("/etc")) -> HostSettings:
    host = _SettingsReader(environ, home, etc)
    for tool in (host.pip, host.uv, host.npm, host.yarn, host.cargo, host.go, host.versions, host.variables):
        host.source = "the environment"
        with host.noting_problems():
            tool()
    return host.found


class _SettingsReader:
    """Collects `HostSettings`, with one method for each tool's configuration."""

    def __init__(self, environ: Mapping[str, str], home: Path, etc: Path) -> None:
        self.environ, self.home, self.etc = environ, home, etc
        self.config = Path(environ.get("XDG_CONFIG_HOME") or home / ".config")
        self.found = HostSettings()
        self.source = ""
        self.known_secrets = [
            to for name, to in environ.items() if _SECRET_NAME.search(name) and len(to) >= 8
        ]
        self.configured: dict[str, str] = {}
        """Settings read from files, as environment variables. Real variables override them."""

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, TypeError, LookupError, AttributeError, configparser.Error):
            # The error's message is left out because it quotes the line, which may hold a password.
            self.found.problems.append(f"a setting in {self.source} is not valid. Fix it.")

    def pip(self) -> None:
        files = (self.etc / "xdg/pip/pip.conf", self.etc / "pip.conf", self.home / ".pip/pip.conf")
        own = (self.config / "pip/pip.conf", self.home / _MACOS_CONFIG / "pip/pip.conf")
        for text in self._read_files(*files, *own, self.environ.get("PIP_CONFIG_FILE")):
            parser = configparser.RawConfigParser()
            parser.read_string(text)
            for section in filter(parser.has_section, ("global", "install")):
                for key, value in parser.items(section):
                    if (key := key.replace("_", "-")) in PIP_KEYS:
                        self.configured[f"PIP_{_upper(key)}"] = " ".join(value.split())
                    elif key == "proxy":
                        self.found.proxies["all"] = value

    def uv(self) -> None:
        kept: dict[str, Any] = {}
        files = (self.etc / "uv/uv.toml", self.config / "uv/uv.toml", self.environ.get("UV_CONFIG_FILE"))
        for config in map(tomllib.loads, self._read_files(*files)):
            indexes = [_only(UV_INDEX_KEYS, index) for index in config.get("index", ())] + kept.get(
                "index", []
            )
            kept |= _only(UV_KEYS, config) | {"index": indexes, "pip": _only(UV_KEYS, config.get("pip", {}))}
        if kept:
            self.found.files["uv/uv.toml"] = _toml(self._for_sandbox(kept))
            self.found.env["XDG_CONFIG_DIRS"] = SETTINGS_FOLDER
        named = [(index.get("name", ""), index["url"]) for index in kept.get("index", ())]
        listed = f"{self.environ.get('UV_INDEX', '')} {self.environ.get('UV_DEFAULT_INDEX', '')}"
        for name, url in named + re.findall(r"(?<!\S)([\w.-]+)=(http\S+)", listed):
            user, password = (
                self.environ.get(f"UV_INDEX_{_upper(name)}_{x}", "") for x in ("USERNAME", "PASSWORD")
            )
            if user or password:
                self._add_credential(url, basic(user, password))

    def npm(self) -> None:
        prefix = "npm_config_"
        given = {
            name[len(prefix) :]: to for name, to in self.environ.items() if name.lower().startswith(prefix)
        }
        given = {key if key[:1] == "/" else key.lower().replace("_", "-"): to for key, to in given.items()}
        node = shutil.which("node", path=self.environ.get("PATH", ""))
        shared = Path(node).resolve().parent.parent / "etc/npmrc" if node else None
        config: dict[str, str] = {}
        for text in self._read_files(
            self.etc / "npmrc", shared, given.get("userconfig") or self.home / ".npmrc"
        ):
            text = re.sub(r"\$\{(\w+)\??\}", lambda name: self.environ.get(name[1], ""), text)
            config |= {key.strip(): to.strip("\"'") for key, to in _pairs(text) if key[:1] not in "#;"}
        config |= given
        kept = {key: self._for_sandbox(to) for key, to in config.items() if NPM_KEYS.fullmatch(key)}
        if kept:
            self.found.files["npmrc"] = "".join(f"{key}={to}\n" for key, to in kept.items())
            self.found.env["npm_config_userconfig"] = f"{SETTINGS_FOLDER}/npmrc"
        if cafile := config.get("cafile"):
            self.configured["npm_config_cafile"] = cafile
        if (proxy := config.get("https-proxy") or config.get("proxy") or "").startswith("http"):
            self.found.proxies["all"] = proxy
        for key, value in config.items():
            registry, _, field = key.rpartition(":")
            if not registry.startswith("//") or not value:
                continue
            plain = any(url.startswith(f"http://{urlsplit(registry).netloc}") for url in kept.values())
            url = f"{'http' if plain else 'https'}:{registry}"
            if field in ("_authToken", "_auth"):
                self._add_credential(url, f"{'Basic' if field == '_auth' else 'Bearer'} {value}")
            elif field == "_password":
                user = config.get(f"{registry}:username", "")
                self._add_credential(url, basic(user, base64.b64decode(value).decode()))

    def yarn(self) -> None:
        """Copy Yarn's registry settings.

        The copies need no environment variable: Yarn searches the checkout's parent folders, and the sandbox's
        settings folder is one of them.
        """
        for text in self._read_files(self.home / ".yarnrc"):
            if lines := [self._for_sandbox(match[0]) for match in _YARN_CLASSIC_REGISTRY.finditer(text)]:
                self.found.files[".yarnrc"] = "\n".join([*lines, ""])
        for text in self._read_files(self.home / ".yarnrc.yml"):
            import yaml

            text = re.sub(r"\$\{(\w+)(?::?-([^}]*))?\}", lambda m: self.environ.get(m[1]) or m[2] or "", text)
            try:
                config = yaml.safe_load(text) or {}
            except yaml.YAMLError:
                raise ValueError("not YAML") from None
            scopes = config.get("npmScopes", {})
            registries = [
                {"npmRegistryServer": url} | to for url, to in config.get("npmRegistries", {}).items()
            ]
            for table in (*registries, *scopes.values(), config):
                if (url := table.get("npmRegistryServer")) and (token := table.get("npmAuthToken")):
                    self._add_credential(f"https:{url}" if url[:2] == "//" else url, f"Bearer {token}")
            kept = _only(YARN_KEYS, config)
            kept |= (
                {"npmScopes": {name: _only(YARN_KEYS, to) for name, to in scopes.items()}} if scopes else {}
            )
            if kept:
                self.found.files[".yarnrc.yml"] = json.dumps(self._for_sandbox(kept))

    def versions(self) -> None:
        """The global tool versions of asdf and mise, without mise's `[env]`, which often holds secrets."""
        for text in self._read_files(self.home / ".tool-versions"):
            self.found.files[".tool-versions"] = text
        folder = Path(self.environ.get("MISE_CONFIG_DIR") or self.config / "mise")
        chosen = self.environ.get("MISE_GLOBAL_CONFIG_FILE") or folder / "config.toml"
        tools: dict[str, Any] = {}
        settings: dict[str, Any] = {}
        files = (
            *sorted(folder.glob("conf.d/*.toml")),
            chosen,
            self.home / "mise.toml",
            self.home / ".mise.toml",
        )
        for config in map(tomllib.loads, self._read_files(*files)):
            tools |= {name: _version_only(to) for name, to in config.get("tools", {}).items()}
            settings |= _only(MISE_SETTINGS, config.get("settings", {}))
        if tools or settings:
            self.found.files["mise-global.toml"] = _toml({"tools": tools, "settings": settings})
            self.found.env["MISE_GLOBAL_CONFIG_FILE"] = f"{SETTINGS_FOLDER}/mise-global.toml"

    def cargo(self) -> None:
        folder = Path(self.environ.get("CARGO_HOME") or self.home / ".cargo")
        config: dict[str, Any] = {}
        registries: dict[str, dict[str, str]] = {}
        names = ("config.toml", "config", "credentials.toml", "credentials")
        for part in map(tomllib.loads, self._read_files(*(folder / name for name in names))):
            config |= part
            for name, registry in part.get("registries", {}).items():
                registries.setdefault(_upper(name), {}).update(registry)
        for variable, value in self.environ.items():
            if match := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_(INDEX|TOKEN)", variable):
                registries.setdefault(match[1], {})[match[2].lower()] = value
        for name, registry in registries.items():
            if index := registry.get("index"):
                self.configured[f"CARGO_REGISTRIES_{name}_INDEX"] = index
                if registry.get("token") and index.startswith("sparse+"):
                    self._add_credential(index.removeprefix("sparse+"), registry["token"])
                    # Cargo refuses to contact a private registry without a token, so give it a placeholder. The proxy
                    # adds the real token.
                    self.found.env[f"CARGO_REGISTRIES_{name}_TOKEN"] = _PLACEHOLDER_TOKEN
                    self.found.env["CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS"] = "cargo:token"
        if sources := {name: _only(CARGO_SOURCE_KEYS, to) for name, to in config.get("source", {}).items()}:
            self.found.files[".cargo/config.toml"] = _toml(self._for_sandbox({"source": sources}))
        if cainfo := config.get("http", {}).get("cainfo"):
            self.configured["CARGO_HTTP_CAINFO"] = cainfo

    def go(self) -> None:
        for text in self._read_files(
            self.home / _MACOS_CONFIG / "go/env", self.environ.get("GOENV") or self.config / "go/env"
        ):
            self.configured |= dict(_pairs(text))

    def variables(self) -> None:
        for scheme in ("http", "https", "all", "no"):
            if proxy := self.environ.get(f"{scheme}_proxy") or self.environ.get(f"{scheme.upper()}_PROXY"):
                self.found.proxies[scheme] = proxy
        for name, value in {**self.configured, **self.environ}.items():
            self.source = name if name in self.environ else f"the file that sets {name}"
            if name in (*CA_VARIABLES, "SSL_CERT_DIR") and value:
                self.found.env[name] = value
                self.found.read += value.split(":")
            elif VARIABLES.fullmatch(name):
                with self.noting_problems():
                    self.found.env[name] = self._for_sandbox(value)

    def _for_sandbox(self, setting: Any) -> Any:
        """Return the setting with the credentials removed from its URLs, and save those credentials for the proxy."""
        if isinstance(setting, dict):
            return {key: self._for_sandbox(value) for key, value in setting.items()}
        if isinstance(setting, list):
            return list(map(self._for_sandbox, setting))
        return (
            _LOCATION.sub(lambda match: self._location(match[0]), setting)
            if isinstance(setting, str)
            else setting
        )

    def _location(self, url: str) -> str:
        parts = urlsplit(url)
        if not parts.netloc:
            folder = Path(unquote(parts.path))
            beside = ("files", "packages") if folder.name == "simple" else ()
            self.found.read += map(str, (folder, *(folder.parent / name for name in beside)))
            return url
        if re.search("[^/]@", url.partition(parts.netloc)[2]):
            raise ValueError("a password with an unescaped / ? or #")
        self.found.indexes.add(Origin.of(url))
        if authorization := authorization_in(url) or self._netrc(parts.hostname or ""):
            self._add_credential(url, authorization)
        return self._without_secrets(url)

    def _without_secrets(self, url: str) -> str:
        parts = urlsplit(url)
        plain = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        return self.found.url_tokens.hide(plain, self.known_secrets)

    def _netrc(self, host: str) -> str | None:
        with suppress(OSError, netrc.NetrcParseError, KeyError):
            user, _, password = netrc.netrc(self.environ.get("NETRC") or self.home / ".netrc").hosts[host]
            return basic(user, password)
        return None

    def _add_credential(self, url: str, authorization: str) -> None:
        self.found.credentials.append(Credential.of(self._without_secrets(url), authorization))

    def _read_files(self, *files: str | Path | None) -> Iterator[str]:
        for file in filter(None, files):
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                data = Path(file).read_bytes()
                self.source = str(file)
                yield data.decode("utf-8-sig")


def _upper(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()


def _only(keys: tuple[str, ...], table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key in keys}


def _version_only(tool: Any) -> Any:
    """Keep only a mise tool's version, because its other options may hold a download URL with a token."""
    if isinstance(tool, list):
        return list(map(_version_only, tool))
    return tool.get("version", "latest") if isinstance(tool, dict) else tool


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    for line in text.splitlines():
        key, found, value = line.partition("=")
        if found:
            yield key.strip(), value.strip()


def _toml(table: dict[str, Any], between: str = "\n") -> str:
    def inline(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + _toml(value, ", ") + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(inline, value)) + "]"
        return json.dumps(value, ensure_ascii=False)

    return between.join(f"{inline(key)} = {inline(value)}" for key, value in table.items())
