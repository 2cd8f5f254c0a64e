"""A framework's objects as plain dicts, kept up to date from call to call."""

import threading
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import NamedTuple

from cachetools import LRUCache

from eviction_planner.core.planner import Planner
from eviction_planner.schemas.base import Json

_OVERHEAD_BYTES = 1_000
"""Of a task, and of each message: the dicts and lists around its text."""


class _Reflection(NamedTuple):
    snapshots: list[object]
    dicts: list[Json]
    sizes_bytes: list[int]


class Mirror[Source]:
    """Converts only what is new in a task's history, or has been edited since the last call.

    `fields` gives all that `convert` reads of a message. A snapshot of it shares its strings with the original, so
    comparing the two costs next to nothing while nothing has changed.
    """

    def __init__(self, planner: Planner, fields: Callable[[Source], object], convert: Callable[[Source], Json]) -> None:
        self._fields = fields
        self._convert = convert
        self._lock = threading.Lock()
        self._tasks: LRUCache[str, _Reflection] = LRUCache(planner.settings.memory_megabytes * 2**20, _size_bytes)

    def reflect(self, task_id: str, messages: Sequence[Source]) -> list[Json]:
        """One dict for each message."""
        with self._lock:
            known = self._tasks.get(task_id) or _Reflection([], [], [])
        current = list(map(self._fields, messages))
        count = min(len(current), len(known.snapshots))
        updated = _Reflection(known.snapshots[:count], known.dicts[:count], known.sizes_bytes[:count])
        edited = []
        if current[:count] != updated.snapshots:
            edited = [index for index in range(count) if current[index] != updated.snapshots[index]]
        for index in (*edited, *range(count, len(current))):
            converted = self._convert(messages[index])
            place = slice(index, index + 1)
            updated.snapshots[place] = [deepcopy(current[index])]
            updated.dicts[place] = [converted]
            updated.sizes_bytes[place] = [_OVERHEAD_BYTES + len(str(converted))]
        with self._lock:
            if _size_bytes(updated) <= self._tasks.maxsize:
                self._tasks[task_id] = updated
        return updated.dicts


def _size_bytes(reflection: _Reflection) -> int:
    return _OVERHEAD_BYTES + sum(reflection.sizes_bytes)
