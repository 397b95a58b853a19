"""The definition of a store: its tables, its format number and the migrations from every released format."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, MetaData

Migration = Callable[[Connection], None]
"""Converts a store from one format to the next. It must run on SQLite and PostgreSQL, and must not commit."""


class Schema(NamedTuple):
    """The tables of one store, and the options of its database."""

    name: str
    """Stored: the name of the SQLite file, and the key in `bayesfilter_versions`."""
    tables: MetaData
    migrations: Sequence[Migration]
    """In order. The first converts format 1 to format 2."""
    lock_timeout_seconds: float
    is_durable: bool = True
    """If false, SQLite may lose the latest commits in a power failure."""
    has_single_writer: bool = False
    """If true, write transactions are serialized on PostgreSQL too."""

    @property
    def format(self) -> int:
        """The format number that this release reads and writes."""
        return 1 + len(self.migrations)

    def migrate(self, connection: Connection, stored_format: int) -> None:
        """Apply all migrations that follow `stored_format` on `connection`, without committing."""
        for migration in self.migrations[stored_format - 1 :]:
            migration(connection)
