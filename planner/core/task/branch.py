"""Which cut is in force for a history, and the request that it makes of it.

A task's cuts form a tree. Each is recognised by hash, either in the original history or, where the
harness has replaced its history with ours, in what it sent. So nothing is remembered that a
restart would lose, and a fork or an edit finds only the cuts that it shares.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from eviction_planner.core.formats.gaps import holds_content
from eviction_planner.core.formats.parsed import ParsedMessage, PositionedMessage, chained
from eviction_planner.core.formats.plain import canonical, hash_of, plain_copy
from eviction_planner.core.models.tokens import TokenCounter
from eviction_planner.core.task.history import History
from eviction_planner.core.task.own_history import OwnHistory
from eviction_planner.schemas.audit import TaskState
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import CutFingerprint, Layout, Prefix

Layouts = Callable[[int], Layout]


class Original:
    """The original history behind the messages that were passed.

    They are the same, unless those messages open with the layout of the cut `base`.
    """

    def __init__(self, history: OwnHistory, base: tuple[CutFingerprint, Layout] | None = None) -> None:
        self._history = history
        self._shift = base[0].replaces.length - base[0].sent.length if base else 0
        self._start = base[0].replaces.length if base else 0
        self._hashes = [base[0].replaces.hash] if base else history.hashes
        slots = enumerate(base[1].slots if base else ())
        self._indexes = {slot.position: index for index, slot in slots if slot.change != "inserted"}

    def __len__(self) -> int:
        return len(self._history.entries) + self._shift

    def index(self, position: int) -> int | None:
        """Where a message stands among the history's entries. None if the harness has dropped it."""
        return position - self._shift if position >= self._start else self._indexes.get(position)

    def entries(self) -> Iterator[tuple[int, ParsedMessage]]:
        for position in (*self._indexes, *range(self._start, len(self))):
            yield position, self._history.entries[self._indexes.get(position, position - self._shift)]

    def prefix(self, length: int) -> Prefix:
        return Prefix(length=length, hash=self.hash(length))

    def hash(self, length: int) -> str:
        while (position := self._start + len(self._hashes) - 1) < length:
            self._hashes.append(chained(self._hashes[-1], self._history.entries[position - self._shift], opening=False))
        return self._hashes[length - self._start]

    def opens_with(self, prefix: Prefix) -> bool:
        return self._start <= prefix.length <= len(self) and self.hash(prefix.length) == prefix.hash

    def through_results(self, anchor: Prefix) -> Prefix:
        """`anchor`, and on through the tools' results that follow it. A note after or beside the last is left out."""
        lengths = range(len(self), anchor.length, -1)
        return next(filter(None, map(self._ending_in_results, lengths)), anchor)

    def shares(self, prefix: Prefix) -> bool:
        """`opens_with`, for what `through_results` gave."""
        return self.opens_with(prefix) or self._ending_in_results(prefix.length) == prefix

    def _ending_in_results(self, length: int) -> Prefix | None:
        if not self._start < length <= len(self):
            return None
        results = self._history.entries[length - 1 - self._shift].message.results
        return Prefix(length=length, hash=hash_of(self.hash(length - 1) + canonical(results))) if results else None


class Branch:
    """The request as it stands, with running totals, so that an ordinary call adds only its new messages."""

    def __init__(self, history: History, counter: TokenCounter, state: TaskState, layouts: Layouts) -> None:
        self.history, self.counter, self._layouts = history, counter, layouts
        self.own = OwnHistory(history, {each for recall in state.recalls.values() for each in recall.added})
        self.original, self.cut_id = _find_cut(self.own, state.fingerprints, state.pins, layouts)
        self.fingerprint = None if self.cut_id is None else state.fingerprints[self.cut_id]
        self.layout = Layout() if self.cut_id is None else layouts(self.cut_id)
        self.messages: list[PositionedMessage] = []
        self.own_messages: list[PositionedMessage] = []
        """The same without what was brought back. The next cut is made of these."""
        self.origins: list[int | None] = []
        self.tokens = self.size_bytes = self.image_count = 0
        self.result_counts = Counter[str]()
        """By tool, the results that a cut could still empty."""
        self.marked: list[int] = []
        """Which of `messages` carry cache markers."""
        self.recalled: dict[int, int] = {}
        """By the position of a person's turn, the id of what was brought back for it."""
        self._recalls: defaultdict[int, dict[str, int]] = defaultdict(dict)
        for recall_id, recall in state.recalls.items():
            if recall.parent_id == self.cut_id:
                self._recalls[recall.position][recall.place] = recall_id
        self._tools: dict[str, str] = {}
        self._cut_points = {fingerprint.anchor.length for fingerprint in state.fingerprints.values()}
        self._length = self.fingerprint.replaces.length if self.fingerprint else 0
        for slot in self.layout.slots:
            index = None if slot.change == "inserted" else self.original.index(slot.position)
            parsed = ParsedMessage(slot.message, history.form) if slot.message else self.own.entries[index or 0]
            origin = None if index is None else self.own.origin(index)
            self._place(PositionedMessage(parsed, slot.position, slot.turn, origin, slot.change))
        self._extend()

    @property
    def turns(self) -> int:
        return self.messages[-1].turn

    @property
    def had_its_cut(self) -> bool:
        """Whether the cut in force was made for a history of this very length."""
        return self.fingerprint is not None and self.fingerprint.seen.length == len(self.original)

    @property
    def has_calls(self) -> bool:
        return bool(self._tools)

    def grow(self) -> bool:
        """Takes in the new messages. False if it must be made afresh, as when a replayed run meets a known cut."""
        if not self.own.grow() or not self._cut_points.isdisjoint(range(self._length + 1, len(self.original) + 1)):
            return False
        self._extend()
        return True

    def outgoing(self, passed: Sequence[Any]) -> list[Json]:
        """Promise 7: what was not changed is the caller's own object, and the rest are copies that it may keep."""
        with_objects = self.history.with_objects
        return [
            passed[origin]
            if not (each.change or origin is None or origin in with_objects)
            else plain_copy(each.parsed.raw)
            for origin, each in zip(self.origins, self.messages, strict=True)
        ]

    def _extend(self) -> None:
        entries, form = self.own.entries, self.history.form
        for position in range(self._length, len(self.original)):
            index = position - len(self.original) + len(entries)
            previous = self.own_messages[-1] if self.own_messages else None
            opens = form.opens_turn(previous.message if previous else None, entries[index].message)
            turn = (previous.turn if previous else 0) + opens
            self._place(PositionedMessage(entries[index], position, turn, self.own.origin(index)))
        self._length = len(self.original)

    def _place(self, each: PositionedMessage) -> None:
        """Adds a message of the history, after whatever was brought back for it."""
        recalls = self._recalls.get(each.position)
        recall_id = recalls.get(place_hash(self.own_messages[-1], each)) if recalls else None
        self.own_messages.append(each)
        if recall_id is not None:
            self.recalled[each.position] = recall_id
            for slot in self._layouts(recall_id).slots:
                added = ParsedMessage(slot.message or {}, self.history.form)
                self._add(PositionedMessage(added, each.position, each.turn, None, slot.change))
        self._add(each)

    def _add(self, each: PositionedMessage) -> None:
        parsed = each.parsed
        if parsed.markers:
            self.marked.append(len(self.messages))
        self.messages.append(each)
        self.origins.append(each.origin)
        self.tokens += parsed.tokens(self.counter)
        self.size_bytes += parsed.size_bytes
        self.image_count += parsed.image_count
        for call in parsed.message.calls:
            self._tools[call.id] = call.name
        for result in parsed.message.results:
            if holds_content(result) and each.change not in ("carrier", "recalled"):
                self.result_counts[self._tools.get(result.call_id, "")] += 1


def place_hash(before: PositionedMessage, turn: PositionedMessage) -> str:
    """By which a person's turn is known. It is alike whether the harness keeps its own messages or ours."""
    return hash_of(before.parsed.hash + turn.parsed.hash)


def _find_cut(
    history: OwnHistory, fingerprints: Mapping[int, CutFingerprint], pins: frozenset[str], layouts: Layouts
) -> tuple[Original, int | None]:
    """The newest cut that was made for this history, or for a start of it."""

    def newest(original: Original, after: int = -1) -> int | None:
        fitting = (
            cut_id
            for cut_id in reversed([*fingerprints])
            if cut_id > after and original.opens_with(fingerprints[cut_id].anchor)
        )
        return next(
            (each for each in fitting if not pins or _keeps_pins(original, fingerprints[each], layouts(each), pins)),
            None,
        )

    whole = Original(history)
    if (cut_id := newest(whole)) is not None:
        return whole, cut_id
    readings: list[tuple[Original, int | None]] = []
    for base, fingerprint in fingerprints.items():
        if (
            whole.opens_with(fingerprint.sent)
            and not whole.opens_with(fingerprint.replaces)
            and _is_recognisable(layouts(base))
        ):
            replaced = Original(history, (fingerprint, layouts(base)))
            readings.append((replaced, newest(replaced, base) or base))
    # Where two readings lead to one cut, the first wins: it has seen the very messages that the cut removed.
    return max(readings, key=lambda reading: reading[1] or 0, default=(whole, None))


def _is_recognisable(layout: Layout) -> bool:
    """If nothing but the opening stayed, any fork would look like our own request."""
    return any(slot.position != index or slot.change for index, slot in enumerate(layout.slots))


def _keeps_pins(original: Original, fingerprint: CutFingerprint, layout: Layout, pins: frozenset[str]) -> bool:
    """A message may be pinned after it has left. Then the cut no longer applies, and the message comes back."""
    slots = {slot.position: slot for slot in layout.slots}
    for position, parsed in original.entries():
        if position < fingerprint.replaces.length and parsed.pin in pins:
            slot = slots.get(position)
            if slot is None or (slot.change not in (None, "restated") and slot.message != parsed.raw):
                return False
    return True
