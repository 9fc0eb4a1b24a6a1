"""The Control Tower: server-rendered pages for reviewers and maintainers."""

from fastapi import FastAPI

from idkmesh.web.tower import (
    combine,
    connections,
    delegation,
    diff_routes,
    lists,
    new_task,
    outcomes,
    sign_in,
)
from idkmesh.web.tower.base import SESSION_ROOT

_PAGES = (sign_in, lists, delegation, diff_routes, new_task, combine, connections, outcomes)
ROUTERS = tuple(each.router for each in _PAGES)


def add_pages(app: FastAPI) -> None:
    app.state.probes = {}  # The last probe of each connection, which every visitor sees.
    app.include_router(sign_in.public_router)
    for router in ROUTERS:
        app.include_router(router, prefix=SESSION_ROOT)
    # Serve each page without the session's secret path prefix too. There it answers 401, with a script that
    # redirects to the same page in the browser's session, if it has one.
    for router in ROUTERS:
        app.include_router(router)
