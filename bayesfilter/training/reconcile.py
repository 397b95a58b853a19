"""Online training: make the counts agree with the current votes on some messages.

The trainer calls this on the training store, and `evaluate` on a change log in memory.
"""

from collections.abc import Collection, Sequence
from typing import Protocol

from bayesfilter.features.hashing import Keys
from bayesfilter.model.counts import UNLABELED, Change
from bayesfilter.model.learning import Example, Learner
from bayesfilter.model.votes import Votes, resolve_shared_label
from bayesfilter.store.training.commits import Commit
from bayesfilter.store.training.transaction import Transaction
from bayesfilter.users import OPERATOR


class ChangeLog(Protocol):
    """The storage that `reconcile_message` needs."""

    def load_keys(self, numbers: Collection[int]) -> dict[int, Keys]:
        """Return the keys of the messages `numbers`."""

    def get_net_changes(self, number: int) -> list[Change]:
        """Return the sums, where not zero, of the changes that apply to the message `number` or that it caused."""

    def record(self, changes: Sequence[Change]) -> None:
        """Append `changes`."""


class _CommitChangeLog:
    """The change log of one commit in the training store."""

    def __init__(self, transaction: Transaction, commit: Commit) -> None:
        self._transaction = transaction
        self._commit = commit

    def load_keys(self, numbers: Collection[int]) -> dict[int, Keys]:
        return self._transaction.messages.get_keys(self._commit.feature_schema_id, numbers)

    def get_net_changes(self, number: int) -> list[Change]:
        return self._transaction.get_net_changes(self._commit, number)

    def record(self, changes: Sequence[Change]) -> None:
        self._transaction.record_changes(self._commit, changes)


def reconcile_stored_messages(
    transaction: Transaction, commit: Commit, learner: Learner, numbers: Collection[int]
) -> None:
    """Apply the votes in `transaction` on the messages `numbers` with `learner`, and record the changes in `commit`."""
    change_log = _CommitChangeLog(transaction, commit)
    votes_by_number = transaction.examples.get_votes(numbers)
    for number in numbers:
        reconcile_message(change_log, learner, number, votes_by_number.get(number, {}))


def reconcile_message(change_log: ChangeLog, learner: Learner, number: int, votes: Votes) -> None:
    """Revert the changes of the message `number` that contradict `votes`, and train the labels that are new.

    The changes are applied to the counts of `learner`, and recorded in `change_log`.
    """
    counts = learner.counts
    shared_label = resolve_shared_label(votes)
    has_shared_label_changed = counts.get_label(number) != shared_label
    user_labels = {labeler: vote.label for labeler, vote in votes.items() if labeler != OPERATOR}

    changes = []
    personal_weights = {}
    for change in change_log.get_net_changes(number):
        is_obsolete = user_labels.get(change.user) != change.label if change.user else has_shared_label_changed
        if is_obsolete:
            changes.append(change.invert())
        elif change.user:
            personal_weights[change.user] = change.weight
    keys_by_number = change_log.load_keys({number, *(change.message_number for change in changes)})
    for change in changes:
        counts.apply(change, keys_by_number[change.message_number])

    if has_shared_label_changed and shared_label != UNLABELED:
        changes += learner.learn(Example(number, shared_label, keys_by_number[number]), change_log.load_keys)
    for user, label in user_labels.items():
        # An existing personal example may need more weight after the shared label has changed.
        if has_shared_label_changed or user not in personal_weights:
            example = Example(number, label, keys_by_number[number])
            changes += learner.learn_personal(example, user, personal_weights.get(user))
    change_log.record(changes)
