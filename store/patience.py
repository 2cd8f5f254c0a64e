"""How long the store is waited for. Only a cut without which a request cannot go out is worth a long wait."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from eviction_planner.schemas.errors import StoreUnavailable

BRIEF_SECONDS = 1.0
SILENCE_SECONDS = 2
"""How long PostgreSQL may say nothing beyond a wait for a lock. libpq takes no shorter timeout for connecting."""
_AFTER_FAILURE_SECONDS = 0.02
_PROBE_SECONDS = 3.0

is_brief: ContextVar[bool | None] = ContextVar("is_brief", default=None)
"""None where no model call is waiting, as in a migration or in `evict verify`."""


@contextmanager
def waiting(*, briefly: bool) -> Iterator[None]:
    """For all work on any store inside, on behalf of a model call. The outermost one holds."""
    token = is_brief.set(briefly) if is_brief.get() is None else None
    try:
        yield
    finally:
        if token:
            is_brief.reset(token)


class Health:
    """What one failure has shown, so that the next brief callers do not wait to learn it again."""

    def __init__(self, probe: Callable[[], object]) -> None:
        self._probe = probe
        self.is_locked = False
        self._silence: str | None = None
        self._next_probe_at = 0.0

    @property
    def brief_seconds(self) -> float:
        return _AFTER_FAILURE_SECONDS if self.is_locked else BRIEF_SECONDS

    def note_silence(self, message: str) -> None:
        self._silence = message

    def note_answer(self) -> None:
        self._silence = None

    def check(self) -> None:
        """A brief caller fails at once while the server is silent. A thread of its own finds out when that ends."""
        if (message := self._silence) is None or not is_brief.get():
            return
        if time.monotonic() >= self._next_probe_at:
            self._next_probe_at = time.monotonic() + _PROBE_SECONDS
            threading.Thread(target=self._run_probe, name="evict-store-probe", daemon=True).start()
        raise StoreUnavailable(message)

    def _run_probe(self) -> None:
        with suppress(StoreUnavailable), waiting(briefly=False):
            self._probe()
