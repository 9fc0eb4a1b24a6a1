"""Turning an issue's own images into attachments. They are stored at dispatch, so a later change has no effect."""

import time
from collections.abc import Iterable

from idkmesh.connectors.forge.downloads import NotDownloaded
from idkmesh.connectors.forge.protocol import Forge
from idkmesh.domain.attachments import (
    MAX_ATTACHMENTS,
    MAX_IMAGE_BYTES,
    MAX_TOTAL_BYTES,
    Attachment,
    MissingImage,
    media_type_of,
)
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.model import digest_of
from idkmesh.domain.text import one_line
from idkmesh.domain.work import WorkUnit
from idkmesh.policy.forge.images import images_in

# No download starts after this time, because the repository's other issues wait meanwhile.
_SECONDS = 60


async def with_images(forge: Forge, work: WorkUnit, texts: Iterable[str]) -> WorkUnit:
    """The task with the images of `texts` attached, and with the reason for each image that is left out."""
    artifacts, deadline = forge.host.artifacts, time.monotonic() + _SECONDS
    attached, missing = list(work.attachments), []
    room = MAX_TOTAL_BYTES - sum(artifacts.size(each.digest) for each in attached)
    for number, address in enumerate(images_in(texts), 1):
        # Leave out the query, which can hold a signature that lets anyone read the file.
        shown = one_line(address.partition("?")[0], 300)
        try:
            if not (url := forge.upload_url(address)):
                raise NotDownloaded(f"it was not uploaded to {forge.driver.title}")
            if len(attached) >= MAX_ATTACHMENTS:
                raise NotDownloaded(f"a task takes at most {MAX_ATTACHMENTS} attachments")
            if time.monotonic() > deadline:
                raise NotDownloaded("the earlier images took too long")
            content = await forge.download_upload(url, MAX_IMAGE_BYTES)
            kind = media_type_of(content)
            name = f"issue-image-{number}.{kind.partition('/')[2]}"
            image = Attachment(name=name, digest=digest_of(content), media_type=kind, url=shown)
            if not image.is_image:
                raise NotDownloaded("it is not a PNG, JPEG, GIF or WebP file")
            if len(content) > room:
                raise NotDownloaded(f"a task's attachments may have {MAX_TOTAL_BYTES // 1024**2} MiB in all")
        except IdkmeshError as error:
            why = str(error) if isinstance(error, NotDownloaded) else f"the download failed ({error.code})"
            missing.append(MissingImage(url=shown, why=why))
            continue
        artifacts.put(content)
        attached.append(image)
        room -= len(content)
    if rest := missing[MAX_ATTACHMENTS:]:
        missing[MAX_ATTACHMENTS:] = [MissingImage(url=f"{len(rest)} more", why="there are too many to list")]
    return work.model_copy(update={"attachments": tuple(attached), "missing_images": tuple(missing)})
