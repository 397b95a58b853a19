"""Accuracy metrics over a replay's outcomes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesfilter.evaluation.replay import ReplayOutcome
from bayesfilter.model.counts import HAM, SPAM
from bayesfilter.model.posterior import to_log_odds, to_probability

Floats = NDArray[np.float64]

_FALSE_POSITIVE_COST = 5  # In missed spam messages.
_MAX_LOG_LOSS = -math.log(1e-6)
_Z_95 = 1.96


class Area(NamedTuple):
    """(1-ROCA)%: the percentage of spam/ham pairs that are ranked in the wrong order, with its 95% interval."""

    percent: float
    low: float
    high: float


class Errors(NamedTuple):
    """The error counts at one threshold."""

    threshold: float
    false_positives: int
    misses: int

    @property
    def cost(self) -> int:
        """The weighted sum of both kinds of error."""
        return _FALSE_POSITIVE_COST * self.false_positives + self.misses

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of `evaluate --json`."""
        return {"threshold": self.threshold, "false_positives": self.false_positives, "misses": self.misses}


class Scores:
    """A replay's outcomes, with the sorted log-odds of each class in `ham` and `spam`."""

    def __init__(self, outcomes: Sequence[ReplayOutcome]) -> None:
        self.outcomes = outcomes
        self.ham = np.sort(self._get_log_odds(HAM))
        self.spam = np.sort(self._get_log_odds(SPAM))

    def _get_log_odds(self, label: int) -> Floats:
        return np.array([outcome.log_odds for outcome in self.outcomes if outcome.label == label])

    @property
    def has_both_classes(self) -> bool:
        """Whether the ranking metrics are defined."""
        return bool(len(self.ham) and len(self.spam))

    def compute_area(self) -> Area:
        """Return (1-ROCA)% with DeLong's interval on the logit scale, or the rule of three at zero variance."""
        spam_shares, ham_shares = self._compute_inversion_shares()
        share = float(spam_shares.mean())
        standard_error = _compute_standard_error([spam_shares, ham_shares])
        if not standard_error or not 0 < share < 1:
            half_width = 3 / min(len(self.ham), len(self.spam))
            return Area(100 * share, 100 * max(0, share - half_width), 100 * min(1, share + half_width))
        logit = to_log_odds(share)
        half_width = _Z_95 * standard_error / (share * (1 - share))
        return Area(100 * share, 100 * to_probability(logit - half_width), 100 * to_probability(logit + half_width))

    def compute_area_difference(self, baseline: "Scores") -> Area:
        """Return this (1-ROCA)% minus that of `baseline`, on the same messages, with DeLong's paired interval."""
        spam_shares, ham_shares = self._compute_inversion_shares()
        baseline_spam_shares, baseline_ham_shares = baseline._compute_inversion_shares()
        spam_differences = spam_shares - baseline_spam_shares
        half_width = _Z_95 * _compute_standard_error([spam_differences, ham_shares - baseline_ham_shares])
        difference = float(spam_differences.mean())
        return Area(100 * difference, 100 * (difference - half_width), 100 * (difference + half_width))

    def _compute_inversion_shares(self) -> tuple[Floats, Floats]:
        """Return, for each spam and for each ham, the share of the other class that it is ranked wrongly against."""
        spam_shares = 1 - _compute_share_below(self.ham, self._get_log_odds(SPAM))
        ham_shares = _compute_share_below(self.spam, self._get_log_odds(HAM))
        return spam_shares, ham_shares

    def compute_log_loss(self) -> float:
        """Return the mean log loss, with each message's loss capped."""
        losses = np.logaddexp(0, np.concatenate((self.ham, -self.spam)))
        return float(np.minimum(losses, _MAX_LOG_LOSS).mean())

    def count_errors(self, threshold: float) -> Errors:
        """Return the errors if messages are tagged from the probability `threshold`."""
        min_spam_log_odds = to_log_odds(threshold)
        return Errors(threshold, int((self.ham >= min_spam_log_odds).sum()), int((self.spam < min_spam_log_odds).sum()))

    def find_threshold(self, max_false_positive_rate: float) -> Errors | None:
        """Return the errors at the lowest round threshold from 0.5 that keeps to `max_false_positive_rate`.

        Returns None if there is none, or if there is too little ham to measure that rate.
        """
        max_false_positives = max_false_positive_rate * len(self.ham)
        if max_false_positives < 1:
            return None
        thresholds = [percent / 100 for percent in range(50, 100)]
        for digit_count in range(3, 16):  # 0.991 to 0.999, 0.9991 to 0.9999, and so on.
            thresholds += [round(1 - step / 10**digit_count, digit_count) for step in range(9, 0, -1)]
        for threshold in thresholds:
            errors = self.count_errors(threshold)
            if errors.false_positives <= max_false_positives:
                return errors
        return None

    def find_misclassified(self) -> list[ReplayOutcome]:
        """Return the outcomes on the wrong side of a probability of 0.5, the most confident first."""
        misclassified = [outcome for outcome in self.outcomes if outcome.is_misclassified]
        return sorted(misclassified, key=lambda outcome: -abs(outcome.log_odds))

    def count_corrected(self) -> int:
        """Return how many misclassified messages were classified correctly immediately after their training."""
        return sum((outcome.log_odds_after > 0) == (outcome.label == SPAM) for outcome in self.find_misclassified())


def _compute_standard_error(samples: Iterable[Floats]) -> float:
    """Return the standard error of the sum of the means of independent `samples`."""
    return math.sqrt(sum(float(sample.var()) / max(1, len(sample) - 1) for sample in samples))


def _compute_share_below(sorted_values: Floats, points: Floats) -> Floats:
    """Return the share of `sorted_values` below each of `points`. A tie counts as half."""
    doubled_ranks = sorted_values.searchsorted(points, "left") + sorted_values.searchsorted(points, "right")
    return doubled_ranks / (2 * len(sorted_values))
