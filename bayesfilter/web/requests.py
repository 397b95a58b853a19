"""Read and parse HTTP requests, within size and time limits. Violations raise HTTPException."""

import asyncio
import io
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote

from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import Request

from bayesfilter.installation import Installation
from bayesfilter.web.authentication import Authenticator, Session

_LOCAL_PATH = re.compile(r"/(?:\w[\w/-]*)?(?:\?[!-~]*)?", re.ASCII)
_MAX_FORM_FIELDS = 1000
_MAX_SMALL_BODY_BYTES = 256 * 1024


@dataclass
class RequestContext:
    """An authorized request that has been read completely: into `body` for the API, and into `form` for a page."""

    request: Request
    installation: Installation
    authenticator: Authenticator
    session: Session
    body: bytes
    form: ImmutableMultiDict[str, str]

    def get_parameter(self, name: str) -> str:
        """Return the query parameter `name`, or "" if it is absent."""
        return self.request.query_params.get(name, "")

    def get_int_parameter(self, name: str, *, default: int, maximum: int) -> int:
        """Return the query parameter `name`, or `default`. Raises 400 unless it is an integer from 0 to `maximum`."""
        text = self.get_parameter(name) or str(default)
        if not (text.isdecimal() and len(text) < 12 and int(text) <= maximum):
            raise HTTPException(400, f"{name} must be a whole number, {maximum} at most")
        return int(text)

    @property
    def path_id(self) -> str:
        """The `{id}` segment of the route."""
        return str(self.request.path_params["id"])


def get_path_and_query(request: Request) -> str:
    """Return the percent-encoded path of `request`, with its query string."""
    path = quote(request.scope["path"])
    query = request.scope["query_string"].decode("latin-1")
    return f"{path}?{query}" if query else path


def sanitize_return_path(path: str, default: str) -> str:
    """Return `path` if it is local to the console, otherwise `default`. This prevents open redirects."""
    return path if _LOCAL_PATH.fullmatch(path) else default


class BodyReader:
    """Reads request bodies. Only one large body is in memory at a time; the others wait unread."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._large_body_lock = asyncio.Lock()

    @asynccontextmanager
    async def read(self, request: Request, max_bytes: int) -> AsyncIterator[bytes]:
        """Yield the body of `request`. Raises 413 if it exceeds `max_bytes`, and 408 if a large body times out."""
        async with AsyncExitStack() as stack:
            body = io.BytesIO()
            has_lock = False
            try:
                async with asyncio.timeout(None) as deadline:
                    async for chunk in request.stream():
                        body.write(chunk)
                        if body.tell() > max_bytes:
                            raise HTTPException(413, f"The request is larger than {max_bytes} bytes.")
                        if body.tell() > _MAX_SMALL_BODY_BYTES and not has_lock:
                            await stack.enter_async_context(self._large_body_lock)
                            has_lock = True
                            deadline.reschedule(asyncio.get_running_loop().time() + self._timeout_seconds)
            except TimeoutError as error:
                raise HTTPException(408, "The request took longer than client_timeout.") from error
            yield body.getvalue()


def parse_form(body: bytes) -> ImmutableMultiDict[str, str]:
    """Return the fields of the URL-encoded form `body`. Raises 400 if there are too many."""
    try:
        return ImmutableMultiDict(parse_qsl(body.decode(errors="replace"), max_num_fields=_MAX_FORM_FIELDS))
    except ValueError as error:
        raise HTTPException(400, "The form has too many fields.") from error
