"""The images that people upload to GitHub: which addresses are GitHub's own, and how to download them."""

import html
import re
from contextlib import suppress

from idkmesh.connectors.forge.downloads import NotDownloaded, download
from idkmesh.connectors.github.client import Client
from idkmesh.domain.errors import IdkmeshError

_GUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_UPLOAD_PATH = rf"/(?:user-attachments/assets|[\w-]+/\w[\w.-]*/assets/\d+|storage/user/\d+/files)/{_GUID}"
_QUERY = r"(?:\?[!-~]*)?"
_DOT_COM_STORAGE = (
    "user-images.githubusercontent.com",
    "private-user-images.githubusercontent.com",
    "github-production-user-asset-6210df.s3.amazonaws.com",
)


def is_upload(url: str, web_url: str) -> bool:
    """Whether `url` is an upload on the website at `web_url`, or a file on one of that website's storage hosts."""
    scheme, _, host = web_url.partition("://")
    # Enterprise Server with subdomain isolation uses the first of these subdomains, and GHE.com the second.
    storage = _DOT_COM_STORAGE if host == "github.com" else (f"media.{host}", f"objects-origin.{host}")
    stored = rf"{scheme}://(?:{'|'.join(map(re.escape, storage))})/[\w./%-]+"
    return bool(re.fullmatch(rf"(?:{re.escape(web_url)}{_UPLOAD_PATH}|{stored}){_QUERY}", url, re.I | re.A))


async def download_upload(client: Client, web_url: str, repository: str, url: str, limit: int) -> bytes:
    def may_visit(address: str) -> bool:
        return is_upload(address, web_url)

    # The website is also git's host, which has the token anyway. A storage host never gets the token.
    is_on_website = url.lower().startswith(f"{web_url}/")
    credentials = {"Authorization": f"Bearer {await client.token()}"} if is_on_website else None
    try:
        return await download(url, may_visit, limit, credentials=credentials)
    except NotDownloaded as refusal:
        if refusal.status not in (401, 403, 404) or not (signed := await _signed(client, repository, url)):
            raise
        return await download(signed, may_visit, limit)


async def _signed(client: Client, repository: str, url: str) -> str | None:
    """A short-lived address that needs no token, which GitHub puts into rendered Markdown.

    In a private repository, the website refuses the tokens of Apps and fine-grained tokens.
    """
    with suppress(IdkmeshError):
        content = {"text": f"![]({url.partition('?')[0]})", "mode": "gfm", "context": repository}
        found = re.search(r'<img\b[^>]*?\ssrc="([^"]+)"', await client.text("POST", "/markdown", content))
        return html.unescape(found[1]) if found else None
    return None
