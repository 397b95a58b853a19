"""The migration mechanism and the format rule on each store, with steps that these tests add to the real ones."""

import os
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import Connection, inspect

from bayesfilter.config import load_settings
from bayesfilter.errors import NewerVersionError
from bayesfilter.store import backup
from bayesfilter.store.database.factory import open_database
from bayesfilter.store.history import tables as history_tables
from bayesfilter.store.quarantine import tables as quarantine_tables
from bayesfilter.store.training import tables as training_tables
from tests.conftest import both_databases
from tests.fixtures.archives import unpack_release
from tests.support import mail
from tests.support.installation import InstallationDriver

SCHEMAS = (training_tables.SCHEMA, quarantine_tables.SCHEMA, history_tables.SCHEMA)
ADD_TABLE = "CREATE TABLE added (a INTEGER)"
all_stores = pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.name)
all_release_formats = pytest.mark.parametrize("release_format", [1, 2])


def extend_schema(schema, *statements):
    """Return the schema of a later release, which has one more migration for each of `statements`."""
    steps = [partial(Connection.exec_driver_sql, statement=statement) for statement in statements]
    return schema._replace(migrations=[*schema.migrations, *steps])


def describe_tables(schema, settings):
    """Open the store, which migrates it, and return the columns and indexes of each table in its database."""
    with closing(open_database(schema, settings)) as database, database.begin_read() as connection:
        inspector = inspect(connection)
        return {
            name: (
                [(column["name"], str(column["type"]), column["nullable"]) for column in inspector.get_columns(name)],
                sorted((index["name"], index["column_names"]) for index in inspector.get_indexes(name)),
            )
            for name in inspector.get_table_names()
            if name != "bayesfilter_versions"
        }


def describe_all_tables(settings):
    for schema in SCHEMAS:  # in PostgreSQL the stores share a database, so migrate all of them first
        describe_tables(schema, settings)
    return {name: table for schema in SCHEMAS for name, table in describe_tables(schema, settings).items()}


@pytest.fixture
def release_format():
    return 1


@pytest.fixture
def settings(empty_installation, database, release_format):
    unpack_release(empty_installation, database, release_format)
    return load_settings(empty_installation.config)


@both_databases
@all_release_formats
def test_migrated_tables_match_new_tables(settings, database, tmp_path, request):
    url = database and request.getfixturevalue("postgres").create_database()
    created_tables = describe_all_tables(load_settings(InstallationDriver(tmp_path / "new").config, database_url=url))
    assert describe_all_tables(settings) == created_tables
    assert len(created_tables) == sum(len(schema.tables.tables) for schema in SCHEMAS)


@both_databases
@all_release_formats
@all_stores
def test_format_number_is_stored_where_all_releases_read_it(settings, database, schema):
    query = f"SELECT version FROM bayesfilter_versions WHERE store = '{schema.name}'"
    with closing(open_database(schema, settings)) as store, store.begin_read() as connection:
        assert connection.exec_driver_sql(query if database else "PRAGMA user_version").scalar_one() == schema.format


@both_databases
@all_release_formats
def test_a_migrated_store_has_no_trigger(settings, database):
    catalog = "pg_proc WHERE proname" if database else "sqlite_master WHERE name"
    with closing(open_database(training_tables.SCHEMA, settings)) as store, store.begin_read() as connection:
        assert not connection.exec_driver_sql(f"SELECT 1 FROM {catalog} = 'refuse_older_writers'").all()


@both_databases
@all_release_formats
@all_stores
def test_migration_steps_apply_once_in_one_transaction(settings, schema):
    steps = [ADD_TABLE, "ALTER TABLE added ADD COLUMN b INTEGER"]
    with pytest.raises(Exception, match="missing"):
        describe_tables(extend_schema(schema, *steps, "DROP TABLE missing"), settings)
    assert "added" not in describe_tables(schema, settings)
    assert "added" in describe_tables(extend_schema(schema, ADD_TABLE), settings)
    for _ in range(2):
        columns, _indexes = describe_tables(extend_schema(schema, *steps), settings)["added"]
        assert [name for name, _type, _is_nullable in columns] == ["a", "b"]


@both_databases
@all_stores
def test_newer_format_rejects_all_transactions(settings, schema, tmp_path):
    open_store = open_database(schema, settings)
    with open_store.begin_write():
        pass
    describe_tables(extend_schema(schema, ADD_TABLE), settings)
    for store in (open_store, open_database(schema, settings)):
        for begin in (store.begin_read, store.begin_write, store.begin_delete):
            with pytest.raises(NewerVersionError, match=f"format {schema.format + 1}, from a newer"), begin():
                pass
    with pytest.raises(NewerVersionError):
        backup.create_backup(settings, tmp_path / "incomplete")
    assert not (tmp_path / "incomplete").exists()


@pytest.mark.parametrize("release_format", [2])
def test_a_newer_format_in_bayesfilter_formats_leaves_the_store_unchanged(settings):
    with closing(sqlite3.connect(settings.state_dir / "ledger.sqlite")) as connection:
        connection.execute("UPDATE bayesfilter_formats SET format = 99")
        connection.commit()
        original_dump = list(connection.iterdump())
        with pytest.raises(NewerVersionError, match="format 99"):
            describe_tables(training_tables.SCHEMA, settings)
        assert list(connection.iterdump()) == original_dump


@both_databases
def test_newer_format_blocks_commands_but_not_relaying(installation, sink):
    daemon = installation.serve(sink, quarantine_above=0.9)
    assert daemon.send(mail.make_ham()) == 250
    for schema in SCHEMAS:
        describe_tables(
            extend_schema(schema, f"CREATE TABLE added_{schema.name} (a INTEGER)"), load_settings(installation.config)
        )
    daemon.wait_for_log("from a newer bayesfilter")
    assert daemon.send(mail.make_spam()) == 250
    assert mail.get_verdict(sink.last_content) == "spam"
    result = installation.run("train", "--ham", installation.save_messages(mail.make_ham(80)), status=os.EX_DATAERR)
    assert "newer bayesfilter" in result.err


def test_restore_migrates_all_stores(settings, empty_installation, tmp_path, monkeypatch):
    schemas = [
        extend_schema(quarantine_tables.SCHEMA, "UPDATE held SET subject = 'q'"),
        extend_schema(history_tables.SCHEMA, "DELETE FROM verdicts"),
        training_tables.SCHEMA,
    ]
    monkeypatch.setattr(backup, "_SCHEMAS", schemas)
    restored = InstallationDriver(tmp_path / "new")
    backup.restore_backup(load_settings(restored.config), empty_installation.directory / "backup")
    assert [message["subject"] for message in restored.list_quarantine()] == ["q", "q"]
    assert restored.run_json("history") == []
