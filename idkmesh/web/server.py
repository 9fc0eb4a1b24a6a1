"""Serving the HTTP application inside a worker process."""

import socket
from collections.abc import Generator
from contextlib import contextmanager

import uvicorn

from idkmesh.store.home import Home
from idkmesh.web.app import create_app


class _EmbeddedServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Install no signal handlers: the worker that owns this process has its own."""
        yield


async def serve(home: Home, descriptor: int) -> None:
    config = uvicorn.Config(create_app(home), log_config=None, access_log=False, server_header=False)
    await _EmbeddedServer(config).serve([socket.socket(fileno=descriptor)])
