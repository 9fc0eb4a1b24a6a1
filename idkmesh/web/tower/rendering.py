"""Templates. Every value is escaped, and characters that would reorder or hide text are spelled out."""

import hashlib
from base64 import b64encode
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from idkmesh.domain.evidence import counted
from idkmesh.domain.text import dollars, escape_controls, format_duration
from idkmesh.presentation.choices import need_of
from idkmesh.presentation.messages import delivery_of
from idkmesh.presentation.outcome_tables import figure, heading
from idkmesh.presentation.repositories import short_names
from idkmesh.service.auth.authorized_actions import PREVIEWERS
from idkmesh.service.delegations.inbox import inbox
from idkmesh.store.summaries import repositories
from idkmesh.web.authentication import AuthenticatedRequest
from idkmesh.web.tower.code_text import revealed
from idkmesh.web.tower.prose import prose, quoted

ASSETS = {
    "base.css": "text/css",
    "pages.css": "text/css",
    "diff.css": "text/css",
    "tower.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


@cache
def asset(name: str) -> bytes:
    """A static file. tower.js is every file of the folder `scripts`, joined so that a page makes one request."""
    folder = files(__package__) / "static"
    if name != "tower.js":
        return (folder / name).read_bytes()
    scripts = sorted((folder / "scripts").iterdir(), key=lambda file: (file.name != "common.js", file.name))
    return b"\n".join(file.read_bytes() for file in scripts if file.name.endswith(".js"))


@cache
def _sha256(name: str) -> bytes:
    return hashlib.sha256(asset(name)).digest()


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return escape_controls(value)
    return "" if value is None else value


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "age": lambda moment: format_duration(max((datetime.now(UTC) - moment).total_seconds(), 0)),
    "counted": counted,
    "figure": figure,
    "heading": heading,
    "money": dollars,
    "prose": prose,
    "quoted": quoted,
    "revealed": revealed,
    "span": format_duration,
    "thousands": "{:,}".format,
    "words": lambda code: code.replace("_", " "),
}
_TEMPLATES.globals |= {
    "asset_url": lambda name: f"/static/{name}?v={_sha256(name).hex()[:12]}",
    "delivery_of": delivery_of,
    "need_of": need_of,
}


def _content_policy(*, script: str = "'self'", style: str = "'self'") -> str:
    return (
        f"default-src 'none'; script-src {script}; style-src {style}; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )


def _hash_source(name: str) -> str:
    return f"'sha256-{b64encode(_sha256(name)).decode()}'"


def page(visit: AuthenticatedRequest, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    """Render a page. Its links must start with `root`, the path of the browser's session."""
    shared = {
        "caller": visit.caller,
        "may_propose": visit.caller.may(*PREVIEWERS),
        "url": visit.request.url,
        "root": visit.request.state.root,
        "repository_names": short_names(repositories(visit.installation.ledger.database, visit.caller.scope)),
        "waiting_for_me": inbox(visit.installation.ledger, visit.caller, limit=0).mine,
    }
    html = _TEMPLATES.get_template(template).render(shared | values)
    return HTMLResponse(html, status, {"Content-Security-Policy": _content_policy()})


def notice_page(
    status: int, title: str, detail: str, root: str = "", *, name: str = "", resumes: bool = False
) -> HTMLResponse:
    """A page for an error or for signing in. `name` is whose link or session it was, if that is known.

    The style and script are inline, because static files are served only after sign-in.
    """
    style, script = (Markup(asset(file).decode()) for file in ("base.css", "resume.js"))
    html = _TEMPLATES.get_template("notice.html").render(
        status=status,
        title=title,
        detail=detail,
        root=root,
        name=name,
        style=style,
        script=script if resumes else None,
    )
    policy = _content_policy(script=_hash_source("resume.js"), style=_hash_source("base.css"))
    return HTMLResponse(html, status, {"Content-Security-Policy": policy})
