"""The operator's page for sending links, and for revoking links and sessions."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from bayesfilter.users import normalize_mailbox
from bayesfilter.web.digest import send_link
from bayesfilter.web.rendering import Notice, redirect_back, render_page
from bayesfilter.web.requests import RequestContext


def handle_access_form(context: RequestContext) -> Response:
    """Return the form or, for a POST, apply the action in `context` and redirect. Raises 400 if it is incomplete."""
    if context.request.method != "POST":
        return render_page(context, "access")
    action = context.form.get("action")
    mailbox = normalize_mailbox(context.form.get("address", ""))
    if action == "revoke-all":
        context.authenticator.revoke(None)
        notice = Notice()
    elif action not in ("revoke", "send") or not mailbox:
        raise HTTPException(400, "Name a recipient.")
    elif action == "revoke":
        context.authenticator.revoke(mailbox)
        notice = Notice([f"The links and sessions of {mailbox} are revoked."])
    elif error_text := send_link(context.installation, mailbox):
        notice = Notice([f"Not sent: {error_text}."], is_error=True)
    else:
        notice = Notice([f"A link was sent to {mailbox}."])
    return redirect_back(context, "/access", notice)
