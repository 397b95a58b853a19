"""Train and forget category examples, and extract their features again after a schema change."""

from collections.abc import Collection, Iterable, Sequence

from bayesfilter.chunks import split_into_chunks
from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.features.hashing import MAX_BATCH_SIZE
from bayesfilter.installation import Installation
from bayesfilter.store.training import categories
from bayesfilter.training.preparation import PreparedMessage, add_recorded_context
from bayesfilter.training.reextraction import extract_from_copies
from bayesfilter.training.result import TrainingResult
from bayesfilter.training.schema_checks import require_compatible_schema


class CategoryService:
    """Reads and changes an installation's category examples."""

    def __init__(self, installation: Installation) -> None:
        self._loader = installation.model_loader
        self._store = self._loader.store
        self._model_lock = installation.model_lock

    def train(self, name: str, batches: Iterable[Sequence[PreparedMessage]], *, dry_run: bool) -> TrainingResult:
        """Assign the messages in `batches` to the category `name`. With `dry_run`, only count them.

        Raises the errors of `require_compatible_schema`.
        """
        result = TrainingResult()
        changed_identities: set[bytes] = set()
        with self._model_lock:
            for batch in filter(None, batches):
                with self._store.begin_read() as transaction:
                    require_compatible_schema(transaction, self._loader.extractor)
                    previous_names = categories.get_category_names(transaction, [message.identity for message in batch])
                changed = {
                    message.identity: message
                    for message in batch
                    if message.identity not in changed_identities and previous_names.get(message.identity) != name
                }
                changed_identities.update(changed)
                result.unchanged_count += len(batch) - len(changed)
                result.relabeled_count += len(changed.keys() & previous_names.keys())
                result.new_count += len(changed.keys() - previous_names.keys())
                if changed and not dry_run:
                    self._store_examples(name, list(changed.values()))
        return result

    def _store_examples(self, name: str, messages: Sequence[PreparedMessage]) -> None:
        messages = add_recorded_context(self._loader, messages)
        examples = {message.identity: (message.keys, message.staged) for message in messages}
        with self._store.begin_write() as transaction:
            categories.put_examples(transaction, name, examples)

    def forget(self, identities: Collection[bytes] | None, name: str | None = None, before: float | None = None) -> int:
        """Erase the examples that match all the given filters, and return their number.

        The filters are the messages' `identities`, the category's `name`, and a timestamp `before` which they were
        trained. None matches everything.
        """
        forgotten_count = 0
        chunks = [None] if identities is None else split_into_chunks(identities)
        for chunk in chunks:
            with self._store.begin_write(is_bulk_delete=True) as transaction:
                forgotten_count += categories.remove_examples(transaction, chunk, name, before)
        if forgotten_count:
            self._store.scrub()
        return forgotten_count

    def count_examples(self) -> dict[str, int]:
        """Return the number of examples in each category."""
        with self._store.begin_read() as transaction:
            return categories.count_examples(transaction)


def refresh_category_keys(loader: ModelLoader) -> None:
    """Extract the keys of all category examples again, with the extractor of `loader`."""
    with loader.store.begin_read() as transaction:
        identities = categories.get_category_names(transaction)
    for chunk in split_into_chunks(identities, 4 * MAX_BATCH_SIZE):
        with loader.store.begin_read() as transaction:
            copies = categories.get_copies(transaction, chunk)
        keys_by_identity = extract_from_copies(loader.extractor, copies)
        with loader.store.begin_write() as transaction:
            categories.replace_keys(transaction, keys_by_identity)
