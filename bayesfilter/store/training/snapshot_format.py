"""The snapshot file format.

A file contains, in this order:

1. A line that names the format.
2. The header, as one line of JSON. `_serialize_header` lists its keys.
3. Little-endian arrays: the example count of each feature namespace; the label and the weight of each message; for
   each block of the count table, a bitmap and the rows that it marks as used; and each user's cells and weights.
4. An XXH3-128 checksum of all of the above.
"""

import json
import os
from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from bayesfilter.features.hashing import SLOT_COUNT
from bayesfilter.features.schema import FeatureSchema
from bayesfilter.model.counts import Counts
from bayesfilter.model.personal import PersonalCounts
from bayesfilter.store import migrations
from bayesfilter.store.training.commits import deserialize_calibration, serialize_calibration

_FORMAT_LINE = b"bayesfilter snapshot 2\n"
_MAX_FORMAT_LINE_BYTES = 100
_MAX_HEADER_BYTES = 1 << 26
_CHECKSUM_BYTES = 16
_SLOTS_PER_BLOCK = 1 << 16
_COUNTS_PER_SLOT = 4


def _serialize_header(
    counts: Counts, feature_schema: FeatureSchema | None, nonce: str, sequence: int
) -> dict[str, Any]:
    return {
        "token": nonce,  # of the last commit that the counts include
        "sequence": sequence,
        "lessons": counts.example_counts,  # the numbers of ham and spam examples
        "roster": len(counts.labels),  # the length of the label and weight arrays
        "users": counts.example_counts_by_user,  # each user's number of examples
        "recipe": feature_schema.to_json() if feature_schema else None,
        "parser": feature_schema.parser_version if feature_schema else None,
        "calibration": serialize_calibration(counts.calibration),
        "personal": {user: len(user_counts.cells) for user, user_counts in counts.personal.items()},
    }


def write_snapshot(
    file: IO[bytes], counts: Counts, feature_schema: FeatureSchema | None, nonce: str, sequence: int
) -> None:
    """Write `counts` to `file`, with `feature_schema`, the commit's `nonce` and the `sequence` number in the header."""
    checksum = xxh3_128()

    def write_buffers(*buffers: Any) -> None:
        for buffer in buffers:
            checksum.update(buffer)
            file.write(buffer)

    header = _serialize_header(counts, feature_schema, nonce, sequence)
    write_buffers(_FORMAT_LINE, json.dumps(header).encode() + b"\n")
    write_buffers(counts.namespace_example_counts, counts.labels, counts.weights)
    for first_slot in range(0, SLOT_COUNT, _SLOTS_PER_BLOCK):
        is_used, rows = counts.table.get_used_rows(first_slot, first_slot + _SLOTS_PER_BLOCK)
        write_buffers(np.packbits(is_used), rows.ravel())
    for user_counts in counts.personal.values():
        write_buffers(user_counts.cells, user_counts.weights)
    file.write(checksum.digest())


class SnapshotReader:
    """Reads the snapshot in `file`: call `read_header`, and then optionally `read_counts`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._checksum = xxh3_128()

    def read_header(self) -> dict[str, Any] | None:
        """Return the header with all keys of the current format, or None if it is damaged or its format is unknown."""
        format_line = self._file.readline(_MAX_FORMAT_LINE_BYTES)
        header_line = self._file.readline(_MAX_HEADER_BYTES)
        self._checksum.update(format_line + header_line)
        if format_line != _FORMAT_LINE and format_line not in migrations.OLD_SNAPSHOT_FORMAT_LINES:
            return None
        file_size_bytes = os.fstat(self._file.fileno()).st_size
        with suppress(ValueError, KeyError, TypeError):
            header = json.loads(header_line)
            is_well_formed = isinstance(header["token"], str) and len(header["lessons"]) == 2
            if is_well_formed and 0 < header["roster"] <= file_size_bytes:
                return migrations.upgrade_snapshot_header(header)
        return None

    def read_counts(self, header: dict[str, Any]) -> Counts:
        """Return the counts that follow `header`. Raises ValueError, TypeError or KeyError if the file is damaged."""
        counts = Counts()
        counts.example_counts = header["lessons"]
        counts.calibration = deserialize_calibration(header["calibration"])
        counts.namespace_example_counts[:] = self._read_array(len(counts.namespace_example_counts), "<i8")
        counts.labels = self._read_array(header["roster"], "i1").copy()
        counts.weights = self._read_array(header["roster"], "<i4").copy()
        for first_slot in range(0, SLOT_COUNT, _SLOTS_PER_BLOCK):
            used_offsets, rows = self._read_block()
            counts.table.append(first_slot + used_offsets)[:] = rows
        for _ in range(migrations.count_obsolete_snapshot_blocks(header)):
            self._read_block()
        if header["personal"] is not None:
            counts.example_counts_by_user = header["users"]
            for user, cell_count in header["personal"].items():
                cells = self._read_array(cell_count, "<u4")
                weights = self._read_array(cell_count, "<i4").copy()
                counts.personal[user] = PersonalCounts(cells, weights)
        if self._file.read(_CHECKSUM_BYTES + 1) != self._checksum.digest():  # the extra byte detects trailing data
            raise ValueError("its checksum is wrong")
        return counts

    def _read_array(self, item_count: int, dtype: str) -> NDArray[Any]:
        data = self._file.read(item_count * np.dtype(dtype).itemsize)
        self._checksum.update(data)
        return np.frombuffer(data, dtype, item_count)

    def _read_block(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the offsets of the used slots within the next block, and their rows of counts."""
        bitmap = self._read_array(_SLOTS_PER_BLOCK // 8, "u1")
        used_offsets = np.flatnonzero(np.unpackbits(bitmap).view(np.bool_))
        rows = self._read_array(_COUNTS_PER_SLOT * len(used_offsets), "<i4").reshape(-1, _COUNTS_PER_SLOT)
        return used_offsets, rows
