"""The operator's page for listing and forgetting training examples."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from bayesfilter.ids import is_example_id
from bayesfilter.reporting.examples import ExampleCatalog
from bayesfilter.reporting.service import ReportingService
from bayesfilter.training.service import TrainingService
from bayesfilter.users import resolve_labeler
from bayesfilter.web.background import BackgroundValue
from bayesfilter.web.rendering import PAGE_SIZE, Notice, Pagination, redirect_back, render_page
from bayesfilter.web.requests import RequestContext


def list_examples(suspects: BackgroundValue[dict[int, float]], context: RequestContext) -> Response:
    """Return a page of the examples by the ?user= of `context`, or by anyone. Page 1 also lists the `suspects`."""
    installation = context.installation
    user = context.get_parameter("user").strip()
    labeler = resolve_labeler(user, installation.settings) if user else None
    pagination = Pagination.from_request(context, _count_examples(ReportingService(installation), labeler))
    catalog = ExampleCatalog(installation)

    suspect_examples: list[dict[str, Any]] | None = []
    if pagination.page_number == 1:
        suspects.refresh()
        suspect_log_odds = suspects.get_value()
        if suspect_log_odds is None:
            suspect_examples = None  # not computed yet
        else:
            suspect_examples = [
                example.to_dict() for example in catalog.list_examples(0, labeler, suspect_log_odds, PAGE_SIZE)
            ]
    examples = [example.to_dict() for example in catalog.list_examples(0, labeler, None, PAGE_SIZE, pagination.offset)]
    return render_page(
        context, "examples", suspects=suspect_examples, examples=examples, pagination=pagination, user=user
    )


def _count_examples(reporting: ReportingService, labeler: str | None) -> int:
    counts_by_labeler = reporting.count_by_labeler()
    if labeler:
        return sum(counts_by_labeler.get(labeler, ()))
    labeled_count = sum(sum(counts) for counts in counts_by_labeler.values())
    return labeled_count + sum(reporting.count_self_training_examples())


def forget_example(context: RequestContext) -> Response:
    """Forget the example in the form of `context`, and redirect. Raises 400 if the form names none."""
    training = TrainingService(context.installation)
    example_id = context.form.get("forget", "")
    if not example_id:
        raise HTTPException(400, "Select a training example.")
    if is_example_id(example_id):
        forgotten_count = training.forget_example(example_id, None)
    else:  # a self-training example has its verdict's id
        forgotten_count = training.forget_self_training(example_id)
    text = "Forgotten." if forgotten_count else "It had been forgotten already."
    return redirect_back(context, "/lessons", Notice([text]))
