"""Render templates. Content from mail is always escaped: its HTML is never rendered, and nothing remote is loaded.

A form's result reaches the next page in a cookie (Post/Redirect/Get), so a reload repeats neither action nor notice.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

from itsdangerous import BadData
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, RedirectResponse, Response

from bayesfilter.log import escape_unprintable
from bayesfilter.users import normalize_mailbox
from bayesfilter.web.authentication import Session
from bayesfilter.web.requests import RequestContext, get_path_and_query, sanitize_return_path

PAGE_SIZE = 50
_MAX_PAGE_NUMBER = 10**7
_NOTICE_COOKIE = "bayesfilter-notice"
_NOTICE_COOKIE_SECONDS = 60
_MAX_COOKIE_BYTES = 3500
_MAX_NOTICE_LINES = 10
_MAX_NOTICE_LINE_CHARS = 300

_templates = Environment(
    loader=PackageLoader("bayesfilter.web"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_templates.filters.update(
    escape_unprintable=escape_unprintable,
    normalize_mailbox=normalize_mailbox,
    format_count="{:,}".format,
    format_time=lambda timestamp: time.strftime("%d %b %H:%M", time.localtime(timestamp)),
    format_percent=lambda probability: f"{min(max(100 * probability, 0.01), 99.99):.2f}%",
    format_signed=lambda value: f"{value:+.2f}".replace("-", "−"),
)


class Notice(NamedTuple):
    """The result of a form, shown on the next page. Its cookie holds these fields as a list, in this order."""

    lines: Sequence[str] = ()
    is_error: bool = False
    undo_batch_id: str = ""
    """The batch that the form moved to the trash, if any."""


class Pagination(NamedTuple):
    """The position of the current page in a list."""

    page_number: int
    total_count: int
    query: str
    """The query string without `page`."""

    @classmethod
    def from_request(cls, context: RequestContext, total_count: int) -> Self:
        """Return the ?page= of `context` in a list of `total_count` items, limited to the last page."""
        page_count = (total_count + PAGE_SIZE - 1) // PAGE_SIZE
        requested_page = context.get_int_parameter("page", default=1, maximum=_MAX_PAGE_NUMBER)
        other_parameters = {name: value for name, value in context.request.query_params.items() if name != "page"}
        return cls(max(1, min(requested_page, page_count)), total_count, urlencode(other_parameters))

    @property
    def offset(self) -> int:
        """The index of the page's first item."""
        return (self.page_number - 1) * PAGE_SIZE

    @property
    def end_offset(self) -> int:
        """The index after the page's last item."""
        return min(self.total_count, self.offset + PAGE_SIZE)


def render_template(template_name: str, session: Session | None, status: int = 200, **values: Any) -> Response:
    """Return `template_name`.html rendered with `values` for `session`, with the HTTP `status`."""
    defaults = {"template_name": template_name, "session": session, "notice": Notice()}
    html = _templates.get_template(f"{template_name}.html").render(defaults | values)
    return HTMLResponse(html.encode(errors="replace"), status)


def render_page(context: RequestContext, template_name: str, **values: Any) -> Response:
    """Return `template_name` rendered with `values` for the session in `context`, and consume its pending notice."""
    notice_cookie = context.request.cookies.get(_NOTICE_COOKIE)
    if notice_cookie:
        with suppress(BadData):
            signer = context.authenticator.create_notice_signer(context.session)
            values.setdefault("notice", Notice(*signer.loads(notice_cookie)))
    current_path = get_path_and_query(context.request)
    response = render_template(template_name, context.session, current_path=current_path, **values)
    if notice_cookie:
        response.delete_cookie(_NOTICE_COOKIE)
    return response


def redirect_back(context: RequestContext, default_path: str, notice: Notice) -> Response:
    """Return a redirect to the form's `back` path in `context`, or to `default_path`, with `notice` in a cookie."""
    signer = context.authenticator.create_notice_signer(context.session)
    lines = [escape_unprintable(line)[:_MAX_NOTICE_LINE_CHARS] for line in notice.lines[:_MAX_NOTICE_LINES]]
    notice_cookie = signer.dumps(notice._replace(lines=lines))
    while len(notice_cookie) > _MAX_COOKIE_BYTES:
        lines.pop()
        notice_cookie = signer.dumps(notice._replace(lines=lines))
    response = RedirectResponse(sanitize_return_path(context.form.get("back", ""), default_path), 303)
    response.set_cookie(_NOTICE_COOKIE, notice_cookie, _NOTICE_COOKIE_SECONDS, httponly=True, samesite="lax")
    return response
