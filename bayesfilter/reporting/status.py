"""A summary of the model, for `status`, `doctor` and the console."""

from dataclasses import dataclass

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.features.schema import SchemaDifferences


@dataclass(frozen=True)
class ModelStatus:
    """The model's state at one point in time."""

    location: str
    """The training store's path or URL."""
    ham_count: int
    spam_count: int
    example_counts_by_user: dict[str, int]
    missing_examples: str
    """For an untrained model, the examples that it still needs."""
    calibration_offset: float
    form: str
    plugins: list[str]
    schema_differences: SchemaDifferences
    scoring_differences: list[str]
    last_change_at: float | None
    newest_snapshot: str | None


def get_model_status(loader: ModelLoader) -> ModelStatus:
    """Return the status of the model that `loader` has in memory, loading it if necessary."""
    replica, classifier = loader.replica, loader.classifier
    snapshots = loader.snapshots.list_newest_first()
    ham_count, spam_count = replica.counts.example_counts
    return ModelStatus(
        location=loader.store.location,
        ham_count=ham_count,
        spam_count=spam_count,
        example_counts_by_user=dict(replica.counts.example_counts_by_user),
        missing_examples=classifier.missing_examples,
        calibration_offset=replica.counts.calibration.compute_offset(spam_count),
        form=(replica.feature_schema or loader.extractor.schema).form,
        plugins=loader.extractor.namespaces,
        schema_differences=classifier.schema_differences,
        scoring_differences=loader.find_scoring_differences(),
        last_change_at=replica.commit.timestamp or None,
        newest_snapshot=snapshots[0].name if snapshots else None,
    )
