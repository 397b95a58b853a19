"""The operations behind `snapshot`, `backup` and `restore`."""

from pathlib import Path

from bayesfilter.errors import InputError
from bayesfilter.installation import Installation
from bayesfilter.store import backup
from bayesfilter.store.training.snapshots import Snapshot
from bayesfilter.training.pruning import Pruner
from bayesfilter.training.snapshots import SnapshotManager


class RecoveryService:
    """Saves and restores an installation's snapshots and backups."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation

    @property
    def _snapshot_manager(self) -> SnapshotManager:
        # Created on demand, because `restore_backup` must work while the training store cannot be opened.
        return SnapshotManager(self._installation.model_loader)

    def list_snapshots(self) -> list[tuple[Snapshot, float]]:
        """Return the restorable snapshots, newest first, each with the timestamp of its last commit."""
        return [(snapshot, commit.timestamp) for snapshot, commit in self._snapshot_manager.list_restorable()]

    def save_snapshot(self) -> Snapshot:
        """Save and return a snapshot. Raises InputError if nothing has been trained."""
        with self._installation.model_lock:
            snapshot = self._snapshot_manager.save("saved")
            Pruner(self._installation.model_loader).prune()  # This pins the snapshot's commit for other nodes.
            return snapshot

    def restore_snapshot(self, name: str | None) -> tuple[str, str]:
        """Restore the snapshot `name`, by default the latest that `save_snapshot` made.

        Returns its name, and the name of a snapshot that undoes this. Raises InputError if there is no such snapshot.
        """
        if not name:
            saved_names = [snapshot.name for snapshot, _ in self.list_snapshots() if snapshot.kind == "saved"]
            if not saved_names:
                raise InputError("you have saved no snapshot; name one from `bayesfilter snapshot list`")
            name = saved_names[0]
        with self._installation.model_lock:
            return name, self._snapshot_manager.restore(name).name

    def create_backup(self, path: Path) -> None:
        """Write a backup of all stores to `path`."""
        backup.create_backup(self._installation.settings, path)

    def restore_backup(self, path: Path) -> None:
        """Restore all stores from the backup at `path`, and save a snapshot so that the next start is fast."""
        backup.restore_backup(self._installation.settings, path)
        with self._installation.model_lock:
            if self._installation.model_loader.replica.commit.nonce:
                self._snapshot_manager.save("auto")
