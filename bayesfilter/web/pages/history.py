"""The operator's pages for searching, inspecting and correcting past verdicts."""

import time
from datetime import date, timedelta
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.responses import Response

from bayesfilter.errors import InputError
from bayesfilter.ids import get_min_id_at
from bayesfilter.mail.addresses import parse_addresses
from bayesfilter.model.counts import LABEL_NAMES
from bayesfilter.reporting.explanations import Explainer
from bayesfilter.store.history.records import HistoryRecord
from bayesfilter.store.history.search import OUTCOMES, HistoryQuery
from bayesfilter.training.service import TrainingService
from bayesfilter.web.explanations import build_explanation_values
from bayesfilter.web.rendering import PAGE_SIZE, Notice, redirect_back, render_page
from bayesfilter.web.requests import RequestContext, sanitize_return_path
from bayesfilter.web.template_values import serialize_record

_MAX_VERDICTS_PER_SEARCH = 150_000  # bounds the response time of a search with few matches
_MAX_SEARCH_WORDS = 5
_TOKEN_LOOKUP_TIMEOUT_SECONDS = 0.1


def search_history(context: RequestContext) -> Response:
    """Return a page of the verdicts that match the query of `context`. Raises 400 for an invalid date."""
    filters = {name: context.get_parameter(name) for name in ("q", "outcome", "from", "to", "disagreements")}
    before_id = context.get_parameter("before")
    if filters["to"]:
        end_id = get_min_id_at(_parse_midnight(filters["to"], offset_days=1))
        before_id = min(before_id, end_id) if before_id else end_id
    first_id = get_min_id_at(_parse_midnight(filters["from"])) if filters["from"] else ""
    scan_limit_id = context.installation.history.get_id_at_offset(_MAX_VERDICTS_PER_SEARCH, before_id)
    query = HistoryQuery(
        filters["q"].split()[:_MAX_SEARCH_WORDS],
        outcome=filters["outcome"] if filters["outcome"] in OUTCOMES else "",
        first_id=max(first_id, scan_limit_id),
        before_id=before_id,
        disagreements=bool(filters["disagreements"]),
    )
    records = context.installation.history.find(query, PAGE_SIZE + 1)

    next_page_query = ""
    if len(records) > PAGE_SIZE:
        next_page_query = urlencode(filters | {"before": records[PAGE_SIZE - 1].id})
    elif scan_limit_id > first_id:
        next_page_query = urlencode(filters | {"before": scan_limit_id})
    return render_page(
        context,
        "history",
        records=[serialize_record(record) for record in records[:PAGE_SIZE]],
        filters=filters,
        next_page_query=next_page_query,
        outcomes=OUTCOMES,
        is_trial=context.installation.settings.trial,
    )


def show_verdict(context: RequestContext) -> Response:
    """Return the page for the verdict in the path of `context`. Raises 404 if it is not in the history."""
    installation = context.installation
    record = _get_record(context)
    try:
        is_quarantined = bool(installation.quarantine.get(record.id).envelope.recipients)
    except InputError:
        is_quarantined = False
    author_addresses = parse_addresses(record.author)
    explanation = Explainer(installation).explain_record(record, _TOKEN_LOOKUP_TIMEOUT_SECONDS)
    return render_page(
        context,
        "verdict",
        record=serialize_record(record),
        is_quarantined=is_quarantined,
        address=author_addresses[-1] if author_addresses else "",
        return_path=sanitize_return_path(context.get_parameter("back"), "/history"),
        **build_explanation_values(explanation),
    )


def correct_verdict(context: RequestContext) -> Response:
    """Train the verdict's message with the label in the form of `context`, and redirect. Raises 400 or 404."""
    record = _get_record(context)
    label_name = context.form.get("action", "")
    if label_name not in LABEL_NAMES:
        raise HTTPException(400, "There is no such action.")
    result = TrainingService(context.installation).correct_verdict(record.id, LABEL_NAMES.index(label_name))
    if result.unchanged_count:
        text = f"It was known as {label_name} already."
    else:
        text = f"Learnt as {label_name}. The message stays where it is."
    return redirect_back(context, f"/history/{record.id}", Notice([text]))


def _get_record(context: RequestContext) -> HistoryRecord:
    record = context.installation.history.get(context.path_id)
    if record is None:
        raise HTTPException(404, "There is no such verdict in the history.")
    return record


def _parse_midnight(iso_date: str, offset_days: int = 0) -> float:
    """Return the timestamp of the local midnight that starts the day `offset_days` after `iso_date`."""
    try:
        return time.mktime((date.fromisoformat(iso_date) + timedelta(offset_days)).timetuple())
    except (ValueError, OverflowError) as error:
        raise HTTPException(400, "Write a date as 2027-01-31.") from error
