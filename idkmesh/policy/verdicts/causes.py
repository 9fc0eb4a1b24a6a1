"""Names causes of a red base that lie outside the code, from what setup and the checks printed."""

import re
from collections.abc import Iterator, Sequence

_MAX_QUOTE = 200
_SUBMODULES_NAMED = 5

_SERVERS = {
    "PostgreSQL": r"\.s\.PGSQL\.\d+|PG::ConnectionBad|connection to server (at|on socket) .*failed",
    "MySQL": r"Can't connect to (local )?(MySQL )?server|mysqld?\.sock",
    "Redis": r"redis\.exceptions\.ConnectionError|Redis(Client)?::CannotConnectError",
    "MongoDB": r"ServerSelectionTimeoutError|Mongo\w*ServerSelectionError",
}
_PORTS = {
    "5432": "PostgreSQL",
    "3306": "MySQL",
    "6379": "Redis",
    "27017": "MongoDB",
    "11211": "Memcached",
    "5672": "RabbitMQ",
    "9200": "Elasticsearch",
    "9092": "Kafka",
}
_REFUSED = re.compile(r"(?i)refused|could not connect|connect call failed")

_INSTALL_VERSION = (
    "The project needs a toolchain version that is not installed, or is not the one on PATH ({}). "
    "Install that version, and run `idkmesh check` from a shell that has it."
)
_SIGNS = (
    (
        r"(pyenv|rbenv|nodenv|goenv): version .* is not installed|toolchain '\S+' is not installed"
        r"|No (preset )?version (is set|installed) for|mise .*(not installed|[Mm]issing: |No version is set)"
        r"|Failed to resolve tool version list"
        r"|No interpreter found for Python|requires a different Python|does not satisfy Python[<>=~]"
        r"|Python version .* is not supported by the project|does not meet the project's Python requirement"
        r"|requires go >= \d|go: download go\d.*toolchain not available|requires rustc \d|rustc \S+ is not supported"
        r"|syncing channel updates for|feature `edition\d+` is required"
        r"|npm (error|ERR!) code EBADENGINE|ERR_PNPM_UNSUPPORTED_ENGINE|The engine \"node\" is incompatible"
        r"|Your Ruby version is \S+, but|requires [Rr]uby version|requires php \S+.* your php version"
        r"|CMake \S+ or higher is required|Meson version is \S+ but project requires"
        r"|release version \d+ not supported|invalid (source|target) release|No matching toolchains found"
        r"|Cannot find a Java installation|Unsupported class file major version",
        _INSTALL_VERSION,
    ),
    (
        r"Could NOT find \w+ \(missing|Could not find a package configuration file provided by"
        r"|ERROR: Dependency \"\S+\" not found|fatal error: \S+\.h(pp)?: No such file|requires PHP extension ext-",
        "A system library is missing ({}). Install it with your system's package manager.",
    ),
    (
        r"No such file or directory: 'python'|\bpython: (command )?not found",
        "The sandbox has no `python` on its PATH ({}). Use `python3`, or activate the project's virtualenv in `run`, "
        "as in `. .venv/bin/activate && pytest`.",
    ),
    (
        r"Cannot connect to the Docker daemon|Could not find a valid Docker environment|DockerException",
        "The tests expect Docker ({}), which the sandbox cannot reach. Start their servers with `[services.NAME]` "
        "in idkmesh.toml, or leave those tests out of `run`.",
    ),
    (
        r"Could not (fetch specs from|reach host) |Could not (transfer|resolve) (artifact|plugin)"
        r"|Cannot access \S+ .* in offline mode|curl error \d+ while downloading|Could not (GET|HEAD) 'http",
        "A package registry could not be reached ({}). Only `setup` has a network, so it must download everything, "
        "and a private mirror must be in `grants.hosts` of config.toml.",
    ),
)


def probable_causes(printed: str, empty_submodules: Sequence[str]) -> Iterator[str]:
    """Each cause with its remedy. The code under test can print anything, so no verdict depends on these."""
    lines = [line[:2000].strip() for line in printed.splitlines()]
    for server in _expected_servers(lines):
        yield (
            f"The tests expect a {server} server, and the sandbox has none. Start one with `[services.NAME]` in "
            "idkmesh.toml, or grant the port of your own under `[repositories]` in config.toml."
        )
    causes = [
        cause.format(f'"{line[:_MAX_QUOTE]}"')
        for sign, cause in _SIGNS
        if (line := next(filter(re.compile(sign).search, lines), None))
    ]
    yield from causes
    named = [path for path in empty_submodules if path.rpartition("/")[2] in printed]
    if paths := named or ([] if causes else empty_submodules):
        listed = ", ".join(path[:_MAX_QUOTE] for path in paths[:_SUBMODULES_NAMED])
        subject = f"The submodule {listed} is" if len(paths) == 1 else f"The submodules {listed} are"
        doubt = "" if named else ", which may be the cause"
        yield f"{subject} empty{doubt}. Run `git submodule update --init --recursive`, and then `idkmesh check`."


def _expected_servers(lines: list[str]) -> list[str]:
    by_error = (name for name, sign in _SERVERS.items() if any(map(re.compile(sign).search, lines)))
    numbers = (number for line in filter(_REFUSED.search, lines) for number in re.findall(r"\d+", line))
    return list(dict.fromkeys([*by_error, *(_PORTS[number] for number in numbers if number in _PORTS)]))
