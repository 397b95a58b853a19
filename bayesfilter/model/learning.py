"""The learning rule: an example's weight grows with the model's error on it. docs/model.md gives the reasons."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from bayesfilter.chunks import split_into_chunks
from bayesfilter.features.hashing import Keys
from bayesfilter.model.counts import HAM, SPAM, UNLABELED, WEIGHT_UNIT, Change
from bayesfilter.model.posterior import to_probability
from bayesfilter.model.scoring import Scorer, WeightedScorer

# An example's margin is its log-odds in favour of its own label.
HALF_WEIGHT_MARGIN = 3.1
WEIGHT_TEMPERATURE = 0.65  # The width of the sigmoid from margin to weight.
LABEL_NOISE_MARGIN = -1.6  # Below this margin the label is probably wrong, and the weight is reduced.
MIN_LABEL_TRUST = 0.1
HAM_MARGIN_BIAS = 1.0  # Ham needs this much more margin than HALF_WEIGHT_MARGIN, and spam this much less.
IMBALANCE_SHARE = 0.5
REPORTED_SPAM_SHARE = 0.5  # Spam that is reported after bulk training is the spam that most resembles ham.
MAX_WEIGHT = 3 * WEIGHT_UNIT
CORRECTION_WEIGHT_STEP = WEIGHT_UNIT // 4
REHEARSALS_PER_CLASS = 2
REFIT_PASS_COUNT = 2

PERSONAL_MARGIN = 3.5
# The share of the shared model's opposing log-odds that is added to PERSONAL_MARGIN. The next similar message has
# only some of the same tokens.
PERSONAL_OVERSHOOT = 1.0
MAX_PERSONAL_WEIGHT = 48 * WEIGHT_UNIT

_MAX_REFIT_BATCH_SIZE = 16
_EXAMPLES_PER_BATCH_INCREMENT = 50

KeyLoader = Callable[[list[int]], dict[int, Keys]]
"""Returns the keys of stored messages, by message number."""


class Example(NamedTuple):
    """A training example."""

    message_number: int
    label: int
    keys: Keys


class Learner:
    """Applies the learning rule to a scorer's counts. Each method returns the changes that it has applied."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.counts = scorer.counts
        self._is_weighted = isinstance(scorer, WeightedScorer)

    def learn(self, example: Example, load_keys: KeyLoader) -> list[Change]:
        """Add `example` to the shared counts, and rehearse earlier examples, which `load_keys` supplies."""
        number, label = example.message_number, example.label
        if not self._is_weighted:
            return [self._apply(example, number, weight=0, example_count=1)]

        (log_odds,) = self.scorer.compute_log_odds([example.keys])
        weight = self._compute_weight(log_odds, label)
        if label == SPAM and self.counts.calibration.spam_count:
            weight = round(REPORTED_SPAM_SHARE * weight)
        changes = [self._apply(example, number, weight, example_count=1)]
        changes += self._increase_weights(self._sample_rehearsals(example, load_keys), number)

        # A user who corrects a verdict expects it to change, so add weight until it does.
        while _is_misclassified(log_odds, label) and self.counts.weights[number] < MAX_WEIGHT:
            (log_odds,) = self.scorer.compute_log_odds([example.keys])
            if _is_misclassified(log_odds, label):
                changes.append(self._apply(example, number, CORRECTION_WEIGHT_STEP, example_count=0))
        return changes

    def learn_personal(self, example: Example, user: str, current_weight: int | None) -> list[Change]:
        """Add weight to `example` in the personal counts of `user` until it reaches the target margin.

        `current_weight` is the personal weight that it already has, or None if it is new for this user.
        """
        (terms,) = self.scorer.compute_terms([example.keys])
        sign = 1 if example.label == SPAM else -1
        shared_margin = sign * terms.total
        target_margin = PERSONAL_MARGIN + PERSONAL_OVERSHOOT * max(0, -shared_margin)
        max_added_weight = MAX_PERSONAL_WEIGHT - (current_weight or 0) if self._is_weighted else 0

        number = example.message_number
        change = Change(number, number, example.label, 0, int(current_weight is None), user)
        self.counts.apply(change, example.keys)
        added_weight = 0
        while added_weight < max_added_weight:
            if shared_margin + sign * self.scorer.compute_personal_log_odds(terms, [user]) >= target_margin:
                break
            step = min(max(CORRECTION_WEIGHT_STEP, added_weight // 5), max_added_weight - added_weight)
            self.counts.apply(change._replace(weight=step, example_count=0), example.keys)
            added_weight += step
        return [change._replace(weight=added_weight)] if added_weight or change.example_count else []

    def fit(self, iter_chunks: Callable[[], Iterable[Sequence[Example]]]) -> list[Change]:
        """Train empty counts on all examples, and return one change for each with its final weight.

        `iter_chunks` is called once for each pass, and yields the examples in chunks, in shuffled order.
        """
        for chunk in iter_chunks():
            self._add_in_batches(chunk)
        if self._is_weighted:
            for _ in range(REFIT_PASS_COUNT - 1):
                for chunk in iter_chunks():
                    for batch in split_into_chunks(chunk, _MAX_REFIT_BATCH_SIZE):
                        self._increase_weights(batch, cause_number=0)

        numbers = (self.counts.labels != UNLABELED).nonzero()[0]
        labels, weights = self.counts.labels[numbers].tolist(), self.counts.weights[numbers].tolist()
        return [
            Change(number, number, label, weight, 1)
            for number, label, weight in zip(numbers.tolist(), labels, weights, strict=True)
        ]

    def _add_in_batches(self, examples: Sequence[Example]) -> None:
        """The batch size grows with the model, since one example then changes the others' scores less."""
        start = 0
        while start < len(examples):
            batch_size = 1 + sum(self.counts.example_counts) // _EXAMPLES_PER_BATCH_INCREMENT
            batch = examples[start : start + min(_MAX_REFIT_BATCH_SIZE, batch_size)]
            for example, weight in zip(batch, self._compute_weights(batch), strict=True):
                self._apply(example, example.message_number, weight, example_count=1)
            start += len(batch)

    def _compute_weights(self, examples: Sequence[Example]) -> list[int]:
        if not (self._is_weighted and examples):
            return [0] * len(examples)
        scores = self.scorer.compute_log_odds([example.keys for example in examples])
        return [self._compute_weight(score, example.label) for score, example in zip(scores, examples, strict=True)]

    def _compute_weight(self, log_odds: float, label: int) -> int:
        ham_count, spam_count = self.counts.example_counts
        log_odds /= self.scorer.compute_confidence()  # Otherwise the weights would grow to cancel that factor.
        # The majority class gets less weight, so that class imbalance alone does not bias the model.
        bias = HAM_MARGIN_BIAS + IMBALANCE_SHARE * math.log((spam_count + 10) / (ham_count + 10))
        sign = 1 if label == SPAM else -1
        label_plausibility = to_probability(2 * (sign * log_odds - LABEL_NOISE_MARGIN))
        label_trust = MIN_LABEL_TRUST + (1 - MIN_LABEL_TRUST) * label_plausibility
        error = to_probability((HALF_WEIGHT_MARGIN - sign * (log_odds + bias)) / WEIGHT_TEMPERATURE)
        return round(WEIGHT_UNIT * label_trust * error)

    def _sample_rehearsals(self, example: Example, load_keys: KeyLoader) -> list[Example]:
        # Seeded by `example`, so that the same training sequence always gives the same model.
        generator = random.Random(xxh3_64_intdigest(example.keys.tobytes()))
        numbers: list[int] = []
        for label in (HAM, SPAM):
            candidates = np.flatnonzero(self.counts.labels == label)
            indexes = generator.sample(range(len(candidates)), min(REHEARSALS_PER_CLASS, len(candidates)))
            numbers += candidates[indexes].tolist()
        keys_by_number = load_keys(numbers)
        return [Example(number, self.counts.get_label(number), keys_by_number[number]) for number in numbers]

    def _increase_weights(self, examples: Sequence[Example], cause_number: int) -> list[Change]:
        """Score `examples` again, and add the weight that each would get now, up to MAX_WEIGHT in total."""
        changes = []
        for example, weight in zip(examples, self._compute_weights(examples), strict=True):
            added_weight = min(weight, MAX_WEIGHT - int(self.counts.weights[example.message_number]))
            if added_weight > 0:
                changes.append(self._apply(example, cause_number, added_weight, example_count=0))
        return changes

    def _apply(self, example: Example, cause_number: int, weight: int, example_count: int) -> Change:
        change = Change(example.message_number, cause_number, example.label, weight, example_count)
        self.counts.apply(change, example.keys)
        return change


def _is_misclassified(log_odds: float, label: int) -> bool:
    return log_odds <= 0 if label == SPAM else log_odds >= 0
