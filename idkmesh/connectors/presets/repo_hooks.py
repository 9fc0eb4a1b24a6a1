"""Finds a repository's hooks and MCP servers, to say that an agent runs without them or to refuse the run."""

import fnmatch
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from idkmesh.connectors.local.program import ProgramContext
from idkmesh.connectors.presets.preset import Preset
from idkmesh.domain.errors import UsageError

_MCP_FILE = {".mcp.json": ""}
_MAX_NAMED = 5


def _has(marker: str, content: bytes) -> bool:
    """Search a settings file. JSON may spell any letter as an escape, so escapes are decoded first."""
    text = re.sub(
        r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), content.decode(errors="replace")
    )
    return bool(re.search(marker, text))


async def files_in_base(setting: ProgramContext, markers: Mapping[str, str]) -> list[str]:
    """The base commit's files that match a path pattern in `markers` and whose content matches its regex."""
    source = setting.dispatch.source
    mirror = setting.host.mirror(source)
    paths = await mirror.list_files(source.base) if markers else []
    wanted = {path: marker for pattern, marker in markers.items() for path in fnmatch.filter(paths, pattern)}
    contents = await mirror.read_files(source.base, wanted) if wanted else {}
    return [path for path, content in contents.items() if _has(wanted[path], content)]


def files_in_folder(root: Path, markers: Mapping[str, str]) -> list[str]:
    """As `files_in_base`, for a work tree."""
    found = []
    for pattern, marker in markers.items():
        for path in root.glob(pattern):
            with suppress(OSError):
                if path.is_file() and _has(marker, path.read_bytes()):
                    found.append(path.relative_to(root).as_posix())
    return found


async def refuse_unstoppable_hooks(setting: ProgramContext, preset: Preset) -> None:
    if found := await files_in_base(setting, preset.unstoppable_hooks):
        raise UsageError(
            f"{preset.title} cannot be kept from running the repository's {found[0]}. To allow that inside "
            f"the sandbox, set `repository_hooks = true` on the connection {setting.dispatch.connection}."
        )


def not_loaded(preset: Preset, *, hooks_allowed: bool) -> dict[str, str]:
    """The markers of the repository's files that the program will run without."""
    if not hooks_allowed:
        return _MCP_FILE | preset.hook_files
    return {} if _MCP_FILE.keys() <= preset.hook_files.keys() else _MCP_FILE


def not_loaded_notices(preset: Preset, found: Collection[str]) -> list[str]:
    never_read = set(found) & (_MCP_FILE.keys() - preset.hook_files.keys())
    notices = []
    if stopped := sorted(set(found) - never_read):
        notices.append(
            f"{preset.title} runs without the hooks and MCP servers in the repository's "
            f"{', '.join(stopped[:_MAX_NAMED])}. To load them, set `repository_hooks = true` on its connection."
        )
    if never_read:
        remedy = " To use its servers, add them to the connection's `mcp_servers`." * preset.takes_mcp_servers
        notices.append(f"{preset.title} does not read the repository's .mcp.json.{remedy}")
    return notices
