"""Brings a database to this release's schema. Alembic is slow to import, so only an older store loads it."""

import threading
from functools import lru_cache
from pathlib import Path

from sqlalchemy import Column, Connection, Dialect, MetaData, PrimaryKeyConstraint, String, Table, func, inspect, select
from sqlalchemy.schema import CreateIndex, CreateTable

from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.store import fulltext, tables
from eviction_planner.store.transactions import Database

REVISION = "0009_handles"
"""The newest in migrations/versions. Revisions are numbered, so that a later release's can be told from an earlier."""

MIGRATIONS = Path(__file__).with_name("migrations")
VERSION_TABLE = "eviction_schema_version"
_MIGRATION_LOCK = int.from_bytes(b"evict")
_alembic_turn = threading.Lock()  # Alembic keeps the running migration in globals, whichever database it is for

_versions = Table(
    VERSION_TABLE,
    MetaData(),
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name=f"{VERSION_TABLE}_pkc"),
)


def prepare(database: Database) -> None:
    database.prepare_file()
    with database.read() as connection:
        if _is_current(connection):
            return
    with database.write() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        if not inspect(connection).has_table(VERSION_TABLE):
            _create(connection)
        elif not _is_current(connection):
            _migrate(connection)


def check_exists(database: Database) -> None:
    """Opening would make an empty store in place of one that is lost, and that would verify."""
    with database.read() as connection:
        if not inspect(connection).has_table(VERSION_TABLE):
            raise StoreUnavailable(f"There is no store at {database.place}: the database has none of its tables.")


def _is_current(connection: Connection) -> bool:
    revision = connection.scalar(select(_versions)) if inspect(connection).has_table(VERSION_TABLE) else None
    if revision is not None and revision > REVISION:
        raise StoreUnavailable(
            f"The store was made by a newer release (schema {revision}, and this one knows {REVISION}). "
            "Upgrade eviction-planner."
        )
    return revision == REVISION


def _create(connection: Connection) -> None:
    for statement in _definitions(connection.dialect):
        connection.exec_driver_sql(statement)
    fulltext.index_for(connection).create()
    connection.execute(_versions.insert().values(version_num=REVISION))


@lru_cache(maxsize=2)
def _definitions(dialect: Dialect) -> list[str]:
    """Compiling them takes longer than running them."""
    made = [*tables.metadata.sorted_tables, _versions]
    indexes = [str(CreateIndex(index).compile(dialect=dialect)) for table in made for index in table.indexes]
    return [str(CreateTable(table).compile(dialect=dialect)) for table in made] + indexes


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _alembic_turn:
        command.upgrade(config, "head")
