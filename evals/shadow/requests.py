"""Each call of shadow mode twice: as it was sent, and as the cuts that were logged would have made it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eviction_planner.core.formats.parsed import ParsedMessage, PositionedMessage
from eviction_planner.core.formats.plain import Sealed, canonical, hash_of
from eviction_planner.core.shadow.uncut import UncutTask
from eviction_planner.core.task.unsaved import Unsaved
from eviction_planner.evals.billing import Segment, segment_of, shared_length, usual_markers, with_markers
from eviction_planner.schemas.audit import TaskState
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.record import RecordedCall
from eviction_planner.store.database import Store


class Request(NamedTuple):
    entries: list[ParsedMessage]
    segments: list[Segment]
    hash: str
    """Of the harness's history."""


class Pair(NamedTuple):
    call: RecordedCall
    sent: Request
    enforced: Request


def pairs_of(store: Store, task_id: str, calls: Sequence[RecordedCall]) -> Iterator[Pair]:
    """For those of `calls` whose request is in the record."""
    numbers, logged = {call.number for call in calls}, store.state(task_id, shadow=True)
    uncut, cut = _Replayed(task_id, store, logged), _Replayed(task_id, store, logged)
    for call, request, history in store.recorded_run(task_id):
        if call.number in numbers:
            sent = uncut.request(call, request, history, None)
            yield Pair(
                call, sent, cut.request(call, request, history, call.shadow_cut_id) if call.shadow_cut_id else sent
            )


class _Read(NamedTuple):
    model: str
    messages: list[PositionedMessage]
    entries: list[ParsedMessage]
    segments: list[Segment]
    turns: list[int]


class _Replayed(UncutTask):
    """It writes nothing, and sees the log as it stood at each call."""

    def __init__(self, task_id: str, store: Store, logged: TaskState) -> None:
        super().__init__(task_id, store, Unsaved(store))
        self._logged = logged
        self._newest_cut_id: int | None = None
        self._segments: dict[tuple[str, str], Segment] = {}
        self._fields_hash = ""
        self._history: list[Json] = []
        self._sealed: list[Sealed] = []
        self._last = _Read("", [], [], [], [])

    def request(self, call: RecordedCall, request: Json, history: list[Json], cut_id: int | None) -> Request:
        if cut_id != self._newest_cut_id:
            known = {each: link for each, link in self._logged.fingerprints.items() if each <= (cut_id or 0)}
            self.state, self._stale = TaskState(None, known, frozenset(), (), self._logged.recalls), True
            self._newest_cut_id = cut_id
        self.observe(self._seal(history), call.model, request, call.format, ())
        if self.changes:
            self._fields_hash, self.changes = hash_of(canonical([self.fields.tools, self.fields.system])), []
        _, _, entries, own, turns = self._read()
        segments = [Segment(self._fields_hash, self.fields.tokens, "system"), *own]
        markers = usual_markers(len(turns), turns.count(0), turns.count(turns[-1]))
        return Request([*entries], with_markers(segments, markers), self.history.hashes[-1])

    def _seal(self, history: list[Json]) -> list[Sealed]:
        """A sealed message is known again by its identity, and not by comparing its parts."""
        known = shared_length(self._history, history)
        self._history, self._sealed[known:] = history, map(Sealed, history[known:])
        return self._sealed

    def _read(self) -> _Read:
        """Only what the last call did not have."""
        last, messages = self._last, self.branch.messages
        known = shared_length(last.messages, messages) if last.model == self.model else 0
        last.messages[known:] = new = messages[known:]
        last.entries[known:] = [each.parsed for each in new]
        last.segments[known:] = [self._segment(each.parsed) for each in new]
        last.turns[known:] = [each.turn for each in new]
        self._last = last._replace(model=self.model)
        return self._last

    def _segment(self, entry: ParsedMessage) -> Segment:
        if (key := (self.model, entry.hash)) not in self._segments:
            self._segments[key] = segment_of(entry, self.counter)
        return self._segments[key]
