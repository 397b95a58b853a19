"""Forget training examples, and erase them from disk.

Forgetting appends changes that revert an example, and replaying those still needs the example's keys. So the store is
then compacted into a generation that has neither the original changes nor their reversal.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from bayesfilter.chunks import split_into_chunks
from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.errors import BayesfilterError, StateError
from bayesfilter.model.counts import Counts
from bayesfilter.store.training import senders
from bayesfilter.store.training.commits import generate_nonce
from bayesfilter.store.training.replica import replay_changes
from bayesfilter.training.commits import open_commit
from bayesfilter.training.pruning import Pruner
from bayesfilter.training.reconcile import reconcile_stored_messages
from bayesfilter.training.snapshots import SnapshotManager

_FORGOTTEN_MESSAGES_PER_TRANSACTION = 50
_ERASED_MESSAGES_PER_TRANSACTION = 100


def forget_messages(loader: ModelLoader, identities: Collection[bytes], labeler: str | None = None) -> int:
    """Remove the examples of `labeler`, or of all labelers, for the messages `identities` from the model of `loader`.

    Returns the number of messages that had such an example.
    """
    numbers: list[int] = []
    with loader.store.begin_read() as transaction:
        for chunk in split_into_chunks(identities):
            numbers += transaction.messages.get_numbers(chunk).values()
    forgotten_count = _retire_examples(loader, numbers, labeler, before=None)
    if numbers:
        _compact_store(loader, erased_user=None)
    if labeler:
        return forgotten_count
    return max(forgotten_count, remove_self_training_examples(loader, identities))


def forget_all(loader: ModelLoader, labeler: str | None, before: float | None) -> int:
    """Remove the examples that `labeler`, or any labeler, trained before the timestamp `before`.

    Without `before`, a user's rules and aliases are erased too, and so is their data in saved snapshots. Returns the
    number of messages that had such an example in the model of `loader`.
    """
    with loader.store.begin_read() as transaction:
        numbers = transaction.examples.list_trained_messages(before, labeler)
    forgotten_count = _retire_examples(loader, numbers, labeler, before)
    erased_user = labeler if before is None else None
    if erased_user:
        with loader.store.begin_write(is_bulk_delete=True) as transaction:
            senders.erase_user(transaction, erased_user)
    if numbers or (erased_user and loader.replica.commit.nonce):
        _compact_store(loader, erased_user)
    return forgotten_count


def remove_self_training_examples(loader: ModelLoader, identities: Collection[bytes]) -> int:
    """Remove the self-training examples for `identities`, and return their number.

    Returns 0 if the history of `loader` is unavailable.
    """
    with suppress(BayesfilterError):
        if loader.history:
            return loader.history.self_training.remove(identities)
    return 0


def _retire_examples(loader: ModelLoader, numbers: Sequence[int], labeler: str | None, before: float | None) -> int:
    retired_count = 0
    for chunk in split_into_chunks(numbers, _FORGOTTEN_MESSAGES_PER_TRANSACTION):
        with open_commit(loader, "forget") as (transaction, commit, learner):
            retired_count += transaction.examples.retire(commit, chunk, labeler, before)
            transaction.messages.erase_unlabeled_copies(chunk)
            reconcile_stored_messages(transaction, commit, learner, chunk)
    loader.store.scrub()
    return retired_count


def _compact_store(loader: ModelLoader, erased_user: str | None) -> None:
    """Data that a saved snapshot could restore is kept, unless it belongs to `erased_user`."""
    nonce = generate_nonce()
    loader.update()  # Loading is slow, so most of it happens outside the lock.
    with loader.store.begin_write(is_bulk_delete=True) as transaction:
        replica = loader.catch_up(transaction)
        transaction.compact(nonce)
        for snapshot in loader.snapshots.list_newest_first():
            if snapshot.kind == "auto":
                snapshot.path.unlink(missing_ok=True)
        SnapshotManager(loader).try_save(
            replica.counts, replica.feature_schema, nonce
        )  # Workers must find it at the commit.
    loader.unload()
    if erased_user:
        _erase_from_earlier_generations(loader, erased_user)
        _erase_from_snapshots(loader, erased_user)
    Pruner(loader).prune()


def _erase_from_earlier_generations(loader: ModelLoader, user: str) -> None:
    with loader.store.begin_read() as transaction:
        numbers = transaction.examples.list_trained_messages(None, user)
    for chunk in split_into_chunks(numbers, _ERASED_MESSAGES_PER_TRANSACTION):
        with loader.store.begin_write(is_bulk_delete=True) as transaction:
            transaction.erase_user(user, chunk)


def _erase_from_snapshots(loader: ModelLoader, user: str) -> None:
    """Rewrite each snapshot that contains `user` from the store, or delete it if its commit no longer exists."""
    for snapshot in loader.snapshots.list_newest_first():
        with suppress(StateError), loader.store.begin_read() as transaction:
            if user not in snapshot.read_header()["users"]:
                continue
            commit = transaction.find_commit(snapshot.nonce)
            if commit:
                loader.snapshots.rewrite(snapshot, replay_changes(transaction, Counts(), 0, commit))
            else:
                snapshot.path.unlink(missing_ok=True)
