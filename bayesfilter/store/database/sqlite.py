"""A store in SQLite. Each store has a separate file, so that training never blocks mail delivery.

The format number is the file's `user_version`.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import cast

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError

from bayesfilter.errors import StateError, TemporaryError
from bayesfilter.store import migrations
from bayesfilter.store.database.base import Database
from bayesfilter.store.database.schema import Schema
from bayesfilter.store.disk_space import RESERVE_BYTES, ensure_reserve, get_free_bytes
from bayesfilter.store.files import ensure_file

_CORRUPTION_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
# The WAL restarts only when all of it is checkpointed. The second pass covers what was written during the first.
_CHECKPOINT = "PRAGMA wal_checkpoint(PASSIVE); PRAGMA wal_checkpoint(PASSIVE)"
_MAX_WAL_BYTES = 8 * 1024 * 1024
_WAL_TRUNCATION_TIMEOUT_SECONDS = 1.0
_WAL_TRUNCATION_BACKOFF_SECONDS = 10.0
_AUTO_VACUUM_INCREMENTAL = 2
_LOW_DISK_SPACE_BYTES = 256 * 1024 * 1024
_MAX_BUSY_SECONDS = 0.4
_PAUSE_SECONDS = 0.12


class Sqlite(Database):
    """A store in the SQLite file at `path`. Raises ConfigError if the file cannot be created or accessed."""

    def __init__(self, schema: Schema, path: Path) -> None:
        super().__init__(schema, str(ensure_file(path)))
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": schema.lock_timeout_seconds},
            hide_parameters=True,
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", self._configure_connection)
        self._directory = path.parent
        self._wal_path = path.with_name(f"{path.name}-wal")
        self._next_wal_truncation_at = 0.0
        self._busy_since = 0.0
        self._last_batch_at = 0.0
        ensure_reserve(self._directory)

    @contextmanager
    def begin_delete(self) -> Iterator[Connection]:
        with self._begin_checked(is_write=True) as connection:
            # Overwriting deleted pages copies them to the WAL. If disk space is low, only `scrub` removes them.
            connection.exec_driver_sql(f"PRAGMA secure_delete = {'FAST' if self._is_disk_space_low else 'ON'}")
            try:
                yield connection
                connection.commit()
            finally:
                connection.rollback()
                connection.exec_driver_sql("PRAGMA secure_delete = ON")
        with suppress(TemporaryError):
            self._checkpoint()
        self._yield_to_other_writers()

    def has_free_space_for(self, size_bytes: int) -> bool:
        # Data is written twice: to the WAL, and then to the database file.
        return get_free_bytes(self._directory) > 2 * size_bytes + 2 * RESERVE_BYTES

    def scrub(self) -> None:
        with suppress(TemporaryError):  # the deletions are committed, and the next scrub resumes the work
            if self._read_pragma("auto_vacuum") == _AUTO_VACUUM_INCREMENTAL:
                self._vacuum_incrementally()
            else:
                migrations.enable_incremental_vacuum(self._read_pragma, self._run_script, self._directory)
        with suppress(TemporaryError):
            # TRUNCATE blocks writers while it waits for readers, and a backup can read for minutes.
            self._run_script("PRAGMA busy_timeout = 300; PRAGMA wal_checkpoint(TRUNCATE)")
        ensure_reserve(self._directory)

    def reset_sequences(self, connection: Connection) -> None:
        """Do nothing: SQLite advances its sequences automatically."""

    def close(self) -> None:
        self._engine.dispose()

    def _configure_connection(self, connection: sqlite3.Connection, _record: object) -> None:
        connection.isolation_level = None  # transactions are begun explicitly
        connection.execute(f"PRAGMA synchronous = {'FULL' if self.schema.is_durable else 'NORMAL'}")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute(f"PRAGMA journal_size_limit = {_MAX_WAL_BYTES}")

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            if getattr(error.orig, "sqlite_errorname", "").startswith(_CORRUPTION_ERRORS):
                raise StateError(
                    f"{self.location} is damaged ({error.orig}). Move it away, and run `bayesfilter restore`."
                ) from error
            raise TemporaryError(f"{self.location}: {error.orig}") from error

    @contextmanager
    def _begin(self, *, is_write: bool) -> Iterator[Connection]:
        with self._connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if is_write else "BEGIN")
            yield connection

    def _begin_migration(self) -> AbstractContextManager[Connection]:
        deadline = time.monotonic() + self.schema.lock_timeout_seconds
        while True:
            try:
                with self._connect() as connection:
                    connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")  # takes effect in a new file only
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                break
            except TemporaryError:  # SQLite's busy timeout does not apply to a change of journal mode
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
        return self._begin(is_write=True)

    def _read_format(self, connection: Connection) -> int:
        return int(connection.exec_driver_sql("PRAGMA user_version").scalar_one())

    def _write_format(self, connection: Connection, format_number: int) -> None:
        connection.exec_driver_sql(f"PRAGMA user_version = {format_number}")

    @property
    def _is_disk_space_low(self) -> bool:
        return get_free_bytes(self._directory) < _LOW_DISK_SPACE_BYTES

    def _vacuum_incrementally(self) -> None:
        while self._read_pragma("freelist_count"):
            page_count = 128 if self._is_disk_space_low else 2048
            self._run_script(f"PRAGMA incremental_vacuum({page_count})")
            self._checkpoint()
            self._yield_to_other_writers()

    def _checkpoint(self) -> None:
        """Copy the WAL to the database, and truncate it if it exceeds _MAX_WAL_BYTES.

        Passive checkpoints alone do not bound its size: one does nothing while another connection runs its own, and a
        concurrent commit keeps the WAL from restarting.
        """
        self._run_script(_CHECKPOINT)
        if time.monotonic() < self._next_wal_truncation_at:
            return
        deadline = time.monotonic() + _WAL_TRUNCATION_TIMEOUT_SECONDS
        while self._is_wal_too_large():
            if time.monotonic() > deadline:  # a long reader, such as a backup, pins the WAL
                self._next_wal_truncation_at = time.monotonic() + _WAL_TRUNCATION_BACKOFF_SECONDS
                return
            self._run_script("PRAGMA busy_timeout = 50; PRAGMA wal_checkpoint(TRUNCATE)")
            if self._is_wal_too_large():
                time.sleep(_PAUSE_SECONDS)

    def _is_wal_too_large(self) -> bool:
        try:
            return self._wal_path.stat().st_size > _MAX_WAL_BYTES
        except FileNotFoundError:
            return False

    def _yield_to_other_writers(self) -> None:
        """Pause after _MAX_BUSY_SECONDS of consecutive batches.

        SQLite has no queue for its write lock. Waiting writers poll it every 0.1 s, so the pause is slightly longer.
        """
        now = time.monotonic()
        is_new_series = now - self._last_batch_at > _PAUSE_SECONDS * 10
        if is_new_series:
            self._busy_since = now
        elif now - self._busy_since > _MAX_BUSY_SECONDS:
            time.sleep(_PAUSE_SECONDS)
            self._busy_since = time.monotonic()
        self._last_batch_at = time.monotonic()

    def _read_pragma(self, name: str) -> int:
        with self._connect() as connection:
            return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())

    def _run_script(self, script: str) -> None:
        """Run `script` outside any transaction, and then restore the busy timeout."""
        with self._connect() as connection:
            driver_connection = cast(sqlite3.Connection, connection.connection.driver_connection)
            try:
                driver_connection.executescript(script)
            except sqlite3.Error as error:
                raise TemporaryError(f"{self.location}: {error}") from error
            finally:
                driver_connection.execute(f"PRAGMA busy_timeout = {int(1000 * self.schema.lock_timeout_seconds)}")
