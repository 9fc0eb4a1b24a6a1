"""Checks that the docs match the code. Run this file as a script to redraw the state diagrams."""

import re
from pathlib import Path

import pytest

from idkmesh.cli.main import COMMANDS
from idkmesh.domain.states import DELEGATION_TRANSITIONS, RUN_TRANSITIONS

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "delegations.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def with_diagrams(text):
    for name, table in (("delegation", DELEGATION_TRANSITIONS), ("run", RUN_TRANSITIONS)):
        arrows = "".join(
            f"  {origin} --> {target}\n" for origin, targets in table.items() for target in targets
        )
        diagram = f"<!-- {name} states -->\n```mermaid\nstateDiagram-v2\n{arrows}```\n<!-- end -->"
        text = re.sub(f"<!-- {name} states -->.*?<!-- end -->", diagram, text, flags=re.S)
    return text


def test_the_state_diagrams_match_the_transition_tables():
    assert PAGE.read_text() == with_diagrams(PAGE.read_text())


def test_every_command_and_page_is_listed():
    commands, readme = (ROOT / "docs" / "commands.md").read_text(), PAGES[0].read_text()
    assert [name for name in COMMANDS if f"`{name}" not in commands] == []
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("name", ["architecture.md", "development.md"])
def test_every_path_in_the_developer_pages_exists(name):
    spans = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / name).read_text())
    paths = [span for span in spans if re.fullmatch(r"[\w.-]+/[\w./-]*|\w+\.py", span)]
    assert paths
    assert [
        path for path in paths if not ((ROOT / path).exists() or (ROOT / "idkmesh" / path).exists())
    ] == []


def test_every_class_in_the_glossary_exists():
    glossary = (
        (ROOT / "docs" / "architecture.md").read_text().partition("## Glossary")[2].partition("\n## ")[0]
    )
    source = "".join(file.read_text() for file in (ROOT / "idkmesh").rglob("*.py"))
    named = set(re.findall(r"`([A-Z][a-z]\w+)", glossary))
    assert named
    assert named - set(re.findall(r"^class (\w+)", source, re.M)) == set()


if __name__ == "__main__":
    PAGE.write_text(with_diagrams(PAGE.read_text()))
