"""All code that opens data written by earlier releases: stores, backups and snapshots.

A released migration keeps its effect on the tables. It uses SQL text, because the table objects change over time.
Two values that format 1 needs are computed by the layers below: `Message.identities` and `Format1WeightedScorer`.

| Release | `user_version` or `bayesfilter_versions` | `bayesfilter_formats` | Backup's `bayesfilter_versions` |
| 0.1.0   | the format, 1                            | absent                | the format                      |
| 0.2.0   | always 1                                 | the format            | the format                      |
| later   | the format                               | absent                | the format                      |
"""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from sqlalchemy import Connection, NullPool, create_engine, inspect, text

from bayesfilter.chunks import split_into_chunks
from bayesfilter.store.database.schema import Migration, Schema
from bayesfilter.store.disk_space import get_free_bytes

if TYPE_CHECKING:
    from bayesfilter.features.schema import FeatureSchema
    from bayesfilter.mail.message import Message
    from bayesfilter.model.counts import Counts
    from bayesfilter.store.training.commits import Commit
    from bayesfilter.store.training.training_store import TrainingStore
    from bayesfilter.store.training.transaction import Transaction

OLD_SNAPSHOT_FORMAT_LINES = (b"bayesfilter snapshot 1\n",)
_FORMAT_1_SHARED_BLOCK_COUNT = 16
_COPIES_PER_TRANSACTION = 32
_MAX_FAST_VACUUM_BYTES = 64 * 1024 * 1024


def _execute_statements(connection: Connection, *statements: str) -> None:
    """Execute `statements`, with BLOB translated to the binary type of the connection's dialect."""
    binary_type = "BLOB" if connection.dialect.name == "sqlite" else "BYTEA"
    for statement in statements:
        connection.exec_driver_sql(statement.replace("BLOB", binary_type))


def _add_parser_versions(connection: Connection) -> None:
    for table in ("entries", "recipes"):  # in the order in which readers lock them
        connection.exec_driver_sql(f"ALTER TABLE {table} ADD COLUMN parser INTEGER NOT NULL DEFAULT 1")


def _add_senders_and_categories(connection: Connection) -> None:
    _execute_statements(
        connection,
        "ALTER TABLE entries ADD COLUMN calibration TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE messages ADD COLUMN arrived_at FLOAT",
        "ALTER TABLE copies ADD COLUMN context TEXT",
        "CREATE TABLE revisions (part TEXT NOT NULL PRIMARY KEY, nonce TEXT NOT NULL)",
        'CREATE TABLE rules (pattern TEXT NOT NULL, action TEXT NOT NULL, "user" TEXT NOT NULL, '
        'unauthenticated BOOLEAN NOT NULL, added_at FLOAT NOT NULL, PRIMARY KEY (pattern, "user"))',
        'CREATE TABLE aliases (alias TEXT NOT NULL, "user" TEXT NOT NULL, PRIMARY KEY (alias, "user"))',
        "CREATE TABLE correspondents (shard INTEGER NOT NULL PRIMARY KEY, entries BLOB NOT NULL)",
        "CREATE TABLE category_lessons (identity BLOB NOT NULL PRIMARY KEY, category TEXT NOT NULL, "
        "taught_at FLOAT NOT NULL, keys BLOB NOT NULL, compressed BLOB, context TEXT)",
    )


def _add_trash(connection: Connection) -> None:
    _execute_statements(
        connection,
        "ALTER TABLE recipients ADD COLUMN may_have_it BOOLEAN NOT NULL DEFAULT false",
        "CREATE TABLE bin (id TEXT NOT NULL, position INTEGER NOT NULL, argument BLOB NOT NULL, mailbox TEXT NOT NULL, "
        "batch TEXT NOT NULL, binned_at FLOAT NOT NULL, actor TEXT NOT NULL, teacher TEXT, earlier_label INTEGER, "
        "size INTEGER NOT NULL, held TEXT NOT NULL, PRIMARY KEY (id, position))",
        "CREATE INDEX ix_bin_binned_at ON bin (binned_at)",
        "CREATE TABLE marks (name TEXT NOT NULL PRIMARY KEY, at FLOAT NOT NULL, until FLOAT NOT NULL)",
    )


def _add_other_verdicts(connection: Connection) -> None:
    connection.exec_driver_sql("ALTER TABLE verdicts ADD COLUMN other_verdict TEXT")


def _add_recent_features(connection: Connection) -> None:
    _execute_statements(
        connection,
        "ALTER TABLE verdicts ADD COLUMN identity BLOB",
        "ALTER TABLE verdicts ADD COLUMN context TEXT",
        "CREATE INDEX verdicts_by_identity ON verdicts (identity)",
        "CREATE TABLE recent (id TEXT NOT NULL PRIMARY KEY, hashing INTEGER NOT NULL, keys BLOB NOT NULL)",
        "CREATE TABLE self_lessons (place BIGINT NOT NULL PRIMARY KEY, id TEXT NOT NULL, digest BIGINT NOT NULL, "
        "label INTEGER NOT NULL, slots BLOB NOT NULL)",
        "CREATE INDEX self_lessons_by_id ON self_lessons (id, place)",
    )


def _add_outcomes_and_counters(connection: Connection) -> None:
    searchable = " || '\n' || ".join(("message_id", "sender", "recipients", "author", "subject"))
    clamped_log_odds = "CASE WHEN log_odds < -30 THEN 0 WHEN log_odds > 29 THEN 59 ELSE log_odds + 30 END"
    if connection.dialect.name == "sqlite":
        size_bytes = f"length(CAST({searchable} AS BLOB))"
        hour = "CAST(at / 3600 AS INTEGER)"
        band = f"CAST({clamped_log_odds} AS INTEGER)"
    else:
        size_bytes = f"octet_length({searchable})"
        hour = "floor(at / 3600)"
        band = f"floor({clamped_log_odds})"
    is_ascii = f"length({searchable}) = {size_bytes}"  # SQL's lower() equals casefold() only for ASCII
    _execute_statements(
        connection,
        "ALTER TABLE verdicts ADD COLUMN reason TEXT",
        "ALTER TABLE verdicts ADD COLUMN searchable TEXT NOT NULL DEFAULT ''",
        f"UPDATE verdicts SET searchable = lower({searchable}) WHERE {is_ascii} AND {size_bytes} <= 2000",
        "CREATE INDEX verdicts_for_search ON verdicts (id, action, searchable)",
        "CREATE TABLE outcomes (id TEXT NOT NULL, at FLOAT NOT NULL, recipient TEXT NOT NULL, outcome TEXT NOT NULL, "
        "reason TEXT NOT NULL, PRIMARY KEY (id, at, recipient))",
        "CREATE INDEX ix_outcomes_at ON outcomes (at)",
        "CREATE TABLE tallies (hour INTEGER NOT NULL, verdict TEXT NOT NULL, action TEXT NOT NULL, "
        "other_verdict TEXT NOT NULL, band INTEGER NOT NULL, count INTEGER NOT NULL, "
        "PRIMARY KEY (hour, verdict, action, other_verdict, band))",
        f"INSERT INTO tallies SELECT {hour}, verdict, action, coalesce(other_verdict, ''), {band} - 30, count(*) "
        "FROM verdicts GROUP BY 1, 2, 3, 4, 5",
    )


TRAINING_STORE_MIGRATIONS: list[Migration] = [_add_parser_versions, _add_senders_and_categories]
QUARANTINE_MIGRATIONS: list[Migration] = [_add_trash]
HISTORY_MIGRATIONS: list[Migration] = [_add_other_verdicts, _add_recent_features, _add_outcomes_and_counters]


def convert_dual_numbering(connection: Connection, store_name: str, stored_format: int) -> int:
    """Remove 0.2.0's second format number and trigger from the store `store_name`, and return its actual format.

    `stored_format` is the number in `user_version` or `bayesfilter_versions`, and is returned for a store that 0.2.0
    did not create or migrate. The caller must write the format number in the same transaction on `connection`.
    """
    if not inspect(connection).has_table("bayesfilter_formats"):
        return stored_format
    delete_number = text("DELETE FROM bayesfilter_formats WHERE store = :store RETURNING format")
    actual_format: int | None = connection.execute(delete_number, {"store": store_name}).scalar()
    if actual_format is None:
        return stored_format
    if store_name == "ledger":
        _drop_writer_trigger(connection)
    # In PostgreSQL the stores share the table, and each is converted on its first use.
    if connection.exec_driver_sql("SELECT count(*) FROM bayesfilter_formats").scalar_one() == 0:
        connection.exec_driver_sql("DROP TABLE bayesfilter_formats")
    return max(actual_format, stored_format)


def _drop_writer_trigger(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("DROP TRIGGER IF EXISTS refuse_older_writers")
    else:
        connection.exec_driver_sql("DROP TRIGGER IF EXISTS refuse_older_writers ON entries")
        connection.exec_driver_sql("DROP FUNCTION IF EXISTS refuse_older_writers()")


def enable_incremental_vacuum(
    read_pragma: Callable[[str], int], run_script: Callable[[str], None], directory: Path
) -> None:
    """Rewrite a SQLite file that was created in format 1, so that it can shrink from then on.

    The rewrite blocks writers, so it is skipped unless the file is small or at least half free, and `directory` has
    space for a copy. `read_pragma` and `run_script` access the file.
    """
    page_count = read_pragma("page_count")
    free_page_count = read_pragma("freelist_count")
    used_bytes = (page_count - free_page_count) * read_pragma("page_size")
    is_worthwhile = used_bytes <= _MAX_FAST_VACUUM_BYTES or free_page_count >= page_count / 2
    if is_worthwhile and get_free_bytes(directory) > used_bytes:
        run_script("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")


@contextmanager
def open_migrated_backup(
    backup: Connection, schemas: Iterable[Schema], stored_formats: Mapping[str, int]
) -> Iterator[Connection]:
    """Yield a temporary copy of `backup`, migrated from `stored_formats` (by store name) to the formats of `schemas`.

    Raises sqlite3.Error or DBAPIError if the copy cannot be written.
    """
    # For an empty name, SQLite creates a private temporary file that is deleted when the process ends.
    with closing(sqlite3.connect("")) as copy:
        cast(sqlite3.Connection, backup.connection.driver_connection).backup(copy)
        with create_engine("sqlite://", creator=lambda: copy, poolclass=NullPool).connect() as connection:
            for schema in schemas:
                schema.migrate(connection, stored_formats[schema.name])
            yield connection


def upgrade_snapshot_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return `header` with defaults for the keys that snapshot format 1 lacks.

    Format 1 stored all users' counts in shared blocks after the count table, where they cannot be separated. For it,
    `personal` is None: the reader skips those blocks, and `replay_personal_counts` recomputes the counts.
    """
    return {"sequence": 0, "parser": 1, "calibration": [], "personal": None} | header


def count_obsolete_snapshot_blocks(header: Mapping[str, Any]) -> int:
    """Return the number of blocks to skip after the count table, in the snapshot with the upgraded `header`."""
    return _FORMAT_1_SHARED_BLOCK_COUNT if header["personal"] is None else 0


def replay_personal_counts(transaction: "Transaction", counts: "Counts", commit: "Commit") -> None:
    """Add the users' changes up to `commit`, read in `transaction`, to `counts` from a snapshot of format 1."""
    personal_changes = [change for change in transaction.get_changes_after(0, commit) if change.user]
    for change, keys in transaction.iter_changes_with_keys(commit, personal_changes):
        counts.apply(change, keys)


def replace_former_identities(store: "TrainingStore", former_identities: Mapping[bytes, Sequence[bytes]]) -> None:
    """Update the identity of messages in `store`. `former_identities` lists the old ones under each current one."""
    new_by_old_identity = {}
    for identity, old_identities in former_identities.items():
        for old_identity in old_identities:
            new_by_old_identity[old_identity] = identity
    if new_by_old_identity:
        with store.begin_write() as transaction:
            transaction.messages.replace_identities(new_by_old_identity)


def remove_stored_attachments(
    store: "TrainingStore",
    schema: "FeatureSchema | None",
    numbers: Collection[int],
    compress_copy: Callable[["Message"], bytes],
) -> None:
    """Rewrite the copies of the messages `numbers` with `compress_copy`, if the model's `schema` is from format 1.

    That format kept small text attachments in `store`. The caller must have extracted their keys.
    """
    if schema is None or schema.parser_version != 1:
        return
    for chunk in split_into_chunks(numbers, _COPIES_PER_TRANSACTION):
        with store.begin_read() as transaction:
            copies = transaction.messages.get_copies(chunk)
        trimmed_copies = {number: compress_copy(copy) for number, copy in copies.items() if copy.has_attached_text}
        if trimmed_copies:
            with store.begin_write() as transaction:
                transaction.messages.replace_copies(trimmed_copies)


def add_arrival_times(
    store: "TrainingStore", numbers: Collection[int], get_arrival_time: Callable[["Message"], float]
) -> dict[int, float]:
    """Store and return the arrival times, which format 1 lacks, of the messages `numbers` that have a copy in `store`.

    `get_arrival_time` reads the time from a copy.
    """
    arrival_times = {}
    for chunk in split_into_chunks(numbers, _COPIES_PER_TRANSACTION):
        with store.begin_write() as transaction:
            copies = transaction.messages.get_copies(chunk)
            chunk_times = {number: get_arrival_time(copy) for number, copy in copies.items()}
            transaction.messages.set_arrival_times(chunk_times)
        arrival_times.update(chunk_times)
    return arrival_times
