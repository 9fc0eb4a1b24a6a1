"""Passes a repository's instruction files on to an agent."""

from collections.abc import Collection

from idkmesh.connectors.local.program import ProgramContext
from idkmesh.domain.evidence import clipped
from idkmesh.store.config import read_text
from idkmesh.util.files import expanded

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
MAX_INSTRUCTION_BYTES = 64 * 1024


def personal_instructions(path: str) -> str:
    return read_text(expanded(path), MAX_INSTRUCTION_BYTES)


async def repo_instructions(
    setting: ProgramContext, read_by_itself: Collection[str], personal: str | None
) -> str:
    """The run's instruction, followed by the instruction files that the program would not read by itself."""
    source = setting.dispatch.source
    names = {*INSTRUCTION_FILES, *read_by_itself}
    found = await setting.host.mirror(source).read_files(source.base, sorted(names))
    texts = {name: content.decode("utf-8-sig", errors="replace").strip() for name, content in found.items()}
    # Include each text only once. One of AGENTS.md and CLAUDE.md is often a symlink to the other, a copy of it, or
    # just an `@` import of it.
    points_to = {name: text.removeprefix("@").removeprefix("./") for name, text in texts.items()}
    seen = {texts.get(points_to[name], texts[name]) for name in read_by_itself if name in texts}
    sections = {}
    for name, text in texts.items():
        if text and text not in seen and points_to[name] not in names:
            seen.add(text)
            sections[f"The repository's instructions for agents ({name})"] = clipped(
                text, MAX_INSTRUCTION_BYTES
            )
    if personal:
        sections["The operator's standing instructions"] = personal_instructions(personal)
    return setting.instruction + "".join(f"\n# {title}\n\n{text}\n" for title, text in sections.items())
