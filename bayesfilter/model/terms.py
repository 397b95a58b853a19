"""The log-likelihood ratios of one message's features, as a scorer returns them."""

from operator import mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesfilter.features.hashing import SLOT_BITS, Keys

Floats = NDArray[np.floating[Any]]


class Terms(NamedTuple):
    """A feature's log-odds are its ratio times its namespace's scale."""

    total: float
    """The sum of `namespace_log_odds` and of the scorer's constant contributions."""
    keys: Keys
    ratios: Floats
    """The log-likelihood ratio of each key."""
    sizes: list[int]
    """The number of keys in each namespace."""
    scales: list[float]
    """The factor on the ratios of each namespace."""
    namespace_log_odds: list[float]

    def scale(self, ratios: Floats) -> Floats:
        """Return `ratios`, which has one value for each key, multiplied by each key's scale."""
        log_odds: Floats = ratios * np.array(self.scales, ratios.dtype).repeat(self.sizes)
        return log_odds

    def find_unknown_keys(self) -> tuple[Keys, Floats]:
        """Return the keys that no training example has, and the scale of each."""
        keys = self.keys[self.ratios == 0]
        return keys, np.array(self.scales, np.float32).take(keys >> SLOT_BITS)

    def compute_novelty(self) -> float:
        """Return the share of unknown keys, with each key weighted by its scale."""
        _, unknown_scales = self.find_unknown_keys()
        total_scale = sum(map(mul, self.sizes, self.scales))
        return float(unknown_scales.sum()) / (total_scale or 1)

    def compute_feature_log_odds(self) -> Floats:
        """Return the log-odds of each key."""
        return self.scale(self.ratios)

    def find_strongest(self, max_count: int) -> tuple[Keys, Floats]:
        """Return the `max_count` keys with the largest absolute log-odds, and those log-odds, unsorted."""
        log_odds = self.compute_feature_log_odds()
        if len(log_odds) <= max_count:
            return self.keys, log_odds
        indexes = np.abs(log_odds).argpartition(-max_count)[-max_count:]
        return self.keys[indexes], log_odds[indexes]
