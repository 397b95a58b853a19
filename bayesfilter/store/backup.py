"""Create and restore backups.

A backup is one SQLite file with the tables of the training store, the quarantine and the history, and their format
numbers. It can be made while the daemon runs, and restores into SQLite or PostgreSQL.
"""

import os
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, NullPool, Table, create_engine, delete, select, update
from sqlalchemy.exc import DBAPIError

from bayesfilter.config import Settings
from bayesfilter.errors import InputError, NewerVersionError, StateError, TemporaryError, UsageError
from bayesfilter.store import migrations
from bayesfilter.store.database.base import Database, format_numbers, insert_unless_present
from bayesfilter.store.database.factory import open_database
from bayesfilter.store.files import write_atomically
from bayesfilter.store.history import tables as history_tables
from bayesfilter.store.quarantine import tables as quarantine_tables
from bayesfilter.store.training import tables as training_tables
from bayesfilter.store.training.commits import generate_nonce
from bayesfilter.store.training.training_store import TrainingStore

# The quarantine is copied first, so a message that is released during the backup is in it or in the training store.
_SCHEMAS = (quarantine_tables.SCHEMA, training_tables.SCHEMA, history_tables.SCHEMA)
_BATCH_BYTES = 4 * 1024 * 1024
_ROW_OVERHEAD_BYTES = 500  # an estimate for the columns that are not binary


def create_backup(settings: Settings, path: Path) -> None:
    """Write the stores that `settings` locate to the file `path`, atomically.

    Raises UsageError if `path` is not writable or is another kind of file, StateError if a store is missing, damaged
    or newer, and TemporaryError if writing fails.
    """
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"{path} cannot be written; name a file in a writable directory")
    if path.exists() and path.stat().st_size and not _is_backup(path):
        raise UsageError(f"{path} exists and is not a backup, so it is not overwritten")
    TrainingStore(settings).close()  # raises if the store is lost, so that an empty backup cannot replace a good one
    databases = [open_database(schema, settings) for schema in _SCHEMAS]
    with write_atomically(path) as temporary_path, _remove_if_killed(temporary_path):
        try:
            with _open_backup(temporary_path, "rw") as target:
                target.exec_driver_sql("PRAGMA journal_mode = OFF")  # a kill would leave the journal file behind
                for database in databases:
                    _copy_store(database, target)
                _write_formats(target)
        except DBAPIError as error:
            raise TemporaryError(f"{path} was not written: {error.orig}") from error
    for database in databases:
        database.scrub()  # the read transaction kept concurrently deleted data in the files


def restore_backup(settings: Settings, path: Path) -> None:
    """Copy the backup `path` into the stores that `settings` locate.

    Existing quarantined mail, history, rules, correspondents and categories are kept. Raises InputError if `path` is
    missing, StateError if it is damaged, newer or not a backup, and UsageError if the training store has examples.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if not _is_backup(path):
        raise StateError(f"{path} is not a backup of bayesfilter, or is truncated")
    with _open_in_current_formats(path) as source:
        training_database = open_database(training_tables.SCHEMA, settings)
        with training_database.begin_read() as target:
            _require_no_examples(target, training_database.location)
        # The training store is restored last, so that an interrupted restore can be run again.
        for schema in (history_tables.SCHEMA, quarantine_tables.SCHEMA, training_tables.SCHEMA):
            database = open_database(schema, settings)
            with database.begin_write() as target:
                if schema is training_tables.SCHEMA:
                    _require_no_examples(target, database.location)
                    _clear_training_store(target)
                for table in schema.tables.sorted_tables:
                    for rows in _iter_row_batches(source, table):
                        target.execute(insert_unless_present(target, table), rows)
                database.reset_sequences(target)


@contextmanager
def _open_backup(path: Path, mode: str) -> Iterator[Connection]:
    url = URL.create("sqlite", database=path.absolute().as_uri(), query={"uri": "true", "mode": mode})
    with create_engine(url, hide_parameters=True, poolclass=NullPool).begin() as connection:
        yield connection


@contextmanager
def _open_in_current_formats(path: Path) -> Iterator[Connection]:
    """Yield a connection to the backup, or to a migrated copy if it is older. The file itself is never modified."""
    with _open_backup(path, "ro") as source:
        check_result = source.exec_driver_sql("PRAGMA quick_check(1)").scalar()
        if check_result != "ok":
            raise StateError(f"{path} is damaged: {check_result}")
        stored_formats = _read_formats(source)
        if any(stored_formats[schema.name] > schema.format for schema in _SCHEMAS):
            raise NewerVersionError(f"{path} is from a newer bayesfilter. Upgrade this one.")
        if all(stored_formats[schema.name] == schema.format for schema in _SCHEMAS):
            yield source
            return
        try:
            with migrations.open_migrated_backup(source, _SCHEMAS, stored_formats) as migrated_copy:
                yield migrated_copy
        except (sqlite3.Error, DBAPIError) as error:
            cause = getattr(error, "orig", error)
            raise TemporaryError(f"{path} could not be migrated in $TMPDIR (/var/tmp): {cause}") from error


def _read_formats(backup: Connection) -> dict[str, int]:
    return dict(backup.execute(select(format_numbers.c.store, format_numbers.c.version)).all())


def _write_formats(backup: Connection) -> None:
    format_numbers.create(backup)
    backup.execute(format_numbers.insert(), [{"store": schema.name, "version": schema.format} for schema in _SCHEMAS])


def _is_backup(path: Path) -> bool:
    try:
        with _open_backup(path, "ro") as source:
            return bool(_read_formats(source))
    except DBAPIError:
        return False


def _iter_row_batches(source: Connection, table: Table) -> Iterator[list[dict[str, object]]]:
    """Yield the rows of `table`, by column, in batches of about _BATCH_BYTES."""
    batch: list[dict[str, object]] = []
    batch_bytes = 0
    fetch_count = 1 if table is quarantine_tables.contents else 100
    for row in source.execute(select(table).execution_options(yield_per=fetch_count)):
        batch.append(dict(zip(table.columns.keys(), row, strict=True)))
        batch_bytes += _ROW_OVERHEAD_BYTES + sum(len(value) for value in row if isinstance(value, bytes))
        if batch_bytes >= _BATCH_BYTES:
            yield batch
            batch = []
            batch_bytes = 0
    if batch:
        yield batch


def _copy_store(database: Database, target: Connection) -> None:
    database.schema.tables.create_all(target)
    with database.begin_read() as source:
        for table in database.schema.tables.sorted_tables:
            for rows in _iter_row_batches(source, table):
                target.execute(table.insert(), rows)


@contextmanager
def _remove_if_killed(path: Path) -> Iterator[None]:
    """Delete `path` if this process dies inside the block, since nothing else cleans up the user's directory.

    A shell waits on a pipe, and deletes the file if the pipe closes before it receives a line.
    """
    command = ["/bin/sh", "-c", 'read -r finished || rm -f -- "$0"', str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        yield
        watcher.communicate(b"\n")


def _require_no_examples(connection: Connection, location: str) -> None:
    if connection.execute(select(training_tables.examples.c.id).limit(1)).first():
        raise UsageError(
            f"{location} has training examples, which would be lost; restore into an empty directory or database"
        )


def _clear_training_store(connection: Connection) -> None:
    """Delete the commit log and its data, and make readers reload the tables that are kept."""
    for table in training_tables.SCHEMA.tables.sorted_tables:
        if table not in training_tables.UNVERSIONED_TABLES:
            connection.execute(delete(table))
    connection.execute(update(training_tables.revisions).values(nonce=generate_nonce()))
