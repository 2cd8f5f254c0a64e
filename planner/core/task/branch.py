"""The request that the cut in force makes of a history."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from eviction_planner.core.formats.context import Context
from eviction_planner.core.formats.gaps import holds_content
from eviction_planner.core.formats.parsed import ParsedMessage, PositionedMessage
from eviction_planner.core.formats.plain import hash_of, plain_copy
from eviction_planner.core.models.tokens import TokenCounter
from eviction_planner.core.task.finding import Finder, Layouts
from eviction_planner.core.task.history import History
from eviction_planner.core.task.own_history import OwnHistory
from eviction_planner.schemas.audit import TaskState
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import Layout, Prefix


class Branch:
    """The request as it stands, with running totals, so that an ordinary call adds only its new messages."""

    def __init__(
        self,
        history: History,
        counter: TokenCounter,
        state: TaskState,
        layouts: Layouts,
        finder: Finder,
        context: Context,
    ) -> None:
        self.history, self.counter, self._layouts, self._context = history, counter, layouts, context
        self.own = OwnHistory(history, {each for recall in state.recalls.values() for each in recall.added})
        self.original, self.cut_id = finder.find(self.own)
        self.fingerprint = None if self.cut_id is None else state.fingerprints[self.cut_id]
        self.layout = Layout() if self.cut_id is None else layouts(self.cut_id)
        self.messages: list[PositionedMessage] = []
        self.own_messages: list[PositionedMessage] = []
        """The same without what was brought back. The next cut is made of these."""
        self.origins: list[int | None] = []
        self.tokens = self.size_bytes = self.image_count = self.longest_edge_px = 0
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
        self.has_references = False
        self._tools: dict[str, str] = {}
        self._cut_points = {fingerprint.anchor.length for fingerprint in state.fingerprints.values()}
        self._length = self.fingerprint.replaces.length if self.fingerprint else 0
        for slot in self.layout.slots:
            index = None if slot.change == "inserted" else self.original.index(slot.position)
            if index is None and not slot.message:
                continue  # the harness has deleted it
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
    def settled(self) -> Prefix:
        """The start of the history that the next call will share: all but a passing note or two at its end."""
        original, least = self.original, self.fingerprint.replaces.length if self.fingerprint else 0
        turn = next((each for each in reversed(self.own_messages) if each.message.role == "assistant"), None)
        settled = turn and original.through_results(original.prefix(max(turn.position + 1, least)))
        return settled if settled and len(original) - settled.length <= 2 else original.prefix(len(original))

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
        if self.cut_id is None and len(self.messages) == len(passed) and not with_objects:
            return list(passed)
        return [
            passed[origin] if not (each.change or origin is None or origin in with_objects) else self._copy(each)
            for origin, each in zip(self.origins, self.messages, strict=True)
        ]

    def place_hash(self, before: PositionedMessage, turn: PositionedMessage) -> str:
        """By which a person's turn is known. It is alike whether the harness keeps its own messages or ours."""
        return hash_of(self.original.alignment.salt + before.parsed.hash + turn.parsed.hash)

    def _extend(self) -> None:
        entries, form = self.own.entries, self.history.form
        for position in range(self._length, len(self.original)):
            if (index := self.original.index(position)) is None:
                continue
            previous = self.own_messages[-1] if self.own_messages else None
            opens = form.opens_turn(previous.message if previous else None, entries[index].message)
            turn = (previous.turn if previous else 0) + opens
            self._place(PositionedMessage(entries[index], position, turn, self.own.origin(index)))
        self._length = len(self.original)

    def _place(self, each: PositionedMessage) -> None:
        """Adds a message of the history, after whatever was brought back for it."""
        recalls = self._recalls.get(each.position)
        recall_id = recalls.get(self.place_hash(self.own_messages[-1], each)) if recalls else None
        self.own_messages.append(each)
        if recall_id is not None:
            self.recalled[each.position] = recall_id
            for slot in self._layouts(recall_id).slots:
                added = ParsedMessage(slot.message or {}, self.history.form)
                self._add(PositionedMessage(added, each.position, each.turn, None, slot.change))
        self._add(each)

    def _copy(self, each: PositionedMessage) -> Json:
        message: Json = plain_copy(each.parsed.raw)
        return self.history.form.with_bytes(message) if each.origin in self.history.with_bytes else message

    def _add(self, each: PositionedMessage) -> None:
        self.tokens -= self._context.add(each)
        parsed = each.parsed
        if parsed.markers:
            self.marked.append(len(self.messages))
        self.messages.append(each)
        self.origins.append(each.origin)
        self.tokens += parsed.tokens(self.counter)
        self.size_bytes += parsed.size_bytes
        self.has_references |= parsed.message.is_reference
        if parsed.image_count:
            self.image_count += parsed.image_count
            self.longest_edge_px = max(self.longest_edge_px, parsed.longest_edge_px)
        for call in parsed.message.calls:
            self._tools[call.id] = call.name
        for result in parsed.message.results:
            if holds_content(result) and each.change not in ("carrier", "recalled"):
                self.result_counts[self._tools.get(result.call_id, "")] += 1
