"""Files that a person gives the agent with a task, such as a screenshot or a log."""

import re

from pydantic import Field

from idkmesh.domain.model import Digest, Model

MAX_ATTACHMENTS = 20
MAX_TOTAL_BYTES = 20 * 1024**2
# Model providers refuse a larger image.
MAX_IMAGE_BYTES = 5 * 1024**2

# The image formats that models read, by the bytes that such a file starts with.
_IMAGES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


class Attachment(Model):
    """An attached file. Its content is in the artifact store."""

    name: str = Field(pattern=r"^[^/\x00-\x1f\x7f]*[^/.\x00-\x1f\x7f][^/\x00-\x1f\x7f]*$")
    digest: Digest
    media_type: str
    url: str | None = Field(default=None, description="Where an issue's own image was taken from.")

    @property
    def is_image(self) -> bool:
        return self.media_type in _IMAGES


class MissingImage(Model):
    """An image in an issue's text that could not be attached."""

    url: str
    why: str


def media_type_of(content: bytes) -> str:
    """An image's type, going by its content, since a file's name may be wrong."""
    return next((kind for kind, start in _IMAGES.items() if start.match(content)), "application/octet-stream")
