"""Compares a history that has been edited with the one that a cut saw, message by message."""

from collections.abc import Mapping
from typing import NamedTuple

from eviction_planner.core.formats.base import Format, Malformed
from eviction_planner.core.formats.message import Message, Role
from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.core.task.edits import is_mask, is_quoted
from eviction_planner.core.task.original import Alignment
from eviction_planner.core.task.own_history import OwnHistory
from eviction_planner.schemas.cuts import CutFingerprint, Layout, Prefix, Slot
from eviction_planner.store.database import Store


class _Seen(NamedTuple):
    hash: str
    role: Role


class _Expected(NamedTuple):
    position: int
    seen: _Seen
    stays: bool
    """Whether the cut sends it as it comes."""
    slot: Slot | None = None
    """Where it is a message of ours."""


class Aligner:
    """One task's. It reads each cut's messages once, and remembers only their hashes."""

    def __init__(self, store: Store, form: Format) -> None:
        self._store, self.form = store, form
        self._added: dict[int, dict[int, _Seen | None]] = {}
        self._masks: set[tuple[str, str]] = set()

    def align(
        self,
        history: OwnHistory,
        fingerprints: Mapping[int, CutFingerprint],
        cut_id: int,
        layout: Layout,
        *,
        as_sent: bool,
    ) -> Alignment | None:
        """None unless the cut outlives every edit. `as_sent` is for a harness that keeps our messages."""
        fingerprint = fingerprints[cut_id]
        if not as_sent and 2 * len(history.entries) < fingerprint.anchor.length:
            return None
        try:
            expected = self._expected(self._seen_by(cut_id, fingerprints), fingerprint, layout, as_sent)
        except Malformed:  # the cut was made in another format
            return None
        entries, index, in_opening, has_begun = history.entries, 0, True, False
        indexes: dict[int, int] = {}
        edits: dict[int, str] = {}
        for number, old in enumerate(expected):
            if index == len(entries):
                return None
            new: ParsedMessage | None = entries[index]
            role = entries[index].message.role
            in_opening, has_begun = in_opening and old.seen.role == role == "system", has_begun or role == "assistant"
            if entries[index].hash != old.seen.hash and not in_opening:
                is_next = any(each.seen.hash == entries[index].hash for each in expected[number + 1 : number + 2])
                if has_begun and old.seen.role in ("user", "system") and (is_next or role != old.seen.role):
                    new = None
                if not self._is_mask(cut_id, old, new, history):
                    if not self._may_differ(cut_id, old, new, layout, history):
                        return None
                    edits[old.position] = new.hash if new else ""
            if new:
                indexes |= {} if old.slot and old.slot.change == "inserted" else {old.position: index}
                index += 1
        length = fingerprint.anchor.length
        found = Alignment(fingerprint.replaces, length, indexes, length - index, edits)
        return found._replace(start=Prefix(length=found.start.length, hash=found.start.hash + found.salt))

    def _expected(
        self, seen: Mapping[int, _Seen], fingerprint: CutFingerprint, layout: Layout, as_sent: bool
    ) -> list[_Expected]:
        """What the harness would pass, through the cut's anchor, had it edited nothing."""
        start, end = fingerprint.replaces.length, fingerprint.anchor.length
        tail = [_Expected(position, seen[position], True) for position in range(start, end) if position in seen]
        if not as_sent:
            staying = {slot.position for slot in layout.slots if not slot.change}
            return [*(_Expected(each, seen[each], each in staying) for each in range(start) if each in seen), *tail]
        return [
            _Expected(slot.position, _seen(ParsedMessage(slot.message, self.form)), False, slot)
            if slot.message
            else _Expected(slot.position, seen[slot.position], True)
            for slot in layout.slots
        ] + tail

    def _seen_by(self, cut_id: int, fingerprints: Mapping[int, CutFingerprint]) -> dict[int, _Seen]:
        line = [cut_id]
        while (parent_id := fingerprints[line[-1]].parent_id) is not None:
            line.append(parent_id)
        seen: dict[int, _Seen | None] = {}
        for each in reversed(line):
            if each not in self._added:
                added = self._store.messages_added(each).items()
                self._added[each] = {at: _seen(ParsedMessage(raw, self.form)) if raw else None for at, raw in added}
            seen |= self._added[each]
        return {position: each for position, each in seen.items() if each}

    def _message(self, cut_id: int, old: _Expected) -> Message:
        raw = old.slot.message if old.slot else None
        return ParsedMessage(raw or self._store.messages(cut_id, [old.position])[old.position], self.form).message

    def _is_mask(self, cut_id: int, old: _Expected, new: ParsedMessage | None, history: OwnHistory) -> bool:
        if new is None or new.message.role != old.seen.role:
            return False
        pair = (old.seen.hash, new.hash)
        if pair not in self._masks and is_mask(self._message(cut_id, old), new.message, history.entries):
            self._masks.add(pair)
        return pair in self._masks

    def _may_differ(
        self, cut_id: int, old: _Expected, new: ParsedMessage | None, layout: Layout, history: OwnHistory
    ) -> bool:
        """A message that stays is sent as it now is. But another turn of the model's means a fork."""
        if not old.stays or old.seen.role == "assistant" or (new and new.message.role != old.seen.role):
            return False
        return not is_quoted(self._message(cut_id, old), new.message if new else None, layout, history.entries)


def _seen(parsed: ParsedMessage) -> _Seen:
    return _Seen(parsed.hash, parsed.message.role)
