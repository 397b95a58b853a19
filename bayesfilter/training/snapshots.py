"""Save the model as a snapshot, and roll the training store back to one."""

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.errors import InputError, TemporaryError
from bayesfilter.features.schema import FeatureSchema
from bayesfilter.log import get_logger
from bayesfilter.model.counts import Counts
from bayesfilter.store.training.commits import Commit, generate_nonce
from bayesfilter.store.training.replica import list_restorable_snapshots
from bayesfilter.store.training.snapshots import Snapshot
from bayesfilter.training.pruning import Pruner
from bayesfilter.training.schema_checks import require_compatible_schema


class SnapshotManager:
    """Saves and restores the snapshots of one loader's model."""

    def __init__(self, loader: ModelLoader) -> None:
        self._loader = loader

    def save(self, kind: str) -> Snapshot:
        """Save the replica as a snapshot of this `kind`: "auto", "saved" or "undo".

        Raises InputError if nothing has been trained, and TemporaryError if the file cannot be written.
        """
        replica = self._loader.replica
        if not replica.commit.nonce:
            raise InputError("nothing has been trained yet, so there is nothing to save")
        snapshot = self._loader.snapshots.save(replica.counts, replica.feature_schema, replica.commit.nonce, kind)
        replica.snapshot_commit_id = replica.commit.id
        return snapshot

    def try_save(self, counts: Counts, schema: FeatureSchema | None, nonce: str) -> None:
        """Save `counts` and their `schema` as an automatic snapshot of the commit `nonce`. A failure is only logged."""
        try:
            self._loader.snapshots.save(counts, schema, nonce, "auto")
        except TemporaryError as error:
            get_logger().warning("snapshot_failed", problem=str(error))

    def list_restorable(self) -> list[tuple[Snapshot, Commit]]:
        """Return the snapshots that belong to this training store, each with its commit, newest first."""
        with self._loader.store.begin_read() as transaction:
            return list_restorable_snapshots(transaction, self._loader.snapshots)

    def restore(self, name: str) -> Snapshot:
        """Restore the examples and scores of the snapshot `name`, and return a snapshot that undoes this.

        Raises InputError if it does not exist or belongs to another store, and StateError if it is damaged.
        """
        loader = self._loader
        snapshot = loader.snapshots.get_by_name(name)
        snapshot.load()  # Verifies the file.
        with loader.store.begin_write() as transaction:
            require_compatible_schema(transaction, loader.extractor, allow_local_changes=True)
            target_commit = transaction.find_commit(snapshot.nonce)
            if target_commit is None:
                raise InputError(f"snapshot {snapshot.name} is not from this training store, so it cannot be restored")
            loader.catch_up(transaction)
            undo_snapshot = self.save("undo")
            transaction.rollback_to(target_commit, generate_nonce())
        # Load the counts from the store, because another node may have erased a user whom the file still contains.
        loader.unload()
        replica = loader.replica
        self.try_save(replica.counts, replica.feature_schema, replica.commit.nonce)
        Pruner(loader).prune()
        return undo_snapshot
