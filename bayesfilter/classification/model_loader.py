"""Load an installation's model into one process, and keep it up to date with the training store."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from bayesfilter.classification.auxiliary_data import AuxiliaryData
from bayesfilter.classification.classifier import Classifier
from bayesfilter.config import Settings
from bayesfilter.errors import BayesfilterError, NewerVersionError, TemporaryError
from bayesfilter.features.extraction import Extractor, load_extractor
from bayesfilter.model.self_training import SelfTrainingCounts
from bayesfilter.store.database.factory import can_store_exist
from bayesfilter.store.history import tables
from bayesfilter.store.history.history_store import History
from bayesfilter.store.history.self_training import SelfTrainingUpdate
from bayesfilter.store.training.replica import Replica, ReplicaUpdate, fetch_update, load_from_snapshot
from bayesfilter.store.training.snapshots import SnapshotDirectory
from bayesfilter.store.training.training_store import TrainingStore
from bayesfilter.store.training.transaction import Transaction


class LoadedModel(NamedTuple):
    """A replica, and the classifier that reads its counts."""

    replica: Replica
    classifier: Classifier


class ModelLoader:
    """Owns this process's replica of the model, and the stores that it is loaded from. Loading is lazy."""

    def __init__(self, settings: Settings, extractor: Extractor | None = None) -> None:
        """Without an `extractor`, the plugins that `settings` enable are loaded."""
        self.settings = settings
        self.extractor = extractor or load_extractor(settings)
        self.store = TrainingStore(settings)
        self.snapshots = SnapshotDirectory(settings.state_dir, settings.snapshots_kept)
        self.last_used_at = 0.0
        """The `time.monotonic()` of the last update."""
        self._model: LoadedModel | None = None
        self._history: History | None = None
        self._auxiliary_data = AuxiliaryData()
        self._self_training_counts = SelfTrainingCounts()
        self._last_self_training_update = SelfTrainingUpdate()

    @property
    def history(self) -> History | None:
        """The history, or None until a verdict has been recorded."""
        if self._history is None and can_store_exist(tables.SCHEMA, self.settings):
            self._history = History(self.settings)
        return self._history

    @property
    def replica(self) -> Replica:
        """The replica as of the last update. It is loaded if necessary."""
        return (self._model or self.update()).replica

    @property
    def classifier(self) -> Classifier:
        """The classifier for `replica`."""
        return (self._model or self.update()).classifier

    def load_or_fall_back(self) -> str:
        """Apply all updates, and return "".

        If the training store cannot be read, keep the loaded model or load a snapshot, and return the error message.

        Raises:
            TemporaryError: The store cannot be read, and there is no model to fall back to.
            NewerVersionError: The store has a newer format, and it is local or there is no model to fall back to.
        """
        try:
            apply_updates = self.fetch_all_updates()
            apply_updates()
        except (TemporaryError, NewerVersionError) as error:
            # Another node may upgrade a shared store. A newer local store means that this program was downgraded.
            if isinstance(error, NewerVersionError) and not self.store.is_shared:
                raise
            if self._model is None:
                replica = load_from_snapshot(self.snapshots)
                if replica is None:
                    raise
                self.apply_update(ReplicaUpdate(replica, replica.commit, []))
            return str(error)
        return ""

    def fetch_all_updates(self) -> Callable[[], None]:
        """Read the new commits, auxiliary data and self-training examples, and return a function that applies them.

        Any thread may call this. The thread that classifies must call the result.
        """
        with self.store.begin_read() as transaction:
            update = self._fetch_update(transaction)
            auxiliary_data = self._auxiliary_data.reload(transaction)
        self_training_update = self._last_self_training_update
        with suppress(BayesfilterError):  # Classification can go on without self-training.
            if self.settings.is_self_training and self.history:
                self_training_update = self.history.self_training.fetch_update(self_training_update)

        def apply_updates() -> None:
            self.apply_update(update).classifier.auxiliary_data = auxiliary_data
            self._auxiliary_data = auxiliary_data
            if self_training_update is not self._last_self_training_update:
                self_training_update.apply(self._self_training_counts)
                self._last_self_training_update = self_training_update

        return apply_updates

    def update(self) -> LoadedModel:
        """Apply the training store's new commits, and return the model."""
        with self.store.begin_read() as transaction:
            update = self._fetch_update(transaction)
        return self.apply_update(update)

    def catch_up(self, transaction: Transaction) -> Replica:
        """Apply the commits that are visible in `transaction`, and return the replica."""
        return self.apply_update(self._fetch_update(transaction)).replica

    def _fetch_update(self, transaction: Transaction) -> ReplicaUpdate:
        return fetch_update(transaction, self.snapshots, self._model.replica if self._model else None)

    def apply_update(self, update: ReplicaUpdate) -> LoadedModel:
        """Apply `update`, which may replace the replica, and return the model."""
        replica = update.apply()
        self.last_used_at = time.monotonic()
        if self._model is None or self._model.replica is not replica:
            classifier = Classifier(self.settings, self.extractor, replica.counts, replica.feature_schema)
            classifier.auxiliary_data = self._auxiliary_data
            classifier.self_training_counts = self._self_training_counts
            self._model = LoadedModel(replica, classifier)
        return self._model

    def find_scoring_differences(self) -> list[str]:
        """Describe each model setting that differs from the node that last committed to a shared training store."""
        if not self.store.is_shared:
            return []
        differences = []
        for name, stored_value in json.loads(self.replica.commit.model_settings_json or "{}").items():
            local_value = getattr(self.settings.model, name, stored_value)
            if local_value != stored_value:
                differences.append(f"model.{name} is {local_value} here, and was {stored_value} at the last training")
        return differences

    def unload(self) -> None:
        """Drop the model from memory, to free it or to discard changes that were not committed."""
        self._model = None

    def close(self) -> None:
        """Close the training store."""
        self.store.close()
