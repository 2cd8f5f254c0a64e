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
_FAILURES = (SQLAlchemyError, sqlite3.Error, OSError, OverflowError, JSONDecodeError, ValidationError)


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
        self._lock_seconds = float(str(self._engine.url.query.get("timeout", engines.LOCK_WAIT_SECONDS)))
        self._health = patience.Health(self._probe)
        self.is_own_file = self._owned and self.is_sqlite and not one_connection
        self._reader, self._writer = _Kept(self._engine), _Kept(self._engine)
        self._gate = fork_gate()
        if self._owned and not one_connection:
            self._gate.close_before_forks(self.close)

    def close(self) -> None:
        """Closes the connections of an engine that we made. Later use opens new ones."""
        self._reader.close()
        self._writer.close()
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
        except _FAILURES as error:
            raise self._failed(error, started) from None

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
        return self._brief_seconds if is_brief.get() else self._lock_seconds

    @property
    def _brief_seconds(self) -> float:
        return min(self._lock_seconds, self._health.brief_seconds)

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
        queued = self.is_sqlite and self._writer.turn.acquire(timeout=self._wait_seconds())
        try:
            yield
        finally:
            if queued:
                self._writer.turn.release()

    def read_one(self, statement: direct.Statement, values: Json) -> direct.Rows:
        """Briefly, outside a transaction. On a file of our own, a connection is kept for this, to spare the pool."""
        if not self.is_own_file:
            with waiting(briefly=True), self.connect() as connection:
                return direct.run(connection, statement, values)
        started = time.monotonic()
        try:
            with self._gate, self._reader.turn:
                return direct.run(self._reader.driver(self._brief_seconds), statement, values)
        except _FAILURES as error:
            raise self._failed(error, started) from None

    @contextmanager
    def write_directly(self) -> Iterator[direct.Target]:
        """`write(durable=False)` for what every model call writes, with `direct.run` alone. It too spares the pool."""
        if not self.is_own_file:
            with self.write(durable=False) as connection:
                yield connection
            return
        started, seconds = time.monotonic(), self._lock_seconds if is_brief.get() is False else self._brief_seconds
        try:
            with self._gate:
                if not self._writer.turn.acquire(timeout=seconds):
                    raise sqlite3.OperationalError("database is locked")
                try:
                    with self._writer.driver(seconds) as driver:
                        driver.execute("BEGIN IMMEDIATE")
                        yield driver
                finally:
                    self._writer.turn.release()
            self._health.is_locked = False
        except _FAILURES as error:
            raise self._failed(error, started) from None

    def _failed(self, error: Exception, started: float) -> StoreUnavailable:
        """A failure that came at once costs the next caller nothing, so only a slow one is remembered."""
        if isinstance(error, JSONDecodeError | ValidationError):
            return StoreUnavailable(f"The store at {self.place} has a damaged row. `evict verify` names it.")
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


class _Kept:
    """A connection to a SQLite file of our own, for one thread at a time. Its commits do not wait for the disk."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self.turn = engine, threading.Lock()
        self._pooled: PoolProxiedConnection | None = None

    def driver(self, busy_seconds: float) -> sqlite3.Connection:
        if self._pooled is None:
            self._pooled = self._engine.raw_connection()
            self._pooled.cursor().execute("PRAGMA synchronous = NORMAL")
        _set_busy_timeout(self._pooled, busy_seconds)
        return cast(sqlite3.Connection, self._pooled.dbapi_connection)

    def close(self) -> None:
        with self.turn:
            if self._pooled is not None:
                self._pooled.close()
                self._pooled = None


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
