"""The model's whole state. Counts are integers, so replicas are bit-identical and forgetting is exact."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesfilter.features.hashing import MAX_NAMESPACES, SLOT_BITS, Keys
from bayesfilter.model.personal import PersonalCounts
from bayesfilter.model.table import CountTable

HAM = 0
SPAM = 1
UNLABELED = -1
LABEL_NAMES = ("ham", "spam")

WEIGHT_UNIT = 256  # The fixed-point representation of a weight of 1.

# Each kind of count has two adjacent columns in the table. Add the label to get the column's index.
WEIGHTED_COLUMN = 0
PLAIN_COLUMN = 2

# The first key of each namespace, and the end of the last.
NAMESPACE_BOUNDARIES = np.arange(MAX_NAMESPACES + 1, dtype=np.uint32) << SLOT_BITS

_OFFSET_DECAY_EXPONENT = 3
_ARRAY_GROWTH_STEP = 1024


class Calibration(NamedTuple):
    """The correction for later mail that a refit measured. See `model.calibration`."""

    offset: float = 0.0
    """Log-odds that are added to every score."""
    spam_count: int = 0
    """The number of spam examples at the refit."""
    novelty: float = 1.0
    """The median share of unknown tokens in later spam."""

    def compute_offset(self, spam_count: int) -> float:
        """Return the offset for a model that now has `spam_count` spam examples.

        A positive offset decays as spam examples are added, because reports of missed spam correct the same error.
        Any offset shrinks in proportion as spam examples are forgotten.
        """
        growth = spam_count / max(1, self.spam_count)
        if growth < 1 or self.offset < 0:
            return self.offset * min(1.0, growth)
        return self.offset * growth**-_OFFSET_DECAY_EXPONENT


class Change(NamedTuple):
    """An increment to the `label` counts of every feature of one message."""

    message_number: int
    """The message's primary key in the training store."""
    cause_number: int
    """The message whose training caused this change. Forgetting either message reverts it."""
    label: int
    weight: int
    """Added to the weighted counts."""
    example_count: int
    """Added to the plain counts: 1, 0 or -1."""
    user: str = ""
    """The user whose personal counts change, or empty for the shared counts."""

    def invert(self) -> "Change":
        """Return the change that reverts this one."""
        return self._replace(weight=-self.weight, example_count=-self.example_count)


class Vocabulary:
    """Totals over all features with a non-zero count, which the Bernoulli and multinomial forms need."""

    def __init__(self, plain_counts: NDArray[np.int32]) -> None:
        self.size = 0
        self.histograms = [np.zeros(1, np.int64), np.zeros(1, np.int64)]
        """For each label, the number of features that have each count."""
        self.add(plain_counts, 1)

    def add(self, plain_counts: NDArray[np.int32], sign: int) -> None:
        """Add the rows of `plain_counts` to the totals if `sign` is 1, or subtract them if it is -1."""
        nonzero_rows = plain_counts[(plain_counts[:, HAM] | plain_counts[:, SPAM]) != 0]
        self.size += sign * len(nonzero_rows)
        for label, histogram in enumerate(self.histograms):
            updated_histogram = sign * np.bincount(nonzero_rows[:, label], minlength=len(histogram))
            updated_histogram[: len(histogram)] += histogram
            self.histograms[label] = updated_histogram


class Counts:
    """How often each feature occurred in ham and in spam: the shared counts, and each user's personal counts."""

    def __init__(self) -> None:
        self.table = CountTable()
        self.calibration = Calibration()
        self.personal: dict[str, PersonalCounts] = {}
        self.example_counts_by_user: dict[str, int] = {}
        self.example_counts = [0, 0]  # Indexed by label.
        self.namespace_example_counts = np.zeros(MAX_NAMESPACES, np.int64)
        self.labels = np.full(1, UNLABELED, np.int8)  # Indexed by message number, as is `weights`.
        self.weights = np.zeros(1, np.int32)
        self._vocabulary: Vocabulary | None = None

    @property
    def vocabulary(self) -> Vocabulary:
        """Computed on first use, and then kept up to date."""
        if self._vocabulary is None:
            self._vocabulary = Vocabulary(self.table.rows[:, PLAIN_COLUMN:])
        return self._vocabulary

    def get_label(self, message_number: int) -> int:
        """Return the label of `message_number` in the shared counts, or UNLABELED."""
        return int(self.labels[message_number]) if message_number < len(self.labels) else UNLABELED

    def apply(self, change: Change, keys: Keys) -> None:
        """Apply `change` to the counts of `keys`, which are the features of its message."""
        if change.user:
            self._apply_personal(change, keys)
            return
        message_number, label = change.message_number, change.label
        if message_number >= len(self.labels):
            padding = (0, message_number + _ARRAY_GROWTH_STEP - len(self.labels))
            self.labels = np.pad(self.labels, padding, constant_values=UNLABELED)
            self.weights = np.pad(self.weights, padding)
        row_indexes = self.table.ensure_rows(keys)
        if change.weight:
            np.add.at(self.table.rows[:, WEIGHTED_COLUMN + label], row_indexes, np.int32(change.weight))
            self.weights[message_number] += change.weight
        if change.example_count:
            self._add_plain_counts(row_indexes, label, change.example_count)
            boundaries = keys.searchsorted(NAMESPACE_BOUNDARIES)
            has_namespace = boundaries[1:] > boundaries[:-1]
            self.namespace_example_counts += change.example_count * has_namespace
            self.example_counts[label] += change.example_count
            self.labels[message_number] = label if change.example_count > 0 else UNLABELED

    def _apply_personal(self, change: Change, keys: Keys) -> None:
        user = change.user
        if change.weight:
            user_counts = self.personal.pop(user, PersonalCounts()).add(keys, change.label, change.weight)
            if len(user_counts.cells):
                self.personal[user] = user_counts
        self.example_counts_by_user[user] = self.example_counts_by_user.get(user, 0) + change.example_count
        if not self.example_counts_by_user[user]:
            del self.example_counts_by_user[user]

    def _add_plain_counts(self, row_indexes: NDArray[np.intp], label: int, increment: int) -> None:
        if self._vocabulary:
            self._vocabulary.add(self.table.rows[np.unique(row_indexes), PLAIN_COLUMN:], -1)
        np.add.at(self.table.rows[:, PLAIN_COLUMN + label], row_indexes, np.int32(increment))
        if self._vocabulary:
            self._vocabulary.add(self.table.rows[np.unique(row_indexes), PLAIN_COLUMN:], 1)
