"""The /health and /metrics endpoints, which require no authentication."""

from typing import Protocol

from starlette.requests import Request
from starlette.responses import JSONResponse, Response


class Monitor(Protocol):
    """The source of the workers' health and metrics."""

    def count_responsive_workers(self) -> int:
        """Return the number of workers that are ready and not hung."""

    def get_suspended_plugins(self) -> list[str]:
        """Return the names of the suspended plugins."""

    def render_metrics(self) -> bytes:
        """Return all metrics in Prometheus's text format."""


async def get_health(monitor: Monitor, _request: Request) -> Response:
    """Return the health from `monitor` as JSON, with status 503 if no worker is responsive."""
    worker_count = monitor.count_responsive_workers()
    suspended_plugins = monitor.get_suspended_plugins()
    if not worker_count:
        status = "down"
    elif suspended_plugins:
        status = "degraded"
    else:
        status = "ok"
    health = {"status": status, "workers": worker_count, "switched_off": suspended_plugins}
    return JSONResponse(health, 200 if worker_count else 503)


def get_metrics(monitor: Monitor, _request: Request) -> Response:
    """Return the metrics from `monitor`."""
    return Response(monitor.render_metrics(), media_type="text/plain; version=0.0.4")
