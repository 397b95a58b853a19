"""Format a replay's summary as tables, for both the terminal and the HTML report."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_Fields = Mapping[str, Any]
_ERROR_COLUMNS = ("threshold", "ham tagged", "spam missed")


class Table(NamedTuple):
    """A titled table whose cells are ready for display."""

    title: str
    columns: Sequence[str]
    rows: list[Sequence[object]]


def build_tables(summary: _Fields) -> list[Table]:
    """Return the non-empty tables for `summary`, a result of `summarize_replay`."""
    first_period, last_period = summary["periods"][0], summary["periods"][-1]
    correction_rows: list[Sequence[object]] = []
    if summary["right_after_lesson"] is not None:
        correction_rows.append((summary["misjudged"], summary["right_after_lesson"]))
    tables = [
        Table(
            "Accuracy (lower is better)",
            ("", "ham", "spam", "(1-ROCA)%", "95% interval", "log loss"),
            [_format_period(period) for period in summary["periods"]],
        ),
        Table(
            f"Errors, {last_period['period']}",
            _ERROR_COLUMNS,
            [_format_errors(errors, last_period) for errors in summary["thresholds"]],
        ),
        Table("Cost at spam_above", ("5 × ham tagged + spam missed",), [(summary["cost"],)]),
        Table(
            "Recommended spam_above for a budget of false positives",
            ("budget", *_ERROR_COLUMNS),
            [(f"{errors['budget']:.2%}", *_format_errors(errors, last_period)) for errors in summary["recommended"]],
        ),
        Table("Corrections", ("on the wrong side of 0.5", "correct immediately after training"), correction_rows),
        Table(
            f"Worst mistakes, {last_period['period']}",
            ("label", "probability", "path"),
            [(error["label"], f"{error['probability']:.4f}", error["path"]) for error in summary["worst"]],
        ),
        Table(
            f"Without each plugin, {first_period['period']}",
            ("plugin", "(1-ROCA)%", "95% interval of the change", "log loss", "cost", "the plugin's effect"),
            [
                _format_ablation(plugin, ablation, first_period)
                for plugin, ablation in summary["without_plugin"].items()
            ],
        ),
    ]
    return [table for table in tables if table.rows]


def _format_period(period: _Fields) -> Sequence[object]:
    low, high = period["interval"]
    return (
        period["period"],
        period["ham"],
        period["spam"],
        f"{period['one_minus_roca']:.4f}",
        f"{low:.4f} to {high:.4f}",
        f"{period['log_loss']:.4f}",
    )


def _format_errors(errors: _Fields, period: _Fields) -> Sequence[object]:
    false_positives, misses = errors["false_positives"], errors["misses"]
    return (
        errors["threshold"],
        f"{false_positives} ({false_positives / period['ham']:.2%})",
        f"{misses} ({misses / period['spam']:.2%})",
    )


def _format_ablation(plugin: str, ablation: _Fields, baseline: _Fields) -> Sequence[object]:
    def format_with_change(metric: str) -> str:
        return f"{ablation[metric]:.4f} ({ablation[metric] - baseline[metric]:+.4f})"

    low, high = ablation["change_interval"]
    if low > 0:
        effect = "improves accuracy"
    elif high < 0:
        effect = "reduces accuracy"
    else:
        effect = "not statistically significant"
    interval = f"{low:+.4f} to {high:+.4f}"
    return (
        plugin,
        format_with_change("one_minus_roca"),
        interval,
        format_with_change("log_loss"),
        ablation["cost"],
        effect,
    )
