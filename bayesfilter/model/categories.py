"""A second naive Bayes model over the same features, with named classes. It never changes the spam verdict."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from bayesfilter.errors import UsageError
from bayesfilter.features.hashing import SLOT_BITS, SLOT_MASK, Keys
from bayesfilter.model.posterior import compute_posteriors
from bayesfilter.model.table import get_slots

# A token's frequency in a category is the share of the category's examples that have it.
FREQUENCY_SMOOTHING = 0.02
EXAMPLE_COUNT_SMOOTHING = 1.0
STRENGTH = 2.5
DAMPING_EXPONENT = 0.5
SIZE_SMOOTHING = 20

_VALID_NAME = re.compile(r"[a-z0-9][a-z0-9._+-]{0,63}")


def normalize_category_name(text: str) -> str:
    """Return `text` in lower case with hyphens for spaces, for use in a header that Sieve compares.

    Raises UsageError if the result is not a valid name.
    """
    name = "-".join(text.lower().split())
    if not _VALID_NAME.fullmatch(name):
        raise UsageError(f"{text!r} cannot name a category; use up to 64 ASCII letters, digits and . _ + -")
    return name


class CategoryModel:
    """A sparse matrix of log-likelihoods by slot and category, relative to a slot that the category lacks.

    Each slot is weighted by the lead of its highest frequency over its second highest. Otherwise the many tokens that
    occur in one example would outweigh the few that occur in all of them.
    """

    def __init__(self, examples_by_category: Mapping[str, Sequence[Keys]]) -> None:
        self.example_counts = {name: len(examples_by_category[name]) for name in sorted(examples_by_category)}
        slot_arrays = [np.zeros(0, np.intp)]
        category_arrays = [np.zeros(0, np.int32)]
        frequency_arrays = [np.zeros(0, np.float32)]
        for category_index, (name, example_count) in enumerate(self.example_counts.items()):
            all_slots = np.concatenate(examples_by_category[name])
            all_slots &= SLOT_MASK  # 32-bit values sort much faster than the 64-bit result of `get_slots`.
            distinct_slots, occurrence_counts = np.unique(all_slots, return_counts=True)
            frequencies = np.minimum(occurrence_counts, example_count) / (example_count + EXAMPLE_COUNT_SMOOTHING)
            slot_arrays.append(distinct_slots.astype(np.intp))
            category_arrays.append(np.full(len(distinct_slots), category_index, np.int32))
            frequency_arrays.append(frequencies.astype(np.float32))

        # The entries are sorted by slot, and then by descending frequency.
        slots, frequencies = np.concatenate(slot_arrays), np.concatenate(frequency_arrays)
        order = np.lexsort((-frequencies, slots))
        frequencies = frequencies[order]
        self._slots = slots[order]
        self._category_indexes = np.concatenate(category_arrays)[order]

        leads = frequencies.copy()
        leads[:-1] -= frequencies[1:] * (self._slots[1:] == self._slots[:-1])
        first_entry_indexes = self._slots.searchsorted(self._slots)
        self._log_likelihoods = np.log1p(frequencies / FREQUENCY_SMOOTHING) * leads[first_entry_indexes]

    def compute_probabilities(self, keys: Keys) -> dict[str, float]:
        """Return each category's probability for a message with `keys`. Empty if there are fewer than two."""
        if len(self.example_counts) < 2:
            return {}
        totals = self.compute_log_likelihoods(keys).sum(axis=0)
        return dict(zip(self.example_counts, compute_posteriors(totals.tolist()), strict=True))

    def compute_log_likelihoods(self, keys: Keys) -> NDArray[np.float64]:
        """Return a matrix with a row for each of `keys` and a column for each category."""
        slots, namespaces = get_slots(keys), keys >> SLOT_BITS
        # Expand each key's range of entries into one flat array of entry indexes.
        range_starts = self._slots.searchsorted(slots)
        range_sizes = self._slots.searchsorted(slots, "right") - range_starts
        row_indexes = np.arange(len(keys)).repeat(range_sizes)
        range_offsets = range_starts + range_sizes - range_sizes.cumsum()
        entry_indexes = np.arange(len(row_indexes)) + range_offsets.repeat(range_sizes)

        log_likelihoods = np.zeros((len(keys), len(self.example_counts)))
        log_likelihoods[row_indexes, self._category_indexes[entry_indexes]] = self._log_likelihoods[entry_indexes]
        scales = STRENGTH * (np.bincount(namespaces) + SIZE_SMOOTHING) ** -DAMPING_EXPONENT
        scaled_log_likelihoods: NDArray[np.float64] = log_likelihoods * scales[namespaces, np.newaxis]
        return scaled_log_likelihoods
