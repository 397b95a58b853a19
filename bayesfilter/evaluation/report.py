"""Render a replay as one self-contained HTML page."""

import math
from collections.abc import Sequence
from html import escape
from itertools import pairwise

import numpy as np

from bayesfilter.evaluation.charts import Axis, Series, render_chart
from bayesfilter.evaluation.metrics import Floats, Scores
from bayesfilter.evaluation.replay import ReplayOutcome
from bayesfilter.evaluation.summary import split_periods
from bayesfilter.evaluation.tables import Table
from bayesfilter.log import escape_unprintable
from bayesfilter.model.posterior import to_probability

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: 0 } h2 { font-size: 1.05rem; margin: 1.6rem 0 .4rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { text-align: left; padding: .2rem 1.4rem .2rem 0; border-bottom: 1px solid #dde1e8; overflow-wrap: anywhere }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); gap: 0 2rem }
figure { margin: 0 } figcaption, p { color: #556; font-size: .9rem }
svg text { font-size: 12px; fill: #445; text-anchor: middle }
svg .end { text-anchor: end } svg .start { text-anchor: start }
polyline, path { fill: none; stroke-width: 2 } circle { fill: #fff; stroke-width: 2 }
.grid { stroke: #e6e9ef; stroke-width: 1 } .first { stroke: #1766b5 } .second { stroke: #d2570f }
.ideal { stroke: #99a; stroke-width: 1; stroke-dasharray: 4 }
"""
_PERCENT_TICKS = (0.01, 0.1, 1, 10, 100)
_HISTOGRAM_BIN_COUNT = 48
_CALIBRATION_BIN_COUNT = 10


def render_report(source: str, outcomes: Sequence[ReplayOutcome], tables: Sequence[Table], start: int) -> str:
    """Return the page with `tables` and with charts of `outcomes`.

    `source` describes the replayed mail, and `start` is the number of messages that were trained in bulk.
    """
    periods = split_periods(outcomes, start)
    last_period, last_scores = list(periods.items())[-1]
    charts = [
        _render_roc_chart(periods),
        _render_score_histogram(last_scores, last_period),
        _render_calibration_chart(last_scores, last_period),
        _render_learning_curve(outcomes),
    ]
    accuracy_table, *other_tables = [_render_table(table) for table in tables]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>bayesfilter evaluation</title><style>{_STYLE}</style><h1>bayesfilter evaluation</h1>"
        f"<p>{_escape_text(source)}: the model started empty, and scored each message before training on it.</p>"
        f'{accuracy_table}<div class="charts">{"".join(charts)}</div>{"".join(other_tables)}</html>\n'
    )


def _escape_text(value: object) -> str:
    return escape(escape_unprintable(str(value)))


def _render_row(cells: Sequence[object], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{_escape_text(cell)}</{tag}>" for cell in cells) + "</tr>"


def _render_table(table: Table) -> str:
    body = "".join(_render_row(row, "td") for row in table.rows)
    return f"<h2>{_escape_text(table.title)}</h2><table>{_render_row(table.columns, 'th')}{body}</table>"


def _render_roc_chart(periods: dict[str, Scores]) -> str:
    curves = []
    for (name, scores), css_class in zip(periods.items(), ("first", "second"), strict=False):
        thresholds = np.unique(np.concatenate((scores.ham, scores.spam, [np.inf])))
        tagged_percent = 100 - 100 * scores.ham.searchsorted(thresholds) / len(scores.ham)
        missed_percent = 100 * scores.spam.searchsorted(thresholds) / len(scores.spam)
        curves.append(Series(name, css_class, zip(tagged_percent.tolist(), missed_percent.tolist(), strict=True)))
    return render_chart(
        "ROC curve",
        "The two kinds of error at every threshold. Nearer the lower left is better; zero is drawn at the edge.",
        Axis("ham tagged, %", _PERCENT_TICKS, is_logarithmic=True),
        Axis("spam missed, %", _PERCENT_TICKS, is_logarithmic=True),
        *curves,
    )


def _render_score_histogram(scores: Scores, period: str) -> str:
    magnitudes = np.abs(np.concatenate((scores.ham, scores.spam)))
    limit = 4 * max(1, math.ceil(np.percentile(magnitudes, 99) / 4))  # A multiple of 4 gives whole ticks.
    bin_edges = np.linspace(-limit, limit, _HISTOGRAM_BIN_COUNT + 1)
    ham_counts, _ = np.histogram(scores.ham.clip(-limit, limit), bin_edges)
    spam_counts, _ = np.histogram(scores.spam.clip(-limit, limit), bin_edges)
    max_exponent = math.ceil(math.log10(max(2, ham_counts.max(), spam_counts.max())))
    count_ticks = [0.5, *(10**exponent for exponent in range(max_exponent + 1))]
    return render_chart(
        "Scores",
        f"The distribution of the log-odds, {period}. A probability of 0.9 is 2.2.",
        Axis("log-odds", np.linspace(-limit, limit, 9).tolist()),
        Axis("messages", count_ticks, is_logarithmic=True),
        Series("ham", "first", _build_step_points(bin_edges, ham_counts.tolist())),
        Series("spam", "second", _build_step_points(bin_edges, spam_counts.tolist())),
    )


def _build_step_points(bin_edges: Floats, counts: Sequence[int]) -> list[tuple[float, float]]:
    points: list[tuple[float, float]] = []
    for (left, right), count in zip(pairwise(bin_edges.tolist()), counts, strict=True):
        points += [(left, count), (right, count)]
    return points


def _render_calibration_chart(scores: Scores, period: str) -> str:
    bins: dict[int, list[tuple[float, int]]] = {}
    for outcome in scores.outcomes:
        probability = to_probability(outcome.log_odds)
        bin_index = min(_CALIBRATION_BIN_COUNT - 1, int(_CALIBRATION_BIN_COUNT * probability))
        bins.setdefault(bin_index, []).append((probability, outcome.label))
    points = []
    for bin_index in sorted(bins):
        mean_probability, spam_share = np.mean(bins[bin_index], axis=0).tolist()
        points.append((mean_probability, spam_share))
    ticks = (0, 0.2, 0.4, 0.6, 0.8, 1)
    return render_chart(
        "Calibration",
        f"Messages in ten bins of probability, {period}. The middle bins have few messages.",
        Axis("predicted probability", ticks),
        Axis("share that was spam", ticks),
        Series("", "ideal", [(0, 0), (1, 1)]),
        Series("", "first", points, has_markers=True),
    )


def _render_learning_curve(outcomes: Sequence[ReplayOutcome]) -> str:
    message_counts = np.arange(1, len(outcomes) + 1)
    error_percent = 100 * np.cumsum([outcome.is_misclassified for outcome in outcomes]) / message_counts
    tick_step = float(f"{len(outcomes) / 4 * 1.05:.2g}")  # Two significant digits, and four steps cover all messages.
    return render_chart(
        "Learning curve",
        "The share of all messages so far that were on the wrong side of 0.5.",
        Axis("messages", [tick_step * index for index in range(5)]),
        Axis("misclassified so far, %", _PERCENT_TICKS[1:], is_logarithmic=True),
        Series("", "first", zip(message_counts.tolist(), error_percent.tolist(), strict=True)),
    )
