"""The files that people upload to a GitLab project. The website needs a browser's session, so the API serves them."""

import re
from urllib.parse import quote, unquote


def upload_path(address: str, web_url: str) -> str | None:
    """The path under the project's API of the upload at `address`, or None if that is not an upload on this GitLab.

    In Markdown, GitLab writes `/uploads/SECRET/NAME`. A copied link also has the website and the project before that.
    """
    start = rf"(?:{re.escape(web_url)})?(?:/[\w.-]+)*"
    found = re.fullmatch(
        rf"{start}/uploads/([0-9a-f]{{32}})/([^/?#]+)(?:[?#].*)?", address[:2000], re.I | re.A
    )
    if not found or not (name := unquote(found[2])).strip(".") or "/" in name or "\\" in name:
        return None
    return f"uploads/{found[1]}/{quote(name, safe='')}"
