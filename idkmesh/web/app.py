"""The one HTTP application."""

from fastapi import FastAPI

from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from idkmesh.web import api, tower
from idkmesh.web.problems import answer_errors_as_problems
from idkmesh.web.tower.base import no_such_page
from idkmesh.web.webhooks import webhook_router
from idkmesh.web.workers import worker_router


def create_app(home: Home) -> FastAPI:
    """Serve the app with lifespan events on, since they start the task that expires remote workers' leases."""
    # FastAPI's documentation pages load their scripts from another host.
    app = FastAPI(title="idkmesh", version="1", docs_url=None, redoc_url=None, openapi_url=None)
    app.state.installation = Installation(home)
    answer_errors_as_problems(app, no_such_page)
    app.include_router(worker_router(home))
    app.include_router(webhook_router(home))
    for router in api.ROUTERS:
        app.include_router(router)
    tower.add_pages(app)
    return app
