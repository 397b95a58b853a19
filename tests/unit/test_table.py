from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesfilter.features.hashing import SLOT_BITS, SLOT_COUNT
from bayesfilter.model.table import CountTable

SAMPLE_SLOTS = [0, 1, 2, 65_535, 65_536, SLOT_COUNT - 1]
KEYS = st.builds(
    lambda namespace, slot: namespace << SLOT_BITS | slot, st.integers(0, 2), st.sampled_from(SAMPLE_SLOTS)
)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.lists(KEYS), st.sampled_from([1, -1])), max_size=6))
def test_keys_with_same_slot_share_one_row(changes):
    table = CountTable()
    expected = Counter()
    for keys, amount in changes:
        row_indexes = table.ensure_rows(np.array(keys, np.uint32))
        np.add.at(table.rows[:, 3], row_indexes, amount)
        for key in keys:
            expected[key % (1 << SLOT_BITS)] += amount
    assert table.get_rows(np.array(SAMPLE_SLOTS, np.uint32))[:, 3].tolist() == [expected[slot] for slot in SAMPLE_SLOTS]
    assert len(table.rows) == 1 + len(expected)
    is_used, rows = table.get_used_rows(0, SLOT_COUNT)
    count_by_slot = dict(zip(is_used.nonzero()[0].tolist(), rows[:, 3].tolist(), strict=True))
    assert count_by_slot == {slot: count for slot, count in expected.items() if count}


def test_every_slot_can_be_used():
    table = CountTable()
    keys = np.arange(SLOT_COUNT, dtype=np.uint32)
    row_indexes = table.ensure_rows(keys)
    table.rows[row_indexes, 0] = keys + 1
    assert np.array_equal(table.get_rows(keys)[:, 0], keys + 1)
