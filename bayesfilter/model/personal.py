"""One user's weighted counts. They are sparse and separate, so that no user's training affects another's scores."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesfilter.features.hashing import SLOT_MASK, Keys


def _compute_cells(keys: Keys, label: int) -> Keys:
    cells: Keys = (keys & SLOT_MASK) * np.uint32(2) + np.uint32(label)
    return cells


class PersonalCounts(NamedTuple):
    """A sorted array of cells, and the weight of each. A cell is `2 * slot + label`."""

    cells: Keys = np.zeros(0, np.uint32)
    weights: NDArray[np.int32] = np.zeros(0, np.int32)

    def get_weights(self, keys: Keys, label: int) -> NDArray[np.int32]:
        """Return the weight of each of `keys` under `label`, or 0 where it has none. `cells` must not be empty."""
        cells = _compute_cells(keys, label)
        indexes = self.cells.searchsorted(cells)
        is_present = self.cells.take(indexes, mode="clip") == cells
        weights: NDArray[np.int32] = self.weights.take(indexes, mode="clip") * is_present
        return weights

    def add(self, keys: Keys, label: int, weight: int) -> "PersonalCounts":
        """Return counts with `weight` added to each of `keys` under `label`.

        The arrays may be modified in place, so this instance must not be used afterwards.
        """
        cells, weights = self.cells, self.weights
        added_cells, repeat_counts = np.unique(_compute_cells(keys, label), return_counts=True)
        indexes = cells.searchsorted(added_cells)
        is_new = cells.take(indexes, mode="clip") != added_cells if len(cells) else np.ones(len(added_cells), np.bool_)
        if is_new.any():
            cells = np.insert(cells, indexes[is_new], added_cells[is_new])
            weights = np.insert(weights, indexes[is_new], 0)
            indexes = cells.searchsorted(added_cells)
        weights[indexes] += repeat_counts * weight
        if weights[indexes].all():
            return PersonalCounts(cells, weights)
        is_nonzero = weights != 0
        return PersonalCounts(cells[is_nonzero], weights[is_nonzero])
