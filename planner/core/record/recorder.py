"""Puts each call into the record before its request goes out. While the store is unavailable, calls wait here."""

import logging
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from eviction_planner.core.formats.markers import ANTHROPIC_MARKER
from eviction_planner.core.record.trail import Content, Place, Trail
from eviction_planner.core.task.owners import Owners
from eviction_planner.core.task.tasks import Task
from eviction_planner.schemas.base import FormatName, Json
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.errors import InvalidSettings, StoreUnavailable
from eviction_planner.schemas.record import RecordedCall
from eviction_planner.store.database import Store
from eviction_planner.store.forks import after_fork
from eviction_planner.store.patience import waiting
from eviction_planner.store.recording import Packed

logger = logging.getLogger("eviction_planner")

MOST_WAITING_BYTES = 128 * 2**20
"""Past this, a call waits without its request. Past twice this, it does not wait at all."""
_CALL_BYTES = 2_000
_CATCH_UP_CALLS = 50
"""How many of its task's waiting calls a new one writes, so that no caller pays for a whole outage."""
_RETRY_SECONDS = 2.0


@dataclass(slots=True)
class _Entry:
    call: RecordedCall
    owners: Owners
    place: Place = field(default_factory=Place)
    packed: Packed | None = None
    base: Place | None = None
    size_bytes: int = _CALL_BYTES


@dataclass(slots=True)
class _Queue:
    entries: deque[_Entry] = field(default_factory=deque)
    writing: threading.Lock = field(default_factory=threading.Lock)


class Recorder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._reset()
        after_fork(self._reset)  # they are the parent's to write

    def _reset(self) -> None:
        self._queues: dict[str, _Queue] = {}
        self._size_bytes = 0
        self._retry: threading.Timer | None = None
        self._lock = threading.Lock()

    def record(self, task: Task, receipt: Receipt, request: Json, shadow: Json | None = None) -> int | None:
        """For a locked task that has taken in this call. Returns its number, or None if it has to wait.

        `shadow` holds the fields of the `RecordedCall` that only shadow mode knows.
        """
        branch, form = task.branch, task.history.form
        alignment = branch.original.alignment
        archived, shift = (alignment.length, alignment.shift) if receipt.cut_id else (0, 0)
        content = Content(request, form.messages_field, branch.own.entries[archived - shift :], archived)
        task.trail, call = task.trail or Trail(), _call_of(receipt, form.name)
        return self._add(call.model_copy(update=shadow) if shadow else call, content, task.trail, task.owners)

    def _add(self, call: RecordedCall, content: Content, trail: Trail, owners: Owners) -> int | None:
        entry = _Entry(call, owners)
        entry.packed, entry.base = trail.pack(content, entry.place)
        try:
            with waiting(briefly=True):
                if self._write_waiting(call.task_id, _CATCH_UP_CALLS):
                    if not self._write(entry):  # the task has been purged since its last call here
                        trail.forget()
                        owners.forget_saving()
                        entry.packed, entry.base = trail.pack(content, entry.place)
                        self._write(entry)
                    return entry.place.number
        except StoreUnavailable as error:
            if not self._queues:
                logger.warning("A call was not recorded yet, and waits in memory for the store. %s", error)
        self._keep(entry, trail)
        return None

    def save(self) -> None:
        """Writes what waits, until the store fails."""
        with suppress(StoreUnavailable), waiting(briefly=True):
            for task_id in [*self._queues]:
                while not self._write_waiting(task_id, _CATCH_UP_CALLS):
                    pass

    def close(self) -> None:
        self.save()
        with self._lock:
            if self._retry:
                self._retry.cancel()
            self._retry = None
            if count := sum(len(each.entries) for each in self._queues.values()):
                logger.error("The store is still unavailable, so %d calls are missing from the record.", count)

    def _write(self, entry: _Entry) -> bool:
        """False if the call that it is a delta of is not in the store."""
        if entry.base and entry.base.id is None:
            return False
        try:
            entry.owners.save()
        except InvalidSettings:  # a second parent, which the task's next call is told of. The end users are still saved
            entry.owners.save()
        base_id = entry.base.id if entry.base else None
        if written := self._store.record_call(entry.call, entry.packed, base_id):
            entry.place.id, entry.place.number = written.id if entry.packed else None, written.number
        return written is not None

    def _write_waiting(self, task_id: str, most: int) -> bool:
        """Whether none of the task's calls waits any longer."""
        if (queue := self._queues.get(task_id)) is None:
            return True
        with queue.writing:
            while most and queue.entries:
                most, entry = most - 1, queue.entries[0]
                was_purged = self._store.purges(task_id, since=entry.call.timestamp)
                if not (was_purged or self._write(entry)):
                    entry.packed = entry.base = None
                    self._write(entry)
                with self._lock:
                    self._size_bytes -= queue.entries.popleft().size_bytes
                    if not queue.entries:
                        del self._queues[task_id]
            return not queue.entries

    def _keep(self, entry: _Entry, trail: Trail) -> None:
        text_bytes = sum(map(len, entry.packed.texts.values())) if entry.packed else 0
        with self._lock:
            if self._size_bytes + text_bytes > MOST_WAITING_BYTES:
                entry.packed, entry.base, text_bytes = None, None, 0
                trail.forget()
            if self._size_bytes < 2 * MOST_WAITING_BYTES:
                entry.size_bytes += text_bytes
                self._size_bytes += entry.size_bytes
                self._queues.setdefault(entry.call.task_id, _Queue()).entries.append(entry)
            self._retry_later()

    def _retry_later(self) -> None:
        """A task's last calls have no later one to take them along."""
        if self._queues and self._retry is None:
            self._retry = threading.Timer(_RETRY_SECONDS, self._try_again)
            self._retry.name, self._retry.daemon = "evict-record", True
            self._retry.start()

    def _try_again(self) -> None:
        self.save()
        with self._lock:
            if self._retry is threading.current_thread():
                self._retry = None
                self._retry_later()


def as_sent(request: Json, messages: Sequence[Any], messages_field: str, sent_as: Json | None) -> Json:
    """`sent_as`, with all that the planner changes in a request. A string stays in place of the message that it is."""
    if sent_as is None:
        return request
    is_string = isinstance(sent_as.get(messages_field), str) and request[messages_field] == messages
    changed = (ANTHROPIC_MARKER,) if is_string else (messages_field, ANTHROPIC_MARKER)
    return sent_as | {name: request[name] for name in changed if name in request}


def _call_of(receipt: Receipt, format_name: FormatName) -> RecordedCall:
    return RecordedCall(
        task_id=receipt.task_id,
        number=0,
        timestamp=datetime.now(UTC),
        step=receipt.step,
        model=receipt.model,
        format=format_name,
        cut_id=receipt.cut_id,
        tokens=receipt.tokens,
        request_hash=receipt.request_hash,
    )
