"""A framework's objects as plain dicts, kept up to date from call to call."""

import threading
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import compress
from operator import attrgetter, ne
from typing import Any, NamedTuple

from cachetools import LRUCache

from eviction_planner.core.formats.plain import Sealed
from eviction_planner.core.planner import Planner
from eviction_planner.schemas.base import Json

_OVERHEAD_BYTES = 1_000
"""Of a task, and of each message: the dicts and lists around its text."""


class _Reflection(NamedTuple):
    snapshots: list[object]
    dicts: list[Json]
    sizes_bytes: list[int]
    size_bytes: int = 0


class Mirror[Source]:
    """Converts only what is new in a task's history, or has been edited since the last call.

    `fields` gives all that `convert` reads of a message. A snapshot of it shares its strings with the original, so
    comparing the two costs next to nothing while nothing has changed.
    """

    def __init__(self, planner: Planner, fields: Callable[[Source], object], convert: Callable[[Source], Json]) -> None:
        self._fields = fields
        self._convert = convert
        self._lock = threading.Lock()
        self._tasks: LRUCache[str, _Reflection] = LRUCache(
            planner.settings.memory_megabytes * 2**20, attrgetter("size_bytes")
        )

    def reflect(self, task_id: str, messages: Sequence[Source]) -> list[Json]:
        """One dict for each message."""
        with self._lock:
            known = self._tasks.get(task_id) or _Reflection([], [], [])
        count = min(len(messages), len(known.snapshots))
        snapshots, dicts, sizes_bytes = known.snapshots[:count], known.dicts[:count], known.sizes_bytes[:count]
        edited = [*compress(range(count), map(ne, map(self._fields, messages), snapshots, strict=False))]
        if not edited and len(messages) == len(known.snapshots):
            return dicts
        for index in (*edited, *range(count, len(messages))):
            converted, place = Sealed(self._convert(messages[index])), slice(index, index + 1)
            snapshots[place], dicts[place] = [deepcopy(self._fields(messages[index]))], [converted]
            sizes_bytes[place] = [_OVERHEAD_BYTES + _characters(converted)]
        updated = _Reflection(snapshots, dicts, sizes_bytes, _OVERHEAD_BYTES + sum(sizes_bytes))
        with self._lock:
            if updated.size_bytes <= self._tasks.maxsize:
                self._tasks[task_id] = updated
        return dicts


def _characters(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0
