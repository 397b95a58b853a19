"""The quarantine pages, for the operator and for recipients. A recipient sees only their own mail."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from bayesfilter.classification import pipeline
from bayesfilter.errors import InputError
from bayesfilter.mail.message import Message
from bayesfilter.model.rules import Rule
from bayesfilter.quarantine.actions import QuarantineService
from bayesfilter.reporting.explanations import Explainer
from bayesfilter.users import resolve_labeler
from bayesfilter.web.bulk_action import QUARANTINE_ACTIONS, BulkAction, describe_outcome
from bayesfilter.web.explanations import MAX_TEXT_CHARS, build_explanation_values, prepare_display_text
from bayesfilter.web.pages.rules import add_rule
from bayesfilter.web.rendering import PAGE_SIZE, Pagination, redirect_back, render_page
from bayesfilter.web.requests import RequestContext, sanitize_return_path
from bayesfilter.web.template_values import serialize_quarantined, serialize_record


def list_messages(context: RequestContext) -> Response:
    """Return a page of the quarantined messages that match the ?q= of `context`, sorted by ?order=."""
    store, mailbox = context.installation.quarantine, context.session.mailbox
    search_text, order = context.get_parameter("q"), context.get_parameter("order")
    pagination = Pagination.from_request(context, store.count(search_text, mailbox))
    messages = []
    if pagination.total_count:
        matches = store.search(
            search_text, mailbox, newest_first=order == "newest", offset=pagination.offset, limit=PAGE_SIZE
        )
        messages = [serialize_quarantined(quarantined) for quarantined in matches]
    return render_page(
        context, "quarantine", messages=messages, pagination=pagination, search_text=search_text, order=order
    )


def apply_action(context: RequestContext) -> Response:
    """Apply the action in the form of `context` to the selected messages, and redirect. Raises 400 if it is unknown.

    A recipient acts on their own copy; the operator on one recipient's copy or on the whole message.
    """
    action = context.form.get("action", "")
    if action not in QUARANTINE_ACTIONS:
        raise HTTPException(400, "There is no such action.")
    mailbox = context.form.get("mailbox") if context.session.is_operator else context.session.mailbox
    message_ids = context.form.getlist("id")
    bulk_action = BulkAction(context.installation, context.session, mailbox)
    rule_lines = _allow_sender(context, message_ids[0], mailbox) if action == "allow" and message_ids else []
    notice = bulk_action.run(action, message_ids)
    return redirect_back(context, "/quarantine", notice._replace(lines=[*notice.lines, *rule_lines]))


def _allow_sender(context: RequestContext, message_id: str, mailbox: str | None) -> list[str]:
    """Add an allow rule for the sender of a quarantined message, and return the lines for the notice."""
    installation = context.installation
    try:
        quarantined = installation.quarantine.get(message_id, mailbox)
        sender = installation.get_sender(Message(installation.quarantine.get_content(quarantined.id)))
    except InputError:
        return []
    if not sender.address:
        return ["The message has no sender address to allow."]
    lines = add_rule(context, Rule(sender.address, "allow", resolve_labeler(mailbox, installation.settings)))
    if installation.settings.authserv_ids and not sender.is_authenticated:
        lines.append("This message was not authenticated, so similar ones may still be quarantined.")
    return lines


def show_message(context: RequestContext) -> Response:
    """Return the page for the message in the path of `context`. Raises 404 if it is not quarantined."""
    installation, mailbox = context.installation, context.session.mailbox
    try:
        quarantined = installation.quarantine.get(context.path_id, mailbox)
        content = installation.quarantine.get_content(quarantined.id)
    except InputError as error:
        sentences = ["This message is not quarantined."]
        for outcome in QuarantineService(installation).get_last_outcomes(context.path_id, mailbox)[:5]:
            sentences.append(f"For {outcome.recipient or 'all'} it was {describe_outcome(outcome)}.")
        raise HTTPException(404, " ".join(sentences)) from error
    mail = pipeline.parse_mail(content, quarantined.envelope)
    message = mail.message or Message(b"")
    values: dict[str, Any] = {
        "message": serialize_quarantined(quarantined),
        "return_path": sanitize_return_path(context.get_parameter("back"), "/quarantine"),
        "filenames": [part.filename for part in message.parts if part.filename],
        "urls": message.urls[:30],
        "sender": installation.get_sender(message),
    }
    if mailbox is not None:
        # A recipient sees no further headers and no tokens, since those could reveal the other recipients.
        text = prepare_display_text(message.text)
        return render_page(context, "recipient-message", **values, text=text, max_text_chars=MAX_TEXT_CHARS)
    record = installation.history.get(quarantined.id)
    values["record"] = serialize_record(record) if record else None
    values["headers"] = message.headers.items()
    values |= build_explanation_values(Explainer(installation).explain_mail(mail), message)
    return render_page(context, "operator-message", **values)
