"""A store in a PostgreSQL database that several nodes share.

Writers to the training store hold one advisory lock until they commit, so commit ids follow the order of commits.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from sqlalchemy import URL, Connection, Engine, create_engine, delete, func, insert, inspect, select
from sqlalchemy.exc import DBAPIError

from bayesfilter.errors import ConfigError, TemporaryError
from bayesfilter.store.database.base import Database, format_numbers
from bayesfilter.store.database.schema import Schema

_WRITER_LOCK_ID = 0x62617965_00000001
_MIGRATION_LOCK_ID = 0x62617965_00000002
_SESSION_DEFAULTS = {
    "application_name": "bayesfilter",
    "client_encoding": "utf8",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "tcp_user_timeout": "10000",
}


@cache
def _get_engine(url: URL, _pid: int) -> Engine:
    """Return the connection pool that all stores of one process share. `_pid` keeps it from being reused after fork."""
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg", query=_SESSION_DEFAULTS | dict(url.query)),
            connect_args={"prepare_threshold": None},  # PgBouncer may run each transaction on another connection
            hide_parameters=True,
            pool_size=2,
            max_overflow=-1,
            pool_pre_ping=True,
        )
    except ImportError as error:
        raise ConfigError("PostgreSQL needs its driver: pip install 'bayesfilter[postgres]'") from error


class Postgres(Database):
    """A store in the PostgreSQL database at `url`. Raises ConfigError if the driver is not installed."""

    is_shared = True

    def __init__(self, schema: Schema, url: URL) -> None:
        super().__init__(schema, url.set(query={}).render_as_string(hide_password=True))
        self._engine = _get_engine(url, os.getpid())

    def scrub(self) -> None:
        """Do nothing: PostgreSQL's autovacuum removes deleted rows."""

    def reset_sequences(self, connection: Connection) -> None:
        for table in self.schema.tables.sorted_tables:
            column = table.autoincrement_column
            if column is not None:
                sequence = func.pg_get_serial_sequence(table.name, column.name)
                connection.execute(select(func.setval(sequence, func.max(column))))

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _begin(self, *, is_write: bool) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                if is_write:
                    self._prepare_write(connection)
                else:
                    connection.execution_options(isolation_level="REPEATABLE READ")
                yield connection
        except DBAPIError as error:
            first_line = str(error.orig).strip().splitlines()[0]
            raise TemporaryError(f"{self.location}: {first_line}") from error

    def _prepare_write(self, connection: Connection) -> None:
        statements = [
            f"SET LOCAL lock_timeout = {int(1000 * self.schema.lock_timeout_seconds)}",
            "SET LOCAL idle_in_transaction_session_timeout = '20s'",  # releases the locks of a hung or lost node
        ]
        if self.schema.has_single_writer:
            statements.append(f"SELECT pg_advisory_xact_lock({_WRITER_LOCK_ID})")
        connection.exec_driver_sql("; ".join(statements))

    @contextmanager
    def _begin_migration(self) -> Iterator[Connection]:
        with self._begin(is_write=True) as connection:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK_ID)))
            # Other nodes' queries queue behind a waiting ALTER TABLE, so it times out early and is retried later.
            connection.exec_driver_sql("SET LOCAL lock_timeout = '2s'")
            yield connection

    def _read_format(self, connection: Connection) -> int:
        if not self._is_migrated and not inspect(connection).has_table(format_numbers.name):
            return 0
        query = select(format_numbers.c.version).where(format_numbers.c.store == self.schema.name)
        return connection.execute(query).scalar() or 0

    def _write_format(self, connection: Connection, format_number: int) -> None:
        format_numbers.create(connection, checkfirst=True)
        connection.execute(delete(format_numbers).where(format_numbers.c.store == self.schema.name))
        connection.execute(insert(format_numbers), {"store": self.schema.name, "version": format_number})
