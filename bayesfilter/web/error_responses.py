"""Convert exceptions to HTTP responses: JSON under /api/, and the error page elsewhere."""

import json

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from bayesfilter.errors import BayesfilterError, InputError, UsageError
from bayesfilter.log import get_logger
from bayesfilter.web.authentication import Session, TooManyFailuresError
from bayesfilter.web.rendering import render_template

_GENERIC_ERROR_TEXT = "The request failed. Try again later."


def render_error(request: Request, error: Exception) -> Response:
    """Return the response to `request` for `error`. Server errors are logged; only the operator sees their cause."""
    session: Session | None = getattr(request.state, "session", None)
    is_api = request.url.path.startswith("/api/")
    headers = None
    if isinstance(error, HTTPException):
        status, text, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, TooManyFailuresError):
        status, text = 429, "Too many wrong passwords. Wait a minute."
    elif isinstance(error, InputError):
        status, text = 404, str(error)
    elif isinstance(error, UsageError):
        status, text = 400, str(error)
    elif isinstance(error, BayesfilterError):
        get_logger().error("http_failed", problem=str(error), exc_info=False)
        is_operator = is_api or (session is not None and session.is_operator)
        status, text = 503, str(error) if is_operator else _GENERIC_ERROR_TEXT
    else:
        get_logger().error("http_failed", problem=str(error), exc_info=error)
        status, text = 500, _GENERIC_ERROR_TEXT
    if is_api:
        return Response(json.dumps({"error": text}), status, headers, "application/json")
    return render_template("error", session, status, text=text)
