"""Transactions that behave alike on both databases, and fail in one way."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from json import JSONDecodeError
from typing import Any, cast

from pydantic import ValidationError
from sqlalchemy import Connection, Engine, PoolProxiedConnection, StaticPool
from sqlalchemy.exc import SQLAlchemyError, StatementError

from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.store import direct, engines, patience
from eviction_planner.store.direct import driver_of
from eviction_planner.store.forks import fork_gate
from eviction_planner.store.patience import is_brief, waiting

_MOST_POSTGRES_CONNECTIONS = 15


class Database:
    def __init__(self, target: str | Engine | None) -> None:
        self._owned = not isinstance(target, Engine)
        if isinstance(target, Engine):
            engines.check_supported(target.url)
            self._engine = target
        else:
            url = engines.default_url() if target is None else engines.parse_url(target)
            engines.check_supported(url)
            self._engine = engines.open_engine(url)
        self.is_sqlite = self._engine.dialect.name == "sqlite"
        self.place = engines.place_of(self._engine.url)
        one_connection = isinstance(self._engine.pool, StaticPool)
        most = 1 if one_connection else _MOST_POSTGRES_CONNECTIONS if self._owned and not self.is_sqlite else 0
        self._connections = threading.Semaphore(most) if most else None
        self._health = patience.Health(self._probe)
        self.is_own_file = self._owned and self.is_sqlite and not one_connection
        self._reader: PoolProxiedConnection | None = None
        self._reader_turn = threading.Lock()
        self._writer_turn = threading.Lock()
        self._gate = fork_gate()
        if self._owned and not one_connection:
            self._gate.close_before_forks(self.close)

    def close(self) -> None:
        """Closes the connections of an engine that we made. Later use opens new ones."""
        with self._reader_turn:
            if self._reader is not None:
                self._reader.close()
                self._reader = None
        if self._owned:
            self._engine.dispose()

    def prepare_file(self) -> None:
        if self.is_sqlite:
            with self.connect() as connection:
                engines.make_private_if_new(driver_of(connection))
                if self.is_own_file:
                    engines.use_wal(driver_of(connection))

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        started = time.monotonic()
        try:
            with (
                self._gate,
                self._turn_to_connect(),
                self._engine.connect() as connection,
                _borrowed(driver_of(connection)) if self.is_sqlite and not self._owned else nullcontext(),
            ):
                self._health.note_answer()
                if self.is_own_file:
                    _set_busy_timeout(connection.connection, self._wait_seconds())
                yield connection
        except (SQLAlchemyError, sqlite3.Error, OSError, OverflowError) as error:
            raise self._failed(error, started) from None
        except JSONDecodeError, ValidationError:
            raise StoreUnavailable(f"The store at {self.place} has a damaged row. `evict verify` names it.") from None

    @contextmanager
    def _turn_to_connect(self) -> Iterator[None]:
        self._health.check()
        if self._connections is None:
            yield
            return
        # The one connection of a store in memory is never lost, only busy.
        seconds = None if self.is_sqlite else self._wait_seconds() + patience.SILENCE_SECONDS
        if not self._connections.acquire(timeout=seconds):
            raise StoreUnavailable(f"The store at {self.place} is unavailable: every connection is busy.")
        try:
            self._health.check()  # those who held the connections may have found the server silent
            yield
        finally:
            self._connections.release()

    def _wait_seconds(self) -> float:
        """For a lock."""
        seconds = float(str(self._engine.url.query.get("timeout", engines.LOCK_WAIT_SECONDS)))
        return min(seconds, self._health.brief_seconds) if is_brief.get() else seconds

    def _probe(self) -> None:
        with self.connect():
            pass

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Every statement inside sees the same snapshot."""
        with self.connect() as connection:
            if self.is_sqlite:
                _begin_sqlite(connection, "DEFERRED")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Connection]:
        """Without `durable`, SQLite does not wait for the disk: the commit survives a crash, but not a power cut.

        Such a write is bookkeeping, and waits only briefly for a lock.
        """
        with nullcontext() if durable else waiting(briefly=True), self.connect() as connection, self._turn_to_write():
            if self.is_own_file:
                driver_of(connection).execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            if self.is_sqlite:
                _begin_sqlite(connection, "IMMEDIATE")
            else:
                _begin_postgres(connection, self._wait_seconds())
            yield connection
            connection.commit()
            self._health.is_locked = False

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        """SQLite has one writer, and the rest poll with growing sleeps. Threads that queue here go on at once."""
        queued = self.is_sqlite and self._writer_turn.acquire(timeout=self._wait_seconds())
        try:
            yield
        finally:
            if queued:
                self._writer_turn.release()

    def read_one(self, statement: direct.Statement, values: Json) -> direct.Rows:
        """Briefly, outside a transaction. On a file of our own, a connection is kept for this, to spare the pool."""
        if not self.is_own_file:
            with waiting(briefly=True), self.connect() as connection:
                return direct.run(connection, statement, values)
        started = time.monotonic()
        try:
            with self._gate, self._reader_turn:
                self._reader = self._reader or self._engine.raw_connection()
                _set_busy_timeout(self._reader, self._health.brief_seconds)
                return direct.run_on_driver(cast(sqlite3.Connection, self._reader.dbapi_connection), statement, values)
        except (SQLAlchemyError, sqlite3.Error) as error:
            raise self._failed(error, started) from None

    def _failed(self, error: Exception, started: float) -> StoreUnavailable:
        """A failure that came at once costs the next caller nothing, so only a slow one is remembered."""
        unavailable = self._unavailable(error)
        if time.monotonic() - started > patience.BRIEF_SECONDS / 2:
            # An error that the server itself sent has a SQLSTATE.
            if self.is_sqlite or getattr(getattr(error, "orig", None), "sqlstate", None):
                self._health.is_locked = True
            else:
                self._health.note_silence(str(unavailable))
        return unavailable

    def _unavailable(self, error: Exception) -> StoreUnavailable:
        """The driver's first line only: the rest, like SQLAlchemy's wrapper, can quote users' text."""
        cause = error.orig if isinstance(error, StatementError) else error
        reason = str(cause).strip().partition("\n")[0].rstrip(".")
        return StoreUnavailable(f"The store at {self.place} is unavailable: {reason}.")


@contextmanager
def _borrowed(driver: Any) -> Iterator[None]:
    """A caller's SQLite connection, outside any transaction, and afterwards in its own mode again.

    `autocommit=True` makes `commit` do nothing, and `False` always has a transaction open.
    """
    mode = driver.autocommit
    if mode != sqlite3.LEGACY_TRANSACTION_CONTROL:
        driver.autocommit = sqlite3.LEGACY_TRANSACTION_CONTROL
    try:
        driver.rollback()
        yield
    finally:
        with suppress(sqlite3.ProgrammingError):  # the pool has closed a connection that broke
            driver.rollback()
            if mode != sqlite3.LEGACY_TRANSACTION_CONTROL:
                driver.autocommit = mode


def _set_busy_timeout(pooled: PoolProxiedConnection, seconds: float) -> None:
    if pooled.info.get("busy_seconds") != seconds:
        cast(sqlite3.Connection, pooled.dbapi_connection).execute(f"PRAGMA busy_timeout = {int(1000 * seconds)}")
        pooled.info["busy_seconds"] = seconds


def _begin_sqlite(connection: Connection, mode: str) -> None:
    connection.begin()
    driver = driver_of(connection)
    if driver.in_transaction:  # a caller's engine may begin one itself, and not in our mode
        driver.execute("ROLLBACK")
    driver.execute(f"BEGIN {mode}")


def _begin_postgres(connection: Connection, lock_seconds: float) -> None:
    """The second limit frees the chain from a replica that froze while it held it."""
    connection.execution_options(isolation_level="READ COMMITTED")
    connection.exec_driver_sql(
        f"SELECT set_config('lock_timeout', '{int(1000 * lock_seconds)}ms', true), "
        "set_config('idle_in_transaction_session_timeout', '2min', true)"
    )
