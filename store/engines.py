"""From a URL to an engine, with the settings that each database needs."""

import sqlite3
import time
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Dialect, Engine, StaticPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.util import LRUCache

from eviction_planner.schemas.errors import StoreUnavailable

LOCK_WAIT_SECONDS = 30
_MOST_COMPILED_STATEMENTS = 500
# Left to itself, libpq waits for many minutes on a server that has vanished.
_LIBPQ_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 30_000, "client_encoding": "utf8"}
_DRIVERS = ("sqlite", "sqlite+pysqlite", "postgresql", "postgresql+psycopg", "postgresql+psycopg2")
_EXAMPLES = "such as sqlite:///evictions.db or postgresql://user@host/database"


def default_url() -> URL:
    from platformdirs import user_data_path

    folder = user_data_path("eviction-planner", appauthor=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreUnavailable(f"Cannot make the store's folder: {error}. Set `store` to another place.") from error
    return URL.create("sqlite", database=str(folder / "store.db"))


def parse_url(text: str) -> URL:
    """No message here quotes the text, since a password cannot be told apart in a malformed URL."""
    try:
        url = make_url(text)
    except ArgumentError, ValueError:
        raise StoreUnavailable(f"The store must be a SQLAlchemy URL, {_EXAMPLES}.") from None
    if url.host and "@" in f"{url.host}{url.database}":
        raise StoreUnavailable("The store's URL has a stray '@'. Inside a password, write it as %40.")
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgresql", "postgres") else url


def check_supported(url: URL) -> None:
    if url.drivername not in _DRIVERS:
        raise StoreUnavailable(f"The store must be SQLite, or PostgreSQL through psycopg, {_EXAMPLES}.")


def open_engine(url: URL) -> Engine:
    try:
        return _sqlite_engine(url) if url.get_backend_name() == "sqlite" else _postgres_engine(url)
    except ImportError as error:
        raise StoreUnavailable(
            f"The store's driver is missing ({error}). For PostgreSQL, run pip install '.[postgres]' in the clone."
        ) from None
    except ArgumentError, ValueError:
        raise StoreUnavailable(f"The store's URL has a wrong host or option. Give one {_EXAMPLES}.") from None


def _sqlite_engine(url: URL) -> Engine:
    arguments = {"check_same_thread": False} | ({} if "timeout" in url.query else {"timeout": LOCK_WAIT_SECONDS})
    in_memory = not url.database or url.database.endswith(":memory:") or url.query.get("mode") == "memory"
    pool = {"poolclass": StaticPool} if in_memory else {"max_overflow": -1}
    connections = create_engine(url, connect_args=arguments, **pool).pool
    dialect, compiled = _sqlite_statements()
    return Engine(connections, dialect, url, hide_parameters=True, execution_options={"compiled_cache": compiled})


@cache
def _sqlite_statements() -> tuple[Dialect, LRUCache[Any, Any]]:
    """Shared by all stores, since an evaluation opens one for each replay. A statement is compiled for one dialect."""
    engine = create_engine("sqlite://")
    engine.connect().close()  # a dialect learns what the library can do at its first connection
    engine.dispose()
    return engine.dialect, LRUCache(_MOST_COMPILED_STATEMENTS)


def _postgres_engine(url: URL) -> Engine:
    """Transactions name their own isolation level, so a lone read is spared a BEGIN and a ROLLBACK."""
    arguments = {name: value for name, value in _LIBPQ_DEFAULTS.items() if name not in url.query}
    pool = {"pool_pre_ping": True, "max_overflow": -1}  # `Database` limits the connections, with a wait of its choosing
    engine = create_engine(url, connect_args=arguments, hide_parameters=True, isolation_level="AUTOCOMMIT", **pool)
    if engine.driver == "psycopg":
        from eviction_planner.store import postgres

        event.listen(engine, "do_connect", postgres.connect)
    return engine


def make_private_if_new(connection: sqlite3.Connection) -> None:
    """Before the first byte is written. SQLite gives the WAL the permissions of the main file."""
    name = connection.execute("PRAGMA database_list").fetchone()[2]
    if name and Path(name).stat().st_size == 0:
        Path(name).chmod(0o600)


def use_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this needs when processes start together, so we do."""
    deadline = time.monotonic() + connection.execute("PRAGMA busy_timeout").fetchone()[0] / 1000
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith("SQLITE_READONLY"):  # it can still be read and verified
                return
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def place_of(url: URL) -> str:
    """Where the store is, without the credentials and options of its URL."""
    if url.get_backend_name() == "sqlite":
        return url.database or "memory"
    return URL.create("postgresql", host=url.host, port=url.port, database=url.database).render_as_string()
