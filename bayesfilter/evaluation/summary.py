"""Summarize a replay as the fields of `evaluate --json`."""

from collections.abc import Mapping, Sequence
from typing import Any

from bayesfilter.evaluation.metrics import Scores
from bayesfilter.evaluation.replay import ReplayOutcome
from bayesfilter.model.counts import HAM, LABEL_NAMES, SPAM
from bayesfilter.model.posterior import to_probability

WARM_UP_MESSAGE_COUNT = 1000
_MIN_MESSAGE_COUNT_FOR_WARM_UP = 1200
_THRESHOLDS = (0.5, 0.9, 0.99, 0.999)
_FALSE_POSITIVE_BUDGETS = (0.01, 0.001, 0.0001)
_WORST_ERRORS_PER_CLASS = 5


def split_periods(outcomes: Sequence[ReplayOutcome], start: int = 0) -> dict[str, Scores]:
    """Return the scores of all `outcomes`, and then of those after the warm-up, by the period's name.

    There is no warm-up period if `start` messages were trained in bulk, or if there are too few outcomes.
    """
    if start:
        return {f"after the first {start:,}": Scores(outcomes)}
    periods = {"all messages": Scores(outcomes)}
    later_scores = Scores(outcomes[WARM_UP_MESSAGE_COUNT:])
    if later_scores.has_both_classes and len(outcomes) >= _MIN_MESSAGE_COUNT_FOR_WARM_UP:
        periods[f"after the first {WARM_UP_MESSAGE_COUNT:,}"] = later_scores
    return periods


def summarize_replay(
    outcomes: Sequence[ReplayOutcome],
    spam_threshold: float,
    ablations: Mapping[str, Sequence[ReplayOutcome]],
    start: int = 0,
    is_trained_immediately: bool = True,
) -> dict[str, Any]:
    """Return the fields of `evaluate --json`.

    Args:
        outcomes: The result of the replay.
        spam_threshold: The `spam_above` setting.
        ablations: The result of a replay without each plugin, by the plugin's name.
        start: The number of messages that were trained in bulk before `outcomes`.
        is_trained_immediately: Whether mistakes were trained directly after their verdict.
    """
    periods = split_periods(outcomes, start)
    period_scores = list(periods.values())
    all_scores, last_scores = period_scores[0], period_scores[-1]
    recommendations = []
    for budget in _FALSE_POSITIVE_BUDGETS:
        errors = last_scores.find_threshold(budget)
        if errors:
            recommendations.append({"budget": budget} | errors.to_dict())
    thresholds = sorted({*_THRESHOLDS, spam_threshold})
    return {
        "periods": [
            {"period": name, "ham": len(scores.ham), "spam": len(scores.spam)} | _summarize_quality(scores)
            for name, scores in periods.items()
        ],
        "thresholds": [last_scores.count_errors(threshold).to_dict() for threshold in thresholds],
        "cost": last_scores.count_errors(spam_threshold).cost,
        "recommended": recommendations,
        "misjudged": len(all_scores.find_misclassified()),
        "right_after_lesson": all_scores.count_corrected() if is_trained_immediately else None,
        "worst": _list_worst_errors(last_scores),
        "without_plugin": {
            plugin: _summarize_ablation(all_scores, Scores(ablation), spam_threshold)
            for plugin, ablation in ablations.items()
        },
    }


def _list_worst_errors(scores: Scores) -> list[dict[str, Any]]:
    misclassified = scores.find_misclassified()
    worst_errors = []
    for label in (HAM, SPAM):
        class_errors = [outcome for outcome in misclassified if outcome.label == label]
        for outcome in class_errors[:_WORST_ERRORS_PER_CLASS]:
            probability = to_probability(outcome.log_odds)
            worst_errors.append({"path": outcome.path, "label": LABEL_NAMES[label], "probability": probability})
    return worst_errors


def _summarize_quality(scores: Scores) -> dict[str, Any]:
    area = scores.compute_area()
    return {"one_minus_roca": area.percent, "interval": [area.low, area.high], "log_loss": scores.compute_log_loss()}


def _summarize_ablation(baseline: Scores, ablation: Scores, spam_threshold: float) -> dict[str, Any]:
    difference = ablation.compute_area_difference(baseline)
    return _summarize_quality(ablation) | {
        "change_interval": [difference.low, difference.high],
        "cost": ablation.count_errors(spam_threshold).cost,
    }
