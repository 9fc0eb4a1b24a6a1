"""The Control Tower: server-rendered pages for reviewers and maintainers."""

from fastapi import FastAPI

from idkmesh.web.tower import connections, delegation, lists, new_task, outcomes, sign_in
from idkmesh.web.tower.base import SESSION_ROOT

_PAGES = (sign_in, lists, delegation, new_task, connections, outcomes)
ROUTERS = tuple(each.router for each in _PAGES)


def add_pages(app: FastAPI) -> None:
    app.include_router(sign_in.public_router)
    for router in ROUTERS:
        app.include_router(router, prefix=SESSION_ROOT)
    # Without a session's path, each page answers 401, with a script that goes on to the browser's session.
    for router in ROUTERS:
        app.include_router(router)
