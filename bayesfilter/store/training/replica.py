"""One process's copy of the model in memory: a snapshot, plus the changes of the commits after it."""

from dataclasses import dataclass, field

from bayesfilter.errors import NewerVersionError, StateError
from bayesfilter.features import hashing
from bayesfilter.features.hashing import Keys
from bayesfilter.features.schema import FeatureSchema
from bayesfilter.log import get_logger
from bayesfilter.model.counts import Change, Counts
from bayesfilter.model.scoring import SCORER_TYPES
from bayesfilter.store import migrations
from bayesfilter.store.training.commits import NO_COMMIT, Commit
from bayesfilter.store.training.snapshots import Snapshot, SnapshotDirectory
from bayesfilter.store.training.transaction import Transaction

DETACHED_COMMIT = NO_COMMIT._replace(generation=-1)
"""The commit of a replica that was not loaded from the training store. The next update reloads the whole model."""

_MAX_CHANGES_PER_UPDATE = 2000  # with more, a reload keeps the work out of the scoring thread


@dataclass
class Replica:
    """The counts as of `commit`."""

    counts: Counts = field(default_factory=Counts)
    commit: Commit = NO_COMMIT
    feature_schema: FeatureSchema | None = None
    snapshot_commit_id: int = 0
    """The last commit that a snapshot is known to include."""


@dataclass
class ReplicaUpdate:
    """The changes that advance `replica` to `head`. Fetch it on any thread, and apply it on the scoring thread."""

    replica: Replica
    head: Commit
    changes: list[tuple[Change, Keys]]

    def apply(self) -> Replica:
        """Update `replica` in place, and return it."""
        for change, keys in self.changes:
            self.replica.counts.apply(change, keys)
        self.replica.commit = self.head
        return self.replica


def fetch_update(transaction: Transaction, snapshots: SnapshotDirectory, replica: Replica | None) -> ReplicaUpdate:
    """Return the update that advances `replica` to the head of `transaction`, without modifying `replica`.

    If `replica` is None, of another generation or far behind, the update has a new one, loaded with `snapshots`.
    Raises NewerVersionError if this release does not support the model's hashing or form.
    """
    head = transaction.get_head()
    if replica and replica.commit == head:
        return ReplicaUpdate(replica, head, [])
    if replica and replica.commit.generation == head.generation and transaction.find_commit(replica.commit.nonce):
        pending_changes = transaction.get_changes_after(replica.commit.id, head)
        if len(pending_changes) <= _MAX_CHANGES_PER_UPDATE:
            return ReplicaUpdate(replica, head, list(transaction.iter_changes_with_keys(head, pending_changes)))
    return ReplicaUpdate(_load_replica(transaction, snapshots, head), head, [])


def load_from_snapshot(snapshots: SnapshotDirectory) -> Replica | None:
    """Return a replica of the newest readable of `snapshots`, or None. For when the training store is unavailable."""
    for snapshot in snapshots.list_newest_first():
        try:
            return Replica(snapshot.load(), DETACHED_COMMIT, snapshot.feature_schema)
        except StateError as error:
            _log_unusable_snapshot(snapshot, error)
    return None


def list_restorable_snapshots(transaction: Transaction, snapshots: SnapshotDirectory) -> list[tuple[Snapshot, Commit]]:
    """Return those of `snapshots` whose commits exist in `transaction`, with those commits, latest commit first."""
    restorable_snapshots = []
    for snapshot in snapshots.list_newest_first():
        try:
            if commit := transaction.find_commit(snapshot.nonce):
                restorable_snapshots.append((snapshot, commit))
        except StateError as error:
            _log_unusable_snapshot(snapshot, error)
    return sorted(restorable_snapshots, key=lambda snapshot_and_commit: -snapshot_and_commit[1].id)


def replay_changes(transaction: Transaction, counts: Counts, after_commit_id: int, last_commit: Commit) -> Counts:
    """Apply to `counts` the changes in `transaction` after `after_commit_id` up to `last_commit`, and return it.

    Only the generation of `last_commit` is replayed, and `counts` gets its calibration.
    """
    pending_changes = transaction.get_changes_after(after_commit_id, last_commit)
    for change, keys in transaction.iter_changes_with_keys(last_commit, pending_changes):
        counts.apply(change, keys)
    counts.calibration = last_commit.model_calibration
    return counts


def _load_replica(transaction: Transaction, snapshots: SnapshotDirectory, head: Commit) -> Replica:
    feature_schema = transaction.get_feature_schema(head.feature_schema_id)
    if feature_schema and (feature_schema.hashing_version > hashing.VERSION or feature_schema.form not in SCORER_TYPES):
        raise NewerVersionError("a newer bayesfilter has rebuilt the model in a way this one cannot use. Upgrade it.")
    replica = Replica(feature_schema=feature_schema)
    for snapshot, commit in list_restorable_snapshots(transaction, snapshots):
        if commit.generation != head.generation:
            continue
        try:
            replica.counts = snapshot.load()
            replica.snapshot_commit_id = commit.id
            if not snapshot.has_personal_counts:
                migrations.replay_personal_counts(transaction, replica.counts, commit)
            break
        except StateError as error:
            _log_unusable_snapshot(snapshot, error)
    replay_changes(transaction, replica.counts, replica.snapshot_commit_id, head)
    return replica


def _log_unusable_snapshot(snapshot: Snapshot, error: StateError) -> None:
    if snapshot.path.exists():  # otherwise rotation has just deleted it
        get_logger().error("snapshot_unusable", problem=str(error), outcome="the training store is used instead")
