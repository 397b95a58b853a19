"""The training store: the authoritative record of every training example and every change that it made to the counts.

This module opens the store and begins its transactions. `transaction` has the queries, `replica` builds a model from
them, and the caller decides what to write.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesfilter.config import Settings
from bayesfilter.errors import StateError
from bayesfilter.store.database.factory import get_location, open_database
from bayesfilter.store.files import CommitSignal
from bayesfilter.store.training.tables import SCHEMA
from bayesfilter.store.training.transaction import Transaction


class TrainingStore:
    """The training store that `settings` locate. Its transactions raise the errors that `Database` lists.

    Raises StateError if the SQLite file is missing or empty although snapshots of it exist.
    """

    def __init__(self, settings: Settings) -> None:
        _reject_lost_store(settings)
        self._database = open_database(SCHEMA, settings)
        self._model_settings_json = settings.model.model_dump_json(exclude={"form"})
        self.is_shared = self._database.is_shared
        self.location = self._database.location
        self.commit_signal = CommitSignal(settings.state_dir)

    @contextmanager
    def begin_read(self) -> Iterator[Transaction]:
        """Yield a transaction that sees one consistent state and blocks no writer."""
        with self._database.begin_read() as connection:
            yield Transaction(connection, self._model_settings_json)

    @contextmanager
    def begin_write(self, *, is_bulk_delete: bool = False) -> Iterator[Transaction]:
        """Yield a transaction that excludes other writers, then commit it and signal the local workers.

        Set `is_bulk_delete` for one batch of a long deletion, and call `scrub` after the last batch.
        """
        begin = self._database.begin_delete if is_bulk_delete else self._database.begin_write
        with begin() as connection:
            yield Transaction(connection, self._model_settings_json)
        self.commit_signal.send()

    def scrub(self) -> None:
        """Remove deleted data from the database files."""
        self._database.scrub()

    def close(self) -> None:
        """Close the database and the commit signal."""
        self._database.close()
        self.commit_signal.close()


def _reject_lost_store(settings: Settings) -> None:
    location = get_location(SCHEMA, settings)
    is_missing_or_empty = isinstance(location, Path) and not (os.path.exists(location) and location.stat().st_size)
    if is_missing_or_empty and any(settings.state_dir.glob("snapshots/*")):
        raise StateError(
            f"{location} is missing or empty, though there are snapshots of it. Run `bayesfilter restore`, "
            f"or remove {settings.state_dir / 'snapshots'} to start with an empty model."
        )
