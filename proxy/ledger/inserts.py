"""Inserting many rows cheaply."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from itertools import chain, repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from sqlalchemy import Column, Connection, Dialect, Table, TypeDecorator

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

# SQLite gives up the GIL for every statement, and winning it back from the event loop costs more than a row does.
# A few fixed sizes keep the prepared statements reusable. psycopg pipelines single rows by itself.
_ROWS_PER_STATEMENT = {"sqlite": (64, 16, 4, 1), "postgresql": (1,)}
# To be able to undo one statement, SQLite would copy each page that it changes. A failure undoes the whole transaction.
_INSERT = {"sqlite": "INSERT OR FAIL", "postgresql": "INSERT"}
_ON_CONFLICT = {"origins": "(signature) DO UPDATE SET record = excluded.record"}
_ROWS_AT_ONCE = 256
_KEYS_STEP = 16


def insert_new(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows that name every column, leaving any that exist as they are. Only an origin replaces another."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):  # turning many rows about at once holds the GIL, and memory
        _insert(connection, table, rows[start : start + _ROWS_AT_ONCE])


def _insert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    dialect = connection.dialect
    names, columns = [], []
    by_column = zip(*map(itemgetter(*table.columns.keys()), rows), strict=True)
    for column, values in zip(table.columns, by_column, strict=False):
        # sqlite3 takes longer to bind a null than any other value, and most columns are null in every row.
        if values.count(None) < len(values):
            names.append(f'"{column.name}"')
            convert = column.type.process_bind_param if isinstance(column.type, TypeDecorator) else None
            columns.append(map(convert, values, repeat(dialect)) if convert else values)
    flat, width = tuple(chain.from_iterable(zip(*columns, strict=True))), len(names)

    slots, start, conflict = _slots(dialect, width), 0, _ON_CONFLICT.get(table.name, "DO NOTHING")
    for size in _ROWS_PER_STATEMENT[dialect.name]:
        end = len(rows) - (len(rows) - start) % size
        if groups := [flat[each * width : (each + size) * width] for each in range(start, end, size)]:
            opening = f"{_INSERT[dialect.name]} INTO {table.name} ({', '.join(names)})"
            statement = f"{opening} VALUES {','.join([slots] * size)} ON CONFLICT {conflict}"
            connection.exec_driver_sql(statement, groups)
        start = end


def already_stored(connection: Connection, column: Column[str], keys: tuple[str, ...]) -> set[str]:
    """SQLAlchemy's own `IN` costs as much for each key as a tenth of a row."""
    query, found = f"SELECT {column.name} FROM {column.table.name} WHERE {column.name} IN ", set[str]()
    for start in range(0, len(keys), _ROWS_AT_ONCE):
        lot = keys[start : start + _ROWS_AT_ONCE]
        lot += lot[:1] * (-len(lot) % _KEYS_STEP)  # the driver keeps a prepared statement for each length
        found.update(connection.exec_driver_sql(query + _slots(connection.dialect, len(lot)), lot).scalars())
    return found


def _slots(dialect: Dialect, count: int) -> str:
    return "(" + ",".join(["?" if dialect.paramstyle == "qmark" else "%s"] * count) + ")"


def upsert(dialect: str, table: Table) -> "sqlite.Insert | postgresql.Insert":
    """An insert that offers `on_conflict_do_update`, which both dialects spell alike."""
    module = import_module(f"sqlalchemy.dialects.{dialect}")  # the other one stays unloaded
    insert: sqlite.Insert | postgresql.Insert = module.insert(table)
    return insert
