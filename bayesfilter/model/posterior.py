"""Bayes' rule, and conversions between probabilities and log-odds."""

import math
from collections.abc import Sequence

_MAX_PROBABILITY = 1 - 1e-16  # A threshold may be 1, whose log-odds are infinite.


def to_log_odds(probability: float) -> float:
    """Return the log-odds of `probability`, which must be above 0."""
    return math.log(probability) - math.log1p(-min(probability, _MAX_PROBABILITY))


def to_probability(log_odds: float) -> float:
    """Return the probability for `log_odds`, without overflow at either extreme."""
    smaller_odds = math.exp(-abs(log_odds))
    numerator = 1 if log_odds >= 0 else smaller_odds
    return numerator / (1 + smaller_odds)


def compute_posterior(prior: float, likelihood_if_spam: float, likelihood_if_ham: float) -> float:
    """Return the probability of spam, given the `prior` probability and one observation's likelihood in each class."""
    return to_probability(to_log_odds(prior) + math.log(likelihood_if_spam / likelihood_if_ham))


def compute_posteriors(log_likelihoods: Sequence[float]) -> list[float]:
    """Return the probability of each class, given its entry in `log_likelihoods` and equal priors."""
    max_log_likelihood = max(log_likelihoods)
    weights = [math.exp(log_likelihood - max_log_likelihood) for log_likelihood in log_likelihoods]
    total_weight = sum(weights)
    return [weight / total_weight for weight in weights]
