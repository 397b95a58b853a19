"""The handlers of the operator's JSON API. Each takes the request's `context` and returns the value to send as JSON.

They raise UsageError (400) for an invalid request, and InputError (404) for an unknown id.
"""

from typing import Any

from bayesfilter.classification import pipeline
from bayesfilter.errors import UsageError
from bayesfilter.ids import generate_id
from bayesfilter.mail.message import Message
from bayesfilter.model.counts import LABEL_NAMES
from bayesfilter.quarantine.actions import QuarantineService
from bayesfilter.reporting.explanations import Explainer
from bayesfilter.store.quarantine.trash import Deletion
from bayesfilter.training.service import TrainingService
from bayesfilter.users import OPERATOR, normalize_mailbox, resolve_labeler
from bayesfilter.web.requests import RequestContext

_MISSING_MESSAGE_ERROR = "the request's body must be the message"


def classify_message(context: RequestContext) -> dict[str, Any]:
    """Return the explanation for the message in the body, with the ?tokens= strongest tokens."""
    mail = pipeline.parse_mail(_get_raw_message(context), user=context.get_parameter("user"))
    if mail.message and not mail.message.is_mail:
        raise UsageError(_MISSING_MESSAGE_ERROR)
    fields = Explainer(context.installation).explain_mail(mail).to_dict()
    token_count = context.get_int_parameter("tokens", default=10, maximum=1_000_000)
    return fields | {"tokens": fields["tokens"][:token_count]}


def train_message(context: RequestContext) -> dict[str, int]:
    """Train the message in the body as ?label=, for ?user= or the operator, and return the counts."""
    label_name = context.get_parameter("label").lower()
    if label_name not in LABEL_NAMES:
        raise UsageError("add ?label=spam or ?label=ham")
    labeler = resolve_labeler(context.request.query_params.get("user"), context.installation.settings)
    message = Message(_get_raw_message(context))
    if not message.is_mail:
        raise UsageError(_MISSING_MESSAGE_ERROR)
    result = TrainingService(context.installation).train_feedback(
        [message], LABEL_NAMES.index(label_name), labeler, may_be_forwarded=True
    )
    return result.to_dict()


def list_quarantined(context: RequestContext) -> list[dict[str, Any]]:
    """Return the quarantined messages that match ?q= and ?recipient=, newest first, paged by ?offset= and ?limit=."""
    offset = context.get_int_parameter("offset", default=0, maximum=10**9)
    limit = context.get_int_parameter("limit", default=50, maximum=1000)
    messages = context.installation.quarantine.search(
        context.get_parameter("q"), _get_recipient(context), newest_first=True, offset=offset, limit=limit
    )
    return [quarantined.to_dict() for quarantined in messages]


def get_quarantined(context: RequestContext) -> dict[str, Any]:
    """Return the summary and text of the quarantined message whose id is in the path."""
    store = context.installation.quarantine
    quarantined = store.get(context.path_id, _get_recipient(context))
    return quarantined.to_dict() | {"text": Message(store.get_content(quarantined.id)).text}


def release_quarantined(context: RequestContext) -> dict[str, Any]:
    """Release the message to ?recipient=, or to all, and return its summary. Raises TemporaryError if that fails."""
    result = QuarantineService(context.installation).release(context.path_id, _get_target_recipient(context))
    result.raise_if_incomplete()
    return result.message.to_dict()


def delete_quarantined(context: RequestContext, *, as_spam: bool) -> dict[str, Any]:
    """Move the message to the trash for ?recipient=, or for all, and return its summary. Trains it if `as_spam`."""
    deletion = Deletion(generate_id(), OPERATOR)
    deleted = QuarantineService(context.installation).delete(
        context.path_id, _get_target_recipient(context), deletion, as_spam=as_spam
    )
    return deleted.to_dict()


def _get_raw_message(context: RequestContext) -> bytes:
    if context.request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise UsageError(f"{_MISSING_MESSAGE_ERROR} itself, and no form; with curl, use --data-binary and not -F")
    return context.body


def _get_recipient(context: RequestContext) -> str | None:
    recipient = context.request.query_params.get("recipient")
    return None if recipient is None else normalize_mailbox(recipient)


def _get_target_recipient(context: RequestContext) -> str | None:
    """Return ?recipient=, and reject any other input: a misplaced recipient would otherwise mean all recipients."""
    parameter_names = [name for name, _ in context.request.query_params.multi_items()]
    if context.body.strip() not in (b"", b"{}") or parameter_names not in ([], ["recipient"]):
        raise UsageError("this request takes no body, and no parameter but one ?recipient=ADDRESS")
    return _get_recipient(context)
