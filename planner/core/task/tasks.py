"""What is held in memory for each task. All of it can be rebuilt from the caller's messages and the store."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from eviction_planner.core.formats import gaps
from eviction_planner.core.formats.cache_markers import Prompt
from eviction_planner.core.formats.context import Context
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.formats.request_fields import RequestFields, is_chained, requested_window
from eviction_planner.core.inventory.cut_input import Conditions, CutInput
from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.models.tokens import counter_for
from eviction_planner.core.recall.declared import Declared, recall_tool_in
from eviction_planner.core.record.trail import Trail
from eviction_planner.core.scoring.session import Search, no_archive
from eviction_planner.core.scoring.threads import reading
from eviction_planner.core.task.alignment import Aligner
from eviction_planner.core.task.branch import Branch
from eviction_planner.core.task.finding import Finder
from eviction_planner.core.task.history import History, as_list
from eviction_planner.core.task.owners import Owner, Owners
from eviction_planner.core.task.pace import Pace
from eviction_planner.core.task.succession import Succession, succession
from eviction_planner.core.task.unsaved import Unsaved
from eviction_planner.core.watch import UNCALIBRATED, Load, TokenLimits
from eviction_planner.schemas.audit import TaskState
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.calls import Calibration, Receipt, Spending, TaskRow
from eviction_planner.schemas.cuts import Layout, Prefix, Trigger
from eviction_planner.schemas.errors import InvalidSettings, NotFound, StoreUnavailable
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store
from eviction_planner.store.forks import after_fork
from eviction_planner.store.patience import waiting

logger = logging.getLogger("eviction_planner")

MAX_TASK_ID_CHARACTERS = 500
_ACTIVITY_SECONDS = 600
"""How stale the time of a task's last call may get. Writing it at every call would cost more than the call."""
_FEW_MESSAGES = 30
"""A call that adds more than this takes its turn with others like it."""
_SPARE_LAYOUTS = 3
_TASK_BYTES = 8_000
_ENTRY_BYTES = 2_000


class Task:
    branch: Branch
    sees_shadow_cuts = False

    def __init__(self, task_id: str, store: Store, unsaved: Unsaved) -> None:
        self.id, self._store, self._unsaved = task_id, store, unsaved
        self.lock = threading.RLock()
        self.history, self.fields = History(), RequestFields()
        self.model = ""
        self.goal: str | None = None
        self.row: TaskRow | None = None
        self.state = TaskState(None, {}, frozenset(), ())
        self.changes: list[str] = []
        """What the caller has changed since the last request that was returned."""
        self.last: tuple[Receipt, float] | None = None
        """That request, and when by `time.monotonic()`."""
        self.warned_cramped = False
        self.owners, self.spent_by_others = Owners(task_id, store), Spending()
        self.pace = Pace()
        self.trail: Trail | None = None
        self.looked_ahead: tuple[int | None, Prefix] | None = None
        """The cut in force and the history when the next cut's scoring was last seen to."""
        self.scored_ahead: tuple[str, list[PositionedMessage]] | None = None
        """The id of the work that this process began, and the messages that it is of."""
        self.charged_bytes = 0
        self._layouts: dict[int, Layout] = {}
        self._stale = True
        self._window_tokens = 0
        self._aligner = Aligner(store, self.history.form)
        self._succession: tuple[int, Succession] | None = None
        """What the history is to that cut. It holds for as long as the history only grows."""
        self._touched_at = 0.0
        self._is_cut_off = False

    def observe(
        self,
        messages: object,
        model: str,
        request: Json,
        format_name: str | None,
        pinned: Iterable[int],
        window_tokens: int = 0,
    ) -> None:
        """Take in one call's arguments, and find the cut that is in force for them."""
        passed = as_list(messages)
        with reading(type(self).__name__) if len(passed) - len(self.history.entries) > _FEW_MESSAGES else nullcontext():
            self._take_in(passed, model, request, format_name, window_tokens)
        self.add_pins(self._pins(pinned) - self.state.pins)

    def _take_in(
        self, messages: list[Any], model: str, request: Json, format_name: str | None, window_tokens: int
    ) -> None:
        update = self.history.update(messages, request, format_name, partial=is_chained(request))
        self._stale |= not update.only_grew or model != self.model
        self._window_tokens = window_tokens
        if update.first_edit is not None:
            self.changes.append(f"message {update.first_edit}")
        if model != self.model:
            self.changes.append("the model")
            self.model, self.counter = model, counter_for(model)
        self.facts = facts_for(model)
        if asked_tokens := requested_window(request):
            self.facts = replace(self.facts, window_tokens=asked_tokens)
        changed = self.fields.update(request, self.history.form, self.counter)
        self.changes += changed
        self._stale |= "tools" in changed  # a deferred tool counts in the message that loads it
        self.refresh()

    def belong_to(self, owner: Owner) -> None:
        if self.owners.note(owner, has_row=self.row is not None):
            self.refresh()

    def add_pins(self, pins: set[str]) -> None:
        """One that cannot be stored yet holds in this process."""
        if pins := pins | self._unsaved.pins(self.id):
            self._unsaved.add_pins(self.id, pins)
            self.state, self._stale = self.state._replace(pins=self.state.pins | pins), True
            self.refresh()

    def _pins(self, pinned: Iterable[int]) -> set[str]:
        entries = self.history.entries
        if not isinstance(pinned, Iterable):
            raise InvalidSettings(f"`pinned` must be a list of indexes into `messages`, not {type(pinned).__name__}.")
        indexes = [*pinned]
        for index in indexes:
            if type(index) is not int or not -len(entries) <= index < len(entries):
                raise InvalidSettings(f"`pinned` holds {index!r:.40}, which is no index into {len(entries)} messages.")
        return {entries[index].pin for index in indexes if entries[index].hash not in self.branch.own.added} - {""}

    def refresh(self) -> None:
        """Promise 5: one small row tells whether another process has changed the task."""
        try:
            self._read_state()
        except StoreUnavailable as error:
            if not self._is_cut_off:
                logger.warning("Task %r goes on from memory until the store is back. %s", self.id, error)
            self._is_cut_off = True
        try:
            self._find_branch()
        except StoreUnavailable:  # its cut is not in memory, but the request may fit without
            self.state, self._stale = TaskState(None, {}, self.state.pins, ()), True
            self._find_branch()

    def _read_state(self) -> None:
        row = self.row = self._store.task(self.id)
        if (row.version if row else None) != self.state.version:
            with waiting(briefly=True):
                state = self._store.state(self.id, shadow=self.sees_shadow_cuts)
            self.state, self._stale = state._replace(pins=state.pins | self._unsaved.pins(self.id)), True
        self._is_cut_off = False

    def _find_branch(self) -> None:
        is_stale, self._stale = self._stale, True  # stays so if the store fails below
        if is_stale or not self.branch.grow():
            context = Context(self.facts, self.history.form, self.counter, self.fields.deferred_tokens)
            with waiting(briefly=True):
                self.branch = Branch(
                    self.history, self.counter, self.state, self._layout, finder := self._finder(), context
                )
            is_stale = finder.was_cut_short
            self._succession = None
            used = {self.branch.cut_id, *self.branch.recalled.values()}
            unused = [each for each in self._layouts if each not in used]
            for cut_id in unused[: -_SPARE_LAYOUTS if self.state.fingerprints else None]:
                del self._layouts[cut_id]
        self._stale = is_stale

    def _finder(self) -> Finder:
        if self._aligner.form is not self.history.form:
            self._aligner = Aligner(self._store, self.history.form)
        windows = self.state.windows.items()
        too_deep = {
            cut_id for cut_id, (model, tokens) in windows if model != self.model and tokens < self._window_tokens
        }
        return Finder(self.state, self._layout, self._aligner, too_deep)

    def _layout(self, cut_id: int) -> Layout:
        """An id is never given twice, so what was read stays true."""
        if cut_id not in self._layouts:
            with waiting(briefly=True):
                self._layouts[cut_id] = self._store.layout(cut_id)
        return self._layouts[cut_id]

    @property
    def head_cut_id(self) -> int | None:
        """The cut that `recall` goes by after this call. A side call or a compaction leaves it where it was."""
        stays = self._succeeds() in (Succession.SIDE_CALL, Succession.COMPACTION)
        return self.row.head_cut_id if self.row and stays else self.branch.cut_id

    @property
    def follows(self) -> int | None:
        """The last cut before the harness compacted this history, until the history has one of its own."""
        return self.head_cut_id if self._succeeds() is Succession.COMPACTION else None

    def _succeeds(self) -> Succession | None:
        cut_id = self.row.head_cut_id if self.row else None
        if cut_id is None or self.branch.cut_id is not None or cut_id in self.state.hidden:
            return None
        if self._is_cut_off or self._stale:
            return Succession.SIDE_CALL
        if self._succession is None or self._succession[0] != cut_id:
            try:
                with waiting(briefly=True):
                    entries, form = self.branch.own.entries, self.history.form
                    found = succession(self._store, cut_id, entries, self.fields.system, form)
            except StoreUnavailable, NotFound:  # no reason to stop a call that fits
                return Succession.SIDE_CALL
            self._succession = cut_id, found
        return self._succession[1]

    def follow(self) -> None:
        """`recall` and `restore` follow the latest call's branch, and `purge --idle` goes by its time."""
        row = self.row
        if row is None or self._is_cut_off or self.state.version is None:
            return
        head_cut_id = self.head_cut_id
        is_idle = time.time() - max(row.active_at, self._touched_at) > _ACTIVITY_SECONDS
        if is_idle or row.head_cut_id != head_cut_id:
            self._touched_at = time.time()
            with suppress(StoreUnavailable):  # no reason to stop a call that fits
                self._store.follow(self.id, head_cut_id)

    @property
    def calibration(self) -> Calibration:
        return self.row.calibrations.get(self.model, UNCALIBRATED) if self.row else UNCALIBRATED

    @property
    def has_tools(self) -> bool:
        return self.branch.has_calls or bool(self.fields.tools)

    @property
    def recall_tool(self) -> Declared | None:
        return recall_tool_in(self.fields, self.branch.messages, self.history.form)

    @property
    def load(self) -> Load:
        branch, fields = self.branch, self.fields
        size_bytes = fields.size_bytes + branch.size_bytes
        return Load(
            fields.tokens + branch.tokens, size_bytes, branch.image_count, branch.result_counts, branch.longest_edge_px
        )

    @property
    def prompt(self) -> Prompt:
        history, branch = self.history, self.branch
        tokens = self.fields.tokens + branch.tokens
        return Prompt(
            history.form, history.format_is_certain, self.fields, branch.messages, branch.marked, tokens, self.counter
        )

    def cut_input(self, settings: Settings, limits: TokenLimits, triggers: Sequence[Trigger]) -> CutInput:
        """A snapshot of all that a cut is decided from. Later calls of the task do not change it."""
        branch, fields, recall_tool = self.branch, self.fields, self.recall_tool
        conditions = Conditions(
            model=self.model,
            format=self.history.form.name,
            goal=self.goal,
            triggers=tuple(triggers),
            limits=limits,
            fixed_tokens=fields.tokens,
            fixed_bytes=fields.size_bytes,
            pins=tuple(sorted(self.state.pins)),
            declares_tools=bool(fields.tools),
            recall_tool=recall_tool and recall_tool.name,
            recall_handle=self._store.handle(self.id) if recall_tool and recall_tool.takes_handle else None,
            thinks_manually=fields.thinks_manually,
            digest=branch.layout.digest,
            standing=branch.layout.standing,
            recalled_tokens=branch.tokens - sum(each.parsed.tokens(self.counter) for each in branch.own_messages),
            first_recall=min(branch.recalled, default=None),
            loaded_tokens={
                name: fields.deferred_tokens(name) for each in branch.messages for name in each.message.loads
            },
        )
        shortened = [
            each.position
            for each in branch.own_messages
            if each.change == "shortened" and (each.message.role == "assistant" or gaps.is_clipped(each.message))
        ]
        originals = self._store.messages(branch.cut_id, shortened) if branch.cut_id and shortened else {}
        return CutInput(conditions, [*branch.own_messages], settings, originals)

    def archive_search(self) -> Search:
        """Over what has left the branch as it stands now."""
        cut_id = self.branch.cut_id
        return no_archive if cut_id is None else partial(self._store.search, self.id, cut_id)

    @property
    def size_bytes(self) -> int:
        history = self.history
        own_bytes = _TASK_BYTES + (self.trail.size_bytes if self.trail else 0)
        return own_bytes + self.fields.size_bytes + history.size_bytes + _ENTRY_BYTES * len(history.entries)


class Tasks[T: Task]:
    """The tasks called most lately, within a budget of memory. The one in use stays whatever its size."""

    def __init__(self, new_task: Callable[[str], T], budget_bytes: int) -> None:
        self._new_task, self._budget_bytes = new_task, budget_bytes
        self._reset()
        after_fork(self._reset)  # a fork copies locks, but not the threads that would release them

    def _reset(self) -> None:
        self._tasks: OrderedDict[str, T] = OrderedDict()
        self._size_bytes = 0
        self._lock = threading.Lock()

    @contextmanager
    def locked(self, task_id: str) -> Iterator[T]:
        check_task_id(task_id)
        with self._lock:
            task = self._tasks.pop(task_id, None) or self._new_task(task_id)
            self._tasks[task_id] = task
        try:
            with task.lock:
                yield task
        finally:
            self._charge(task)

    def _charge(self, task: Task) -> None:
        with self._lock:
            if self._tasks.get(task.id) is task:
                self._size_bytes += task.size_bytes - task.charged_bytes
                task.charged_bytes = task.size_bytes
            while self._size_bytes > self._budget_bytes and len(self._tasks) > 1:
                self._size_bytes -= self._tasks.popitem(last=False)[1].charged_bytes

    def forget(self, task_id: str) -> bool:
        """Whether it was in memory."""
        with self._lock:
            if task := self._tasks.pop(task_id, None):
                self._size_bytes -= task.charged_bytes
        return task is not None


def check_task_id(task_id: Any, name: str = "task_id") -> None:
    if not isinstance(task_id, str) or not 0 < len(task_id) <= MAX_TASK_ID_CHARACTERS:
        raise InvalidSettings(f"{name} must be a string of 1 to {MAX_TASK_ID_CHARACTERS} characters.")
