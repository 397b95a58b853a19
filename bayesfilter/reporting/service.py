"""The figures behind `status`, `report`, `doctor`, the metrics and the console's overview."""

from typing import Any

from bayesfilter.installation import Installation
from bayesfilter.model.counts import HAM, SPAM
from bayesfilter.model.votes import is_mostly_opposed
from bayesfilter.reporting.accuracy import build_accuracy_report
from bayesfilter.reporting.status import ModelStatus, get_model_status
from bayesfilter.store import suspended_plugins
from bayesfilter.store.training.training_store import TrainingStore


class ReportingService:
    """Reads an installation's figures. Only `get_model_status` loads the model. Any thread may call it."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation

    @property
    def _store(self) -> TrainingStore:
        return self._installation.model_loader.store

    def get_model_status(self) -> ModelStatus:
        """Return the status of the model as it was last loaded, loading it if necessary."""
        with self._installation.model_lock:
            return get_model_status(self._installation.model_loader)

    def build_accuracy_report(self, since: float) -> dict[str, Any]:
        """Return the fields of `report --json` for the verdicts after the timestamp `since`."""
        return build_accuracy_report(self._store, self._installation.history, since)

    def get_suspended_plugins(self) -> dict[str, float]:
        """Return the plugins that this node's daemon has suspended, each with the timestamp of its next retry."""
        return suspended_plugins.read_suspensions(self._installation.settings.state_dir)

    def count_examples(self) -> tuple[int, int]:
        """Return the numbers of ham and spam examples in the shared model."""
        with self._store.begin_read() as transaction:
            return transaction.count_examples()

    def count_self_training_examples(self) -> tuple[int, int]:
        """Return the numbers of ham and spam self-training examples."""
        history = self._installation.model_loader.history if self._installation.settings.is_self_training else None
        labels = list(history.self_training.get_labels().values()) if history else []
        return labels.count(HAM), labels.count(SPAM)

    def count_by_labeler(self, since: float = 0) -> dict[str, list[int]]:
        """Return each labeler's numbers of ham and spam examples since the timestamp `since`."""
        with self._store.begin_read() as transaction:
            return transaction.examples.count_by_labeler(since)

    def find_opposed_users(self) -> list[str]:
        """Return the users whose labels mostly contradict the shared model, and so affect only their own mail."""
        with self._store.begin_read() as transaction:
            scope_counts_by_user = transaction.examples.count_by_scope()
        return sorted(user for user, scope_counts in scope_counts_by_user.items() if is_mostly_opposed(scope_counts))

    def get_last_training_time(self) -> float | None:
        """Return the timestamp of the latest training example, or None if there is none."""
        with self._store.begin_read() as transaction:
            return transaction.examples.get_last_training_time()
