"""Calls and pins on their way to the store. While it is unavailable they wait here, and already count."""

import logging
import threading
from collections.abc import Iterable

from eviction_planner.schemas.calls import Calibration, Call
from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.store.database import Store
from eviction_planner.store.forks import after_fork
from eviction_planner.store.patience import waiting

logger = logging.getLogger("eviction_planner")

_MOST_CALLS = 50_000
_CATCH_UP_CALLS = 50
"""How many waiting calls are written along with a new one, so that no caller pays for a whole outage."""


class Unsaved:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._reset()
        after_fork(self._reset)  # they are the parent's to write

    def _reset(self) -> None:
        self._waiting: dict[str, list[Call]] = {}
        self._pins: dict[str, frozenset[str]] = {}
        self._count = 0
        self._lock = threading.Lock()

    def calls(self, task_id: str) -> list[Call]:
        return [*self._waiting.get(task_id, ())]

    def add_call(self, call: Call, calibration: Calibration | None = None) -> None:
        """Writes it now if it can. A calibration does not wait, since the next reading replaces it."""
        self._drop_estimate(call)
        try:
            self._store.add_call(call, calibration)
        except StoreUnavailable as error:
            if not self._waiting:
                logger.warning("A call's usage was not recorded yet, and waits in memory for the store. %s", error)
            self._keep(call)
        else:
            self.save(_CATCH_UP_CALLS)

    def pins(self, task_id: str) -> frozenset[str]:
        return self._pins.get(task_id, frozenset())

    def add_pins(self, task_id: str, pins: Iterable[str] = ()) -> bool:
        """Whether these and the task's waiting pins could be written."""
        with self._lock:
            unwritten = self._pins[task_id] = self.pins(task_id).union(pins)
        try:
            with waiting(briefly=True):
                self._store.add_pins(task_id, unwritten)
        except StoreUnavailable:
            return False
        with self._lock:
            if self._pins.get(task_id) == unwritten:
                del self._pins[task_id]
        return True

    def save(self, most: int = _MOST_CALLS) -> None:
        """Writes what waits, until the store fails."""
        if not all(map(self.add_pins, [*self._pins][:most])):
            return
        while most and (call := self._take()):
            most -= 1
            try:
                self._store.add_call(call)
            except StoreUnavailable:
                self._keep(call)
                return

    def _drop_estimate(self, call: Call) -> None:
        """As in the store, a call takes the place of an unreported one with its hash."""
        with self._lock:
            if calls := self._waiting.pop(call.task_id, None):
                kept = [each for each in calls if each.reported or each.request_hash != call.request_hash]
                self._count -= len(calls) - len(kept)
                if kept:
                    self._waiting[call.task_id] = kept

    def _keep(self, call: Call) -> None:
        with self._lock:
            if self._count < _MOST_CALLS:
                self._waiting.setdefault(call.task_id, []).append(call)
                self._count += 1

    def _take(self) -> Call | None:
        with self._lock:
            for task_id, calls in self._waiting.items():
                if len(calls) == 1:
                    del self._waiting[task_id]
                self._count -= 1
                return calls.pop(0)
            return None
