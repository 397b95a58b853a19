"""Run the application under uvicorn, in a process that handles its own signals and logging."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from bayesfilter.installation import Installation
from bayesfilter.web.app import build_app
from bayesfilter.web.monitoring import Monitor

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class _Server(uvicorn.Server):
    """A server that installs no signal handlers."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


@asynccontextmanager
async def serve_http(installation: Installation, monitor: Monitor, sockets: list[socket.socket]) -> AsyncIterator[None]:
    """Serve the application for `installation` and `monitor` on the listening `sockets` until the context exits."""
    logging.getLogger("uvicorn.error").disabled = True  # the app logs its own failures
    config = uvicorn.Config(
        build_app(installation, monitor),
        access_log=False,  # a digest link's URL contains its token
        log_config=None,
        lifespan="off",
        ws="none",
        server_header=False,
        headers=list(_SECURITY_HEADERS.items()),
        timeout_graceful_shutdown=10,
    )
    server = _Server(config)
    server_task = asyncio.create_task(server.serve(sockets))
    try:
        yield
    finally:
        server.should_exit = True
        await server_task
