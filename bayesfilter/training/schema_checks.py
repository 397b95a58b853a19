"""Compare this process's feature schema with the one that the stored model was trained under."""

from bayesfilter.errors import ConfigError, NewerVersionError
from bayesfilter.features.extraction import Extractor
from bayesfilter.features.schema import SchemaDifferences
from bayesfilter.store.training.transaction import Transaction


def find_schema_differences(transaction: Transaction, extractor: Extractor) -> SchemaDifferences:
    """Return how the schema of `extractor` differs from the model's in `transaction`. An empty model has none."""
    stored_schema = transaction.get_feature_schema(transaction.get_head().feature_schema_id)
    if stored_schema and stored_schema != extractor.schema and transaction.examples.has_examples():
        return extractor.compare_schema(stored_schema)
    return SchemaDifferences()


def require_compatible_schema(
    transaction: Transaction, extractor: Extractor, *, allow_local_changes: bool = False
) -> None:
    """Check that a process with `extractor` may change the model in `transaction`. It may change an older release's.

    Raises:
        NewerVersionError: A newer release trained the model.
        ConfigError: The plugins or settings have changed since, and `allow_local_changes` is not set.
    """
    differences = find_schema_differences(transaction, extractor)
    if differences.downgrades:
        reasons = "; ".join(differences.downgrades)
        raise NewerVersionError(f"the model is from a newer bayesfilter ({reasons}). Upgrade this one to change it.")
    if differences.local_changes and not allow_local_changes:
        reasons = "; ".join(differences.local_changes)
        raise ConfigError(
            f"since the model was trained, {reasons}. Run `bayesfilter rebuild`, or undo that change, and train again."
        )
