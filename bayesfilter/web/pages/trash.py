"""The trash pages, for the operator and for recipients."""

import time

from starlette.exceptions import HTTPException
from starlette.responses import Response

from bayesfilter.quarantine.actions import QuarantineService
from bayesfilter.store.quarantine.trash import TRASH_RETENTION_DAYS, TrashFilter
from bayesfilter.web.rendering import PAGE_SIZE, Notice, Pagination, redirect_back, render_page
from bayesfilter.web.requests import RequestContext
from bayesfilter.web.template_values import serialize_trashed


def list_messages(context: RequestContext) -> Response:
    """Return a page of the deleted messages that the session in `context` may restore."""
    store = context.installation.quarantine.trash
    trash_filter = _create_session_filter(context)
    rendered_at = time.time()
    pagination = Pagination.from_request(context, store.count(trash_filter))
    messages = [
        serialize_trashed(trashed) for trashed in store.list_newest_first(trash_filter, pagination.offset, PAGE_SIZE)
    ]
    return render_page(
        context,
        "trash",
        messages=messages,
        pagination=pagination,
        retention_days=TRASH_RETENTION_DAYS,
        rendered_at=rendered_at,
    )


def apply_action(context: RequestContext) -> Response:
    """Empty the trash, or restore the batch or the messages in the form of `context`, and redirect."""
    trash_filter = _create_session_filter(context)
    if context.form.get("action") == "empty":
        # Messages that were deleted after the page was rendered are kept.
        rendered_at = _parse_timestamp(context.form.get("before", ""))
        erased_count = context.installation.quarantine.trash.erase(trash_filter._replace(before=rendered_at))
        return redirect_back(context, "/bin", Notice([f"{erased_count} permanently erased."]))
    if batch_id := context.form.get("batch"):
        trash_filter = trash_filter._replace(batch=batch_id)
    else:
        trash_filter = trash_filter._replace(ids=context.form.getlist("id"))
    restored_count = QuarantineService(context.installation).restore(trash_filter)
    if restored_count:
        text = f"{restored_count} restored to the quarantine, and any training from the deletion undone."
    else:
        text = "That is not in the trash."
    return redirect_back(context, "/bin", Notice([text]))


def _create_session_filter(context: RequestContext) -> TrashFilter:
    """Limit a recipient to their own deletions, so that they cannot undo the operator's deletions or training."""
    return TrashFilter(actor=context.session.mailbox)


def _parse_timestamp(text: str) -> float:
    try:
        return float(text)
    except ValueError as error:
        raise HTTPException(400, "This form is incomplete.") from error
