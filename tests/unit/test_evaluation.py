"""The metrics of `evaluate`, compared with scikit-learn's and with simulated data."""

import numpy as np
import pytest

from bayesfilter.evaluation.metrics import Scores
from bayesfilter.evaluation.replay import ReplayOutcome


def draw_sample(seed, count=400):
    """Return `count` random labels, and log-odds that correlate with them."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(0, 2, count)
    return labels, (generator.normal(0, 1, count) + 2 * labels - 1).round(1)


def make_scores(labels, values):
    return Scores([ReplayOutcome("", label, value, value) for label, value in zip(labels, values, strict=True)])


def make_noisy_scores(labels, values, deviation, seed):
    return make_scores(labels, values + np.random.default_rng(seed).normal(0, deviation, len(values)))


@pytest.mark.xdist_group("scikit-learn")
def test_metrics_match_scikit_learn():
    from sklearn.metrics import log_loss, roc_auc_score  # slow to import, so only one worker does

    labels, values = draw_sample(0)
    scores = make_scores(labels, values)
    assert scores.compute_area().percent == pytest.approx(100 * (1 - roc_auc_score(labels, values)))
    assert scores.compute_log_loss() == pytest.approx(log_loss(labels, 1 / (1 + np.exp(-values))))
    assert scores.count_errors(0.5)[1:] == ((values[labels == 0] >= 0).sum(), (values[labels == 1] < 0).sum())


def test_confidence_interval_has_95_percent_coverage():
    true_area = make_scores(*draw_sample(0, 200_000)).compute_area().percent
    areas = [make_scores(*draw_sample(seed)).compute_area() for seed in range(1, 301)]
    assert 0.91 < np.mean([area.low <= true_area <= area.high for area in areas]) < 0.99


def test_paired_interval_has_95_percent_coverage():
    differences = []
    for seed in range(200):
        labels, values = draw_sample(seed)
        first = make_noisy_scores(labels, values, 0.3, 1000 + seed)
        second = make_noisy_scores(labels, values, 0.3, 2000 + seed)
        differences.append(first.compute_area_difference(second))
    assert 0.9 < np.mean([difference.low <= 0 <= difference.high for difference in differences]) < 0.99


def test_paired_interval_detects_difference_when_unpaired_intervals_overlap():
    labels, values = draw_sample(0, 2000)
    scores = make_scores(labels, values)
    noisy_scores = make_noisy_scores(labels, values, 0.4, 1)
    assert noisy_scores.compute_area_difference(scores).low > 0
    assert noisy_scores.compute_area().low < scores.compute_area().high


def test_recommended_threshold_is_lowest_within_false_positive_rate():
    scores = make_scores(*draw_sample(0, 4000))
    errors = scores.find_threshold(0.01)
    assert (
        errors.false_positives <= 0.01 * len(scores.ham) < scores.count_errors(errors.threshold - 0.01).false_positives
    )
    assert scores.find_threshold(0.0001) is None
