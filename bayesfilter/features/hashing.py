"""Hash the tokens of a batch of messages into feature keys, with vectorized operations.

A key is a 32-bit integer. From the highest bit to the lowest:

    message index (5 bits, only while a batch is sorted) | namespace index (5 bits) | slot (22 bits)

The namespace index identifies the plugin, and the slot is an index into the model's table.
Stored models depend on every constant here; changing one needs a new `VERSION`.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, compress, pairwise, repeat
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from bayesfilter.features.tokens import Words
from bayesfilter.features.truncation import truncate_text
from bayesfilter.mail.folding import fold_text

VERSION = 1
SLOT_COUNT = 3 << 20
SLOT_BITS = 22
SLOT_MASK = (1 << SLOT_BITS) - 1
NAMESPACE_BITS = 5
MAX_NAMESPACES = 1 << NAMESPACE_BITS
KEY_BITS = SLOT_BITS + NAMESPACE_BITS
MAX_BATCH_SIZE = 1 << (32 - KEY_BITS)  # the message index fits above a key's bits, so one sort orders a whole batch

Keys = NDArray[np.uint32]
Hashes = NDArray[np.uint64]
Indexes = NDArray[np.intp]
Integer = TypeVar("Integer", np.uint32, np.intp)

_SPACE, _ALPHANUMERIC, _PUNCTUATION = range(3)  # byte classes; `_SPACE` must be 0
_NEWLINE, _COLON = b"\n:"
_TRAILING_NEWLINES = b"\n" * 8  # so that eight bytes can be read at the start of the last word


def _classify_byte(byte: int) -> int:
    if byte <= 32 or byte == 127:
        return _SPACE
    return _ALPHANUMERIC if byte > 127 or chr(byte).isalnum() else _PUNCTUATION


def _make_odd_multiplier(seed: int) -> np.uint64:
    return np.uint64(xxh3_64_intdigest(bytes([seed])) | 1)


_BYTE_CLASSES = bytes(map(_classify_byte, range(256)))
_PREFIX_MULTIPLIER = _make_odd_multiplier(0)
_SUFFIX_MULTIPLIER = _make_odd_multiplier(1)
_PAIR_MULTIPLIER = _make_odd_multiplier(2)
_LABEL_MULTIPLIER = _make_odd_multiplier(3)
_SLOT_MULTIPLIER = _make_odd_multiplier(4)
_SHIFT_29 = np.uint64(29)
_SHIFT_32 = np.uint64(32)
_SLOT_COUNT_UINT64 = np.uint64(SLOT_COUNT)
# By word length in bytes: the bits of an eight-byte read that lie beyond the word.
_UNUSED_BITS_BY_LENGTH = np.array([64 - 8 * max(length, 1) for length in range(9)], np.uint64)


def deduplicate_sorted(sorted_values: NDArray[Integer]) -> NDArray[Integer]:
    """Return `sorted_values` without duplicates.

    A sort followed by this is many times as fast as `np.unique`, which also imports `numpy.ma`.
    """
    is_first = np.ones(len(sorted_values), np.bool_)
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_first[1:])
    return sorted_values.compress(is_first)


class _WordBuffer:
    """Several texts, concatenated and split into words. A word is a run of bytes of one class other than `_SPACE`."""

    def __init__(self, texts: Sequence[bytes], labelled_count: int) -> None:
        """The first `labelled_count` of `texts` consist of lines of the form `label: words`."""
        self._data = b"\n".join((b"", *texts, _TRAILING_NEWLINES))
        byte_classes = np.frombuffer(self._data.translate(_BYTE_CLASSES), np.uint8)
        run_starts = (byte_classes[1:] != byte_classes[:-1]).nonzero()[0]
        run_starts += 1
        word_runs = byte_classes.take(run_starts).astype(np.bool_).nonzero()[0]
        self._word_starts = run_starts.take(word_runs)
        self._word_ends = run_starts[1:].take(word_runs)
        self.word_count = len(word_runs)
        text_offsets = list(accumulate([len(text) + 1 for text in texts], initial=1))
        self.first_word_indexes: list[int] = self._word_starts.searchsorted(text_offsets).tolist()
        """For each text, the index of its first word; then `word_count`."""

        # A label extends from the start of its line to the first colon or newline.
        labelled_bytes = np.frombuffer(self._data, np.uint8, text_offsets[labelled_count])
        newline_offsets = (labelled_bytes == _NEWLINE).nonzero()[0]
        is_delimiter = labelled_bytes == _COLON
        is_delimiter[newline_offsets] = True
        delimiter_offsets = is_delimiter.nonzero()[0]
        self._label_starts = newline_offsets[:-1] + 1
        self._label_ends = delimiter_offsets.take(delimiter_offsets.searchsorted(self._label_starts))
        first_word_by_line = self._word_starts.searchsorted(newline_offsets)
        self._word_count_by_line = first_word_by_line[1:] - first_word_by_line[:-1]

    def compute_hashes(self) -> Hashes:
        """Return the hash of each word, followed by the hash of each word paired with its successor.

        The hash is 0 for a word that is part of a label or is its colon, and for a pair that ends in such a word.
        """
        word_count = self.word_count
        hashes = np.empty(2 * word_count, np.uint64)
        word_hashes, pair_hashes = hashes[:word_count], hashes[word_count:]
        span_starts = np.concatenate((self._word_starts, self._label_starts))
        span_ends = np.concatenate((self._word_ends, self._label_ends))
        span_hashes = self._hash_spans(span_starts, span_ends)
        word_hashes[:] = span_hashes[:word_count]
        np.multiply(word_hashes, _PAIR_MULTIPLIER, out=pair_hashes)
        pair_hashes[:-1] += word_hashes[1:]

        label_hash_by_word = (span_hashes[word_count:] * _LABEL_MULTIPLIER).repeat(self._word_count_by_line)
        if labelled_word_count := len(label_hash_by_word):
            word_hashes[:labelled_word_count] += label_hash_by_word
            pair_hashes[: labelled_word_count - 1] += label_hash_by_word[1:]
            label_end_by_word = self._label_ends.repeat(self._word_count_by_line)
            label_word_indexes = (self._word_starts[:labelled_word_count] <= label_end_by_word).nonzero()[0]
            word_hashes[label_word_indexes] = 0
            pair_hashes[label_word_indexes - 1] = 0  # index -1 is the last word's pair, which no request selects
        return hashes

    def _hash_spans(self, starts: Indexes, ends: Indexes) -> Hashes:
        """Hash each span's first eight bytes, last eight bytes and length, which numpy can do for all spans at once."""
        uint64_by_offset = np.ndarray((len(self._data) - 7,), "<u8", self._data, strides=(1,))
        lengths = ends - starts
        hashes: Hashes = uint64_by_offset[starts]
        hashes <<= _UNUSED_BITS_BY_LENGTH.take(lengths, mode="clip")
        hashes ^= hashes >> _SHIFT_29
        hashes *= _PREFIX_MULTIPLIER
        long_spans = (lengths > 8).nonzero()[0]
        suffixes = uint64_by_offset[ends[long_spans] - 8]
        hashes[long_spans] += (suffixes + lengths[long_spans].view(np.uint64) * _PREFIX_MULTIPLIER) * _SUFFIX_MULTIPLIER
        hashes ^= hashes >> _SHIFT_32
        return hashes

    def iter_names(self, hash_indexes: Iterable[int]) -> Iterator[str]:
        """Yield the token text for each of `hash_indexes`, which index the result of `compute_hashes`."""
        line_by_word = np.arange(len(self._word_count_by_line)).repeat(self._word_count_by_line)
        for hash_index in hash_indexes:
            is_pair, first_word = divmod(hash_index, self.word_count)
            last_word = first_word + is_pair
            word_indexes = range(first_word, last_word + 1)
            name = b" ".join(self._data[self._word_starts[index] : self._word_ends[index]] for index in word_indexes)
            if last_word < len(line_by_word):
                line = line_by_word[last_word]
                label_start, label_end = self._label_starts[line], self._label_ends[line]
                # The first pair of a line has the colon as its first word, and needs no separator.
                separator = b": " if self._word_starts[first_word] > label_end else b""
                name = self._data[label_start:label_end] + separator + name
            yield name.decode(errors="replace")


@lru_cache(maxsize=8)
def _get_salts(namespaces: tuple[str, ...]) -> Hashes:
    """Return the salt for each key prefix: the hash of its plugin's name. A token has a different slot per plugin."""
    salts = np.zeros((MAX_BATCH_SIZE, MAX_NAMESPACES), np.uint64)
    salts[:, : len(namespaces)] = [xxh3_64_intdigest(name.encode()) for name in namespaces]
    return salts.ravel()


class TokenBatch:
    """Collects the tokens of up to `MAX_BATCH_SIZE` messages, and hashes them into keys.

    A key prefix is the part of a key above the slot: the message index and the namespace index.
    """

    def __init__(self, namespaces: Sequence[str]) -> None:
        self._salts = _get_salts(tuple(namespaces))
        self._strings: list[str] = []
        # The key prefix and the string count of each call of `add` that had strings.
        self._string_prefixes: list[int] = []
        self._string_counts: list[int] = []
        # Each `Words`, and its key prefix.
        self._requests: list[Words] = []
        self._request_prefixes: list[int] = []
        self._auxiliary_indexes: list[int] = []
        self.key_sequences: list[Keys] = []
        """After `compute_keys`: the keys of each `Words` that was added, in text order."""

    def add(self, message_index: int, namespace_index: int, strings: list[str], word_requests: list[Words]) -> int:
        """Add the `strings` and `word_requests` of the plugin at `namespace_index` for the message at `message_index`.

        Return the index in `key_sequences` of the last of `word_requests`.
        """
        prefix = (message_index << NAMESPACE_BITS) | namespace_index
        if strings:
            self._string_prefixes.append(prefix)
            self._string_counts.append(len(strings))
            self._strings += strings
        for request in word_requests:
            self._requests.append(request)
            self._request_prefixes.append(prefix)
        return len(self._requests) - 1

    def add_auxiliary(self, namespace_index: int, request: Words) -> int:
        """Add `request` under `namespace_index`, to no message's keys. Return its index in `key_sequences`."""
        sequence_index = self.add(0, namespace_index, [], [request])
        self._auxiliary_indexes.append(sequence_index)
        return sequence_index

    def compute_keys(self, message_count: int, keep_duplicates: bool) -> list[Keys]:
        """Return the sorted keys of each of `message_count` messages. They are distinct unless `keep_duplicates`."""
        keys = self._hash_tokens(None)
        keys.sort()
        if not keep_duplicates:
            keys = deduplicate_sorted(keys)
        if message_count == 1:
            return [keys]
        message_starts = keys.searchsorted(np.arange(message_count, dtype=np.uint32) << KEY_BITS).tolist()
        keys &= (1 << KEY_BITS) - 1  # clear the message index
        return [keys[start:end] for start, end in pairwise([*message_starts, len(keys)])]

    def compute_names(self) -> dict[int, str]:
        """Return the token text of each key. The batch must have only one message."""
        names: list[str] = []
        keys = self._hash_tokens(names)
        return dict(zip(keys.tolist(), names, strict=True))

    def _split_texts(self) -> tuple[_WordBuffer, list[slice | Indexes]]:
        """Return a buffer of all requests' texts, and each request's selection from the buffer's hashes.

        Plugins often request the same text, which is then split only once.
        """
        labelled_indexes: dict[str, int] = {}
        unlabelled_indexes: dict[str, int] = {}
        for request in self._requests:
            indexes_by_text = labelled_indexes if request.labelled else unlabelled_indexes
            indexes_by_text.setdefault(request.text, len(indexes_by_text))
        labelled_count = len(labelled_indexes)
        folded_texts = [fold_text(truncate_text(text)) for text in (*labelled_indexes, *unlabelled_indexes)]
        buffer = _WordBuffer(folded_texts, labelled_count)

        first_word_indexes, word_count = buffer.first_word_indexes, buffer.word_count
        selections: list[slice | Indexes] = []
        for text, has_pairs, is_labelled, limit in self._requests:
            text_index = labelled_indexes[text] if is_labelled else labelled_count + unlabelled_indexes[text]
            start, end = first_word_indexes[text_index], first_word_indexes[text_index + 1]
            if has_pairs and start < end:  # pair hashes follow word hashes, and the last word starts no pair
                start, end = start + word_count, end + word_count - 1
            excess_count = end - start - limit
            if excess_count > 0:
                indexes = np.arange(start, start + limit)
                indexes[limit - limit // 5 :] += excess_count  # take the last fifth from the end of the text
                selections.append(indexes)
            else:
                selections.append(slice(start, end))
        return buffer, selections

    def _hash_tokens(self, names: list[str] | None) -> Keys:
        """Return all messages' keys, unsorted, and set `key_sequences`. Append each key's text to `names`, if given."""
        buffer, selections = self._split_texts()
        encoded_strings = map(str.encode, self._strings, repeat("utf-8"), repeat("replace"))
        string_hashes = np.fromiter(map(xxh3_64_intdigest, encoded_strings), np.uint64, len(self._strings))
        word_hashes = buffer.compute_hashes()
        hash_sequences = [word_hashes[selection] for selection in selections]
        sequence_lengths = list(map(len, hash_sequences))
        hashes = np.concatenate((string_hashes, *hash_sequences))
        is_feature = hashes.astype(np.bool_)  # a label's words have the hash 0

        prefixes = np.array(self._string_prefixes + self._request_prefixes, np.uint32)
        token_counts = np.array(self._string_counts + sequence_lengths, np.intp)
        hashes ^= self._salts.take(prefixes).repeat(token_counts)
        # Multiply-shift hashing to 32 bits, and then a scaling to the range of slots.
        hashes *= _SLOT_MULTIPLIER
        hashes >>= _SHIFT_32
        hashes *= _SLOT_COUNT_UINT64
        hashes >>= _SHIFT_32
        keys: Keys = np.left_shift(prefixes, SLOT_BITS).repeat(token_counts)
        keys |= hashes.astype(np.uint32)

        sequence_offsets = list(accumulate(sequence_lengths, initial=len(self._strings)))
        self.key_sequences = [keys[start:end] for start, end in pairwise(sequence_offsets)]
        for index in self._auxiliary_indexes:
            is_feature[sequence_offsets[index] : sequence_offsets[index + 1]] = False
        if names is not None:
            all_indexes = np.arange(len(word_hashes))
            selected_indexes: list[int] = []
            for selection in selections:
                selected_indexes += all_indexes[selection].tolist()
            names += compress((*self._strings, *buffer.iter_names(selected_indexes)), is_feature)
        return keys.compress(is_feature)
