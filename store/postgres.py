"""A psycopg connection that gives up on a silent server. libpq has no timeout for one whose host still answers."""

import time
from collections.abc import Generator
from typing import Any

import psycopg

from eviction_planner.store import engines, patience


class Connection(psycopg.Connection[Any]):
    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        briefly = patience.is_brief.get()
        if briefly is None:
            return super().wait(gen, *args, **kwargs)
        seconds = patience.SILENCE_SECONDS + (0 if briefly else engines.LOCK_WAIT_SECONDS)
        return super().wait(self._until_silent(gen, seconds), *args, **kwargs)

    def _until_silent(self, steps: Generator[Any, Any, Any], seconds: float) -> Generator[Any, Any, Any]:
        """psycopg resumes a waiting operation ten times a second, with nothing if the socket is not ready."""
        try:
            wanted, heard_at = next(steps), time.monotonic()
            while True:
                if ready := (yield wanted):
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > seconds:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"timeout: no answer in {seconds:g} seconds")
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


def connect(_dialect: object, _record: object, arguments: list[Any], options: dict[str, Any]) -> Connection:
    """For SQLAlchemy's `do_connect` event."""
    brief: dict[str, Any] = {"connect_timeout": patience.SILENCE_SECONDS} if patience.is_brief.get() else {}
    return Connection.connect(*arguments, **options | brief)
