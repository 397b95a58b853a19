"""Bulk training: fit empty counts to all examples.

A refit calls this on the training store, and `evaluate --start` on examples in memory.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from bayesfilter.features.hashing import Keys
from bayesfilter.model.calibration import compute_calibration
from bayesfilter.model.counts import UNLABELED, Change
from bayesfilter.model.learning import Example, Learner
from bayesfilter.model.votes import Votes, resolve_shared_label
from bayesfilter.users import OPERATOR

ChunkedKeyLoader = Callable[[list[int]], Iterable[dict[int, Keys]]]
"""Yields the keys of the given message numbers in the same order, in chunks that fit in memory."""


def fit_model(
    learner: Learner, votes: Mapping[int, Votes], arrival_order: Sequence[int], iter_keys: ChunkedKeyLoader
) -> list[Change]:
    """Calibrate and train the empty counts of `learner`: the shared counts first, and then each user's.

    Args:
        learner: Its counts are modified.
        votes: The votes on each message number, in shuffled order.
        arrival_order: The same message numbers, in order of arrival.
        iter_keys: Supplies the messages' keys.

    Returns:
        The changes that were applied.
    """
    shared_labels = {number: resolve_shared_label(message_votes) for number, message_votes in votes.items()}
    shared_numbers = [number for number, label in shared_labels.items() if label != UNLABELED]

    def load_keys(numbers: list[int]) -> dict[int, Keys]:
        keys_by_number: dict[int, Keys] = {}
        for chunk in iter_keys(numbers):
            keys_by_number |= chunk
        return keys_by_number

    def iter_shared_examples() -> Iterator[list[Example]]:
        for chunk in iter_keys(shared_numbers):
            yield [Example(number, shared_labels[number], keys) for number, keys in chunk.items()]

    labels_by_arrival = {number: shared_labels[number] for number in arrival_order}
    calibration = compute_calibration(learner.scorer.create_empty_copy(), labels_by_arrival, load_keys)
    changes = learner.fit(iter_shared_examples)
    learner.counts.calibration = calibration  # Only now: the shared weights are fitted without the offset.

    personal_numbers = [number for number, message_votes in votes.items() if message_votes.keys() - {OPERATOR}]
    for chunk in iter_keys(personal_numbers):
        for number, keys in chunk.items():
            for labeler, vote in votes[number].items():
                if labeler != OPERATOR:
                    changes += learner.learn_personal(Example(number, vote.label, keys), labeler, None)
    return changes
