"""Change the model in memory and in the training store together, or in neither."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.model.learning import Learner
from bayesfilter.model.scoring import create_scorer
from bayesfilter.store.training.commits import Commit
from bayesfilter.store.training.transaction import Transaction
from bayesfilter.training.schema_checks import require_compatible_schema
from bayesfilter.training.snapshots import SnapshotManager

_COMMITS_PER_SNAPSHOT = 200


class OpenCommit(NamedTuple):
    """A commit in progress, and a learner on the up-to-date replica."""

    transaction: Transaction
    commit: Commit
    learner: Learner


@contextmanager
def open_commit(loader: ModelLoader, reason: Literal["train", "forget"]) -> Iterator[OpenCommit]:
    """Take the write lock, update the replica of `loader`, and append a commit with this `reason`.

    If the block raises, the transaction is rolled back and the replica is unloaded. Raises the errors of
    `require_compatible_schema`.
    """
    schema = loader.extractor.schema
    loader.update()  # Loading is slow, so most of it happens outside the lock.
    try:
        with loader.store.begin_write(is_bulk_delete=reason == "forget") as transaction:
            require_compatible_schema(transaction, loader.extractor, allow_local_changes=reason == "forget")
            if reason == "train" and not transaction.examples.has_examples():  # An empty model adopts any schema.
                schema_id = transaction.register_feature_schema(schema)
                if schema_id != transaction.get_head().feature_schema_id:
                    transaction.append_commit("start", new_feature_schema_id=schema_id)
            replica = loader.catch_up(transaction)
            replica.commit = transaction.append_commit(reason)
            scorer = create_scorer(replica.counts, loader.settings.model, replica.feature_schema or schema)
            yield OpenCommit(transaction, replica.commit, Learner(scorer))
    except BaseException:
        loader.unload()
        raise
    if replica.commit.id - max(replica.snapshot_commit_id, replica.commit.generation) >= _COMMITS_PER_SNAPSHOT:
        SnapshotManager(loader).try_save(replica.counts, replica.feature_schema, replica.commit.nonce)
        replica.snapshot_commit_id = replica.commit.id
