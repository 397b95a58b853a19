"""State that all nodes share for the console's links and sessions: the signing key, and expiring markers."""

import secrets
import time
from collections.abc import Collection

from sqlalchemy import delete, insert, select

from bayesfilter.store.database.base import Database, insert_unless_present
from bayesfilter.store.quarantine.tables import markers, signing_keys


class Credentials:
    """The signing key and the named markers in the quarantine's `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get_signing_key(self) -> str:
        """Return the installation's signing key, generating it on first use."""
        with self._database.begin_write() as connection:
            row = {"purpose": "", "key": secrets.token_hex(32)}
            connection.execute(insert_unless_present(connection, signing_keys), row)
            return str(connection.execute(select(signing_keys.c.key)).scalar_one())

    def set_marker(self, name: str, duration_seconds: float) -> None:
        """Set the marker `name` for `duration_seconds`, or remove it if that is 0. Expired markers are deleted."""
        now = time.time()
        with self._database.begin_write() as connection:
            connection.execute(delete(markers).where((markers.c.name == name) | (markers.c.until < now)))
            if duration_seconds > 0:
                connection.execute(insert(markers).values(name=name, at=now, until=now + duration_seconds))

    def get_latest_marker_time(self, names: Collection[str]) -> float | None:
        """Return the latest timestamp at which one of the markers `names` was set, or None if none is stored."""
        query = select(markers.c.at).where(markers.c.name.in_(names))
        with self._database.begin_read() as connection:
            return max(connection.execute(query).scalars(), default=None)

    def acquire_lease(self, name: str, duration_seconds: float) -> bool:
        """Set the marker `name` for `duration_seconds` unless it is already set, and return whether this call set it.

        `set_marker(name, 0)` releases the lease early.
        """
        now = time.time()
        with self._database.begin_write() as connection:
            connection.execute(delete(markers).where(markers.c.until < now))
            expires_at = now + duration_seconds
            statement = insert_unless_present(connection, markers).values(name=name, at=now, until=expires_at)
            return connection.execute(statement.returning(markers.c.name)).first() is not None
