"""Self-training: count the unknown tokens of messages that the model classifies with confidence.

Errors cannot compound, because confidence is computed without the self-training contribution. A sender cannot override
what people trained, because a token counts here only while no training example has it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from bayesfilter.features.hashing import SLOT_COUNT, SLOT_MASK, Keys
from bayesfilter.model.classification import Classification, Verdict
from bayesfilter.model.contributions import ContributionKind
from bayesfilter.model.counts import HAM, SPAM
from bayesfilter.model.scoring import WeightedScorer
from bayesfilter.model.terms import Terms

MAX_EXAMPLE_COUNT = 2000
MAX_EXAMPLES_PER_DOMAIN = 16
CONFIDENT_HAM_LOG_ODDS = -2.0
CONFIDENT_SPAM_LOG_ODDS = 4.0
RATIO_SHARE = 0.1
MAX_LOG_ODDS = 2.0

_LOG_SMOOTHED_COUNTS = np.log(np.arange(4 * MAX_EXAMPLE_COUNT) + WeightedScorer.PLAIN_SMOOTHING).astype(np.float32)


class SelfTrainingExample(NamedTuple):
    """The unknown tokens of one message, and the label that the model gave it."""

    domain_index: int
    """Index derived from the sender's registered domain. If it is occupied, the new example is discarded."""
    digest: int
    """A hash of all the message's keys, by which the message is recognized when it is scored again."""
    label: int
    slots: Keys


def _compute_digest(terms: Terms) -> int:
    return xxh3_64_intdigest(terms.keys.tobytes()) >> 1  # 63 bits fit a signed SQL integer.


def create_self_training_example(classification: Classification) -> SelfTrainingExample | None:
    """Return the example to add for `classification`.

    Returns None if the model is untrained or not confident, a plugin failed, a rule or personal training reversed the
    score's sign, or the message has no unknown token.
    """
    breakdown = classification.breakdown
    if breakdown is None or classification.plugin_failures or classification.verdict is Verdict.UNTRAINED:
        return None
    terms = breakdown.terms
    supervised_log_odds = (
        terms.total
        + breakdown.get_log_odds(ContributionKind.PADDING)
        + breakdown.get_log_odds(ContributionKind.NOVELTY)
    )
    if CONFIDENT_HAM_LOG_ODDS <= supervised_log_odds <= CONFIDENT_SPAM_LOG_ODDS:
        return None
    is_spam = supervised_log_odds > 0
    if is_spam != (classification.log_odds > 0):
        return None
    unknown_keys, _ = terms.find_unknown_keys()
    if not len(unknown_keys):
        return None
    digest = _compute_digest(terms)
    domain = breakdown.sender.site.encode(errors="replace")
    domain_index = xxh3_64_intdigest(domain, seed=digest % MAX_EXAMPLES_PER_DOMAIN) >> 1
    return SelfTrainingExample(domain_index, digest, SPAM if is_spam else HAM, unknown_keys & np.uint32(SLOT_MASK))


class SelfTrainingCounts:
    """The token counts of the current self-training examples."""

    def __init__(self) -> None:
        self.examples: dict[int, SelfTrainingExample] = {}  # By `domain_index`, oldest first.
        self._labels_by_digest: dict[int, int] = {}
        self._table = np.zeros((SLOT_COUNT, 2), np.uint16)  # The kernel allocates a page at its first write.

    def add(self, examples: Iterable[SelfTrainingExample]) -> None:
        """Add those of `examples` whose `domain_index` is not occupied."""
        for example in examples:
            if example.domain_index not in self.examples:
                self.examples[example.domain_index] = example
                self._labels_by_digest[example.digest] = example.label
                self._table[:, example.label][example.slots] += 1

    def remove(self, domain_indexes: Iterable[int]) -> None:
        """Remove the examples at `domain_indexes`. Raises KeyError for an index that is not occupied."""
        for domain_index in domain_indexes:
            example = self.examples.pop(domain_index)
            self._labels_by_digest.pop(example.digest, None)
            self._table[:, example.label][example.slots] -= 1

    def compute_log_odds(self, terms: Terms) -> float:
        """Return the log-odds of the unknown keys in `terms`, clamped to ±MAX_LOG_ODDS."""
        if not self.examples:
            return 0.0
        keys, scales = terms.find_unknown_keys()
        counts = self._table.take(keys & SLOT_MASK, axis=0)
        label = self._labels_by_digest.get(_compute_digest(terms))
        if label is not None:  # Subtract this message's own counts.
            counts[:, label] -= counts[:, label] > 0
        log_counts = _LOG_SMOOTHED_COUNTS.take(counts, mode="clip")
        log_odds = RATIO_SHARE * float(((log_counts[:, SPAM] - log_counts[:, HAM]) * scales).sum())
        return max(-MAX_LOG_ODDS, min(MAX_LOG_ODDS, log_odds))
