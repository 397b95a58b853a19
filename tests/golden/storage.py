"""Read the stored formats with sqlite3 and json only."""

import json
import sqlite3
from contextlib import closing

from tests.golden.normalization import deduplicate_values, normalize_value

# Columns with a fixed set of machine-readable values.
ENUMERATED_COLUMNS = frozenset({"action", "kind", "label", "other_verdict", "outcome", "sources", "verdict"})


def list_tables(connection):
    """Return the table names, except SQLite's own and those of the format versions, which are not pinned."""
    names = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    return [name for name in names if not name.startswith(("sqlite_", "bayesfilter_"))]


def describe_schema(path):
    tables = {}
    with closing(sqlite3.connect(path)) as connection:
        for table in list_tables(connection):
            columns = connection.execute('SELECT name, type, "notnull", pk FROM pragma_table_info(?)', [table])
            tables[table] = {}
            for name, column_type, is_required, is_key in columns:
                constraints = (" NOT NULL" if is_required else "") + (" PRIMARY KEY" if is_key else "")
                tables[table][name] = column_type + constraints
    return tables


def describe_values(path):
    """Return the distinct values of every column that is enumerated or contains JSON, by `table.column`."""
    values_by_column = {}
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        for table in list_tables(connection):
            for row in connection.execute(f'SELECT * FROM "{table}"'):
                for column, value in dict(row).items():
                    if isinstance(value, str) and value.startswith(("{", "[")):
                        value = normalize_value(json.loads(value), {"size"})
                    elif column not in ENUMERATED_COLUMNS and (table, column) != ("entries", "reason"):
                        continue
                    values_by_column.setdefault(f"{table}.{column}", []).append(value)
    return {column: deduplicate_values(values) for column, values in values_by_column.items()}


def describe_snapshot(path):
    """The arrays after the header have no names, so their total size stands for their layout."""
    format_line, header_line, arrays = path.read_bytes().split(b"\n", 2)
    header = json.loads(header_line)
    header["recipe"] = json.loads(header["recipe"])
    return {
        "format_line": format_line.decode(),
        "header": normalize_value(header, {"token", "sequence"}),
        "array_bytes": len(arrays),
    }
