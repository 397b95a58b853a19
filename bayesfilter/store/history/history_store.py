"""The store of past verdicts, each with the contributions to its score at the time.

Recent verdicts also keep their hashed features. No text from a message's body is stored.
"""

import random
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import numpy as np
from sqlalchemy import ColumnElement, Select, Table, delete, func, select

from bayesfilter.config import Settings
from bayesfilter.ids import get_min_id_at
from bayesfilter.log import escape_unprintable
from bayesfilter.store.database.base import insert_unless_present
from bayesfilter.store.database.factory import open_database
from bayesfilter.store.history.counters import VerdictCounter, increment_counters, purge_counters, read_counters
from bayesfilter.store.history.records import HistoryRecord, Outcome, RecentFeatures
from bayesfilter.store.history.rows import EventRows, deserialize_outcome, deserialize_record, serialize_outcome
from bayesfilter.store.history.search import HistoryQuery
from bayesfilter.store.history.self_training import SelfTrainingStore, add_examples
from bayesfilter.store.history.tables import SCHEMA, outcomes, recent_features, self_training_examples, verdicts

MAX_RECENT_FEATURES_BYTES = 256 * 1024 * 1024
_MAX_ROWS_PER_INSERT = 32  # the driver caches a statement for each row count, so long statements would fill memory
_MAX_ROWS_PER_PAGE = 500
_MAX_ROWS_PER_DELETE = 1000
_RANDOM_PURGE_PROBABILITY = 0.01


class History:
    """The history store that `settings` locate. Its methods raise the errors that `Database` lists."""

    def __init__(self, settings: Settings) -> None:
        self._database = open_database(SCHEMA, settings)
        self.self_training = SelfTrainingStore(self._database)

    def add(self, events: Sequence[EventRows]) -> None:
        """Store the serialized `events` in one transaction. A verdict that is already stored is not counted again."""
        verdict_rows = [event.verdict for event in events]
        feature_rows = [event.features for event in events if event.features]
        examples = {event.verdict["id"]: event.self_training_example for event in events if event.self_training_example}
        with self._database.begin_write() as connection:
            # With RETURNING, SQLAlchemy sends several rows per statement.
            insert = insert_unless_present(connection, verdicts).returning(verdicts.c.id)
            insert = insert.execution_options(insertmanyvalues_page_size=_MAX_ROWS_PER_INSERT)
            inserted_ids = set(connection.execute(insert, verdict_rows).scalars())
            increment_counters(connection, [row for row in verdict_rows if row["id"] in inserted_ids])
            if feature_rows:
                connection.execute(insert_unless_present(connection, recent_features), feature_rows)
            if examples:
                add_examples(connection, examples)

    def get_recent_features(self, verdict_id: str) -> RecentFeatures | None:
        """Return the features of the message with `verdict_id`, or None if they are not stored."""
        query = select(recent_features).where(recent_features.c.id == verdict_id)
        with self._database.begin_read() as connection:
            row = connection.execute(query).mappings().first()
        return RecentFeatures(np.frombuffer(row["keys"], "<u4"), row["hashing"]) if row else None

    def get(self, verdict_id: str) -> HistoryRecord | None:
        """Return the record with `verdict_id`, ignoring case and surrounding whitespace, or None."""
        records = self._load_records(verdicts.c.id == escape_unprintable(verdict_id).strip().upper())
        return records[0] if records else None

    def get_by_ids(self, verdict_ids: Collection[str]) -> list[HistoryRecord]:
        """Return the records with `verdict_ids`, newest first."""
        return self._load_records(verdicts.c.id.in_(verdict_ids))

    def get_by_identities(self, identities: Collection[bytes], since: float = 0) -> dict[bytes, HistoryRecord]:
        """Return the earliest record at or after `since` for each of `identities`, excluding deferrals."""
        if not identities:
            return {}
        newest_first = self._load_records(
            verdicts.c.identity.in_(identities), verdicts.c.at >= since, verdicts.c.action != "deferred"
        )
        return {record.identity: record for record in newest_first if record.identity}

    def find(self, query: HistoryQuery, limit: int | None) -> list[HistoryRecord]:
        """Return up to `limit` records that match `query`, newest first."""
        page_size = min(limit or _MAX_ROWS_PER_PAGE, _MAX_ROWS_PER_PAGE)
        return list(islice(self._iter_matches(query, page_size), limit))

    def get_id_at_offset(self, offset: int, before_id: str) -> str:
        """Return the verdict id after skipping the `offset` newest below `before_id`, or "" if there are too few.

        An empty `before_id` starts at the newest verdict.
        """
        query = _select_candidate_ids(HistoryQuery(before_id=before_id))
        with self._database.begin_read() as connection:
            return connection.execute(query.offset(offset).limit(1)).scalar() or ""

    def _iter_matches(self, query: HistoryQuery, page_size: int) -> Iterator[HistoryRecord]:
        while True:
            with self._database.begin_read() as connection:
                candidate_ids = connection.execute(_select_candidate_ids(query).limit(page_size)).scalars().all()
            yield from filter(query.matches, self.get_by_ids(candidate_ids))
            if len(candidate_ids) < page_size:
                return
            query = query._replace(before_id=candidate_ids[-1])

    def _load_records(self, *conditions: ColumnElement[bool]) -> list[HistoryRecord]:
        """Return the records that meet `conditions`, with their outcomes, newest first."""
        query = select(verdicts).where(*conditions).order_by(verdicts.c.id.desc())
        with self._database.begin_read() as connection:
            records = {row["id"]: deserialize_record(row) for row in connection.execute(query).mappings()}
        quarantined_ids = [record.id for record in records.values() if record.action == "held"]
        for outcome in self.get_outcomes(quarantined_ids):
            records[outcome.id].outcomes.append(outcome)
        return list(records.values())

    def get_outcomes(self, verdict_ids: Collection[str]) -> list[Outcome]:
        """Return the outcomes of the messages with `verdict_ids`, oldest first."""
        if not verdict_ids:
            return []
        query = select(outcomes).where(outcomes.c.id.in_(verdict_ids)).order_by(outcomes.c.at, outcomes.c.recipient)
        with self._database.begin_read() as connection:
            return [deserialize_outcome(row) for row in connection.execute(query).mappings()]

    def add_outcomes(self, new_outcomes: Sequence[Outcome]) -> None:
        """Store `new_outcomes`, skipping duplicates."""
        rows = [serialize_outcome(outcome) for outcome in new_outcomes]
        with self._database.begin_write() as connection:
            connection.execute(insert_unless_present(connection, outcomes), rows)

    def iter_recipients(self) -> Iterator[str]:
        """Yield every recipient address in the history, possibly more than once."""
        with self._database.begin_read() as connection:
            for recipient_lines in connection.execute(select(verdicts.c.recipients).distinct()).scalars():
                yield from recipient_lines.splitlines()

    def get_counters(self, since: float) -> list[VerdictCounter]:
        """Return the hourly counters from the timestamp `since` on."""
        with self._database.begin_read() as connection:
            return read_counters(connection, since)

    def purge(self, before: float) -> None:
        """Delete everything older than the timestamp `before`, and features beyond MAX_RECENT_FEATURES_BYTES."""
        cutoff_id = get_min_id_at(before)
        features_cutoff_id = max(cutoff_id, self._find_newest_excess_features())
        has_deleted = self._delete_up_to(self_training_examples, cutoff_id)
        has_deleted |= self._delete_up_to(recent_features, features_cutoff_id)
        has_deleted |= self._delete_up_to(verdicts, cutoff_id)
        if has_deleted:
            with self._database.begin_delete() as connection:
                connection.execute(delete(outcomes).where(outcomes.c.at < before))
                purge_counters(connection, before)
            self._database.scrub()

    def _find_newest_excess_features(self) -> str:
        """Return the id at which the features, summed from the newest, exceed MAX_RECENT_FEATURES_BYTES, or ""."""
        total_bytes = func.sum(func.length(recent_features.c["keys"])).over(order_by=recent_features.c.id.desc())
        totals = select(recent_features.c.id, total_bytes.label("total_bytes")).subquery()
        query = select(func.max(totals.c.id)).where(totals.c.total_bytes > MAX_RECENT_FEATURES_BYTES)
        with self._database.begin_read() as connection:
            return connection.execute(query).scalar() or ""

    def _delete_up_to(self, table: Table, last_id: str) -> bool:
        """Delete the rows of `table` up to and including `last_id`, in batches. Return whether there were any."""
        batch = select(table.c.id).where(table.c.id <= last_id).limit(_MAX_ROWS_PER_DELETE)
        with self._database.begin_read() as connection:
            if connection.execute(batch.limit(1)).first() is None:
                return False
        while True:
            with self._database.begin_delete() as connection:
                deleted_count = connection.execute(delete(table).where(table.c.id.in_(batch))).rowcount
            if deleted_count <= 0:
                return True

    def is_purge_due(self, before: float) -> bool:
        """Return True if a verdict is older than `before`, and otherwise occasionally, for the size limit.

        This is for a process that writes one verdict and exits, for which a purge on every run is too slow.
        """
        with self._database.begin_read() as connection:
            oldest_id = connection.execute(select(func.min(verdicts.c.id))).scalar()
        return bool(oldest_id and oldest_id < get_min_id_at(before)) or random.random() < _RANDOM_PURGE_PROBABILITY


def _select_candidate_ids(query: HistoryQuery) -> "Select[str]":
    return select(verdicts.c.id).where(*query.iter_conditions()).order_by(verdicts.c.id.desc())
