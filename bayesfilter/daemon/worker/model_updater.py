"""Keeps a worker's model current. The training store is read in a thread, so that it never blocks mail."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.daemon.failure_logger import FailureLogger
from bayesfilter.daemon.status import ProcessStatus
from bayesfilter.errors import NewerVersionError, TemporaryError
from bayesfilter.log import get_logger
from bayesfilter.store.training.replica import DETACHED_COMMIT, Replica, ReplicaUpdate
from bayesfilter.training.snapshots import SnapshotManager

_POLL_INTERVAL_SECONDS = 0.5
_MAX_MESSAGE_WAIT_SECONDS = 0.25  # while a new commit is being loaded
_FETCH_TIMEOUT_SECONDS = 3.0  # after this the training store counts as unavailable, and a snapshot is saved


class ModelUpdater:
    """Applies the training store's new commits to a worker's replica."""

    def __init__(self, loader: ModelLoader, status: ProcessStatus, *, is_primary: bool) -> None:
        """Load the model into `loader`. If `is_primary`, also save snapshots, and report to the log and `status`.

        Raises TemporaryError or NewerVersionError if the model cannot be loaded and the training store is local.
        """
        self._loader = loader
        self._status = status
        self._is_primary = is_primary
        self._last_commit_signal = loader.store.commit_signal.read()
        self._update_requested = asyncio.Event()
        self._up_to_date = asyncio.Event()
        self._up_to_date.set()
        self._is_stopping = False
        self._reported_state: object = None
        self._pending_fetch: asyncio.Future[Callable[[], None]] | None = None
        self._last_snapshot_at = time.monotonic()
        try:
            loader.load_or_fall_back()
        except (TemporaryError, NewerVersionError):
            if not loader.store.is_shared:
                raise
            # Mail passes as untrained until the database is available.
            loader.apply_update(ReplicaUpdate(Replica(), DETACHED_COMMIT, []))
        self._report_model_state()

    def is_behind(self) -> bool:
        """Return whether a commit has been signalled that the replica does not have yet."""
        self._check_commit_signal()
        return not self._up_to_date.is_set()

    def _check_commit_signal(self) -> None:
        commit_signal = self._loader.store.commit_signal.read()
        if commit_signal != self._last_commit_signal:
            self._last_commit_signal = commit_signal
            self._up_to_date.clear()
            self._update_requested.set()

    async def wait_for_update(self) -> None:
        """Wait briefly for the replica to become current. After a timeout, all mail uses the model as it is."""
        try:
            await asyncio.wait_for(self._up_to_date.wait(), _MAX_MESSAGE_WAIT_SECONDS)
        except TimeoutError:
            self._up_to_date.set()

    async def run(self) -> None:
        """Apply new commits and save snapshots, until `stop` is called."""
        update_failures = FailureLogger("state_unavailable")
        snapshot_failures = FailureLogger("snapshot_failed")
        is_last_iteration = False
        while not is_last_iteration:
            delay_seconds = 0 if self._is_stopping else _POLL_INTERVAL_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._update_requested.wait(), delay_seconds)
            is_last_iteration = self._is_stopping
            is_store_available = False
            with update_failures:
                is_store_available = await self._update_replica()
            needs_fallback = not is_store_available or self._is_generation_without_snapshot()
            is_urgent = is_last_iteration or (needs_fallback and not snapshot_failures.is_failing)
            if self._is_primary and self._is_snapshot_due(is_urgent):
                with snapshot_failures:
                    await self._save_snapshot()

    def stop(self) -> None:
        """Make `run` return after a final update and snapshot."""
        self._is_stopping = True
        self._update_requested.set()

    async def _update_replica(self) -> bool:
        """Fetch and apply the new commits. After a timeout, return False; the next call awaits the same fetch."""
        if self._pending_fetch is None:
            self._check_commit_signal()  # mail must also wait for a commit that this poll is the first to see
            self._pending_fetch = asyncio.ensure_future(asyncio.to_thread(self._loader.fetch_all_updates))
        self._update_requested.clear()
        try:
            await asyncio.wait([self._pending_fetch], timeout=_FETCH_TIMEOUT_SECONDS)
            if not self._pending_fetch.done():
                return False
            completed_fetch, self._pending_fetch = self._pending_fetch, None
            apply_update = completed_fetch.result()
            apply_update()
        finally:
            if not self._update_requested.is_set():
                self._up_to_date.set()
        self._report_model_state()
        return True

    def _is_generation_without_snapshot(self) -> bool:
        """A node that restarts while a shared training store is unavailable can load only a snapshot."""
        replica = self._loader.replica
        return self._loader.store.is_shared and replica.snapshot_commit_id < replica.commit.generation

    def _is_snapshot_due(self, is_urgent: bool) -> bool:
        replica = self._loader.replica
        has_unsaved_commits = replica.commit.id > replica.snapshot_commit_id
        has_interval_elapsed = time.monotonic() - self._last_snapshot_at >= self._loader.settings.snapshot_interval
        return has_unsaved_commits and (is_urgent or has_interval_elapsed)

    async def _save_snapshot(self) -> None:
        self._last_snapshot_at = time.monotonic()
        # Only this task modifies the counts, so they do not change while the thread reads them.
        snapshot = await asyncio.to_thread(SnapshotManager(self._loader).save, "auto")
        get_logger().info("snapshot_saved", name=snapshot.name)

    def _report_model_state(self) -> None:
        """In the primary worker, log the model's readiness and compatibility whenever they change."""
        if not self._is_primary:
            return
        missing_examples = self._loader.classifier.missing_examples
        schema_differences = self._loader.classifier.schema_differences
        scoring_differences = self._loader.find_scoring_differences()
        state = (missing_examples, schema_differences, scoring_differences)
        if self._reported_state == state:
            return
        self._reported_state = state
        self._status.is_upgrade_due = schema_differences.is_upgrade_due
        if missing_examples:
            get_logger().warning("untrained", needs=f"{missing_examples} lessons", outcome="mail passes untagged")
        else:
            ham_count, spam_count = self._loader.replica.counts.example_counts
            get_logger().info("model_ready", spam=spam_count, ham=ham_count)
        if schema_differences.downgrades:
            outcome = "mail is classified, but this node accepts no training examples until it is upgraded"
            get_logger().warning("model_is_newer", because="; ".join(schema_differences.downgrades), outcome=outcome)
        elif schema_differences.local_changes:
            get_logger().warning(
                "rebuild_due", because="; ".join(schema_differences.local_changes), run="bayesfilter rebuild"
            )
        elif schema_differences.upgrades:
            outcome = "the model is rebuilt in the background, and the old one classifies until then"
            get_logger().info("upgrade_due", because="; ".join(schema_differences.upgrades), outcome=outcome)
        if scoring_differences:
            get_logger().warning("nodes_differ", because="; ".join(scoring_differences))
