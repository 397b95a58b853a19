"""The operator's start page: health checks, verdict counts, error rates and recent training."""

import time
from collections import Counter
from contextlib import suppress
from typing import Any

from markupsafe import Markup
from starlette.responses import RedirectResponse, Response

from bayesfilter.config import Settings
from bayesfilter.errors import BayesfilterError
from bayesfilter.finding import Finding
from bayesfilter.installation import Installation
from bayesfilter.reporting.doctor import run_runtime_checks, run_setup_checks
from bayesfilter.reporting.model_checks import check_staleness
from bayesfilter.reporting.service import ReportingService
from bayesfilter.store.history.counters import HOUR_SECONDS, VerdictCounter
from bayesfilter.users import OPERATOR
from bayesfilter.web.background import BackgroundValue
from bayesfilter.web.charts import DAY_COUNT, PERIODS_PER_DAY, render_score_chart, render_verdict_chart
from bayesfilter.web.rendering import render_page
from bayesfilter.web.requests import RequestContext

_DAY_SECONDS = 86400
_MAX_LISTED_LABELERS = 10
_LEVELS_BY_SEVERITY = ("failure", "warning", "ok")


class OverviewPage:
    """Renders the overview. The setup checks and the accuracy report are computed in the background."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._setup_findings = BackgroundValue(lambda: run_setup_checks(installation))
        self._training_summary = BackgroundValue(self._summarize_training)

    def _summarize_training(self) -> tuple[dict[str, Any], dict[str, list[int]]]:
        """Return the accuracy report, and the ham and spam counts of each labeler."""
        since = _get_start_time()
        reporting = ReportingService(self._installation)
        return reporting.build_accuracy_report(since), reporting.count_by_labeler(since)

    def show(self, context: RequestContext) -> Response:
        """Return the overview or, if the session in `context` is a recipient's, redirect to the quarantine."""
        if not context.session.is_operator:
            return RedirectResponse("/quarantine", 303)
        installation = self._installation
        since = _get_start_time()
        self._setup_findings.refresh()
        self._training_summary.refresh()
        with suppress(BayesfilterError):  # the findings report it
            installation.load_pipeline()  # updates the model
        findings: list[Finding] = run_runtime_checks(installation)
        statistics = _summarize_counters(installation.history.get_counters(since), since, installation.settings)
        report, counts_by_labeler = self._training_summary.get_value() or (None, {})
        findings += self._setup_findings.get_value() or [
            Finding("warning", "The setup has not been checked yet.", "Reload soon.")
        ]
        if report:
            findings += check_staleness(report)
        labelers = sorted(counts_by_labeler, key=lambda name: (name != OPERATOR, -sum(counts_by_labeler[name])))
        return render_page(
            context,
            "overview",
            **statistics,
            day_count=DAY_COUNT,
            quarantined_count=installation.quarantine.count("", None),
            report=report,
            report_computed_at=self._training_summary.computed_at,
            labeler_counts=[(name, counts_by_labeler[name]) for name in labelers[:_MAX_LISTED_LABELERS]],
            findings=sorted(dict.fromkeys(findings), key=lambda finding: _LEVELS_BY_SEVERITY.index(finding.level)),
        )


def _get_start_time() -> float:
    return time.time() - DAY_COUNT * _DAY_SECONDS


def _summarize_counters(counters: list[VerdictCounter], since: float, settings: Settings) -> dict[str, Any]:
    """Return the template values for the verdict counts, the outcome counts and the charts."""
    verdict_counts: Counter[str] = Counter()
    outcome_counts: Counter[str] = Counter()
    period_counts: Counter[tuple[str, int]] = Counter()
    band_counts: Counter[int] = Counter()
    for counter in counters:
        verdict, action, message_count = counter.verdict, counter.action, counter.message_count
        outcome_counts[action] += message_count
        if action == "deferred":  # deferred mail is classified again when it is retried
            continue
        if verdict != "unscored":
            period_index = int((counter.hour * HOUR_SECONDS - since) * PERIODS_PER_DAY / _DAY_SECONDS)
            verdict_counts[verdict] += message_count
            period_counts[verdict, min(period_index, DAY_COUNT * PERIODS_PER_DAY - 1)] += message_count
            band_counts[counter.band] += message_count
        elif action != "refused":
            verdict_counts[verdict] += message_count
    charts = []
    if band_counts:
        charts = [Markup(render_verdict_chart(period_counts)), Markup(render_score_chart(band_counts, settings))]
    return {"verdict_counts": verdict_counts, "outcome_counts": outcome_counts, "charts": charts}
