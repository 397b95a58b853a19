"""Delete stored data that neither the model nor a snapshot needs."""

import socket
import time

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.store.files import find_temporary_files
from bayesfilter.store.training import senders
from bayesfilter.store.training.replica import list_restorable_snapshots

_MAX_TRAINING_SECONDS = 86400  # A message that was staged longer ago, and has no example, counts as abandoned.


class Pruner:
    """Prunes the training store and the state directory of one model."""

    def __init__(self, loader: ModelLoader) -> None:
        self._store = loader.store
        self._snapshots = loader.snapshots
        self._state_directory = loader.settings.state_dir

    def prune(self, staged_before: float | None = None) -> None:
        """Pin the commits that this node's snapshots need, and delete what no node needs.

        Messages that were staged before the timestamp `staged_before`, by default a day ago, and that have no example
        are deleted too.
        """
        node = f"{socket.gethostname()}:{self._state_directory}" if self._store.is_shared else ""
        staged_before = staged_before or time.time() - _MAX_TRAINING_SECONDS
        with self._store.begin_write() as transaction:
            transaction.set_pinned_commits(
                node, [commit for _, commit in list_restorable_snapshots(transaction, self._snapshots)]
            )
            senders.expire_correspondents(transaction)
        has_more = True
        while has_more:
            with self._store.begin_write(is_bulk_delete=True) as transaction:
                has_more = transaction.prune(staged_before)
        self._store.scrub()

    def remove_leftovers(self) -> None:
        """Remove the temporary files and the staged messages of interrupted commands."""
        self._snapshots.remove_orphaned_files()
        now = time.time()
        abandoned_files, files_in_use = find_temporary_files(self._state_directory)
        if abandoned_files and not files_in_use:
            self.prune(None if self._store.is_shared else now)  # With a shared store, another node may be training.
            for path in abandoned_files:
                path.unlink(missing_ok=True)
