"""Access control: the sign-in endpoints, and the wrappers that authorize requests to pages and the API.

Wrapped handlers run in threads, since they block on the database.
"""

import json
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from bayesfilter.errors import BayesfilterError
from bayesfilter.installation import Installation
from bayesfilter.log import get_logger
from bayesfilter.users import normalize_mailbox
from bayesfilter.web.authentication import OPERATOR_SESSION_SECONDS, Authenticator, Session, is_same_secret
from bayesfilter.web.digest import MIN_LINK_INTERVAL_SECONDS, handle_link_request
from bayesfilter.web.rendering import Notice, render_template
from bayesfilter.web.requests import BodyReader, RequestContext, get_path_and_query, parse_form, sanitize_return_path

Endpoint = Callable[[Request], Awaitable[Response]]

_SESSION_COOKIE = "bayesfilter"
# Outlives the session, so that a recipient whose link has expired is offered a new link, not the password form.
_RECIPIENT_COOKIE = "bayesfilter-recipient"
_RECIPIENT_COOKIE_SECONDS = 365 * 86400
_MAX_PENDING_LINKS = 20
_MAX_FORM_BYTES = 64 * 1024
_API_SESSION = Session(mailbox=None, expires_at=0, csrf_token="")


class AccessControl:
    """Signs users in, and wraps handlers in endpoints that authorize each request."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._body_reader = BodyReader(installation.settings.client_timeout)
        self._authenticator = Authenticator(installation)
        self._link_executor = ThreadPoolExecutor(1)
        self._pending_link_mailboxes: set[str] = set()

    def wrap_page(self, handler: Callable[[RequestContext], Response], *, allows_recipients: bool = False) -> Endpoint:
        """Return an endpoint that calls `handler` for the operator and, if `allows_recipients`, for recipients.

        A POST must come from the console's own origin and carry the session's CSRF token.
        """

        async def handle_request(request: Request) -> Response:
            token = request.cookies.get(_SESSION_COOKIE, "")
            session = await run_in_threadpool(self._authenticator.verify_token, token)
            if session is None:
                if allows_recipients and _RECIPIENT_COOKIE in request.cookies:
                    return _render_link_page("Your link has expired or was revoked.")
                return self._render_sign_in_page("", get_path_and_query(request) if request.method == "GET" else "/")
            request.state.session = session  # for render_error
            if not (session.is_operator or allows_recipients):
                raise HTTPException(403, "This page is for the postmaster.")
            max_bytes = self._installation.settings.max_message_size if session.is_operator else _MAX_FORM_BYTES
            async with self._body_reader.read(request, max_bytes) as body:
                form = await run_in_threadpool(parse_form, body)
                if request.method == "POST":
                    _reject_cross_site_request(request)
                    if not is_same_secret(form.get("csrf", ""), session.csrf_token):
                        raise HTTPException(403, "This form is out of date. Go back, reload the page and try again.")
                context = RequestContext(request, self._installation, self._authenticator, session, b"", form)
                return await run_in_threadpool(handler, context)

        return handle_request

    def wrap_api(self, handler: Callable[[RequestContext], Any]) -> Endpoint:
        """Return an endpoint that requires http_password as a bearer token, and sends `handler`'s result as JSON."""

        async def handle_request(request: Request) -> Response:
            if not await self._has_valid_bearer_token(request):
                raise HTTPException(
                    401, "send `Authorization: Bearer` and http_password", {"WWW-Authenticate": "Bearer"}
                )
            async with self._body_reader.read(request, self._installation.settings.max_message_size) as body:
                context = RequestContext(
                    request, self._installation, self._authenticator, _API_SESSION, body, parse_form(b"")
                )
                result = await run_in_threadpool(handler, context)
            return Response(json.dumps(result), media_type="application/json")

        return handle_request

    async def sign_in_with_password(self, request: Request) -> Response:
        """Return the sign-in form or, if `request` posts the correct password, start an operator's session."""
        if request.method != "POST":
            return self._render_sign_in_page("", "/")
        form = await self._read_anonymous_form(request)
        return_path = sanitize_return_path(form.get("back", ""), "/")
        client_host = _get_client_host(request)
        if not await self._authenticator.verify_password(form.get("password", ""), client_host):
            get_logger().warning("sign_in_failed", client=client_host)
            return self._render_sign_in_page("Incorrect password.", return_path)
        token = await run_in_threadpool(self._authenticator.issue_token, None, OPERATOR_SESSION_SECONDS)
        response = self._redirect_with_session(token, OPERATOR_SESSION_SECONDS, return_path)
        response.delete_cookie(_RECIPIENT_COOKIE)
        return response

    def sign_in_with_link(self, request: Request) -> Response:
        """Start a recipient's session from the ?pass= token of `request`, or offer a new link if it is invalid."""
        token = request.query_params.get("pass", "")
        session = self._authenticator.verify_token(token)
        if session is None or session.is_operator:
            return _render_link_page("This link has expired, was revoked, or is incomplete.")
        response = self._redirect_with_session(token, session.expires_at - time.time(), "/quarantine")
        response.set_cookie(_RECIPIENT_COOKIE, "yes", _RECIPIENT_COOKIE_SECONDS, httponly=True, samesite="lax")
        return response

    async def request_link(self, request: Request) -> Response:
        """Return the form for a new link or, if `request` posts an address, send the link in the background.

        Neither the response nor its timing reveals whether the address has quarantined mail.
        """
        if request.method != "POST":
            return _render_link_page("", 200)
        form = await self._read_anonymous_form(request)
        mailbox = normalize_mailbox(form.get("address", ""))
        pending_mailboxes = self._pending_link_mailboxes
        if mailbox and mailbox not in pending_mailboxes and len(pending_mailboxes) < _MAX_PENDING_LINKS:
            pending_mailboxes.add(mailbox)
            self._link_executor.submit(self._send_link, mailbox)
        return _render_link_page("If that address has quarantined mail, a new link is on its way there.", 200)

    def _send_link(self, mailbox: str) -> None:
        try:
            handle_link_request(self._installation, mailbox)
        except BayesfilterError as error:
            get_logger().warning("link_not_sent", recipient=mailbox, problem=str(error))
        finally:
            self._pending_link_mailboxes.discard(mailbox)

    async def _has_valid_bearer_token(self, request: Request) -> bool:
        scheme, _, token = _decode_header(request.headers.get("authorization", "")).partition(" ")
        if scheme.lower() != "bearer":
            return False
        return await self._authenticator.verify_password(token.strip(), _get_client_host(request))

    async def _read_anonymous_form(self, request: Request) -> Mapping[str, str]:
        _reject_cross_site_request(request)
        async with self._body_reader.read(request, _MAX_FORM_BYTES) as body:
            return parse_form(body)

    def _render_sign_in_page(self, error_text: str, return_path: str) -> Response:
        notice = Notice([error_text] if error_text else [], is_error=True)
        has_password = bool(self._installation.settings.http_password)
        return render_template("sign-in", None, 401, notice=notice, has_password=has_password, return_path=return_path)

    def _redirect_with_session(self, token: str, lifetime_seconds: float, path: str) -> Response:
        response = RedirectResponse(path, 303)
        is_https = (self._installation.settings.console_url or "").startswith("https:")
        response.set_cookie(
            _SESSION_COOKIE, token, int(lifetime_seconds), secure=is_https, httponly=True, samesite="lax"
        )
        return response


def sign_out(context: RequestContext) -> Response:
    """Revoke the session in `context`, and redirect to the start page."""
    context.authenticator.sign_out(context.session)
    response = RedirectResponse("/", 303)
    response.delete_cookie(_SESSION_COOKIE)
    return response


def _get_client_host(request: Request) -> str:
    return request.client.host if request.client else ""


def _decode_header(value: str) -> str:
    """Decode `value` as UTF-8 if possible. Starlette decodes headers as Latin-1, but curl sends the typed bytes."""
    with suppress(UnicodeError):
        return value.encode("latin-1").decode()
    return value


def _render_link_page(notice_text: str, status: int = 401) -> Response:
    notice = Notice([notice_text] if notice_text else [])
    return render_template(
        "request-link", None, status, notice=notice, interval_minutes=MIN_LINK_INTERVAL_SECONDS // 60
    )


def _reject_cross_site_request(request: Request) -> None:
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise HTTPException(403, "This form was sent from another site.")
