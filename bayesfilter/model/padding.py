"""Keep padding from lowering a spam's score.

A namespace's log-odds are close to a mean over its tokens, so enough ham-like words would outweigh any spam text.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

import numpy as np

from bayesfilter.features.extraction import BodyKeys
from bayesfilter.features.hashing import Keys, deduplicate_sorted
from bayesfilter.model.scoring import Scorer, WeightedScorer
from bayesfilter.model.terms import Floats, Terms

PASSAGE_DISCOUNT_LOG_ODDS = 1.5  # The highest-scoring passage of any long text scores higher than the whole.
MIN_SPAM_LOG_ODDS = 2.2  # A passage counts only if the message then reaches this score.
MIN_TEXT_WORDS = 100  # Shorter text is not searched. This is also the size smoothing of a passage's mean.

_MIN_BLOCK_WORDS = 25
_MAX_BLOCK_COUNT = 40
_MAX_VISIBLE_PASSAGE_SHARE = 0.6


def compute_padding_correction(scorer: Scorer, terms: Terms, body: BodyKeys) -> float:
    """Return the log-odds, at least 0, that `terms` gain when the padding in `body` is ignored.

    This is the larger of two gains: from dropping the possibly hidden text, and from replacing the text with its
    highest-scoring passage. It is 0 unless `scorer` has the weighted form.
    """
    visible_keys = {namespace: keys for namespace, keys in body.shown.items() if terms.scales[namespace]}
    if not (visible_keys and isinstance(scorer, WeightedScorer)):
        return 0.0
    text_log_odds = sum([terms.namespace_log_odds[namespace] for namespace in visible_keys])
    # `strength` converts a damped mean to log-odds. It is the same for every namespace.
    first_namespace = next(iter(visible_keys))
    smoothed_size = terms.sizes[first_namespace] + WeightedScorer.SIZE_SMOOTHING
    strength = terms.scales[first_namespace] * smoothed_size**WeightedScorer.DAMPING_EXPONENT

    gains = [0.0]
    if body.certain:
        certain_keys = [body.certain.get(namespace) for namespace in visible_keys]
        gains.append(strength * _sum_damped_means(scorer, certain_keys, WeightedScorer.SIZE_SMOOTHING) - text_log_odds)

    min_text_log_odds = max(text_log_odds, MIN_SPAM_LOG_ODDS - terms.total + text_log_odds)
    min_mean = (min_text_log_odds + PASSAGE_DISCOUNT_LOG_ODDS) / strength
    searches = [(body.hidden, 1.0)] if body.hidden else []
    if len(visible_keys[first_namespace]) >= MIN_TEXT_WORDS and _compute_upper_bound(terms, visible_keys) > min_mean:
        searches.append((visible_keys, _MAX_VISIBLE_PASSAGE_SHARE))
    for text_keys, max_share in searches:
        sequences = [text_keys[namespace] for namespace in visible_keys if namespace in text_keys]
        if not sequences:
            continue
        passage_mean = _score_highest_passage(scorer, sequences, max_share, min_mean)
        if passage_mean > min_mean:
            gains.append(strength * passage_mean - PASSAGE_DISCOUNT_LOG_ODDS - text_log_odds)
    return max(gains)


def _compute_upper_bound(terms: Terms, namespaces: Iterable[int]) -> float:
    """Return the mean of a passage with all the positive ratios and no others. This bound avoids most searches."""
    starts = list(accumulate(terms.sizes, initial=0))
    positive_ratios = np.maximum(terms.ratios, 0)
    total = sum([float(positive_ratios[starts[index] : starts[index + 1]].sum()) for index in namespaces])
    return total * math.pow(MIN_TEXT_WORDS, -WeightedScorer.DAMPING_EXPONENT)


def _sum_damped_means(scorer: Scorer, sequences: list[Keys | None], size_smoothing: int) -> float:
    """Return the sum, over `sequences`, of the damped mean ratio of the sequence's distinct keys."""
    means = []
    for keys in sequences:
        if keys is not None:
            distinct_keys = deduplicate_sorted(np.sort(keys))
            damping = (len(distinct_keys) + size_smoothing) ** -WeightedScorer.DAMPING_EXPONENT
            means.append(float(scorer.compute_ratios(distinct_keys).sum()) * damping)
    return sum(means)


def _score_highest_passage(scorer: Scorer, sequences: list[Keys], max_share: float, min_mean: float) -> float:
    """Return the damped mean of the highest-scoring run of blocks, or `min_mean` if no run exceeds that.

    `sequences` has one text's keys in reading order, for each namespace. A run covers at most `max_share` of the text.
    """
    word_count = min(map(len, sequences))
    if not word_count:
        return min_mean
    block_words = max(_MIN_BLOCK_WORDS, math.ceil(word_count / _MAX_BLOCK_COUNT))
    boundary_count = math.ceil(word_count / block_words) + 1

    ratios = scorer.compute_ratios(np.concatenate([keys[:word_count] for keys in sequences]))
    word_ratios = ratios.reshape(len(sequences), word_count).sum(axis=0)
    prefix_sums = np.zeros(boundary_count, np.float32)
    np.add.reduceat(word_ratios, np.arange(0, word_count, block_words)).cumsum(out=prefix_sums[1:])
    means = (prefix_sums - prefix_sums[:, np.newaxis]) * _compute_damping(boundary_count, block_words, max_share)
    start, end = divmod(int(means.argmax()), boundary_count)
    if start >= end or means[start, end] <= min_mean:
        return min_mean

    # The search counted repeated keys, for speed. Score the result without them, or a price table would qualify.
    passage = slice(start * block_words, end * block_words)
    return _sum_damped_means(scorer, [keys[passage] for keys in sequences], MIN_TEXT_WORDS)


@lru_cache(maxsize=256)
def _compute_damping(boundary_count: int, block_words: int, max_share: float) -> Floats:
    """Return the damping of the passage between each pair of boundaries, or 0 where it is reversed or too long."""
    block_counts = np.arange(boundary_count) - np.arange(boundary_count)[:, np.newaxis]
    factors: Floats = (np.abs(block_counts) * block_words + MIN_TEXT_WORDS) ** -WeightedScorer.DAMPING_EXPONENT
    is_allowed = (block_counts > 0) & (block_counts <= max_share * (boundary_count - 1))
    return np.where(is_allowed, factors, 0).astype(np.float32)
