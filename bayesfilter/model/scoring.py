"""The forms of naive Bayes: a prior, plus a log-likelihood ratio for each feature. docs/model.md has the formulas."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import mul, sub
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayesfilter.config import ModelSettings
from bayesfilter.features.hashing import MAX_NAMESPACES, Keys
from bayesfilter.features.schema import FeatureSchema
from bayesfilter.model.contributions import Contribution, ContributionKind, create_contribution
from bayesfilter.model.counts import (
    HAM,
    NAMESPACE_BOUNDARIES,
    PLAIN_COLUMN,
    SPAM,
    WEIGHT_UNIT,
    WEIGHTED_COLUMN,
    Counts,
)
from bayesfilter.model.posterior import to_log_odds
from bayesfilter.model.table import COLUMN_COUNT, Rows
from bayesfilter.model.terms import Floats, Terms

_SENTINEL_KEY = np.zeros(1, np.uint32)


class _Layout(NamedTuple):
    """For each namespace of one message, the number of keys and the factor on their ratios."""

    sizes: list[int]
    scales: list[float]


class Scorer:
    """Base class of the forms. It reads `counts` at each call, so it reflects later training."""

    def __init__(
        self, counts: Counts, settings: ModelSettings, namespace_indexes: Sequence[int] = range(MAX_NAMESPACES)
    ) -> None:
        """`namespace_indexes` maps each namespace of the keys to be scored to its index in `counts`, or to -1."""
        self.counts = counts
        self._settings = settings
        self._namespace_indexes = namespace_indexes
        self._boundaries = NAMESPACE_BOUNDARIES[: len(namespace_indexes) + 1]

    def create_empty_copy(self) -> Self:
        """Return a scorer with the same form and settings, and empty counts."""
        return type(self)(Counts(), self._settings, self._namespace_indexes)

    def compute_prior(self) -> float:
        """Return the prior log-odds of spam."""
        ham_count, spam_count = self.counts.example_counts
        if self._settings.prior == "learnt":
            return math.log(spam_count / ham_count) if ham_count and spam_count else 0.0
        return to_log_odds(self._settings.prior)

    def compute_confidence(self) -> float:
        """Return the factor, at most 1, that every namespace's scale includes."""
        return 1.0

    def compute_calibration_offset(self) -> float:
        """Return the calibration offset that every score includes."""
        return 0.0

    def compute_constant_contributions(self) -> list[Contribution]:
        """Return the contributions, other than the prior, that are the same for every message."""
        offset = self.compute_calibration_offset()
        return [create_contribution(ContributionKind.CALIBRATION, offset)] if offset else []

    def compute_log_odds(self, messages: Sequence[Keys]) -> list[float]:
        """Return the log-odds of each of `messages`, without the prior."""
        return [terms.total for terms in self.compute_terms(messages)]

    def compute_leave_one_out_log_odds(self, keys_by_number: Mapping[int, Keys]) -> list[float]:
        """Return the log-odds of each training example in `keys_by_number`, with its own counts subtracted."""
        example_rows = np.zeros((len(keys_by_number), COLUMN_COUNT), np.int32)
        for row, message_number in zip(example_rows, keys_by_number, strict=True):
            label = self.counts.labels[message_number]
            row[WEIGHTED_COLUMN + label] = self.counts.weights[message_number]
            row[PLAIN_COLUMN + label] = 1
        messages = list(keys_by_number.values())
        excluded_counts = example_rows.repeat([len(keys) for keys in messages], axis=0)
        return [terms.total for terms in self.compute_terms(messages, excluded_counts)]

    def compute_terms(self, messages: Sequence[Keys], excluded_counts: Rows | None = None) -> list[Terms]:
        """Return the terms of each of `messages`.

        `excluded_counts` has a row for each key of the batch, which is subtracted from that key's counts.
        """
        layouts = self._compute_layouts(messages)
        constant_log_odds = sum(contribution.log_odds for contribution in self.compute_constant_contributions())

        # `reduceat` reads one value even for an empty namespace, so the array ends in a sentinel. The namespace's
        # scale of 0 cancels that value.
        rows = self.counts.table.get_rows(np.concatenate((*messages, _SENTINEL_KEY)))
        if excluded_counts is not None:
            rows[:-1] -= excluded_counts
        ratios = self._compute_row_ratios(rows)
        namespace_sizes = [size for layout in layouts for size in layout.sizes]
        namespace_starts = list(accumulate(namespace_sizes, initial=0))
        message_starts = namespace_starts[: -1 : len(self._namespace_indexes)]
        namespace_sums = iter(np.add.reduceat(ratios, namespace_starts).tolist())

        batch_terms = []
        for keys, start, (sizes, scales) in zip(messages, message_starts, layouts, strict=True):
            # `map` consumes one sum for each scale. `or 0.0` replaces -0.0.
            namespace_log_odds = [log_odds or 0.0 for log_odds in map(mul, scales, namespace_sums)]
            total = sum(namespace_log_odds, constant_log_odds)
            batch_terms.append(Terms(total, keys, ratios[start : start + len(keys)], sizes, scales, namespace_log_odds))
        return batch_terms

    def compute_personal_log_odds(self, terms: Terms, users: Sequence[str]) -> float:
        """Return what the personal counts of `users` add to `terms`. Only the weighted form has personal counts."""
        return 0.0

    def compute_ratios(self, keys: Keys) -> Floats:
        """Return the unscaled log-likelihood ratio of each of `keys`."""
        return self._compute_row_ratios(self.counts.table.get_rows(keys))

    def _compute_layouts(self, messages: Sequence[Keys]) -> list[_Layout]:
        """A namespace that is empty, or that no training example has, gets a scale of 0."""
        example_counts = [*self.counts.namespace_example_counts.tolist(), 0]  # Index -1 selects the 0.
        has_examples = [example_counts[index] > 0 for index in self._namespace_indexes]
        layouts = []
        for keys in messages:
            boundaries = keys.searchsorted(self._boundaries).tolist()
            sizes = list(map(sub, boundaries[1:], boundaries))
            is_active = [size > 0 and is_trained for size, is_trained in zip(sizes, has_examples, strict=True)]
            layouts.append(_Layout(sizes, self._compute_scales(sizes, is_active)))
        return layouts

    def _compute_scales(self, sizes: list[int], is_active: list[bool]) -> list[float]:
        return [1.0 if active else 0.0 for active in is_active]

    def _compute_row_ratios(self, rows: Rows) -> Floats:
        raise NotImplementedError


class WeightedScorer(Scorer):
    """The default form: ratios of the weighted counts, plus a small share of the ratios of the plain counts."""

    SMOOTHING = 10.0
    PERSONAL_FREQUENCY_SMOOTHING = 2000.0
    PLAIN_SMOOTHING = 0.05
    PLAIN_SHARE = 0.075
    STRENGTH = 106.0
    DAMPING_EXPONENT = 0.9
    SIZE_SMOOTHING = 20
    EXAMPLE_COUNT_SMOOTHING = 5
    SUFFICIENT_HAM_COUNT = 90
    MIN_HAM_CONFIDENCE = 0.55

    def compute_confidence(self) -> float:
        """Return a factor that is below 1 while there are few examples, or few ham examples and more spam ones."""
        ham_count, spam_count = self.counts.example_counts
        example_count = ham_count + spam_count
        size_confidence = (example_count + 1) / (example_count + 1 + self.EXAMPLE_COUNT_SMOOTHING)
        ham_coverage = min(1.0, ham_count / max(1, min(spam_count, self.SUFFICIENT_HAM_COUNT)))
        return size_confidence * max(self.MIN_HAM_CONFIDENCE, math.sqrt(ham_coverage))

    def compute_calibration_offset(self) -> float:
        """Return the offset of the last refit, adjusted for the spam examples added or forgotten since."""
        return self.counts.calibration.compute_offset(self.counts.example_counts[SPAM])

    def compute_personal_log_odds(self, terms: Terms, users: Sequence[str]) -> float:
        """Return the change in `terms` when the personal counts of `users` are added to the shared counts."""
        user_counts = [self.counts.personal[user] for user in users if user in self.counts.personal]
        if not user_counts:
            return 0.0
        # Smoothing grows with a token's document frequency, so that tokens common to all mail hardly move.
        rows = self.counts.table.get_rows(terms.keys)
        occurrence_counts = rows[:, PLAIN_COLUMN + HAM] + rows[:, PLAIN_COLUMN + SPAM]
        frequencies = occurrence_counts / max(1, sum(self.counts.example_counts))
        smoothing = (self.SMOOTHING + self.PERSONAL_FREQUENCY_SMOOTHING * frequencies) * WEIGHT_UNIT
        shared_weights = rows[:, WEIGHTED_COLUMN : WEIGHTED_COLUMN + 2] + smoothing[:, np.newaxis]
        log_gains = []
        for label in (HAM, SPAM):
            personal_weights = sum(counts.get_weights(terms.keys, label) for counts in user_counts)
            log_gains.append(np.log1p(personal_weights / shared_weights[:, label]))
        return float(terms.scale(log_gains[SPAM] - log_gains[HAM]).sum())

    def _compute_scales(self, sizes: list[int], is_active: list[bool]) -> list[float]:
        # Features are correlated, within a namespace and between namespaces, so both sums are damped by their length.
        exponent, size_smoothing = -self.DAMPING_EXPONENT, self.SIZE_SMOOTHING
        common_factor = self.STRENGTH * self.compute_confidence() * max(1, sum(is_active)) ** exponent
        return [
            common_factor * (size + size_smoothing) ** exponent if active else 0.0
            for size, active in zip(sizes, is_active, strict=True)
        ]

    def _compute_row_ratios(self, rows: Rows) -> Floats:
        ham_count, spam_count = self.counts.example_counts
        imbalance = math.sqrt((spam_count + 1) / (ham_count + 1))
        columns = rows.T.astype(np.float32, order="C")
        columns[WEIGHTED_COLUMN : WEIGHTED_COLUMN + 2] += self.SMOOTHING * WEIGHT_UNIT
        columns[PLAIN_COLUMN + HAM] *= imbalance
        columns[PLAIN_COLUMN + SPAM] *= 1 / imbalance
        columns[PLAIN_COLUMN:] += self.PLAIN_SMOOTHING
        weighted_ratios, plain_ratios = np.log(columns[SPAM::2] / columns[HAM::2])
        # Plain counts grow with every spam report, and would bias unfamiliar ham towards spam. So their share falls
        # when spam examples outnumber ham examples.
        plain_share = self.PLAIN_SHARE * min(1.0, (ham_count + 10) / (spam_count + 10))
        ratios: Floats = weighted_ratios + plain_share * plain_ratios
        return ratios


class Format1WeightedScorer(WeightedScorer):
    """For a model that 0.1.0 stored, until it is rebuilt. Its weights were fitted with these constants."""

    PERSONAL_FREQUENCY_SMOOTHING = 600.0
    PLAIN_SHARE = 0.06
    EXAMPLE_COUNT_SMOOTHING = 0


class MultinomialScorer(Scorer):
    """Textbook multinomial naive Bayes: every occurrence of a token counts. Unknown tokens are ignored."""

    def _compute_row_ratios(self, rows: Rows) -> Floats:
        vocabulary, smoothing = self.counts.vocabulary, self._settings.smoothing
        plain_counts = rows[:, PLAIN_COLUMN:]
        token_totals = np.array([histogram @ np.arange(len(histogram)) for histogram in vocabulary.histograms])
        log_likelihoods = np.log((plain_counts + smoothing) / (token_totals + smoothing * max(vocabulary.size, 1)))
        return np.where(plain_counts.any(axis=1), log_likelihoods[:, SPAM] - log_likelihoods[:, HAM], 0.0)


class BernoulliScorer(Scorer):
    """Textbook Bernoulli naive Bayes: a token's presence and its absence both count. Unknown tokens are ignored."""

    def compute_constant_contributions(self) -> list[Contribution]:
        """Return the log-odds of a message with no known token. The ratio of a present token cancels its share."""
        log_likelihoods = []
        for label, histogram in enumerate(self.counts.vocabulary.histograms):
            probabilities = self._estimate_presence(np.arange(len(histogram)), label)
            log_likelihoods.append(float(histogram @ np.log1p(-probabilities)))
        return [create_contribution(ContributionKind.ABSENT_TOKENS, log_likelihoods[SPAM] - log_likelihoods[HAM])]

    def _estimate_presence(self, occurrence_counts: NDArray[Any], label: int) -> Floats:
        """Return the probability that a message with `label` has a token, for each of `occurrence_counts`."""
        example_count, smoothing = self.counts.example_counts[label], self._settings.smoothing
        # A hash collision within one message can push a count above `example_count`.
        bounded_counts = np.minimum(occurrence_counts, example_count)
        probabilities: Floats = (bounded_counts + smoothing) / (example_count + 2 * smoothing)
        return probabilities

    def _compute_row_ratios(self, rows: Rows) -> Floats:
        in_ham = self._estimate_presence(rows[:, PLAIN_COLUMN + HAM], HAM)
        in_spam = self._estimate_presence(rows[:, PLAIN_COLUMN + SPAM], SPAM)
        is_known = rows[:, PLAIN_COLUMN:].any(axis=1)
        return np.where(is_known, np.log(in_spam / (1 - in_spam) * (1 - in_ham) / in_ham), 0.0)


SCORER_TYPES: dict[str, type[Scorer]] = {
    "weighted": WeightedScorer,
    "bernoulli": BernoulliScorer,
    "multinomial": MultinomialScorer,
}
_FIRST_FORMAT_2_PARSER_VERSION = 4


def create_scorer(
    counts: Counts, settings: ModelSettings, schema: FeatureSchema, key_schema: FeatureSchema | None = None
) -> Scorer:
    """Return a scorer for `counts`, which were trained under `schema`.

    `key_schema` is the schema of the keys to be scored, and defaults to `schema`.
    """
    scorer_type = SCORER_TYPES[schema.form]
    if scorer_type is WeightedScorer and schema.parser_version < _FIRST_FORMAT_2_PARSER_VERSION:
        scorer_type = Format1WeightedScorer
    return scorer_type(counts, settings, schema.map_namespaces(key_schema or schema))
