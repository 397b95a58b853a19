"""Locate and open a store's database according to the settings."""

import os
from contextlib import suppress
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from bayesfilter.config import Settings
from bayesfilter.errors import ConfigError
from bayesfilter.store.database.base import Database
from bayesfilter.store.database.schema import Schema
from bayesfilter.store.database.sqlite import Sqlite
from bayesfilter.store.files import ensure_directory


def get_location(schema: Schema, settings: Settings) -> Path | URL:
    """Return the SQLite path or PostgreSQL URL of the store that `schema` defines.

    Raises ConfigError if `settings.database_url` is set and is not a PostgreSQL URL.
    """
    if settings.database_url is None:
        return settings.state_dir / f"{schema.name}.sqlite"
    with suppress(ArgumentError, ValueError):
        url = make_url(settings.database_url.get_secret_value().strip())
        if url.get_backend_name() in ("postgresql", "postgres"):
            return url
    raise ConfigError(
        f"{settings.get_origin('database_url')}: write postgresql://USER:PASSWORD@HOST/DATABASE, "
        "or leave it unset for SQLite in state_dir."
    )


def can_store_exist(schema: Schema, settings: Settings) -> bool:
    """Return False if the SQLite file for `schema` and `settings` is missing, so a reader can avoid creating it."""
    location = get_location(schema, settings)
    return not isinstance(location, Path) or os.path.exists(location)


def open_database(schema: Schema, settings: Settings) -> Database:
    """Return the database for `schema`, without connecting. Raises ConfigError if `settings` give no usable one."""
    location = get_location(schema, settings)
    ensure_directory(settings.state_dir)
    if isinstance(location, Path):
        return Sqlite(schema, location)
    from bayesfilter.store.database.postgres import Postgres

    return Postgres(schema, location)
