"""The SVG charts on the overview page."""

import math
from collections import Counter

from bayesfilter.config import Settings
from bayesfilter.evaluation.charts import Axis, Series, render_chart
from bayesfilter.model.posterior import to_log_odds
from bayesfilter.store.history.counters import MAX_BAND_LOG_ODDS

DAY_COUNT = 7
PERIODS_PER_DAY = 4


def render_verdict_chart(counts: Counter[tuple[str, int]]) -> str:
    """Return a step chart of `counts`, the number of messages by verdict and period index."""
    all_series = []
    for verdict in ("ham", "unsure", "spam"):
        points = []
        for period_index in range(DAY_COUNT * PERIODS_PER_DAY):
            for boundary in (period_index, period_index + 1):
                points.append((boundary / PERIODS_PER_DAY - DAY_COUNT, counts[verdict, period_index]))
        all_series.append(Series(verdict, f"line-{verdict}", points))
    x_axis = Axis("days from now", range(-DAY_COUNT, 1))
    y_axis = _create_count_axis(max(counts.values(), default=1))
    return render_chart("Verdicts", "Messages per six hours.", x_axis, y_axis, *all_series)


def render_score_chart(counts: Counter[int], settings: Settings) -> str:
    """Return a histogram of `counts`, the number of messages by log-odds band, with the thresholds in `settings`."""
    x_axis = Axis("log-odds", range(-MAX_BAND_LOG_ODDS, MAX_BAND_LOG_ODDS + 1, 10))
    y_axis = _create_count_axis(max(counts.values(), default=1))
    thresholds = {"unsure": settings.unsure_above, "spam": settings.spam_above, "quarantine": settings.quarantine_above}
    threshold_series = []
    for name, probability in thresholds.items():
        if probability:
            vertical_line = [(to_log_odds(probability), tick) for tick in y_axis.ticks]
            threshold_series.append(Series(f"{name} {probability:g}", f"line-{name} threshold", vertical_line))
    points = []
    for band in range(-MAX_BAND_LOG_ODDS, MAX_BAND_LOG_ODDS):
        points += [(band, counts[band]), (band + 1, counts[band])]
    caption = "The distribution of log-odds, with the thresholds. Few messages should be near a threshold."
    return render_chart("Scores", caption, x_axis, y_axis, *threshold_series, Series("", "line-scores", points))


def _create_count_axis(max_count: int) -> Axis:
    """Return an axis of four equal steps that covers `max_count`. A step is 1, 2 or 5 times a power of ten."""
    magnitude = 10 ** math.floor(math.log10(max(1, max_count / 4)))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if 4 * factor * magnitude >= max_count)
    return Axis("messages", [step * index for index in range(5)])
