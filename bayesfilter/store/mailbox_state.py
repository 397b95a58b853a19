"""The `imap` command's state for one account: a cursor for each folder, and the last known location of each message.

It contains no message content. If it is lost, no mail is lost, but moves made in the meantime are not trained.
"""

import time
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Column, Float, LargeBinary, MetaData, RowMapping, Table, Text, delete, insert, select

from bayesfilter.store.database.schema import Schema
from bayesfilter.store.database.sqlite import Sqlite

_RETENTION_SECONDS = 366 * 86400

_metadata = MetaData()
_cursors = Table(
    "cursors",
    _metadata,
    Column("folder", Text, primary_key=True),
    Column("validity", BigInteger, nullable=False),
    Column("next_uid", BigInteger, nullable=False),
    Column("at", Float, nullable=False),
)
_observations = Table(
    "sightings",
    _metadata,
    Column("fingerprint", LargeBinary, primary_key=True),
    Column("place", Text, nullable=False),  # a MessageLocation
    Column("folder", Text, nullable=False),
    Column("validity", BigInteger, nullable=False),
    Column("uid", BigInteger, nullable=False),
    Column("arrived", Float, nullable=False),
    Column("at", Float, nullable=False, index=True),
)
_SCHEMA = Schema("imap", _metadata, [], lock_timeout_seconds=30.0)


class MessageLocation(StrEnum):
    """The kind of folder in which a message was last observed. The values are stored."""

    KEPT = "kept"
    MOVING = "moving"
    """The filter has requested a move to Junk, and the server has not confirmed it."""
    JUNK = "junk"


class Cursor(NamedTuple):
    """Messages below `next_uid` have been processed, provided the folder's UIDVALIDITY is still `uid_validity`."""

    uid_validity: int
    next_uid: int
    timestamp: float

    def to_row(self, folder: str) -> dict[str, Any]:
        """Return the row of `_cursors` for `folder`."""
        return {"folder": folder, "validity": self.uid_validity, "next_uid": self.next_uid, "at": self.timestamp}

    @classmethod
    def from_row(cls, row: RowMapping) -> "Cursor":
        """Return the cursor in `row` of `_cursors`."""
        return cls(uid_validity=row["validity"], next_uid=row["next_uid"], timestamp=row["at"])


class Observation(NamedTuple):
    """One message, as observed in one folder."""

    fingerprint: bytes
    location: str
    folder: str
    uid_validity: int
    uid: int
    arrived_at: float

    def to_row(self, observed_at: float) -> dict[str, Any]:
        """Return the row of `_observations`, with the timestamp `observed_at`."""
        return {
            "fingerprint": self.fingerprint,
            "place": self.location,
            "folder": self.folder,
            "validity": self.uid_validity,
            "uid": self.uid,
            "arrived": self.arrived_at,
            "at": observed_at,
        }

    @classmethod
    def from_row(cls, row: RowMapping) -> "Observation":
        """Return the observation in `row` of `_observations`."""
        return cls(
            fingerprint=row["fingerprint"],
            location=row["place"],
            folder=row["folder"],
            uid_validity=row["validity"],
            uid=row["uid"],
            arrived_at=row["arrived"],
        )


class MailboxState:
    """The state in the SQLite file `path`. Each change is durable when its method returns."""

    def __init__(self, path: Path) -> None:
        self._database = Sqlite(_SCHEMA, path)

    def get_cursors(self) -> dict[str, Cursor]:
        """Return the cursors by folder name."""
        with self._database.begin_read() as connection:
            return {row["folder"]: Cursor.from_row(row) for row in connection.execute(select(_cursors)).mappings()}

    def save_cursors(self, cursors: dict[str, Cursor]) -> None:
        """Store `cursors`, given by folder name, and delete expired observations."""
        with self._database.begin_write() as connection:
            for folder, cursor in cursors.items():
                connection.execute(insert(_cursors).prefix_with("OR REPLACE"), cursor.to_row(folder))
            connection.execute(delete(_observations).where(_observations.c.at < time.time() - _RETENTION_SECONDS))

    def get_last_observation(self, fingerprint: bytes) -> Observation | None:
        """Return the latest observation of the message with `fingerprint`, or None."""
        query = select(_observations).where(_observations.c.fingerprint == fingerprint)
        with self._database.begin_read() as connection:
            row = connection.execute(query).mappings().first()
        return Observation.from_row(row) if row else None

    def record_observations(self, *observations: Observation) -> None:
        """Store `observations`, replacing earlier ones of the same messages."""
        rows = [observation.to_row(time.time()) for observation in observations]
        if rows:
            with self._database.begin_write() as connection:
                connection.execute(insert(_observations).prefix_with("OR REPLACE"), rows)

    def close(self) -> None:
        """Close the database."""
        self._database.close()
