"""The hash table of feature counts: four counts for each slot, with a row only for the slots in use."""

import numpy as np
from numpy.typing import NDArray

from bayesfilter.features.hashing import SLOT_COUNT, SLOT_MASK, Keys, deduplicate_sorted

Rows = NDArray[np.int32]
COLUMN_COUNT = 4


def get_slots(keys: Keys) -> NDArray[np.intp]:
    """Return the slot of each of `keys`, which is the key without its namespace bits."""
    slots: NDArray[np.intp] = np.bitwise_and(keys, SLOT_MASK, dtype=np.intp)
    return slots


class CountTable:
    """Maps each slot to a row of counts. Row 0 is always zero, and is shared by all unused slots."""

    def __init__(self) -> None:
        self._row_indexes = np.zeros(SLOT_COUNT, np.uint32)
        self._rows = np.zeros(
            (SLOT_COUNT + 1, COLUMN_COUNT), np.int32
        )  # The kernel allocates a page at its first write.
        self._row_count = 1

    @property
    def rows(self) -> Rows:
        """A writable view of the allocated rows, in order of allocation."""
        return self._rows[: self._row_count]

    def get_rows(self, keys: Keys) -> Rows:
        """Return a copy of the row of each of `keys`."""
        return self._rows.take(self._row_indexes.take(get_slots(keys)), axis=0)

    def ensure_rows(self, keys: Keys) -> NDArray[np.intp]:
        """Allocate a row for each of `keys` that has none, and return each key's index in `rows`."""
        slots = get_slots(keys)
        row_indexes = self._row_indexes.take(slots)
        if not row_indexes.all():
            unused_slots = slots.compress(row_indexes == 0)
            self.append(deduplicate_sorted(np.sort(unused_slots)))
            row_indexes = self._row_indexes.take(slots)
        return row_indexes.astype(np.intp)

    def append(self, slots: NDArray[np.intp]) -> Rows:
        """Allocate rows for `slots`, which must be distinct and unused, and return a writable view of them."""
        start = self._row_count
        self._row_count += len(slots)
        self._row_indexes[slots] = np.arange(start, self._row_count, dtype=np.uint32)
        return self._rows[start : self._row_count]

    def get_used_rows(self, start: int, end: int) -> tuple[NDArray[np.bool_], Rows]:
        """Return a mask of the slots from `start` to `end` that have a non-zero count, and those slots' rows."""
        row_indexes = self._row_indexes[start:end]
        is_used = row_indexes != 0
        allocated_slots = is_used.nonzero()[0]
        rows = self._rows.take(row_indexes.take(allocated_slots), axis=0)
        # Forgetting an example leaves rows of zeros. Two 64-bit comparisons are faster than four 32-bit ones.
        column_pairs = rows.view(np.int64)
        has_count = (column_pairs[:, 0] | column_pairs[:, 1]) != 0
        is_used[allocated_slots] = has_count
        return is_used, rows.compress(has_count, axis=0)
