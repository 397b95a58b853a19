"""Calibrate a refitted model's probabilities for mail that arrives later.

Ham repeats and spam does not, so later spam scores lower than the training spam. Forward validation measures the
difference: train on the earlier examples only, and score the later ones.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from bayesfilter.chunks import split_into_chunks
from bayesfilter.features.hashing import MAX_BATCH_SIZE, Keys
from bayesfilter.model.counts import HAM, SPAM, Calibration
from bayesfilter.model.learning import Example, KeyLoader, Learner
from bayesfilter.model.scoring import Scorer, WeightedScorer
from bayesfilter.model.table import get_slots
from bayesfilter.model.terms import Terms

MIN_EXAMPLES_PER_CLASS = 10
MAX_EXAMPLES_PER_CLASS = 1000
SPLIT_FRACTIONS = (0.0, 0.4, 0.6, 0.8)  # A single split depends too much on which campaign spans it.

TARGET_SPAM_LOG_ODDS = 4.3  # The mean at which most spam is tagged.
STANDARD_ERROR_COUNT = 3
# The offset must leave this quantile of later ham at or below MAX_HAM_LOG_ODDS.
HAM_QUANTILE = 0.9
MAX_HAM_LOG_ODDS = 0.5
MIN_OFFSET = -0.5
MAX_OFFSET = 2.15  # Below the default spam threshold, so that the offset alone never tags a message.

NOVELTY_PENALTY_SLOPE = 6.0  # Log-odds for a novelty of 1.
MAX_NOVELTY_PENALTY = 1.5

_SHUFFLE_MODULUS = 65_537


def compute_calibration(scorer: Scorer, labels: Mapping[int, int], load_keys: KeyLoader) -> Calibration:
    """Return the calibration for a model of these examples, or a neutral one if there are too few.

    Args:
        scorer: A scorer with empty counts, which this function trains.
        labels: The label of each message number, in order of arrival.
        load_keys: Supplies the examples' keys.
    """
    ham_numbers = [number for number, label in labels.items() if label == HAM]
    spam_numbers = [number for number, label in labels.items() if label == SPAM]
    if not isinstance(scorer, WeightedScorer) or min(len(ham_numbers), len(spam_numbers)) < MIN_EXAMPLES_PER_CLASS:
        return Calibration()
    recent_ham = ham_numbers[-MAX_EXAMPLES_PER_CLASS:]
    recent_spam = spam_numbers[-MAX_EXAMPLES_PER_CLASS:]
    keys_by_number = load_keys(recent_ham + recent_spam)

    def compute_terms(numbers: Sequence[int]) -> list[Terms]:
        terms = []
        for batch in split_into_chunks(numbers, MAX_BATCH_SIZE):
            terms += scorer.compute_terms([keys_by_number[number] for number in batch])
        return terms

    learner = Learner(scorer)
    ham_scores: list[float] = []
    spam_scores: list[float] = []
    later_spam_terms: list[Terms] = []
    for start, end in pairwise(SPLIT_FRACTIONS):
        numbers = _get_fraction(recent_ham, start, end) + _get_fraction(recent_spam, start, end)
        examples = [Example(number, labels[number], keys_by_number[number]) for number in numbers]
        examples.sort(key=lambda example: _compute_shuffle_key(example.keys))
        learner.fit([examples].copy)
        later_spam_terms = compute_terms(_get_fraction(recent_spam, end, 1))
        ham_scores += [terms.total for terms in compute_terms(_get_fraction(recent_ham, end, 1))]
        spam_scores += [terms.total for terms in later_spam_terms]

    # Few examples underestimate how much spam varies, so a lower confidence bound replaces the mean.
    spam_margin_of_error = STANDARD_ERROR_COUNT * np.std(spam_scores) / len(recent_spam) ** 0.5
    spam_lower_bound = np.mean(spam_scores) - spam_margin_of_error
    offset = min(TARGET_SPAM_LOG_ODDS - spam_lower_bound, MAX_HAM_LOG_ODDS - np.quantile(ham_scores, HAM_QUANTILE))
    # The last split's model is the most similar to the full one.
    novelty = np.median([terms.compute_novelty() for terms in later_spam_terms])
    return Calibration(
        offset=round(float(np.clip(offset, MIN_OFFSET, MAX_OFFSET)), 2),
        spam_count=len(spam_numbers),
        novelty=round(float(novelty), 3),
    )


def compute_novelty_penalty(calibration: Calibration, terms: Terms, log_odds: float) -> float:
    """Return the log-odds, at most 0, for `terms` having more unknown tokens than later spam had in `calibration`.

    The penalty applies only if `log_odds` favour spam, and never takes them below 0.
    """
    # A high offset shows that later spam is itself novel, so novelty then does not suggest ham.
    penalty_share = min(1.0, 1 - calibration.offset / MAX_OFFSET)
    if log_odds <= 0 or penalty_share <= 0:
        return 0.0
    excess_novelty = max(0.0, terms.compute_novelty() - calibration.novelty)
    return -penalty_share * min(log_odds, MAX_NOVELTY_PENALTY, NOVELTY_PENALTY_SLOPE * excess_novelty)


def _get_fraction(numbers: list[int], start: float, end: float) -> list[int]:
    return numbers[int(start * len(numbers)) : int(end * len(numbers))]


def _compute_shuffle_key(keys: Keys) -> int:
    """Return a pseudo-random but reproducible sort key."""
    return int(get_slots(keys).sum()) % _SHUFFLE_MODULUS
