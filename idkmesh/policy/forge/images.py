"""Finding the images that a reader of an issue sees."""

from collections.abc import Iterable
from html.parser import HTMLParser

from markdown_it import MarkdownIt

from idkmesh.policy.forge.text import visible


class _Images(HTMLParser):
    """Collects the address of each `img` element."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "img" and (address := next((value for name, value in attrs if name == "src"), None)):
            self.found.append(address.strip())


def images_in(texts: Iterable[str]) -> list[str]:
    """The addresses of the images in these Markdown texts, in order. Code and HTML comments show no image."""
    found = []
    for text in texts:
        if "![" in text or "<img" in text.lower():
            images = _Images()
            images.feed(MarkdownIt().render(visible(text)))
            found += images.found
    return list(dict.fromkeys(found))
