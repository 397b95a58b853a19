"""The operator's page for classifying, and optionally training, a pasted message."""

from typing import Any

from starlette.responses import Response

from bayesfilter.classification import pipeline
from bayesfilter.model.counts import LABEL_NAMES
from bayesfilter.reporting.explanations import Explainer
from bayesfilter.training.service import TrainingService
from bayesfilter.users import resolve_labeler
from bayesfilter.web.explanations import build_explanation_values
from bayesfilter.web.rendering import Notice, render_page
from bayesfilter.web.requests import RequestContext


def classify_pasted_message(context: RequestContext) -> Response:
    """Return the page that explains the message in the form of `context`, after training it if a label was chosen."""
    installation = context.installation
    source = context.form.get("message", "")
    user = context.form.get("user", "")
    action = context.form.get("action", "")
    values: dict[str, Any] = {"source": source, "user": user, "explanation": None, "notice": Notice()}
    mail = pipeline.parse_mail(source.encode(), user=user)
    message = mail.message
    if message and message.is_mail:
        if action in LABEL_NAMES:
            labeler = resolve_labeler(user.strip() or None, installation.settings)
            result = TrainingService(installation).train_feedback(
                [message], LABEL_NAMES.index(action), labeler, may_be_forwarded=True
            )
            text = f"It was known as {action} already." if result.unchanged_count else f"Learnt as {action}."
            values["notice"] = Notice([text])
        values |= build_explanation_values(Explainer(installation).explain_mail(mail), message)
    elif action:
        values["notice"] = Notice(["Paste a message first."], is_error=True)
    return render_page(context, "classify", **values)
