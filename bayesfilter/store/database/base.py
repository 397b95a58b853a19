"""The interface of a store's database: transactions, migration on first use, and the format check.

Each store has one format number. An older store is migrated on first use. Every transaction raises NewerVersionError
if the store has a newer format than this release knows, because another process may migrate it at any time.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any

from sqlalchemy import Column, Connection, Insert, Integer, MetaData, Table, Text

from bayesfilter.errors import NewerVersionError
from bayesfilter.store import migrations
from bayesfilter.store.database.schema import Schema

# The format number of each store, in PostgreSQL and in backups. A SQLite store uses `user_version` instead.
# Every release checks these two locations, so the number must stay there.
format_numbers = Table(
    "bayesfilter_versions",
    MetaData(),
    Column("store", Text, primary_key=True),
    Column("version", Integer, nullable=False),
)


class Database(ABC):
    """The database of one store.

    It is created or migrated on first use, so that a daemon can start while the database is unavailable. Transactions
    raise TemporaryError if the database is unavailable, locked or full, StateError if it is damaged, and
    NewerVersionError if its format is newer than `schema.format`.
    """

    is_shared = False
    """Whether other nodes may use the same database."""

    def __init__(self, schema: Schema, location: str) -> None:
        self.schema = schema
        self.location = location
        """For error messages: a path, or a URL without its password."""
        self._is_migrated = False

    def begin_read(self) -> AbstractContextManager[Connection]:
        """Return a transaction that sees one consistent state and blocks no writer."""
        return self._begin_checked(is_write=False)

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Yield a transaction that is committed when the block ends, or rolled back if the block raises."""
        with self._begin_checked(is_write=True) as connection:
            yield connection
            connection.commit()

    def begin_delete(self) -> AbstractContextManager[Connection]:
        """Return a write transaction for one batch of a bulk deletion. Call `scrub` after the last batch."""
        return self.begin_write()

    def has_free_space_for(self, size_bytes: int) -> bool:
        """Return False if storing `size_bytes` would leave too little disk space to delete them again."""
        return True

    @abstractmethod
    def scrub(self) -> None:
        """Remove deleted data from the database files and release its disk space, as far as the database allows."""

    @abstractmethod
    def reset_sequences(self, connection: Connection) -> None:
        """Advance the id sequences after rows with explicit ids have been inserted on `connection`."""

    @abstractmethod
    def close(self) -> None:
        """Close the pooled connections."""

    @contextmanager
    def _begin_checked(self, *, is_write: bool) -> Iterator[Connection]:
        if not self._is_migrated:
            self._migrate()
            self._is_migrated = True
        with self._begin(is_write=is_write) as connection:
            self._reject_newer_format(self._read_format(connection))
            yield connection

    def _migrate(self) -> None:
        with self._begin(is_write=False) as connection:
            if self._read_format(connection) >= self.schema.format:
                return
        # One transaction covers all steps and the format number, so a kill or a full disk leaves the old format intact.
        with self._begin_migration() as connection:
            stored_format = self._read_format(connection)
            if stored_format >= self.schema.format:  # another process migrated it while this one waited for the lock
                return
            if stored_format == 0:
                self.schema.tables.create_all(connection, checkfirst=False)
            else:
                stored_format = migrations.convert_dual_numbering(connection, self.schema.name, stored_format)
                self._reject_newer_format(stored_format)
                self.schema.migrate(connection, stored_format)
            self._write_format(connection, self.schema.format)
            connection.commit()

    def _reject_newer_format(self, stored_format: int) -> None:
        if stored_format > self.schema.format:
            raise NewerVersionError(
                f"the {self.schema.name} in {self.location} has format {stored_format}, from a newer bayesfilter; "
                f"this one reads format {self.schema.format}. Upgrade it."
            )

    @abstractmethod
    def _begin(self, *, is_write: bool) -> AbstractContextManager[Connection]:
        """Return a transaction without a format check. It is rolled back unless the caller commits."""

    @abstractmethod
    def _begin_migration(self) -> AbstractContextManager[Connection]:
        """Return a transaction that excludes other migrations, and in which tables can be created and altered."""

    @abstractmethod
    def _read_format(self, connection: Connection) -> int:
        """Return the stored format number, or 0 if the store has not been created."""

    @abstractmethod
    def _write_format(self, connection: Connection, format_number: int) -> None: ...


def build_dialect_insert(connection: Connection, table: Table) -> Any:
    """Return an INSERT into `table` in the dialect of `connection`, which supports ON CONFLICT clauses."""
    return import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)


def insert_unless_present(connection: Connection, table: Table) -> Insert:
    """Return an INSERT into `table`, in the dialect of `connection`, that skips rows whose unique key exists."""
    statement: Insert = build_dialect_insert(connection, table).on_conflict_do_nothing()
    return statement
