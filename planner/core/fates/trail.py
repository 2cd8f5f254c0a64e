"""The requests on either side of each cut of a branch, put together again from the store."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Self

from eviction_planner.core.fates.shown import SentMessage, Shown, pieces_of
from eviction_planner.core.formats.base import Format
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import Cut, CutFingerprint, CutRecord, Event, Layout, Slot
from eviction_planner.schemas.digest import Passage, position_of
from eviction_planner.schemas.fates import Piece
from eviction_planner.store.database import Store


class Trail:
    """One branch. The store knows its history up to its last cut, and what was brought back since."""

    def __init__(self, store: Store, task_id: str, cut_ids: Sequence[int]) -> None:
        """`cut_ids` is what `store.branch` gives."""
        state = store.state(task_id, shadow=True)
        self.store, self.task_id, self.recalls = store, task_id, state.recalls
        self.stages: list[Stage] = []
        for cut_id in (each for each in cut_ids if each in state.fingerprints):
            self.stages.append(Stage(self, cut_id, state.fingerprints[cut_id], *self.stages[-1:]))

    @classmethod
    def through(cls, store: Store, record: CutRecord) -> Self:
        """The branch that a cut or a continuation ends, whether it is in the log or only proposed."""
        cut, fingerprint = record.cut, record.fingerprint
        assert fingerprint and record.layout, "a plan has no history"
        trail = cls(store, cut.task_id, store.branch(cut.task_id, fingerprint.parent_id))
        known = {position: raw for position, raw in (trail._stored() | record.messages).items() if raw}
        stage = Stage(trail, cut.id, fingerprint, *trail.stages[-1:])
        stage.cut, stage.layout = cut, record.layout
        trail.stages.append(stage)
        trail.originals = {position: trail.read(position, known[position]) for position in sorted(known)}
        return trail

    @cached_property
    def form(self) -> Format:
        return FORMATS[self.stages[-1].cut.format or "chat"]

    def _stored(self) -> dict[int, Json]:
        return self.store.messages(self.stages[-1].cut_id) if self.stages else {}

    def read(self, position: int, raw: Json, slot: Slot | None = None) -> SentMessage:
        return SentMessage(position, slot.change if slot else None, self.form.read(raw), raw)

    @cached_property
    def originals(self) -> dict[int, SentMessage]:
        return {position: self.read(position, raw) for position, raw in self._stored().items()}

    def between(self, start: int, end: int) -> list[SentMessage]:
        return [self.originals[position] for position in range(start, end) if position in self.originals]

    def call_after(self, length: int) -> int:
        """The number of the call that is sent a history of this length. The first is 1."""
        positions, turns = self._turns
        return 1 + turns[bisect_left(positions, length)]

    @cached_property
    def _turns(self) -> tuple[list[int], list[int]]:
        form, messages = self.form, [each.message for each in self.originals.values()]
        opens = (form.opens_turn(previous, message) for previous, message in pairwise([None, *messages]) if message)
        return [*self.originals], [*accumulate(opens, initial=0)]


@dataclass(eq=False)
class Stage:
    """One cut, and the time for which it was in force."""

    trail: Trail
    cut_id: int
    fingerprint: CutFingerprint
    previous: Stage | None = None

    @cached_property
    def cut(self) -> Cut:
        return self.trail.store.cut(self.cut_id)

    @cached_property
    def layout(self) -> Layout:
        return self.trail.store.layout(self.cut_id)

    @property
    def first_call(self) -> int:
        return self.layout.first_call or self.trail.call_after(self.fingerprint.seen.length)

    @cached_property
    def recalled(self) -> list[Layout]:
        """What was brought back while it was in force."""
        return [
            self.trail.store.layout(key) for key, each in self.trail.recalls.items() if each.parent_id == self.cut_id
        ]

    @cached_property
    def _slots(self) -> list[SentMessage]:
        trail = self.trail
        return [
            trail.read(slot.position, slot.message, slot) if slot.message else trail.originals[slot.position]
            for slot in self.layout.slots
            if slot.message or slot.position in trail.originals
        ]

    def request(self, length: int) -> list[SentMessage]:
        """For a history of this length, without what was brought back."""
        return self._slots + self.trail.between(self.fingerprint.replaces.length, length)

    @cached_property
    def after(self) -> list[SentMessage]:
        return self.request(self.fingerprint.seen.length)

    @cached_property
    def before(self) -> list[SentMessage]:
        length = self.fingerprint.seen.length
        return self.previous.request(length) if self.previous else self.trail.between(0, length)

    @cached_property
    def quoted_before(self) -> list[Passage]:
        layouts = [self.previous.layout, *self.previous.recalled] if self.previous else []
        return [excerpt for layout in layouts for excerpt in layout.digest.excerpts]

    @cached_property
    def _starts(self) -> list[int]:
        return [position_of(event.item_id) for event in self.cut.events]

    def event_at(self, position: int) -> Event:
        """Of the item that held this message."""
        return self.cut.events[max(bisect_right(self._starts, position) - 1, 0)]

    def pieces(self, blocks: Sequence[Passage]) -> list[Piece]:
        """The fates of these texts of the archive."""
        before = Shown.by(self.before, self.quoted_before, blocks, self._starts)
        return pieces_of(blocks, before, self.shown(blocks))

    def shown(self, known: Sequence[Passage]) -> Shown:
        """What the request after the cut shows of these texts."""
        request = self.after
        if self.cut.kind == "continuation":
            preserved = set(self.cut.kept)
            request = [each for each in self.before if self.event_at(each.position).item_id in preserved]
        return Shown.by(request, self.layout.digest.excerpts, known, self._starts)

    @property
    def carriers(self) -> tuple[str, ...]:
        """The ids of the items that stay to carry the digest."""
        positions = (slot.position for slot in self.layout.slots if slot.change == "carrier")
        return tuple(dict.fromkeys(self.event_at(position).item_id for position in positions))
