"""The one fast path: a Core statement, compiled once and run on SQLite's driver without SQLAlchemy in between.

It is for the statements that every model call runs. It reads a task's row in a quarter of the time, and records a call
in about half. A cut would gain about 1%, so all else goes through `Connection.execute`.
"""

import sqlite3
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, cast

from sqlalchemy import Connection, Delete, Insert, TextClause, Update
from sqlalchemy.dialects import sqlite

from eviction_planner.schemas.base import Json
from eviction_planner.store.columns import AnySelect, escape, unescape, utc_text

Statement = AnySelect | Insert | Update | Delete | TextClause
"""Built once, with a `bindparam` for each value in its conditions. It may return only text and numbers."""

Rows = Sequence[Sequence[Any]]
Target = Connection | sqlite3.Connection


def driver_of(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.dbapi_connection)


def run(connection: Target, statement: Statement, values: Json) -> Rows:
    if isinstance(connection, sqlite3.Connection):
        return _run_on_driver(connection, statement, values)
    if connection.dialect.name == "sqlite":
        return _run_on_driver(driver_of(connection), statement, values)
    result = connection.execute(statement, values)
    return result.all() if result.returns_rows else []


def _run_on_driver(driver: sqlite3.Connection, statement: Statement, values: Json) -> Rows:
    """Converts text and times as the types in columns.py do."""
    stored = {
        name: escape(value) if isinstance(value, str) else utc_text(value) if isinstance(value, datetime) else value
        for name, value in values.items()
    }
    rows = driver.execute(_sql(statement, *values), stored).fetchall()
    return [[unescape(value) if isinstance(value, str) else value for value in row] for row in rows]


@cache
def _sql(statement: Statement, *names: str) -> str:
    return str(statement.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=list(names)))
