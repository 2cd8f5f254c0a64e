"""Recognising a conversation by its history, on any replica. When in doubt, a request starts a new one.

The store holds the hashes of each conversation's latest request. A request that extends it takes the conversation over,
so of two that part ways only the first goes on under its id, and the other becomes a task of its own.

Two callers who were answered on the same request both know its task's id. That task is then *shared*: it keeps its
cuts, which hold nothing that either lacks, but the next cut is made under a new id.
"""

import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from cachetools import LRUCache

from eviction_planner.core.fit import Fit, Preview
from eviction_planner.core.formats.base import Malformed
from eviction_planner.core.formats.plain import canonical, hash_of
from eviction_planner.core.formats.registry import format_of
from eviction_planner.core.task.outline import Outline, Outlines
from eviction_planner.core.task.sharing import TaskIsShared, shared
from eviction_planner.schemas.base import FormatName
from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.store.conversations import LOOKBACK_TURNS, Match, Position
from eviction_planner.store.database import Store
from eviction_planner.store.forks import after_fork
from eviction_planner.store.patience import waiting

_RECOGNISED = "auto-"
_REMEMBERED_REQUESTS = 50_000
_LEAST_CUT_EXCHANGES = 6
"""A history with fewer, none of which we saw happen, may be a prompt's examples."""

StoredId = Callable[[str], str]
"""Completes a task's name to its stored id."""


class _Known(NamedTuple):
    task_id: str
    is_stored: bool
    """Whether the store knows where the conversation stands."""
    is_shared: bool = False
    has_other_senders: bool = False
    """Of this request, so that the task is shared from the next one on."""


@dataclass
class Conversation:
    """As one call sees it."""

    known: _Known
    outline: Outline | None
    """None for a malformed history, which `fit` refuses with the place."""
    stored_id: StoredId


class Conversations:
    """No method fails with the store. Until it is back, this process's own memory stands in."""

    def __init__(self, store: Store, *, hands_out_ids: bool) -> None:
        """`hands_out_ids` says that callers learn their task's id, and can read its archive with it."""
        self._store, self._hands_out_ids = store, hands_out_ids
        self._outlines = Outlines()
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._latest = LRUCache[str, _Known](_REMEMBERED_REQUESTS)
        self._lock = threading.Lock()

    def recognise(
        self, owner: str, format: FormatName | None, messages: Sequence[Any], stored_id: StoredId
    ) -> Conversation:
        """The task of `owner` that this request repeats or continues, or else a new one."""
        outline = self._outline(owner, format, messages)
        if outline is None:
            return Conversation(_Known(stored_id("malformed"), is_stored=False), None, stored_id)
        known = self._take_remembered(outline)
        if known is None or known.is_stored:
            try:
                with waiting(briefly=True):
                    known = self._find(outline)
            except StoreUnavailable:
                known = known and known._replace(is_stored=False)
        return Conversation(self._note(known or _new(stored_id), outline), outline, stored_id)

    def task_of(self, owner: str, format: FormatName | None, messages: Sequence[Any]) -> str | None:
        """The task that this request would repeat or continue. Unlike `recognise`, it leaves no trace."""
        outline = self._outline(owner, format, messages)
        with self._if_the_store_answers():
            matches = _nearest(self._store.conversations(outline.requests)) if outline else []
            return matches[0].task_id if matches and not _is_unclear(matches) else None
        return None

    def fit[T: Fit | Preview](self, conversation: Conversation, fit: Callable[[str], T]) -> T:
        """Calls `fit` with the id under which the conversation goes on."""
        try:
            with shared(conversation.known.is_shared):
                fitted = fit(conversation.known.task_id)
        except TaskIsShared:
            self._hand_over(conversation)
            fitted = fit(conversation.known.task_id)
        if fitted.cut or (isinstance(fitted, Fit) and (fitted.call == 1 or fitted.receipt.shadow)):
            self._note_text(conversation.known.task_id, conversation.outline)
        return fitted

    def carry_over(self, task_id: str, run: str, format: FormatName | None, messages: Sequence[Any]) -> None:
        """For one of the ids that a named `run` has under different credentials.

        A request that continues another id's latest one takes on its totals. No text changes hands.
        """
        if (outline := self._outline(run, format, messages)) is None:
            return
        with self._if_the_store_answers():
            matches = self._store.conversations(outline.requests) if outline.has_turns else []
            # The same request under another id is a retry with a fresh credential, unless this id was there before.
            nearest = min(
                matches, key=lambda each: (each.turns_back or LOOKBACK_TURNS + 1, each.task_id != task_id), default=None
            )
            if nearest and nearest.task_id != task_id:
                self._store.carry_over(nearest.task_id, task_id)
            self._store.put_conversation(task_id, _position(outline, []), [])

    def note_failure(self, conversation: Conversation) -> None:
        """The caller got no answer, so the same request again is a retry and not a second caller."""
        if conversation.outline:
            with self._if_the_store_answers():
                self._store.count_sender(conversation.known.task_id, conversation.outline.requests[0], -1)

    def _outline(self, owner: str, format: FormatName | None, messages: Sequence[Any]) -> Outline | None:
        try:
            return self._outlines.of(owner, format_of(messages, {}, format), messages)
        except Malformed:
            return None

    def _find(self, outline: Outline) -> _Known | None:
        """Where a write finds that the conversation has just moved, it looks again."""
        while matches := _nearest(self._store.conversations(outline.requests)):
            match = matches[0]
            if match.is_repeat and not (outline.has_turns or match.holds_text):
                return None  # The same opening again is another conversation, with run caps of its own.
            if not match.is_repeat and any(each.holds_text for each in matches) and _is_unclear(matches):
                return None
            try:
                known = self._repeat(match) if match.is_repeat else self._move(match, outline)
            except StoreUnavailable:
                if not match.holds_text:
                    raise
                # A store that can be read still serves its cuts, but could not count this caller.
                return _Known(match.task_id, is_stored=False, is_shared=self._hands_out_ids)
            if known:
                return known
        return None

    def _repeat(self, match: Match) -> _Known | None:
        if not self._hands_out_ids:
            return _Known(match.task_id, is_stored=True)
        if not self._store.count_sender(match.task_id, match.request_hash, 1):
            return None
        return _Known(match.task_id, True, bool(match.is_shared), has_other_senders=match.senders > 0)

    def _move(self, match: Match, outline: Outline) -> _Known | None:
        position = _position(outline, outline.exchanges(match.turns_back))
        is_shared = self._store.move_conversation(match.task_id, match.request_hash, position)
        return None if is_shared is None else _Known(match.task_id, True, is_shared)

    def _take_remembered(self, outline: Outline) -> _Known | None:
        with self._lock:
            for turns_back, request_hash in enumerate(outline.requests if outline.has_turns else ()):
                if known := self._latest.pop(request_hash, None):
                    is_shared = known.is_shared or known.has_other_senders or (self._hands_out_ids and not turns_back)
                    return _Known(known.task_id, known.is_stored, is_shared)
        return None

    def _note(self, known: _Known, outline: Outline) -> _Known:
        """Where the conversation now stands, in memory and if need be in the store."""
        if not known.is_stored:
            with self._if_the_store_answers():
                position, exchanges = _position(outline, []), outline.exchanges()
                is_shared = self._store.put_conversation(known.task_id, position, exchanges, is_shared=known.is_shared)
                known = _Known(known.task_id, True, is_shared)
        with self._lock:
            self._latest[outline.requests[0]] = self._latest[outline.without_note] = known
        return known

    def _hand_over(self, conversation: Conversation) -> None:
        """Calls that race with one request work out the same new id, so they make one cut."""
        former_id, outline, stored_id = conversation.known.task_id, conversation.outline, conversation.stored_id
        assert outline, "only a recognised conversation is shared"
        heir_id = stored_id(f"{_RECOGNISED}{hash_of(canonical([former_id, outline.requests[0]]))[:16]}")
        known = _new(stored_id)
        with self._if_the_store_answers():
            if self._store.hand_over_conversation(former_id, heir_id, outline.requests[0]):
                known = _Known(heir_id, is_stored=True, has_other_senders=True)
        conversation.known = self._note(known, outline)

    def _note_text(self, task_id: str, outline: Outline | None) -> None:
        """The task now holds text, which a purge of any other version of this conversation must find."""
        if outline and len(exchanges := outline.exchanges()) >= _LEAST_CUT_EXCHANGES:
            with self._if_the_store_answers():
                self._store.mark_conversation(task_id, exchanges[0], exchanges[-1])

    @contextmanager
    def _if_the_store_answers(self) -> Iterator[None]:
        with suppress(StoreUnavailable), waiting(briefly=True):
            yield


def is_recognised(task_id: str) -> bool:
    """Whether the proxy named the task."""
    return task_id.startswith(_RECOGNISED)


def _new(stored_id: StoredId) -> _Known:
    return _Known(stored_id(f"{_RECOGNISED}{secrets.token_hex(8)}"), is_stored=False)


def _position(outline: Outline, exchanges: list[str]) -> Position:
    first, last = (exchanges[0], exchanges[-1]) if exchanges else (None, None)
    return Position(outline.requests[0], outline.without_note, first, last)


def _nearest(matches: list[Match]) -> list[Match]:
    """The best kind of match: exact before one that lacks a note, and last the main request after a side request."""

    def rank(match: Match) -> tuple[bool, int, bool]:
        return not (match.is_exact or match.turns_back), match.turns_back, not match.is_exact

    return next(([*equals] for _, equals in groupby(sorted(matches, key=rank), rank)), [])


def _is_unclear(matches: list[Match]) -> bool:
    """Whether another caller may have written what the task holds and the request lacks."""
    match = matches[0]
    lacks_a_first_calls_end = not (match.is_exact or match.turns_back or match.moves)
    return len(matches) > 1 or lacks_a_first_calls_end
