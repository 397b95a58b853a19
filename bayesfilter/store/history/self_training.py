"""Self-training examples, which the filter labels itself. They are written and purged together with their verdicts."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, RowMapping, delete, func, select

from bayesfilter.chunks import split_into_chunks
from bayesfilter.model.self_training import MAX_EXAMPLE_COUNT, SelfTrainingCounts, SelfTrainingExample
from bayesfilter.store.database.base import Database, insert_unless_present
from bayesfilter.store.history.tables import self_training_examples as examples
from bayesfilter.store.history.tables import verdicts

_REVISION_QUERY = select(func.count(), func.min(examples.c.id), func.max(examples.c.id))


class SelfTrainingUpdate(NamedTuple):
    """The changes since the previous update. Fetch it on any thread, and apply it on the scoring thread."""

    revision: tuple[object, ...] = ()
    """Changes whenever the stored examples change."""
    verdict_id_by_index: Mapping[int, str] = {}
    """Covers all stored examples."""
    new_examples: Sequence[SelfTrainingExample] = ()

    def apply(self, counts: SelfTrainingCounts) -> None:
        """Remove deleted and replaced examples from `counts`, and add the new ones."""
        replaced_indexes = {example.domain_index for example in self.new_examples}
        stale_indexes = [
            index for index in counts.examples if index not in self.verdict_id_by_index or index in replaced_indexes
        ]
        counts.remove(stale_indexes)
        counts.add(self.new_examples)


def _serialize_example(example: SelfTrainingExample, verdict_id: str) -> dict[str, Any]:
    return {
        "place": example.domain_index,
        "id": verdict_id,
        "digest": example.digest,
        "label": example.label,
        "slots": example.slots.astype("<u4").tobytes(),
    }


def _deserialize_example(row: RowMapping) -> SelfTrainingExample:
    slots = np.frombuffer(row["slots"], "<u4")
    return SelfTrainingExample(domain_index=row["place"], digest=row["digest"], label=row["label"], slots=slots)


def add_examples(connection: Connection, examples_by_verdict_id: Mapping[str, SelfTrainingExample]) -> None:
    """Insert `examples_by_verdict_id` on `connection`, and delete the oldest examples beyond the maximum count.

    An example whose index is occupied is discarded.
    """
    rows = [_serialize_example(example, verdict_id) for verdict_id, example in examples_by_verdict_id.items()]
    connection.execute(insert_unless_present(connection, examples), rows)
    newest_excess_id = select(examples.c.id).order_by(examples.c.id.desc()).offset(MAX_EXAMPLE_COUNT).limit(1)
    connection.execute(delete(examples).where(examples.c.id <= newest_excess_id.scalar_subquery()))


class SelfTrainingStore:
    """Reads and deletes the self-training examples in the history's `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def fetch_update(self, previous: SelfTrainingUpdate) -> SelfTrainingUpdate:
        """Return the changes since the update `previous`, or that same object if there are none."""
        with self._database.begin_read() as connection:
            revision = tuple(connection.execute(_REVISION_QUERY).one())
            if revision == previous.revision:
                return previous
            verdict_ids: dict[int, str] = dict(connection.execute(select(examples.c.place, examples.c.id)).all())
            previous_ids = previous.verdict_id_by_index
            new_indexes = [index for index, verdict_id in verdict_ids.items() if verdict_id != previous_ids.get(index)]
            new_examples: list[SelfTrainingExample] = []
            for chunk in split_into_chunks(new_indexes):
                rows = connection.execute(select(examples).where(examples.c.place.in_(chunk))).mappings()
                new_examples.extend(map(_deserialize_example, rows))
        return SelfTrainingUpdate(revision, verdict_ids, new_examples)

    def get_labels(self) -> dict[str, int]:
        """Return the label of each example, by verdict id."""
        with self._database.begin_read() as connection:
            return dict(connection.execute(select(examples.c.id, examples.c.label)).all())

    def remove(self, identities: Collection[bytes] | None) -> int:
        """Delete the examples of the messages with `identities`, or all for None, and return their number."""
        if not self.get_labels():  # so that training rarely waits for the history's write lock
            return 0
        with self._database.begin_write() as connection:
            if identities is None:
                return connection.execute(delete(examples)).rowcount
            removed_count = 0
            for chunk in split_into_chunks(identities):
                verdict_ids = select(verdicts.c.id).where(verdicts.c.identity.in_(chunk))
                removed_count += connection.execute(delete(examples).where(examples.c.id.in_(verdict_ids))).rowcount
            return removed_count
